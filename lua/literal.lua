---Lua literals as data: strings, numbers, booleans and tables of them. Parsing never runs code.
local check = require("nerv.check")
local limits = require("nerv.limits")

local literal = {}

local MAX_DEPTH = limits.LITERAL_DEPTH

local RESERVED = {}
for word in
    ([[and break do else elseif end false for function goto if in local nil not or repeat return then true until
    while]]):gmatch("%a+")
do
    RESERVED[word] = true
end

local ESCAPES = { a = "\a", b = "\b", f = "\f", n = "\n", r = "\r", t = "\t", v = "\v" }
local NOT_FINITE = { ["1/0"] = math.huge, ["-1/0"] = -math.huge, ["0/0"] = 0 / 0 }

---A short expression that reads back as exactly this number.
---@param value number
---@return string
function literal.number(value)
    for digits = 15, 17 do
        local text = ("%." .. digits .. "g"):format(value)
        if value - value == 0 and tonumber(text) == value then
            return text
        end
    end
    return value > 0 and "1/0" or value < 0 and "-1/0" or "0/0"
end

---@param character string
---@return string
local function escape(character)
    return ("\\%03d"):format(character:byte())
end

---@param value any
---@param depth integer
---@return string
local function format(value, depth)
    local kind = type(value)
    if kind == "string" then
        return '"' .. value:gsub('[%c"\\]', escape) .. '"'
    elseif kind == "number" then
        return literal.number(value)
    elseif kind == "boolean" then
        return tostring(value)
    elseif kind ~= "table" then
        error(("found a %s; only strings, numbers, booleans and tables can be saved"):format(kind), 0)
    elseif depth > MAX_DEPTH then
        error(("found tables nested over %d deep, or one that contains itself"):format(MAX_DEPTH), 0)
    end
    local items, listed = {}, 0
    for i, key in ipairs(check.sorted_keys(value)) do
        local prefix
        if key == listed + 1 then
            prefix, listed = "", key
        elseif type(key) == "string" and key:find("^[%a_][%w_]*$") and not RESERVED[key] then
            prefix = key .. "="
        else
            prefix = "[" .. format(key, depth + 1) .. "]="
        end
        items[i] = prefix .. format(value[key], depth + 1)
    end
    return "{" .. table.concat(items, ",") .. "}"
end

---@param value any
---@return string text one line, with sorted keys
function literal.format(value)
    return format(value, 1)
end

---@class nerv.literal.Parser
---@field text string
---@field position integer of the next character
local Parser = {}
Parser.__index = Parser

---Steps over `pattern` if it comes next.
---@param pattern string with one capture
---@return string? capture
function Parser:take(pattern)
    local _, last, capture = self.text:find("^" .. pattern, self.position)
    self.position = last and last + 1 or self.position
    return capture
end

---@param needed string
function Parser:fail(needed)
    local rest = self.text:sub(self.position, self.position + 19)
    error(("found %s where %s is needed"):format(rest == "" and "the end" or format(rest, 1), needed), 0)
end

---@param quote string the mark that opened it
---@return string
function Parser:string(quote)
    local pieces = {}
    while true do
        pieces[#pieces + 1] = self:take("([^\\" .. quote .. "]*)")
        if self:take("(" .. quote .. ")") then
            return table.concat(pieces)
        end
        local code = tonumber(self:take("\\(%d%d?%d?)"))
        if code then
            pieces[#pieces + 1] = code < 256 and string.char(code) or self:fail("an escape below 256")
        else
            local letter = self:take("\\([abfnrtv\\\"'])") or self:fail("the rest of a string")
            pieces[#pieces + 1] = ESCAPES[letter] or letter
        end
    end
end

---@param depth integer
---@return table
function Parser:table(depth)
    if depth > MAX_DEPTH then
        self:fail(("a table nested at most %d deep"):format(MAX_DEPTH))
    end
    local result, listed = {}, 0
    while not self:take("%s*(})") do
        ---@type any
        local key = self:take("%s*([%a_][%w_]*)%s*=")
        if not key and self:take("%s*(%[)") then
            key = self:value(depth + 1)
            if key == nil or key ~= key or not self:take("%s*(%])%s*=") then
                self:fail('a key and "]="')
            end
        elseif not key then
            listed = listed + 1
            key = listed
        end
        result[key] = self:value(depth + 1)
        if not (self:take("%s*([,;])") or self.text:find("^%s*}", self.position)) then
            self:fail('"," or "}"')
        end
    end
    return result
end

---@param depth integer
---@return any
function Parser:value(depth)
    local opener = self:take("%s*([{\"'])")
    if opener then
        return opener == "{" and self:table(depth) or self:string(opener)
    end
    local start = self.position
    local word = self:take("%s*([%w.+/-]+)")
    if word == "true" or word == "false" then
        return word == "true"
    elseif word == "nil" then
        return nil
    end
    local number = NOT_FINITE[word] or tonumber(word)
    if not number then
        self.position = start
        self:fail("a string, number, boolean or table")
    end
    return number
end

---@param text string
---@return any
function literal.parse(text)
    local parser = setmetatable({ text = text, position = 1 }, Parser)
    local value = parser:value(1)
    if not parser:take("(%s*)$") then
        parser:fail("nothing more")
    end
    return value
end

return literal
