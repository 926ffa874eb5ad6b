local json = require("nerv.json")
local support = require("tests.support")

describe("json", function()
    it("sorts keys and nests", function()
        local value = { b = { 1, true, 'say "x"\n' }, a = { z = {}, y = json.null }, [""] = -0.5 }
        local text = [[{"":-0.5,"a":{"y":null,"z":{}},"b":[1,true,"say \"x\"\n"]}]]
        assert.equal(text, json.encode(value))
        assert.same(value, json.decode(text))
    end)

    it("writes numbers briefly and exactly", function()
        assert.equal("[0.1,1e-09,9007199254740991]", json.encode({ 0.1, 1e-9, 2 ^ 53 - 1 }))
        local random = support.random(1)
        for _ = 1, 2000 do
            local number = random(-1, 1) * 2 ^ math.floor(random(-1070, 1020))
            assert.equal(number, json.decode(json.encode(number)))
        end
    end)

    it("says where a value cannot be written", function()
        local loop = {}
        loop.again = loop
        for needed, value in pairs({
            ["value.loss[2] is nan"] = { loss = { 1, 0 / 0 } },
            ["value is inf"] = math.huge,
            ["value.f is a function"] = { f = print },
            ["value.again is a table that contains itself"] = loop,
            ["key name"] = { 1, name = 2 },
            ["key 3"] = { 1, nil, 3 },
        }) do
            support.assert_error(function()
                json.encode(value)
            end, needed)
        end
    end)

    it("names the source of text that is not JSON", function()
        for _, text in ipairs({ "", "{", "[NaN]", ("["):rep(100000) }) do
            support.assert_error(function()
                json.decode(text, "the graph")
            end, "the graph is not JSON")
        end
    end)
end)
