-- What the speech specs share: the reference files, an independent reader of their answers, and made-up audio.
local assert = require("luassert")
local ffi = require("ffi")
local fs = require("nerv.fs")
local support = require("tests.support")

local helpers = {}

function helpers.path(name)
    return support.data("formats/" .. name)
end

function helpers.root()
    return support.data("formats")
end

-- Skips the running spec unless Kaldi's programs are on PATH.
function helpers.need_kaldi()
    if support.shell("command -v copy-feats").status ~= 0 then
        support.skip("needs Kaldi on PATH")
    end
end

-- Runs a shell command in a folder, with `nerv` standing for the executable under test.
function helpers.run(folder, command)
    local prelude = 'nerv_path=$(realpath %s); nerv() { "$nerv_path" "$@"; }; cd %s && '
    return support.shell(prelude:format(support.quote(support.executable), support.quote(folder)) .. command)
end

-- The same for a command that must succeed; returns what it printed.
function helpers.output(folder, command)
    local result = helpers.run(folder, command)
    assert.equal(0, result.status, result.stderr)
    return result.stdout
end

-- The matrices of a text archive, as a list of {key, rows}.
function helpers.parse(text)
    local entries = {}
    for key, body in text:gmatch("(%S*)%s*%[(.-)%]") do
        local rows = {}
        for line in body:gmatch("%S[^\n]*") do
            local row = {}
            for word in line:gmatch("%S+") do
                row[#row + 1] = assert(tonumber(word), word)
            end
            rows[#rows + 1] = row
        end
        entries[#entries + 1] = { key = key, rows = rows }
    end
    assert.is_true(#entries > 0, "there are no matrices")
    return entries
end

function helpers.answer(name)
    return helpers.parse(fs.read(helpers.path(name)))
end

-- What an iterator over keys and matrices gives, in the same form.
function helpers.collect(iterator, transform)
    local entries = {}
    for key, value in iterator do
        entries[#entries + 1] = { key = key, rows = (transform and transform(value, key) or value):to_table() }
    end
    return entries
end

-- `tolerance` is an absolute bound, or a function that gives one for an expected entry. Kaldi's answers have seven
-- digits, so a value that would be printed alike is equal.
function helpers.assert_entries(expected, actual, tolerance)
    assert.equal(#expected, #actual, "the numbers of entries differ")
    for n, entry in ipairs(expected) do
        local rows, bound = actual[n].rows, type(tolerance) == "function" and tolerance(entry) or tolerance
        assert.same({ entry.key, #entry.rows }, { actual[n].key, #rows })
        local worst = 0
        for i, row in ipairs(entry.rows) do
            assert.equal(#row, #rows[i], entry.key)
            for j, want in ipairs(row) do
                local got = rows[i][j]
                local same = got == want or tonumber(("%.7g"):format(got)) == want or (got ~= got and want ~= want)
                local difference = same and 0 or math.abs(got - want)
                worst = difference == difference and math.max(worst, difference) or math.huge
            end
        end
        assert.is_true(worst <= bound, ("%s differs by %g; %g is allowed"):format(entry.key, worst, bound))
    end
end

-- A tolerance relative to a matrix's largest finite value.
function helpers.relative(fraction)
    return function(entry)
        local largest = 0
        for _, row in ipairs(entry.rows) do
            for _, value in ipairs(row) do
                largest = math.abs(value) < math.huge and math.max(largest, math.abs(value)) or largest
            end
        end
        return fraction * largest
    end
end

-- The little-endian bytes of a C value.
function helpers.bytes(ctype, value)
    return ffi.string(ffi.new(ctype .. "[1]", value), ffi.sizeof(ctype))
end

-- A WAV file of interleaved samples on the 16-bit scale. Options: rate, channels, bits (16, 24, or 32 for float),
-- extensible, chunk (bytes that go before the data), and size (what the header claims).
function helpers.wav(samples, options)
    options = options or {}
    local bytes, data = helpers.bytes, {}
    local rate, channels, bits = options.rate or 8000, options.channels or 1, options.bits or 16
    for i, sample in ipairs(samples) do
        data[i] = bits == 32 and bytes("float", sample / 32768)
            or bytes("int32_t", sample * 2 ^ (bits - 16)):sub(1, bits / 8)
    end
    data = table.concat(data)
    local tag, block = bytes("uint16_t", bits == 32 and 3 or 1), channels * bits / 8
    local format = bytes("uint16_t", channels) .. bytes("uint32_t", rate) .. bytes("uint32_t", rate * block)
    format = format .. bytes("uint16_t", block) .. bytes("uint16_t", bits)
    if options.extensible then
        local guid = tag .. "\0\0\0\0\16\0\128\0\0\170\0\56\155\113"
        format = "\254\255" .. format .. "\22\0" .. bytes("uint16_t", bits) .. "\0\0\0\0" .. guid
    else
        format = tag .. format
    end
    local body = "WAVEfmt " .. bytes("uint32_t", #format) .. format .. (options.chunk or "")
    body = body .. "data" .. bytes("uint32_t", options.size or #data) .. data
    return "RIFF" .. bytes("uint32_t", options.size or #body) .. body
end

function helpers.noise(count, seed)
    local random, samples = support.random(seed or 1), {}
    for i = 1, count do
        samples[i] = math.floor(random(-8000, 8000))
    end
    return samples
end

-- A new folder that holds these files.
function helpers.folder(files)
    local folder = support.temp_dir()
    for name, text in pairs(files) do
        fs.write(folder .. "/" .. name, text)
    end
    return folder
end

-- A text file's contents as people might save them.
helpers.savings = {
    ["CRLF"] = function(text)
        return (text:gsub("\n", "\r\n"))
    end,
    ["CR"] = function(text)
        return (text:gsub("\n", "\r"))
    end,
    ["a byte-order mark"] = function(text)
        return "\239\187\191" .. text
    end,
    ["tabs"] = function(text)
        return (text:gsub(" ", "\t"))
    end,
    ["blank lines and stray spaces"] = function(text)
        return "\n \n  " .. text:gsub("\n", " \n\n\t")
    end,
    ["no last line end"] = function(text)
        return (text:gsub("\n$", ""))
    end,
}

return helpers
