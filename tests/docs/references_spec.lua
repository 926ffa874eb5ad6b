-- The references name all that the product offers, and nothing that it lacks.
local check = require("nerv.check")
local grammar = require("nerv.cli.grammar")
local help = require("nerv.cli.help")
local markdown = require("tests.docs.markdown")
local support = require("tests.support")
local workspace = require("tests.docs.workspace")

local function assert_none(faults, subject)
    local names = check.sorted_keys(faults)
    assert(not names[1], ("%s: %s"):format(subject, table.concat(names, ", ")))
end

local function lacking(all, some)
    local rest = {}
    for name in pairs(all) do
        rest[name] = not some[name] or nil
    end
    return rest
end

local function assert_same_names(offered, documented, page)
    assert.is_not_nil(next(offered))
    assert_none(lacking(offered, documented), page .. " lacks")
    assert_none(lacking(documented, offered), page .. " has, and the product lacks")
end

local function offered(kind)
    return workspace.inventory()[kind]
end

describe("#manual: the config reference", function()
    -- By key, its cell of the column "Default".
    local function documented()
        local defaults = {}
        for _, row in ipairs(markdown.rows(markdown.read("docs/config.md"))) do
            for _, key in ipairs(markdown.spans(row[1])) do
                assert.is_nil(defaults[key], key .. " stands twice")
                defaults[key] = row.titles[2] == "Default" and row[2] or ""
                assert.is_true(row[#row] ~= "", key .. " has no meaning")
            end
        end
        return defaults
    end

    it("has every key", function()
        local keys = documented()
        for key in pairs(documented()) do
            keys[key:match("^[^.]*")] = keys[key:match("^[^.]*")] or not key:find("^SET") or nil
        end
        assert_same_names(offered("keys"), keys, "docs/config.md")
    end)

    it("gives the product's defaults", function()
        local count = 0
        for key, cell in pairs(documented()) do
            local literal, default = cell:match("^`([^`]*)`$"), offered("defaults")[key]
            if literal then
                assert.same(default, assert(loadstring("return " .. literal))(), key)
                count = count + 1
            elseif cell == "none" then
                assert.is_true(not default or default == "" or type(default) == "table" and not default[1], key)
            end
        end
        assert.is_true(count > 80)
    end)
end)

describe("#manual: the command reference", function()
    local function listed(text)
        local found = {}
        for _, option in ipairs(help.options(text)) do
            found[option.name] = true
        end
        return found
    end

    -- By heading, the options in the first column of its tables.
    local function documented()
        local sections = {}
        for _, line in ipairs(markdown.read("docs/commands.md").lines) do
            sections[line.heading] = {}
        end
        for _, row in ipairs(markdown.rows(markdown.read("docs/commands.md"))) do
            for option in row[1]:gmatch("%-%-%w[%w-]*") do
                sections[row.heading][option] = true
            end
        end
        return sections
    end

    it("has every command", function()
        local commands, headings = {}, {}
        for _, command in ipairs(grammar.COMMANDS) do
            commands["nerv " .. command[1]] = true
        end
        for heading in pairs(documented()) do
            headings[heading] = heading:find("^nerv ")
        end
        assert_same_names(commands, headings, "docs/commands.md")
    end)

    it("has every option, under its command or among those that commands share", function()
        local sections, shared = documented(), {}
        assert_same_names(listed(help.text(support.executable, {})), sections["Global options"], "docs/commands.md")
        for _, command in ipairs(grammar.COMMANDS) do
            local name = command[1]
            local options, own = listed(help.text(support.executable, { name })), sections["nerv " .. name] or {}
            for option in pairs(lacking(options, own)) do
                local is_feature = name == "feats" and offered("keys")["features." .. option:sub(3):gsub("%-", "_")]
                shared[option] = sections.Input[option]
                options[option] = not (is_feature or shared[option] or option == "--help") or nil
            end
            assert_none(lacking(options, own), ("docs/commands.md, for nerv %s, lacks"):format(name))
            assert_none(lacking(own, options), ("docs/commands.md has, and nerv %s lacks"):format(name))
        end
        assert_same_names(shared, sections.Input, "docs/commands.md")
    end)
end)

describe("#manual: the Lua reference", function()
    local PAGES = { "docs/lua.md", "docs/layers.md", "docs/expressions.md", "docs/matrices.md" }

    local function spans(path)
        local texts = {}
        for i, line in ipairs(markdown.read(path).lines) do
            texts[i] = table.concat(markdown.spans(line.text), " ")
        end
        return " " .. table.concat(texts, " ")
    end

    -- Such as "seed", "nn.relu" and "kaldi.each". A column whose title ends in "in `nerv`" leaves "nerv." out.
    local function documented(paths)
        local names = {}
        for _, path in ipairs(paths) do
            local text = spans(path):gsub('"nerv%.[%w_]+"', ""):gsub("([^%w_.])nn%.", "%1nerv.nn.")
            for _, row in ipairs(markdown.rows(markdown.read(path))) do
                for column, title in ipairs(row.titles) do
                    for _, name in ipairs(title:find("in `nerv`$") and markdown.spans(row[column]) or {}) do
                        text = text .. " nerv." .. name
                    end
                end
            end
            for name, field in text:gmatch("[^%w_./]nerv%.([%a_][%w_]*)%.?([%w_]*)") do
                names[name] = true
                names[name .. "." .. field] = field ~= "" and name:find("^%l") and true or nil
            end
        end
        names.TNetReader, names.Config = nil, nil -- htk_io's class, and a type for editors
        return names
    end

    it("has every name of nerv", function()
        assert_same_names(offered("names"), documented(PAGES), "docs/lua.md, with the pages that it names,")
    end)

    it("has every method of matrices", function()
        local words = {}
        for word in spans("docs/matrices.md"):gmatch("[%w_]+") do
            words[word] = true
        end
        assert_none(lacking(offered("matrix_methods"), words), "docs/matrices.md lacks")
    end)

    it("calls no method that no class has", function()
        for _, path in ipairs(PAGES) do
            local called = {}
            for method in spans(path):gmatch("[%w)]:([%w_]+)%(") do
                called[method] = true
            end
            assert_none(lacking(called, offered("methods")), path .. " has, and the product lacks")
        end
    end)
end)
