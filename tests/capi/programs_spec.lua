-- libnerv in programs that are not nerv's.
local capi = require("tests.capi.helpers")
local fs = require("nerv.fs")
local helpers = require("tests.decoder.helpers")
local speech = require("tests.speech.helpers")
local support = require("tests.support")

local BUILD = support.shell("realpath " .. support.quote(capi.build)).stdout:match("[^\n]+")
local PROGRAMS = support.quote(BUILD .. "/tests/capi")

-- The specs' own process has set these.
local PLAIN = "env -u OPENBLAS_NUM_THREADS -u GOMP_SPINCOUNT "

describe("libnerv", function()
    local folder, expected
    setup(function()
        local audio = speech.wav(helpers.samples(12000))
        local arpa = helpers.random_lm({ "a", "b", "ab" }, 2, 1):gsub("\n(%-%d[%.%d]*)\t", "\n%1e0\t")
        folder = speech.folder({ ["a.wav"] = audio, ["a.raw"] = audio:sub(45), arpa = arpa })
        helpers.model(helpers.tdnn(), nil, { word_bonus = 1.5 }):save(folder .. "/m.safetensors")
        expected = speech.output(folder, "nerv decode --lm arpa m.safetensors a.wav"):match("^a (%a.*\n)")
    end)

    local function host(before, counts)
        return speech.run(
            folder,
            ("%s%s %s/host %s m.safetensors a.raw lm=arpa"):format(PLAIN, before, PROGRAMS, counts)
        )
    end

    it("serves threads side by side and in turn, in silence, and leaves the process as it was", function()
        assert.same({ status = 0, stdout = "0.5 " .. expected, stderr = "" }, host("LC_ALL=C", "3 2"))
    end)

    it("reads numbers in a locale with a decimal comma", function()
        fs.write(
            folder .. "/comma.txt",
            'LC_NUMERIC\ndecimal_point ","\nthousands_sep ""\ngrouping -1\nEND LC_NUMERIC\n'
        )
        speech.run(folder, "localedef -c -i comma.txt ./comma")
        if not fs.exists(folder .. "/comma/LC_NUMERIC") then
            support.skip("needs localedef and its character maps")
        end
        assert.same({ status = 0, stdout = "0,5 " .. expected, stderr = "" }, host("LOCPATH=. LC_ALL=comma", "1 1"))
    end)

    it("keeps apart from a Lua and a malloc of the program's own", function()
        if not fs.exists(BUILD .. "/tests/capi/libown_lua.so") then
            support.skip("needs a build without sanitizers")
        end
        local result = host(("LC_ALL=C LD_PRELOAD=%s/libown_lua.so"):format(PROGRAMS), "1 2")
        assert.same({ status = 0, stdout = "0.5 " .. expected, stderr = "" }, result)
    end)

    it("loads SentencePiece for the words of another lexicon", function()
        local model = helpers.model(helpers.tdnn())
        local tokens = nerv.Tokens({ unit = "subwords", sentencepiece = helpers.sentencepiece("▁a ▁b b") })
        model.decoder = nerv.Decoder({ tokens = tokens, word_bonus = 3 })
        model:save(folder .. "/pieces.safetensors")
        local words = speech.output(folder, "nerv decode --lm arpa pieces.safetensors a.wav"):match("^a (%a.*\n)")
        local command = ("%sLC_ALL=C %s/host 1 1 pieces.safetensors a.raw lm=arpa"):format(PLAIN, PROGRAMS)
        assert.equal("0.5 " .. words, speech.output(folder, command))
    end)

    it("exports its header's functions and nothing else", function()
        local declared = {}
        for name in fs.read(BUILD .. "/share/lua/5.1/nerv/capi/nerv.h"):gmatch("(nerv_[%w_]+)%(") do
            declared[#declared + 1] = name .. "\n"
        end
        table.sort(declared)
        local exported =
            support.shell(("LC_ALL=C nm -Dj --defined-only %s/lib/libnerv.so.0"):format(support.quote(BUILD)))
        assert.equal(table.concat(declared), exported.stdout)
    end)

    it("has an example that prints the words of nerv decode, with their times", function()
        local command = PROGRAMS .. "/transcribe m.safetensors a.wav lm=arpa"
        local times = [[awk '{ printf "%7.2f %7.2f %s\n", $3, $3 + $4, $5 }']]
        assert.equal(
            speech.output(folder, "nerv decode --format ctm --lm arpa m.safetensors a.wav | " .. times),
            speech.output(folder, command .. [[ | awk '{ printf "%7.2f %7.2f %s\n", $1, $2, $4 }']])
        )
        local failure = speech.run(folder, command .. " beam=0")
        assert.same({ 1, "beam is 0" }, { failure.status, failure.stderr:match("beam is 0") })
    end)
end)
