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

    it("escapes what a string cannot hold, and reads every byte back", function()
        assert.equal([["<\/a>\u0000\u001f\t\\é"]], json.encode("</a>\0\31\t\\é"))
        local bytes = {}
        for i = 1, 20000 do
            bytes[i] = string.char(i % 256)
        end
        assert.equal(table.concat(bytes), json.decode(json.encode(table.concat(bytes))))
    end)

    it("reads what other programs write", function()
        local text = ' {\r\n\t"a" : [ -0.5E+1 , 0 , 1e-2 , false , null , [ ] , { } ] , '
            .. '"\\u0041\\u00e9\\u20AC\\ud83d\\ude00" : 1 } '
        assert.same({ a = { -5, 0, 0.01, false, json.null, {}, {} }, ["Aé€😀"] = 1 }, json.decode(text))
        assert.is_table(json.decode(("["):rep(1000) .. ("]"):rep(1000)))
    end)

    it("names the source of text that is not JSON, and the place", function()
        for text, message in pairs({
            [""] = "unexpected end of data at byte 1",
            ["{"] = "unexpected end of data",
            ['{"a":1,}'] = "unexpected character at byte 8",
            ['{"a" 1}'] = "object property name separator ':' expected at byte 6",
            ["[NaN]"] = "a number is not finite",
            ["[1e999]"] = "a number is not finite",
            ["[1,]"] = "unexpected character",
            ['"\\u12"'] = "invalid string sequence",
            ["[] []"] = "unexpected character at byte 4",
            ["1\0 2"] = "unexpected character at byte 2",
            [("["):rep(100000)] = "nesting too deep at byte 1001",
        }) do
            support.assert_error(function()
                json.decode(text, "the graph")
            end, "the graph is not JSON: " .. message)
        end
    end)

    it("refuses more objects than any file needs", function()
        support.assert_error(function()
            json.decode("[" .. ("{},"):rep(1e6) .. "{}]", "the header")
        end, "the header: the number of objects is 1000001; it needs to be at most 1000000")
    end)
end)
