local ffi = require("ffi")

---Numbers as the bytes of a binary file: little-endian, end to end.
---@param type string a C type, such as "float"
---@param values number[]
---@return string
return function(type, values)
    local array = ffi.new(type .. "[?]", #values)
    for i, value in ipairs(values) do
        array[i - 1] = value
    end
    return ffi.string(array, ffi.sizeof(array))
end
