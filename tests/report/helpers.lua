-- Reading a report as a browser would, as far as the specs need that.
local fs = require("nerv.fs")

local helpers = {}

local ENTITIES = { amp = "&", lt = "<", gt = ">", quot = '"', ["#39"] = "'" }

function helpers.page(run)
    return fs.read(run.out .. "/report.html")
end

-- What is shown of some markup, with a space for each run of tags.
function helpers.text(markup)
    local text = markup:gsub("<style>.-</style>", ""):gsub("%b<>", " "):gsub("%s+", " ")
    return (text:gsub("&([#%w]+);", ENTITIES):match("^ ?(.-) ?$"))
end

function helpers.section(page, id)
    return assert(page:match('<section id="' .. id .. '">(.-)</section>'), "the page has no section " .. id)
end

-- The text above the curves.
function helpers.verdict(page)
    return helpers.text(page:match('(<div id="state".-)<section'))
end

-- Each worst utterance: its key, score, image, and tracks of {text, left, wrong}.
function helpers.cases(page)
    local cases = {}
    for figure in helpers.section(page, "utterances"):gmatch("<figure.-</figure>") do
        local key, score = figure:match("<figcaption><bdi>(.-)</bdi>(.-)</figcaption>")
        local case = { key = helpers.text(key), score = helpers.text(score), markup = figure }
        case.image = figure:match('src="data:image/png;base64,([^"]*)"')
        for track in figure:gmatch("<div class=track>(.-)</div>") do
            local spans = {}
            for class, left, text in track:gmatch('<span(.-) style="left:([%d.]+)%%.-">(.-)</span>') do
                spans[#spans + 1] = { text = helpers.text(text), left = tonumber(left), wrong = class ~= "" }
            end
            case[case.said and "heard" or "said"] = spans
        end
        cases[#cases + 1] = case
    end
    return cases
end

return helpers
