-- The manual's pages, taken apart into what the specs check: blocks of code, headings, links and tables.
local fs = require("nerv.fs")
local support = require("tests.support")

local markdown = {}

-- The paths of all pages, sorted.
function markdown.pages()
    local paths = {}
    for path in support.shell("find *.md docs examples -name '*.md' | sort").stdout:gmatch("[^\n]+") do
        paths[#paths + 1] = path
    end
    return paths
end

-- `lua continued file=a.lua skip="needs root"` gives "lua" and a table of the other words, with true for a bare one.
local function parse_info(info)
    local language, rest = info:match("^%s*(%S*)(.*)$")
    local words = {}
    rest = rest:gsub('(%w+)="([^"]*)"', function(key, value)
        words[key] = value
        return ""
    end)
    for key, value in rest:gmatch("([^%s=]+)=?(%S*)") do
        words[key] = value == "" or value
    end
    return language, words
end

-- Returns {blocks, lines}. A block, fenced or in a comment, has `line`, `language`, `words` and `text`. `lines` is the
-- prose around them, each with `number`, `text` and the `heading` that it stands under.
function markdown.parse(source)
    local blocks, lines, number, heading, open = {}, {}, 0, "", nil
    for line in source:gmatch("([^\n]*)\n") do
        number = number + 1
        local indent, fence, info = line:match("^(%s*)(```+)(.*)$")
        local hidden, start = line:match("^<!%-%- (%l+):%s?(.*)$")
        if open and open.fence then
            if fence == open.fence and info == "" then
                open = nil
            else
                open.text = open.text .. line:sub(open.indent + 1) .. "\n"
            end
        elseif fence then
            local language, words = parse_info(info)
            open = { line = number, language = language, words = words, text = "", fence = fence, indent = #indent }
            blocks[#blocks + 1] = open
        elseif open or hidden then
            if not open then
                open, line = { line = number, language = hidden, words = {}, text = "" }, start
                blocks[#blocks + 1] = open
            end
            local last = line:match("^(.-)%s*%-%->$")
            open.text = open.text .. (last or line) .. "\n"
            open = not last and open or nil
        else
            heading = line:match("^#+ (.*)$") or heading
            lines[#lines + 1] = { number = number, text = line, heading = heading }
        end
    end
    assert(not open, open and ("the block at line %d does not end"):format(open.line))
    return { blocks = blocks, lines = lines }
end

local read = {}

function markdown.read(path)
    read[path] = read[path] or markdown.parse(fs.read(path))
    return read[path]
end

-- The set of a page's anchors, as GitHub makes them of its headings.
function markdown.anchors(page)
    local anchors, seen = {}, {}
    for _, line in ipairs(page.lines) do
        if line.text:find("^#+ ") then
            local name = line.heading:gsub("%]%b()", ""):lower():gsub("[^%w%s_-]", ""):gsub("%s", "-")
            anchors[seen[name] and name .. "-" .. seen[name] or name] = true
            seen[name] = (seen[name] or 0) + 1
        end
    end
    return anchors
end

-- A list of {line, target}.
function markdown.links(page)
    local links = {}
    for _, line in ipairs(page.lines) do
        for target in line.text:gsub("`[^`]*`", ""):gmatch("%]%(([^)%s]+)%)") do
            links[#links + 1] = { line = line.number, target = target }
        end
    end
    return links
end

-- What a text has between backquotes, as a list.
function markdown.spans(text)
    local spans = {}
    for span in text:gmatch("`([^`]*)`") do
        spans[#spans + 1] = span
    end
    return spans
end

-- The rows of a page's tables. Each lists its cells, and has the `titles` of those and the `heading` above.
function markdown.rows(page)
    local rows, titles = {}, nil
    for _, line in ipairs(page.lines) do
        if not line.text:find("^|") then
            titles = nil
        elseif not line.text:find("^| %-%-%-") then
            local row = { titles = titles, heading = line.heading }
            for cell in line.text:sub(2):gsub("\\|", "\1"):gmatch("%s*(.-)%s*|") do
                row[#row + 1] = cell:gsub("\1", "|")
            end
            rows[#rows + 1] = titles and row or nil
            titles = titles or row
        end
    end
    return rows
end

return markdown
