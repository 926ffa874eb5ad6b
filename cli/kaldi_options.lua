---Command lines in Kaldi's manner: --name=value, a bare --name for true, "_" for "-", and --config=FILE, whose lines
---are options that the command line overrides.
local List = require("nerv.list")
local check = require("nerv.check")

---@alias nerv.KaldiOptions table<string, {default: boolean|number|string, help: string?}> by name with underscores

---What Kaldi's scripts pass to any program.
local IGNORED = { verbose = true, print_args = true }

local BOOLEANS = { ["true"] = true, t = true, ["1"] = true, ["false"] = false, f = false, ["0"] = false }

---@param name string
---@return string
local function spelled(name)
    return "--" .. name:gsub("_", "-")
end

---@param word string
---@return string? name with underscores; nil unless the word is an option
---@return string? text its value, if that follows "="
local function split(word)
    local name, equals, text = word:match("^%-%-([%w_-]+)%s*(=?)%s*(.*)$")
    if not name or (equals == "" and text ~= "") then
        return nil
    end
    return name:gsub("-", "_"), equals == "=" and text or nil
end

---@param options nerv.KaldiOptions
---@param name string
---@param text string?
---@return boolean|number|string
local function convert(options, name, text)
    if not options[name] then
        local known = {}
        for other in pairs(options) do
            known[spelled(other)] = true
        end
        check.fail("there is no option %s; %s", spelled(name), check.suggest(spelled(name), known))
    end
    local kind = type(options[name].default)
    if kind == "boolean" then
        local value = BOOLEANS[(text or "true"):lower()]
        check.that(value ~= nil, text, spelled(name), "true or false")
        return value
    end
    local value = text and (kind == "string" and text or tonumber(text))
    check.that(value, text, spelled(name), "a " .. kind)
    return value --[[@as number|string]]
end

---@param values table<string, any>
---@param options nerv.KaldiOptions
---@param path string
local function read_config(values, options, path)
    for line, number in List.lines(path) do
        local setting = List.trim(line:match("^[^#]*"))
        local name, text = split(setting)
        if setting ~= "" and not name then
            check.fail('%s:%d: found "%s" where --name=value is needed', path, number, setting)
        elseif name and not IGNORED[name] then
            local ok, value = pcall(convert, options, name, text)
            values[name] = value
            if not ok then
                check.rethrow(value, path .. ":" .. number)
            end
        end
    end
end

---@param usage string
---@param options nerv.KaldiOptions
local function print_help(usage, options)
    print(("Usage: %s\n\nOptions, with their defaults; --config=FILE reads more from a file:"):format(usage))
    for _, name in ipairs(check.sorted_keys(options)) do
        local setting = spelled(name) .. "=" .. tostring(options[name].default)
        print((("   %-34s %s"):format(setting, options[name].help or ""):gsub(" +$", "")))
    end
end

---Prints help and exits on --help.
---@param arguments string[]
---@param usage string its first line is shown when the operands are wrong
---@param options nerv.KaldiOptions
---@param operand_count integer
---@return table<string, any> values of all options
---@return string ... the operands
return function(arguments, usage, options, operand_count)
    local values, given, operands, i = {}, {}, {}, 1
    for name, option in pairs(options) do
        values[name] = option.default
    end
    while arguments[i] do
        local name, text = split(arguments[i])
        local takes_value = name == "config" or (options[name] and type(options[name].default) ~= "boolean")
        if takes_value and not text then
            i = i + 1
            text = arguments[i]
        end
        if name == "help" or arguments[i] == "-h" then
            print_help(usage, options)
            os.exit(0)
        elseif name == "config" then
            read_config(values, options, check.that(text, text, "--config", "a file") --[[@as string]])
        elseif not name then
            operands[#operands + 1] = arguments[i]
        elseif not IGNORED[name] then
            given[name] = convert(options, name, text)
        end
        i = i + 1
    end
    if #operands ~= operand_count then
        check.fail("found %d operand(s) where %d are needed: %s", #operands, operand_count, usage:match("[^\n]*"))
    end
    for name, value in pairs(given) do
        values[name] = value
    end
    return values, unpack(operands)
end
