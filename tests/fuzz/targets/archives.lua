-- Kaldi's archives of every content, in order and by key, and HTK's feature files.
local inputs = require("tests.fuzz.inputs")
local kaldi = nerv.kaldi

local function written(content, values, forms)
    local seeds = {}
    for i, options in ipairs(forms) do
        options.content = content
        seeds[i] = inputs.written("seed.ark", function(path)
            kaldi.write_with("ark:" .. path, options, function(writer)
                for number, value in ipairs(values) do
                    writer:write("key" .. number, value)
                end
            end)
        end)
    end
    return seeds
end

local function archive_reader(content, seeds)
    local function read_in_order(path)
        local parts = {}
        for key, value in kaldi.each("ark:" .. path, { content = content }) do
            parts[#parts + 1] = key .. (content == "wav" and value or inputs.digest(value))
        end
        return table.concat(parts)
    end
    local function read_by_key(path)
        local archive = kaldi.Archive("ark:" .. path, { content = content, type = "double" })
        for number = archive:count(), 1, -1 do
            archive:at(number)
        end
        archive:close()
    end
    return {
        seeds = seeds,
        read = function(input)
            return inputs.both_ways("input.ark", input, read_in_order)
                and inputs.try("input.ark", read_by_key, inputs.path("input.ark"))
        end,
    }
end

-- One object, whole and then by a range of its rows and columns.
local function object_reader(content, seeds)
    local function read(path)
        local whole = kaldi.read(path, { content = content })
        local nrow, ncol = whole:nrow(), whole:ncol()
        if nrow > 1 and ncol > 1 then
            local part = kaldi.read(("%s[1:%d,1:%d]"):format(path, nrow - 1, ncol - 1), { content = content })
            return inputs.digest(whole) .. inputs.digest(part)
        end
        return inputs.digest(whole)
    end
    return {
        seeds = seeds,
        read = function(input)
            if content == "htk" then -- a stream has no size to show its byte order, so the two may differ
                inputs.try("input", read, inputs.file("input.gz", inputs.gzipped(input)))
                return inputs.try("input", read, inputs.file("input", input))
            end
            return inputs.both_ways("input", input, read)
        end,
    }
end

local function matrix_forms()
    return { {}, { text = true }, { compress = 2 }, { compress = 3 }, { compress = 5 } }
end

local function one_object(options, value)
    return inputs.written("seed", function(path)
        kaldi.write(path, value, options)
    end)
end

return {
    archive_reader("matrix", function()
        local values = { inputs.matrix(9, 2), inputs.matrix(0, 0), inputs.matrix(2, 3, nerv.MMatrixDouble) }
        local seeds = written("matrix", values, matrix_forms())
        seeds[#seeds + 1] = written("vector", { inputs.matrix(1, 3) }, { {} })[1]
        seeds[#seeds + 1] = inputs.gzipped(seeds[1])
        return seeds
    end),
    archive_reader("alignment", function()
        local values = { inputs.matrix(5, 1, nerv.MMatrixInt), inputs.matrix(0, 1, nerv.MMatrixInt) }
        return written("alignment", values, { {}, { text = true } })
    end),
    archive_reader("posterior", function()
        local pairs = nerv.MMatrixFloat.from_table({ { 1, 0.5, 2, 0.5 }, { -1, 0, -1, 0 }, { 3, 1, -1, 0 } })
        return written("posterior", { pairs }, { {}, { text = true } })
    end),
    archive_reader("wav", function()
        return { "a RIFF\4\0\0\0WAVEb RIFF\6\0\0\0WAVE.." }
    end),
    archive_reader("htk", function()
        return written("htk", { inputs.matrix(3, 2), inputs.matrix(1, 4) }, { {} })
    end),
    object_reader("matrix", function()
        local seeds = {}
        for i, options in ipairs(matrix_forms()) do
            seeds[i] = one_object(options, inputs.matrix(9, 3))
        end
        return seeds
    end),
    object_reader("htk", function()
        local header, scales = "\0\0\0\6\0\1\134\160\0\4", "\63\128\0\0\64\0\0\0" .. ("\0"):rep(8)
        return {
            one_object({ content = "htk" }, inputs.matrix(3, 2)),
            header .. "\4\9" .. scales .. "\0\1\0\2\0\3\0\4", -- USER_C
            "\0\0\0\1\0\1\134\160\0\4\16\9" .. "\0\0\0\7" .. "\0\7", -- USER_K
            "\1\0\0\0\160\134\1\0\4\0\9\0" .. "\0\0\128\63", -- little-endian
        }
    end),
}
