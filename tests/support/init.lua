-- What specs share: `local support = require("tests.support")`.
local assert = require("luassert")
local busted = require("busted")
local fs = require("nerv.fs")
local matrix = require("nerv.matrix")

local support = {}

-- ---- Skipping ----

local running, replacement

-- Busted lets only a spec's own body skip it, so a `before_each` does that by replacing the body.
busted.subscribe({ "test", "start" }, function(spec)
    running, spec.run, replacement = spec, replacement or spec.run, nil
    return nil, true
end)

-- Ends the running spec and reports it as pending.
function support.skip(reason)
    running.env.pending(reason)
end

-- ---- Devices and types ----

support.real_types = { "float", "double", "bf16" }
support.types = { "float", "double", "bf16", "int" }

-- The gap between 1 and the next number that each type holds.
support.epsilon = { float = 2 ^ -23, double = 2 ^ -52, bf16 = 2 ^ -7, int = 0 }

local only_device = os.getenv("NERV_TEST_DEVICES")

support.has_gpu = nerv.device_info().is_gpu

-- Skips the running spec unless there is a GPU.
function support.need_gpu()
    if not support.has_gpu then
        support.skip("needs a GPU")
    end
end

-- Calls define(device) inside a `describe` for "cpu" and for "cuda"; without a GPU, that one's specs are pending.
function support.each_device(define)
    for _, device in ipairs(only_device and { only_device } or { "cpu", "cuda" }) do
        busted.describe("on " .. device, function()
            if device == "cuda" and not support.has_gpu then
                busted.before_each(function()
                    replacement = support.need_gpu
                end)
            end
            define(device)
        end)
    end
end

-- Calls define(device, type) likewise, for each of `types`.
function support.each_device_and_type(types, define)
    support.each_device(function(device)
        for _, type in ipairs(types) do
            busted.describe("in " .. type, function()
                define(device, type)
            end)
        end
    end)
end

-- ---- Matrices ----

function support.class(device, type)
    return matrix.class(device == "cpu" and "host" or "compute", type)
end

-- A list of rows, each a list: element [i + 1][j + 1] is value(i, j).
function support.rows(nrow, ncol, value)
    local rows = {}
    for i = 1, nrow do
        local row = {}
        for j = 1, ncol do
            row[j] = value(i - 1, j - 1)
        end
        rows[i] = row
    end
    return rows
end

-- A matrix of value(i, j), moved to the device in one copy.
function support.matrix(device, type, nrow, ncol, value)
    local class = support.class(device, type)
    return nrow == 0 and class(0, ncol) or class.from_table(support.rows(nrow, ncol, value))
end

-- Returns a generator of numbers in (low, high), by default (0, 1), that depends only on the seed.
function support.random(seed)
    local state = (seed * 7919 + 104729) % 2147483646 + 1
    return function(low, high)
        state = state * 48271 % 2147483647
        return (low or 0) + ((high or 1) - (low or 0)) * state / 2147483647
    end
end

local function as_rows(value)
    return type(value) == "userdata" and value:to_table() or value
end

-- Each element must be within tolerance * max(1, |expected|); NaN equals NaN. Takes matrices or lists of rows.
function support.assert_close(expected, actual, tolerance)
    expected, actual, tolerance = as_rows(expected), as_rows(actual), tolerance or 0
    assert.equal(#expected, #actual, "the numbers of rows differ")
    for i, row in ipairs(expected) do
        if #row ~= #actual[i] then
            assert.equal(#row, #actual[i], "the numbers of columns differ")
        end
        for j, want in ipairs(row) do
            local got = actual[i][j]
            local close = math.abs(want) < math.huge and math.abs(got - want) <= tolerance * math.max(1, math.abs(want))
            if not (close or got == want or (got ~= got and want ~= want)) then
                local format = "element [%d][%d] is %.17g; it needs to be %.17g, within %g"
                assert(false, format:format(i - 1, j - 1, got, want, tolerance))
            end
        end
    end
end

-- `action` must raise a message that contains each of the given pieces of plain text.
function support.assert_error(action, ...)
    local ok, message = pcall(action)
    assert.is_false(ok, "no error was raised")
    if (getmetatable(message) or {}).__type == "pending" then -- a skip, not the error that is wanted
        error(message)
    end
    for _, piece in ipairs({ ... }) do
        assert.matches(piece, tostring(message), 1, true)
    end
end

-- ---- Files and programs ----

support.quote = fs.quote

-- Runs a shell command and returns {status, stdout, stderr}.
function support.shell(command)
    local stdout, stderr = os.tmpname(), os.tmpname()
    local pipe = assert(io.popen(("(%s\n) </dev/null >%s 2>%s; echo $?"):format(command, stdout, stderr)))
    local result = { status = pipe:read("*n"), stdout = fs.read(stdout), stderr = fs.read(stderr) }
    pipe:close()
    os.remove(stdout)
    os.remove(stderr)
    return result
end

-- The build tree, which is laid out as an installed prefix.
support.prefix = os.getenv("NERV_BUILD") or os.getenv("PWD") .. "/build"
support.executable = support.prefix .. "/bin/nerv"

-- Runs nerv with these arguments and returns {status, stdout, stderr}.
function support.nerv(...)
    local words = { support.quote(support.executable) }
    for _, argument in ipairs({ ... }) do
        words[#words + 1] = support.quote(tostring(argument))
    end
    return support.shell(table.concat(words, " "))
end

local temp_root, temp_count = nil, 0

-- A new empty directory, which is removed when the specs end.
function support.temp_dir()
    if not temp_root then
        temp_root = support.shell("mktemp -d").stdout:match("[^\n]+")
        busted.subscribe({ "exit" }, function()
            support.shell("rm -rf " .. support.quote(temp_root))
            return nil, true
        end)
    end
    temp_count = temp_count + 1
    local path = temp_root .. "/" .. temp_count
    fs.make_dirs(path)
    return path
end

-- Writes a file in a directory of its own and returns its path.
function support.temp_file(name, text)
    local path = support.temp_dir() .. "/" .. name
    fs.write(path, text)
    return path
end

-- Runs Lua source in a new nerv process, after any options, and returns {status, stdout, stderr}.
function support.script(source, ...)
    local arguments = { ... }
    arguments[#arguments + 1] = support.temp_file("script.lua", source)
    return support.nerv(unpack(arguments))
end

-- The path of a file under NERV_TEST_DATA; skips the running spec if it is not there.
function support.data(name)
    local root = os.getenv("NERV_TEST_DATA")
    if not root then
        support.skip("needs NERV_TEST_DATA")
    elseif not fs.exists(root .. "/" .. name) then
        support.skip("needs " .. name .. " under NERV_TEST_DATA")
    end
    return root .. "/" .. name
end

return support
