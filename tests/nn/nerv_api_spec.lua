-- NERV's classes and utilities, and what NERV itself computed for a script that uses its whole API.
local fs = require("nerv.fs")
local support = require("tests.support")

describe("classes", function()
    it("are registered, constructed and derived", function()
        local base = nerv.class("nerv.SpecBase")
        local derived, parent = nerv.class("nerv.SpecDerived", "nerv.SpecBase")
        function base:__init(value)
            self.value = value
        end
        function nerv.SpecBase:double()
            return 2 * self.value
        end
        local object = nerv.SpecDerived(4)
        assert.equal(8, object:double())
        assert.equal(base, parent)
        assert.equal(derived, nerv.get_type("nerv.SpecDerived"))
        assert.equal(getmetatable(object), nerv.getmetatable("nerv.SpecDerived"))
        assert.same({ "nerv.SpecDerived", "nerv.SpecDerived" }, { object.__typename, nerv.typename(object) })
        assert.is_true(nerv.is_type(object, "nerv.SpecBase"))
        assert.is_false(nerv.is_type(base(1), "nerv.SpecDerived"))
        assert.is_false(nerv.is_type(4, "nerv.SpecBase"))
        support.assert_error(function()
            nerv.class("nerv.SpecOrphan", "nerv.Nothing")
        end, 'its parent "nerv.Nothing" is not a class')
    end)

    it("define operators, which their children inherit", function()
        local base, derived = nerv.class("spec.Symbol"), nerv.class("spec.DerivedSymbol", "spec.Symbol")
        for _, name in ipairs({ "tostring", "add", "sub", "mul" }) do
            base["__" .. name .. "__"] = function()
                return name
            end
        end
        local x = derived()
        assert.same({ "tostring", "add", "sub", "mul" }, { tostring(x), x + x, x - 1, 2 * x })
        support.assert_error(function()
            return x / x
        end, "spec.DerivedSymbol has no /; define __div__")
    end)

    it("let a script add methods to matrices", function()
        function nerv.MMatrix:spec_size()
            return self:nrow() * self:ncol()
        end
        finally(function()
            nerv.MMatrix.spec_size = nil
        end)
        assert.equal(6, nerv.MMatrixInt(2, 3):spec_size())
    end)

    it("have NERV's parents", function()
        local children = {
            Matrix = "MMatrix CuMatrix",
            MMatrix = "MMatrixFloat MMatrixDouble MMatrixInt",
            CuMatrix = "CuMatrixFloat CuMatrixDouble",
            Param = "MatrixParam",
            MatrixParam = "LinearTransParam BiasParam",
            DataBuffer = "SGDBuffer",
            Layer = "AffineLayer AffineRecurrentLayer SigmoidLayer SoftmaxLayer BiasLayer WindowLayer CombinerLayer "
                .. "SoftmaxCELayer MSELayer DAGLayer",
        }
        for parent, names in pairs(children) do
            for name in names:gmatch("%S+") do
                assert.is_true(require("nerv.class").derives(nerv[name], "nerv." .. parent), name)
            end
        end
    end)

    it("name the method that a subclass lacks", function()
        local layer = nerv.class("spec.EmptyLayer", "nerv.Layer")("e", {}, { dim_in = { 1, 1 }, dim_out = { 1 } })
        layer:check_dim_len(-1, 1)
        local calls = {
            ["spec.EmptyLayer does not implement propagate"] = { layer, "propagate" },
            ["spec.EmptyLayer does not implement back_propagate"] = { layer, "back_propagate" },
            ["nerv.Param does not implement update"] = { nerv.Param("p", {}), "update" },
            ["nerv.DataReader does not implement get_data"] = { nerv.DataReader(), "get_data" },
        }
        for message, call in pairs(calls) do
            support.assert_error(function()
                call[1][call[2]](call[1])
            end, message)
        end
    end)
end)

describe("a script", function()
    it("has its arguments, NERV's printing and include, and gains no globals from us", function()
        local folder = support.temp_dir()
        fs.write(folder .. "/part.lua", "return 'included'")
        fs.write(
            folder .. "/main.lua",
            [[
            setmetatable(_G, {__newindex = function(_, name) error("the global " .. name) end})
            local m = nerv.MMatrixFloat(2, 2)
            m = m + m - m * m
            nerv.printf("%s %s %s|", nerv.sprintf("%03d", arg[1]), arg[2], nerv.include("part.lua"))
            nerv.printf("%s|%s", nerv.dirname("a/b/c.lua"), nerv.dirname("c.lua"))
            nerv.info("info %d", 1)
            nerv.warning("warning %d", 2)
            local function unfinished() nerv.error_method_not_implemented() end
            nerv.info("%s", select(2, pcall(function() unfinished() end)))
            nerv.error("error %d", 3)
            ]]
        )
        local result = support.nerv(folder .. "/main.lua", 7, "b")
        assert.equal("007 b included|a/b/|", result.stdout)
        assert.matches("info 1\n.*warning 2\n.*unfinished is not implemented\n.*main.lua:10: error 3\n$", result.stderr)
        assert.equal(1, result.status)
    end)
end)

describe("NERV's reference", function()
    local function results(text)
        local found = {}
        for label, numbers in text:gmatch("@ (%S+) ([^\n]*)") do
            found[label] = {}
            for number in numbers:gmatch("%S+") do
                table.insert(found[label], tonumber(number))
            end
        end
        return found
    end

    local function reference(name)
        return support.data("../nerv-reference/" .. name)
    end

    support.each_device(function(device)
        for _, option in ipairs({ "--threads=2", "--no-plan" }) do
            it("trace agrees on all 95 results, with " .. option, function()
                local out, count = support.temp_dir() .. "/out.nerv", 0
                local run = support.nerv("--device", device, option, reference("trace.lua"), 1, 7, 5, out)
                assert.equal(0, run.status, run.stderr)
                local actual = results(run.stdout)
                for label, expected in pairs(results(fs.read(reference("trace-1-7-5.txt")))) do
                    local found, scale = actual[label], 0
                    assert.same({ expected[1], expected[2], #expected }, { found[1], found[2], #found }, label)
                    for k = 3, #expected do
                        scale = math.max(scale, math.abs(expected[k]))
                    end
                    local tolerance = (label:match("^double") and 1e-9 or 5e-5) * (scale > 0 and scale or 1)
                    for k = 3, #expected do
                        assert.is_true(math.abs(expected[k] - found[k]) <= tolerance, label)
                    end
                    count = count + 1
                end
                assert.equal(95, count)
            end)
        end

        it("trained.nerv loads with the weights that NERV printed", function()
            local repo, expected = nerv.ParamRepo(), results(fs.read(reference("trace-1-7-5.txt")))
            repo:import({ reference("trained.nerv") }, nil, { cumat_type = support.class(device, "float") })
            assert.equal(6, #repo:sorted())
            for id, param in pairs(repo.params) do
                local numbers = expected["trained." .. id]
                assert.equal(id:match("^w") and "nerv.LinearTransParam" or "nerv.BiasParam", param.__typename)
                support.assert_close(
                    support.rows(numbers[1], numbers[2], function(i, j)
                        return numbers[3 + i * numbers[2] + j]
                    end),
                    param.trans,
                    1e-7
                )
            end
        end)
    end)
end)
