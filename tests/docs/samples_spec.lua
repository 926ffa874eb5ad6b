-- Every sample of the manual runs, and prints what the page shows.
local markdown = require("tests.docs.markdown")
local samples = require("tests.docs.samples")
local support = require("tests.support")
local workspace = require("tests.docs.workspace")

describe("#manual: the samples of", function()
    for _, path in ipairs(markdown.pages()) do
        local page = markdown.read(path)
        if page.blocks[1] then
            it(path .. " run", function()
                local lacking = samples.run(page, workspace.new(path:match("^examples/(.*)/README%.md$")))
                if lacking then
                    support.skip(lacking)
                end
            end)
        end
    end
end)

describe("#manual: a page", function()
    local function run(source)
        return samples.run(markdown.parse(source:gsub("~~~", "```") .. "\n"), support.temp_dir())
    end

    it("passes files and a program's variables from block to block", function()
        assert.is_nil(run("~~~c file=a.c\nint a;\n~~~\n~~~sh\ncat a.c\n~~~\n~~~output\nint ...;\n~~~"))
        assert.is_nil(run("<!-- lua: local a = 2 -->\n~~~lua continued\nprint(a, 3) --> 2  3\n~~~"))
    end)

    for message, source in pairs({
        ["exits with 1"] = "~~~sh\nfalse | true\necho unseen\n~~~",
        ["exits with 0"] = "~~~lua fails\nlocal _ = 1\n~~~",
        ["is not what was printed"] = "~~~sh\necho 12\n~~~\n~~~output\n1\n~~~",
        ["does not print what its comments show"] = "~~~lua\nprint(12) --> 2\n~~~\n~~~lua continued\nprint(2)\n~~~",
        ['has the language ""'] = "~~~\nnerv train\n~~~",
        ['has the language "c"'] = "~~~c\nint a;\n~~~",
        ["which no later block uses"] = "~~~c file=a.c\nint a;\n~~~",
        ['has the unknown word "norun"'] = "~~~sh norun\nfalse\n~~~",
        ["needs a reason"] = "~~~sh skip\nfalse\n~~~",
        ["has a fault of syntax"] = '~~~lua skip="needs a GPU"\nlocal = 1\n~~~',
    }) do
        it("fails if a block " .. message, function()
            support.assert_error(function()
                run(source)
            end, "the block at line ", message)
        end)
    end

    it("may leave out lines or figures, but nothing else", function()
        assert.is_true(samples.matches("a\n...\nd", "a\nb\nc\nd\n"))
        assert.is_true(samples.matches("a\n...\nd", "a\nd\n"))
        assert.is_false(samples.matches("a\n...\nd", "ab\nd\n"))
        assert.is_true(samples.matches("loss 0.25 in 3", "loss -1e-05 in 12.5", true))
        assert.is_false(samples.matches("loss 0.25", "loss nan", true))
    end)
end)
