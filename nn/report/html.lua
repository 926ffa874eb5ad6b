---Markup, text and numbers for the report. A string is always text, and is escaped; only a table is markup.
local stray_bytes = require("nerv.stray_bytes")

local html = {}

---Pieces of HTML, or lists of them, in order.
---@alias nerv.Markup (string|table)[]

local ENTITIES = { ["&"] = "&amp;", ["<"] = "&lt;", [">"] = "&gt;", ['"'] = "&quot;", ["'"] = "&#39;" }
local REPLACEMENT, ELLIPSIS, MOST_CHARACTERS = "\239\191\189", "…", 2000

---Controls, and the characters that would turn the direction of the text around them.
local UNSHOWN = { "[%z\1-\8\11-\31\127]", "\194[\128-\159]", "\226\128[\170-\174]", "\226\129[\166-\169]" }

---Valid UTF-8 without controls. A longer text loses its middle, since keys and paths differ at both ends.
---@param text string any bytes
---@param most integer characters
---@return string
function html.legible(text, most)
    text = #text > 8 * most and text:sub(1, 4 * most) .. "...." .. text:sub(-4 * most) or text
    text = stray_bytes.replace(text, REPLACEMENT)
    for _, pattern in ipairs(UNSHOWN) do
        text = text:gsub(pattern, REPLACEMENT)
    end
    if #text <= most then
        return text
    end
    local starts, half = {}, math.floor(most / 2)
    for at in text:gmatch("()[^\128-\191]") do
        starts[#starts + 1] = at
    end
    return #starts <= most and text
        or text:sub(1, starts[half + 1] - 1) .. ELLIPSIS .. text:sub(starts[#starts - half + 1])
end

---@param markup nerv.Markup
---@param pieces string[] is added to
---@return string[] pieces
local function flatten(markup, pieces)
    for _, part in ipairs(markup) do
        if type(part) == "table" then
            flatten(part, pieces)
        else
            pieces[#pieces + 1] = part
        end
    end
    return pieces
end

---@param markup nerv.Markup
---@return string
function html.render(markup)
    return table.concat(flatten(markup, {}))
end

---As string.format. The format is HTML, strings are escaped, and markup goes in as it is.
---@param format string
---@param ... string|number|nerv.Markup
---@return nerv.Markup
function html.format(format, ...)
    local values = { ... }
    for i, value in ipairs(values) do
        if type(value) == "table" then
            values[i] = html.render(value)
        elseif type(value) == "string" and (#value > MOST_CHARACTERS or value:find("[^%w .,_:%%/=+-]")) then
            values[i] = html.legible(value, MOST_CHARACTERS):gsub("[&<>\"']", ENTITIES)
        end
    end
    return { format:format(unpack(values)) }
end

---A user's word, key or path, which keeps its own direction of writing.
---@param text string
---@param most? integer characters
---@return nerv.Markup
function html.name(text, most)
    return html.format("<bdi>%s</bdi>", html.legible(text, most or 120))
end

---@param text string
---@return nerv.Markup
function html.code(text)
    return html.format("<code>%s</code>", html.legible(text, 400))
end

---@param items nerv.Markup[]
---@param separator string HTML
---@return nerv.Markup
function html.join(items, separator)
    local joined = {}
    for i, item in ipairs(items) do
        joined[i] = { i > 1 and separator or "", item }
    end
    return joined
end

---@param value integer
---@return string digits in groups of three
function html.count(value)
    return (("%.0f"):format(value):reverse():gsub("%d%d%d", "%0,"):reverse():gsub("^(%-?),", "%1"))
end

---@param count integer
---@param noun string
---@return string
function html.counted(count, noun)
    return ("%s %s%s"):format(html.count(count), noun, count == 1 and "" or "s")
end

---@param value number
---@param digits? integer that are significant; 4 by default
---@return string
function html.number(value, digits)
    if value - value ~= 0 then
        return "not finite"
    end
    local size, format = math.abs(value), "%." .. (digits or 4) .. "g"
    if size >= 1e3 and size < 1e12 then
        local power = math.floor(math.log10(size) / 3)
        return format:format(value / 1000 ^ power):gsub("^(%-?)1e%+03", "%11000") .. ("kMG"):sub(power, power)
    end
    return (format:format(value):gsub("e%+?(%-?)0?", "e%1"))
end

---@param value number
---@return string
function html.percent(value)
    return math.abs(value) < 1e4 and ("%.2f%%"):format(value)
        or html.number(value) .. (value - value == 0 and "%" or "")
end

---For the ticks of an axis.
---@param least number
---@return number step the next of 1, 2, 5, 10, 20 and so on
function html.round_step(least)
    local unit = 10 ^ math.floor(math.log10(least))
    return unit * (least <= unit and 1 or least <= 2 * unit and 2 or least <= 5 * unit and 5 or 10)
end

---@param seconds number
---@return string
function html.duration(seconds)
    local minutes = math.floor(seconds / 60)
    if minutes == 0 then
        return (seconds < 10 and "%.1f s" or "%d s"):format(seconds)
    end
    return minutes < 60 and ("%d min %d s"):format(minutes, seconds % 60)
        or ("%d h %d min"):format(minutes / 60, minutes % 60)
end

---@param id string
---@param title string
---@param note string|nerv.Markup beside the title
---@param body nerv.Markup
---@return nerv.Markup
function html.section(id, title, note, body)
    return {
        html.format('<section id="%s"><header><h2>%s</h2><p>%s</p></header>\n', id, title, note),
        body,
        "</section>\n",
    }
end

---@param headings string[] those that start with ">" are of columns of numbers
---@param rows nerv.Markup[]
---@return nerv.Markup
function html.table(headings, rows)
    local cells = {}
    for i, heading in ipairs(headings) do
        cells[i] = html.format(heading:find("^>") and "<th class=n>%s</th>" or "<th>%s</th>", (heading:gsub("^>", "")))
    end
    return { "<div class=scroll><table><thead><tr>", cells, "</tr></thead><tbody>\n", rows, "</tbody></table></div>\n" }
end

return html
