---Kaldi's nnet1 files, binary and text, as lists of components. A component is its name, its output and input widths,
---options of the form "<Name> number", and its data.
local check = require("nerv.check")
local core = require("nerv.core")
local ffi = require("ffi")
local fs = require("nerv.fs")
local limits = require("nerv.limits")
local matrix = require("nerv.matrix")
local pack = require("nerv.pack")

---@class nerv.Component
---@field kind string such as "AffineTransform"
---@field inputs integer
---@field outputs integer
---@field options table<string, number> by name, without the brackets
---@field offsets? integer[] of a Splice
---@field [integer] nerv.Matrix host; by default a matrix is outputs x inputs, and a vector 1 x outputs

---The options and data of a kind of component, in the order of the file.
---@class nerv.ComponentLayout
---@field options? string[]
---@field shape? fun(component: nerv.Component, datum: integer): integer, integer
---@field [integer] "matrix"|"vector"|"offsets"

---@param directions integer
---@return nerv.ComponentLayout
local function lstm_layout(directions)
    local data = { "matrix", "matrix", "vector", "vector", "vector", "vector", "matrix" }
    local layout = { options = {} }
    for name in
        ("CellDim LearnRateCoef BiasLearnRateCoef CellClip DiffClip CellDiffClip GradClip ClipGradient"):gmatch("%S+")
    do
        table.insert(layout.options, name)
    end
    for i = 1, directions * #data do
        layout[i] = data[(i - 1) % #data + 1]
    end
    function layout.shape(component, i)
        local n = check.integer(component.options.CellDim, "<CellDim>", 1)
        local r = check.integer(component.outputs / directions, "each direction's output width", 1)
        local shapes =
            { { 4 * n, component.inputs }, { 4 * n, r }, { 1, 4 * n }, { 1, n }, { 1, n }, { 1, n }, { r, n } }
        return unpack(shapes[(i - 1) % #data + 1])
    end
    return layout
end

---@type table<string, nerv.ComponentLayout>
local LAYOUTS = {
    AffineTransform = { "matrix", "vector", options = { "LearnRateCoef", "BiasLearnRateCoef", "MaxNorm" } },
    LinearTransform = { "matrix", options = { "LearnRateCoef" } },
    Sigmoid = {},
    Tanh = {},
    Softmax = {},
    ParametricRelu = { "vector", "vector", options = { "AlphaLearnRateCoef", "BetaLearnRateCoef" } },
    Dropout = { options = { "DropoutRate", "DropoutRetention" } },
    Splice = { "offsets" },
    AddShift = { "vector", options = { "LearnRateCoef" } },
    Rescale = { "vector", options = { "LearnRateCoef" } },
    LstmProjected = lstm_layout(1),
    BlstmProjected = lstm_layout(2),
}

local WHOLE_OPTIONS = { CellDim = true }

local BINARY_MARK, BYTE_ORDER_MARK, END_OF_COMPONENT = "\0B", "\239\187\191", "<!EndOfComponent>"

-- ---- Reading ----

---@class nerv.Nnet1Reader
---@field text string the whole file
---@field offset integer bytes that have been read
---@field binary boolean
local Reader = {}
Reader.__index = Reader

---@param format string
---@param ... any
function Reader:fail(format, ...)
    error(("at offset %d: %s"):format(self.offset, format:format(...)), 0)
end

---@param needed string
function Reader:fail_found(needed)
    local found = self.text:sub(self.offset + 1, self.offset + 40):match("^%s*(%S*)"):gsub("[^!-~]", "?")
    self:fail("found %s where %s is needed", found == "" and "the end" or '"' .. found .. '"', needed)
end

---Steps over a token if it comes next.
---@param pattern string
---@return string? token
function Reader:accept(pattern)
    local _, last, token =
        self.text:find(self.binary and "^(" .. pattern .. ") " or "^%s*(" .. pattern .. ")", self.offset + 1)
    self.offset = last or self.offset
    return token
end

---@param token string in a text file; a binary one has none
function Reader:expect_bracket(token)
    if not (self.binary or self:accept("%" .. token)) then
        self:fail_found('"' .. token .. '"')
    end
end

---@param bytes integer
function Reader:need(bytes)
    if bytes > #self.text - self.offset then
        self:fail("the data needs %.0f bytes, and the file has only %d left", bytes, #self.text - self.offset)
    end
end

---@param target ffi.cdata*
---@param bytes integer
function Reader:copy_to(target, bytes)
    self:need(bytes)
    ffi.copy(target, ffi.cast("const char *", self.text) + self.offset, bytes)
    self.offset = self.offset + bytes
end

---@return integer
function Reader:int32()
    local value = ffi.new("int32_t[1]") --[[@as any]]
    self:copy_to(value, 4)
    return value[0]
end

---This goes through a matrix because LuaJIT would take some NaNs, read through the FFI, for other values.
---@param size 4|8
---@return number
function Reader:real(size)
    local value = matrix.class("host", size == 4 and "float" or "double")(1, 1)
    self:copy_to(value:pointer(), size)
    return value:get_elem(0)
end

---In a binary file, a byte with its size comes first.
---@param whole boolean
---@return number
function Reader:number(whole)
    local start, size = self.offset, self.text:byte(self.offset + 1)
    local value
    if not self.binary then
        value = tonumber(self:accept("[-+.%w]+"))
    elseif size == 4 or size == 8 and not whole then
        self.offset = start + 1
        value = whole and self:int32() or self:real(size)
    end
    if not value or value - value ~= 0 or whole and (value % 1 ~= 0 or math.abs(value) >= 2 ^ 31) then
        self.offset = start
        self:fail_found(whole and "a whole number" or "a number")
    end
    return value --[[@as number]]
end

---@param kind "matrix"|"vector"
---@param nrow integer
---@param ncol integer
---@return nerv.Matrix
function Reader:floats(kind, nrow, ncol)
    if not self.binary then
        self:expect_bracket("[")
        self:need(2 * nrow * ncol)
        local values = matrix.class("host", "float")(nrow, ncol)
        local offset, fault = core.parse_elements(values, self.text, self.offset)
        self.offset = offset
        if fault then
            self:fail("%s", fault)
        end
        self:expect_bracket("]")
        return values
    end
    local token = self:accept(kind == "matrix" and "[FD]M" or "[FD]V") or self:fail_found("a " .. kind)
    local rows = kind == "matrix" and self:number(true) or 1
    local columns = self:number(true)
    if rows ~= nrow or columns ~= ncol then
        self:fail("the %s is %dx%d; it needs to be %dx%d, to fit the component", kind, rows, columns, nrow, ncol)
    end
    local element_type = assert(token):find("F") and "float" or "double"
    local bytes = nrow * ncol * assert(ffi.sizeof(element_type))
    self:need(bytes)
    local values = matrix.class("host", element_type)(nrow, ncol)
    self:copy_to(values:pointer(), bytes)
    return matrix.as(values, matrix.class("host", "float"))
end

---@return integer[]
function Reader:offsets()
    local offsets = {}
    if self.binary then
        for i = 1, limits.check(self:number(true), "the number of offsets", limits.WIDTH) do
            offsets[i] = self:int32()
        end
        return offsets
    end
    self:expect_bracket("[")
    while not self:accept("%]") do
        offsets[limits.check(#offsets + 1, "the number of offsets", limits.WIDTH)] = self:number(true)
    end
    return offsets
end

---@param names string[]?
---@return string? name of the option that comes next
function Reader:accept_option(names)
    for _, name in ipairs(names or {}) do
        if self:accept("<" .. name .. ">") then
            return name
        end
    end
end

---@param kind string
---@return nerv.Component
function Reader:component(kind)
    local layout = LAYOUTS[kind]
    if not layout then
        self:fail(
            "this kind is not supported; it needs to be one of %s",
            table.concat(check.sorted_keys(LAYOUTS), ", ")
        )
    end
    local outputs = check.integer(self:number(true), "its output width", 1)
    local inputs = check.integer(self:number(true), "its input width", 1)
    limits.check(math.max(inputs, outputs), "its width", limits.WIDTH)
    local component = { kind = kind, inputs = inputs, outputs = outputs, options = {} }
    local name = self:accept_option(layout.options)
    while name do
        component.options[name] = self:number(WHOLE_OPTIONS[name] == true)
        name = self:accept_option(layout.options)
    end
    for i, datum in ipairs(layout) do
        if datum == "offsets" then
            component.offsets = self:offsets()
        elseif layout.shape then
            component[i] = self:floats(datum --[[@as "matrix"|"vector"]], layout.shape(component, i))
        elseif datum == "matrix" then
            component[i] = self:floats("matrix", outputs, inputs)
        else
            component[i] = self:floats("vector", 1, outputs)
        end
    end
    self:accept(END_OF_COMPONENT) -- older files have none
    return component
end

---@param text string
---@return nerv.Component[]
local function parse(text)
    local binary = text:sub(1, #BINARY_MARK) == BINARY_MARK
    local offset = binary and #BINARY_MARK or #(text:match("^" .. BYTE_ORDER_MARK) or "")
    local reader = setmetatable({ text = text, binary = binary, offset = offset }, Reader)
    if not reader:accept("<Nnet>") then
        reader:fail_found('the "<Nnet>" of an nnet1 model (one of ours is named .safetensors or .nerv)')
    end
    local components = {}
    while not reader:accept("</Nnet>") do
        local token = reader:accept("<%w+>") or reader:fail_found('a component or "</Nnet>"')
        limits.check(#components + 1, "the number of components", limits.NNET1_COMPONENTS)
        local where = ("component %d, %s"):format(#components + 1, token)
        components[#components + 1] = check.context(where, reader.component, reader, assert(token):sub(2, -2))
    end
    return components
end

local nnet1_file = {}

---@param name string a path, "-" or "command |"
---@return nerv.Component[]
function nnet1_file.read(name)
    return check.context(name, parse, core.read_bytes(name))
end

-- ---- Writing ----

---@param output nerv.Output
---@param component nerv.Component
---@param binary boolean
local function write_component(output, component, binary)
    local function number(ctype, value)
        output:write(binary and "\4" .. pack(ctype, { value }) or ("%.9g "):format(value))
    end
    local layout = LAYOUTS[component.kind]
    output:write(("<%s> "):format(component.kind))
    number("int32_t", component.outputs)
    number("int32_t", component.inputs)
    for _, name in ipairs(layout.options or {}) do
        if component.options[name] then
            output:write(("<%s> "):format(name))
            number(WHOLE_OPTIONS[name] and "int32_t" or "float", component.options[name])
        end
    end
    for i, datum in ipairs(layout) do
        local values = component[i] and component[i]:to("cpu", "float")
        if not binary then
            local body = values and core.format_elements(values):sub(1, -2)
                or table.concat(component.offsets, " ") .. " "
            output:write("\n[" .. (datum == "matrix" and "\n" or " ") .. body .. "]\n")
        elseif values then
            output:write(datum == "matrix" and "FM \4" .. pack("int32_t", { values:nrow() }) or "FV ")
            number("int32_t", values:ncol())
            output:write_elements(values)
        else
            number("int32_t", #component.offsets)
            output:write(pack("int32_t", component.offsets))
        end
    end
    output:write(END_OF_COMPONENT .. (binary and " " or " \n"))
end

---@param path string written atomically
---@param components nerv.Component[]
---@param binary boolean
function nnet1_file.write(path, components, binary)
    fs.write_with(path, function(output)
        output:write(binary and BINARY_MARK .. "<Nnet> " or "<Nnet> \n")
        for _, component in ipairs(components) do
            write_component(output, component, binary)
        end
        output:write(binary and "</Nnet> " or "</Nnet> \n")
    end)
end

return nnet1_file
