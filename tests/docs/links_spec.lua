-- Every link of the manual leads somewhere, and so does every mention of a page in the source.
local fs = require("nerv.fs")
local markdown = require("tests.docs.markdown")
local support = require("tests.support")

local function resolves(path, anchor)
    return fs.exists(path) and (anchor == "" or markdown.anchors(markdown.read(path))[anchor])
end

describe("#manual:", function()
    it("links and their anchors resolve", function()
        local broken = {}
        for _, path in ipairs(markdown.pages()) do
            for _, link in ipairs(markdown.links(markdown.read(path))) do
                local file, anchor = link.target:match("^([^#]*)#?(.*)$")
                if
                    not file:find("^https://")
                    and not resolves(file == "" and path or nerv.dirname(path) .. file, anchor)
                then
                    broken[#broken + 1] = ("%s:%d: %s"):format(path, link.line, link.target)
                end
            end
        end
        assert.equal("", table.concat(broken, "\n"))
    end)

    it("the README links every page", function()
        local linked = {}
        for _, link in ipairs(markdown.links(markdown.read("README.md"))) do
            linked[link.target] = true
        end
        for _, name in ipairs(fs.list("docs")) do
            assert.is_true(linked["docs/" .. name] or not name:find("%.md$"), name)
        end
    end)

    it("the pages that the source names exist", function()
        local folders, broken = "bench capi cli examples htk_io lua matrix nn packaging scripts speech tests", {}
        local mentions = support.shell("grep -rsIoE '\\bdocs/[a-z-]+\\.md(#[a-z0-9-]+)?' " .. folders).stdout
        assert.matches("docs/", mentions)
        for source, path, anchor in mentions:gmatch("([^:\n]+):([^#\n]+)#?([^\n]*)") do
            broken[#broken + 1] = not resolves(path, anchor) and source .. ": " .. path or nil
        end
        assert.equal("", table.concat(broken, "\n"))
    end)
end)
