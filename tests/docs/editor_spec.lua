-- What an editor completes in a folder that `nerv init` has made, asked of the real lua-language-server.
local Server = require("tests.docs.language_server")
local check = require("nerv.check")
local markdown = require("tests.docs.markdown")
local support = require("tests.support")
local workspace = require("tests.docs.workspace")

describe("#manual: an editor", function()
    local server

    local function started()
        if not server then
            local executable = Server.find() or support.skip("needs lua-language-server")
            local folder = support.temp_dir()
            assert.equal(0, support.nerv("init", "digits", folder).status)
            server = Server.start(executable, folder)
        end
        return server
    end

    teardown(function()
        return server and server:stop()
    end)

    -- The server lists about 100 at most, so a name that it leaves out is typed in part.
    local function assert_completes(source, names)
        local labels, lacking = started():complete(source), {}
        for _, name in ipairs(check.sorted_keys(names)) do
            if not labels[name] and not server:complete((source:gsub("%$", name:sub(1, -2) .. "$")))[name] then
                lacking[#lacking + 1] = name
            end
        end
        assert(
            next(names) and not lacking[1],
            ("%s lacks %s; see lua/types/"):format(source, table.concat(lacking, ", "))
        )
    end

    -- What follows `prefix` in the names of a set, unless that has a further dot.
    local function members(set, prefix)
        local names = {}
        for name in pairs(set) do
            local rest = name:sub(1, #prefix) == prefix and name:sub(#prefix + 1):match("^[^.]+$")
            if rest then
                names[rest] = true
            end
        end
        return names
    end

    it("completes every public name, of the global and of the module", function()
        local names = members(workspace.inventory().names, "")
        for _, row in ipairs(markdown.rows(markdown.read("docs/lua.md"))) do
            for _, name in ipairs(row.heading == "Internal names" and markdown.spans(row[2]) or {}) do
                names[name] = nil
            end
        end
        assert_completes("nerv.$", names)
        assert_completes('local toolkit = require("nerv")\ntoolkit.$', names)
        assert_completes("local nn = nerv.nn\nnn.$", members(workspace.inventory().names, "nn."))
    end)

    it("completes the methods of matrices and of values", function()
        local methods = members(workspace.inventory().matrix_methods, "")
        methods.nnz, methods.to_dense, methods.print_profile, methods.clear_profile = nil, nil, nil, nil
        assert_completes("local m = nerv.CuMatrixFloat(2, 3)\nlocal sum = m + m\nsum:$", methods)
        local value = "local x = nerv.nn.parameter(2, 3)\nlocal y = (2 * x):exp() / x\ny:$"
        assert_completes(value, workspace.inventory().value_methods)
    end)

    it("completes exactly the keys of a config", function()
        local keys = workspace.inventory().keys
        local function assert_keys(inside, prefix)
            local offered = started():complete(("---@type nerv.Config\nreturn { %s }"):format(inside))
            assert.same(check.sorted_keys(members(keys, prefix)), check.sorted_keys(offered), "lua/types/config.lua")
        end
        assert_keys("$", "")
        assert_keys("train = { $ }", "SET.")
        assert_keys("targets = { a = { $ } }", "targets.NAME.")
        for key in pairs(members(keys, "")) do
            if key ~= "valid" and next(members(keys, key .. ".")) then
                assert_keys(key .. " = { $ }", key .. ".")
            end
        end
    end)

    it("gives signatures and options", function()
        for source, parameters in pairs({
            ["nerv.nn.tdnn($)"] = "(width: integer, offsets?: integer[], options?: ",
            ["nerv.Step($)"] = "(network: nerv.Layer, mode: ",
            ["nerv.AffineLayer($)"] = "(id: string, gconf: nerv.Gconf, conf: nerv.LayerConf)",
            ["nerv.MMatrixInt(1, 1):add_row($)"] = "(row: nerv.Matrix, beta?: number)",
            ['nerv.Model.load("a"):stream():accept($)'] = "(chunk: ",
        }) do
            assert.matches(parameters, started():signature(source), 1, true)
        end
        assert_completes("nerv.nn.lstm(8, { $ })", { bidirectional = true, projection = true })
    end)
end)
