-- The text formats that C reads: scripts, keyed lists, MLFs and ARPA files.
local List = require("nerv.list")
local inputs = require("tests.fuzz.inputs")
local kaldi = nerv.kaldi

local function list_reader(format, seed)
    local function read(path)
        local parts = {}
        for key, value in List(path, format):each() do
            parts[#parts + 1] = key .. "\0" .. value
        end
        return table.concat(parts, "\0")
    end
    return {
        seeds = function()
            return { seed, "\239\187\191" .. seed:gsub("\n", " \r\n\r\n") }
        end,
        read = function(input)
            return inputs.both_ways("input", input, read)
        end,
    }
end

-- Entries are followed only to the seeds' own files, and to commands, which must not have got so far.
local function script_reader(prefix, seeds)
    local function read(path)
        local archive, all = kaldi.Archive(prefix .. path, { root = inputs.folder }), true
        for number = 1, archive:count() do
            local name = archive.index:value(number)
            if name:find("|[ \t]*$") or name == inputs.path("data") or name == inputs.path("data.gz") then
                all = inputs.try("", archive.at, archive, number) and all
            end
        end
        archive:close()
        return all
    end
    return {
        seeds = seeds,
        read = function(input)
            local ok, all = inputs.try("input", read, inputs.file("input", input))
            return ok and all
        end,
    }
end

-- An HTK file, and then an archive whose script this returns.
local function write_data()
    local frames = inputs.matrix(9, 3)
    local script = inputs.written("seed.scp", function(path)
        kaldi.write_with(("ark,scp:%s,%s"):format(inputs.path("data"), path), { compress = true }, function(writer)
            writer:write("a", frames)
            writer:write("b", frames:rows(0, 2))
        end)
    end)
    inputs.file(
        "data.gz",
        inputs.gzipped(inputs.written("seed.fea", function(path)
            nerv.htk.write(path, frames)
        end))
    )
    return (script:gsub(" %S*/", " "))
end

local function read_mlf(path)
    local mlf, labels, parts = nerv.htk.Mlf(path), List(), {}
    labels:add("sil", "")
    labels:add("a", "")
    for key, segments in mlf:each() do
        assert(mlf:find(key))
        parts[#parts + 1] = key .. #segments .. tostring(mlf:find("one.1"))
        inputs.try("input", mlf.frame_labels, mlf, key, labels, 2 ^ 30)
        if #segments > 0 and (segments[#segments].stop or 0) < 1e9 then -- a longer one is only slow
            inputs.try("input", mlf.frame_labels, mlf, key, labels)
        end
    end
    return table.concat(parts, "\0")
end

local function read_arpa(path)
    local lm = nerv.LanguageModel(path)
    local sentence = table.concat(lm.words, " ", 1, math.min(#lm.words, 9))
    return lm.order .. " " .. #lm.words .. " " .. lm:score(sentence) .. " " .. lm:score("a b c")
end

return {
    list_reader("values", "a x  y\nb\tz\nc\n"),
    list_reader("words", "a x  y\nb\tz\nc\n"),
    list_reader("htk_labels", "sil\n'a'\n\\303\\251\n\\'b\n"),
    script_reader("scp:", function()
        local script = write_data()
        return { script, script .. "c data:2[1:3,0:1]\nd data:2[:,1:2]\ne data:2[7:10]\nf /a b/c|d\n" }
    end),
    script_reader("htk:", function()
        write_data()
        return { 'data.gz\nx/a.fea=data.gz[1,3]\nb="data.gz"\n' }
    end),
    {
        seeds = function()
            return {
                '#!MLF!#\n"*/x.lab"\n0 200000 sil -3.5\n200000 499999 a\n///\n0 1 b\n.\n"*/y.rec"\n\\141\n.\n',
                '#!MLF!#\n"*/one.*.lab"\n0 100000 a\n.\n#!MLF!#\n"*/t?o.lab"\n.\nplain.lab\n5 sil\n.\n',
            }
        end,
        read = function(input)
            return inputs.both_ways("input", input, read_mlf)
        end,
    },
    {
        seeds = function()
            return {
                "\\data\\\nngram 1=2\n\\1-grams:\n-1e-1 a\n-inf <unk>\n\\end\\\n",
                "note\n\\data\\\nngram 1=4\nngram 2=2\nngram 3=1\n\n\\1-grams:\n-99 <s> -0.5\n-1 </s>\n-0.5 a -0.25\n"
                    .. "-2 b\n\\2-grams:\n-0.1 <s> a 0\n-0.2 a b\n\\3-grams:\n-0.3 <s> a b\n\\end\\\n",
            }
        end,
        read = function(input)
            return inputs.both_ways("input", input, read_arpa)
        end,
    },
}
