---Other readers need JSON to be UTF-8, which tokens and paths need not be. So a byte that is no part of a character is
---written as \udc80 to \udcff, as by Python's "surrogateescape".
local stray_bytes = {}

local CHARACTERS = {
    "^[\194-\223].",
    "^\224[\160-\191].",
    "^[\225-\236\238\239]..",
    "^\237[\128-\159].",
    "^\240[\144-\191]..",
    "^[\241-\243]...",
    "^\244[\128-\143]..",
}

---@param byte string
---@return string
local function escape_byte(byte)
    return ("\\udc%02x"):format(byte:byte())
end

---@param text string
---@param replacement string|fun(byte: string): string for each byte that is no part of a character
---@return string
function stray_bytes.replace(text, replacement)
    local function replace_in(bytes)
        local size = 0
        for _, pattern in ipairs(CHARACTERS) do
            size = select(2, bytes:find(pattern)) or size
        end
        return bytes:sub(1, size) .. bytes:sub(size + 1):gsub(".", replacement)
    end
    return (text:gsub("[\128-\255][\128-\191]*", replace_in))
end

---@param text string JSON
---@return string
function stray_bytes.escape(text)
    return stray_bytes.replace(text, escape_byte)
end

---@param text string JSON
---@return string
function stray_bytes.restore(text)
    local function restore_byte(at, slashes, digits)
        local ends_pair = #slashes == 1 and at > 6 and text:find("^\\ud[89ab]", at - 6)
        return #slashes % 2 == 1 and not ends_pair and slashes:sub(2) .. string.char(tonumber(digits, 16))
    end
    return (text:gsub("%f[\\]()(\\+)udc([89a-f]%x)", restore_byte))
end

return stray_bytes
