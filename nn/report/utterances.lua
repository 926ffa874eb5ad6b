---The report's worst utterances: each one's spectrogram, with the reference and the network's answer on its time axis.
local html = require("nerv.report.html")
local picture = require("nerv.report.picture")

local utterances = {}

local NOTES = {
    word = "The most word errors in validation",
    label = "The most label errors in validation",
    frame = "The largest shares of wrong frames in validation",
    utterance = "The surest errors in validation, and then the least sure answers",
}

---In pixels: the least and the most that a second gets, what a span and a character need, and the widest timelines of
---which three, two and one fill a row.
local LEAST_SECOND, MOST_SECOND, SPAN, CHARACTER = 80, 170, 26, 8
local THIRD, HALF, WHOLE = 280, 460, 1000
local TICK, TICKS_IN_A_ROW = 50, 12

---@param case nerv.Case
---@param unit string
---@return nerv.Markup
local function score(case, unit)
    if case.sure then
        local verdict = case.errors > 0 and "<b class=bad>Wrong</b>" or "<b>Right</b>"
        return html.format("%s, %.1f%% sure", { verdict }, math.floor(1000 * case.sure) / 10)
    elseif unit == "frame" then
        local format = "<b class=bad>%.0f%% wrong</b> of %s"
        return html.format(format, 100 * case.errors / case.total, html.counted(case.total, unit))
    end
    return html.format("<b class=bad>%s</b> in %s", html.counted(case.errors, "error"), html.counted(case.total, unit))
end

---@param pairs nerv.WordPair[]
---@return nerv.Markup columns with the reference above the hypothesis
local function comparison(pairs)
    local columns = {}
    for i, pair in ipairs(pairs) do
        local kind, said, heard = pair.error, html.name(pair.said or "·"), html.name(pair.heard or "·")
        columns[i] = kind and html.format('<span class="%s" title="%s">%s%s</span>', kind, kind, said, heard)
            or html.format("<span>%s%s</span>", said, heard)
    end
    return { "<div class=pairs><span class=legend><i>said</i><i>heard</i></span>", columns, "</div>" }
end

---A span's text has room until the next one starts.
---@param case nerv.Case
---@param spans nerv.Span[]
---@param i integer
---@return number start this and the others are shares of the timeline
---@return number length
---@return number room
local function place_of(case, spans, i)
    local start, stop = math.max(spans[i].start, case.first), math.min(spans[i].stop, case.last)
    local limit, frames = math.max(spans[i + 1] and spans[i + 1].start or case.last, stop), case.last - case.first
    return (start - case.first) / frames, (stop - start) / frames, (limit - start) / frames
end

---@param case nerv.Case
---@param period number
---@return number pixels in which its timeline shows most words, or half of its labels; in fewer, it scrolls
local function width_of(case, period)
    local needs = { 0 }
    for _, spans in ipairs({ case.said, case.heard }) do
        for i, span in ipairs(spans) do
            local characters = select(2, span.text:gsub("[^\128-\191]", ""))
            needs[#needs + 1] = CHARACTER * (characters + 0.5) / select(3, place_of(case, spans, i))
        end
    end
    table.sort(needs)
    local seconds, wanted = (case.last - case.first) * period, needs[math.ceil(#needs * (case.pairs and 0.95 or 0.5))]
    local for_texts = math.min(wanted, math.max(WHOLE, seconds * MOST_SECOND))
    return math.max(for_texts, seconds * LEAST_SECOND, math.max(#case.said, #case.heard) * SPAN)
end

---@param case nerv.Case
---@param spans nerv.Span[]
---@return nerv.Markup
local function track(case, spans)
    local parts = {}
    for i, span in ipairs(spans) do
        local start, length, room = place_of(case, spans, i)
        local format, class =
            '<span%s style="left:%.2f%%;width:%.2f%%%s">%s</span>', span.wrong and " class=wrong" or ""
        local shade = length < room and (";--lasts:%.0f%%"):format(100 * length / room) or ""
        parts[i] = html.format(format, class, 100 * start, 100 * room, shade, html.name(span.text))
    end
    return { "<div class=track>", parts, "</div>" }
end

---@param from number seconds
---@param to number
---@param most integer ticks
---@return nerv.Markup
local function time_axis(from, to, most)
    local step, ticks = html.round_step((to - from) / most), {}
    for i = math.ceil(from / step), math.floor((to - (to - from) / (2 * most)) / step) do
        local format = '<span style="left:%.2f%%">%s s</span>'
        ticks[#ticks + 1] = html.format(format, 100 * (i * step - from) / (to - from), ("%.7g"):format(i * step))
    end
    return { "<div class=times>", ticks, "</div>" }
end

---@param set nerv.Reviewed
---@param case nerv.Case
---@return nerv.Markup
local function image(set, case)
    if not set.features then
        return {}
    end
    local read, frames, is_spectrum = pcall(set.features, case.number, case.key)
    if not read or frames:nrow() < case.last then
        return html.format("<p class=lost>%s</p>", read and "It has changed since it was read." or tostring(frames))
    end
    local url = picture(frames:rows(case.first, case.last), is_spectrum)
    return html.format('<img alt="%s" src="%s">', is_spectrum and "Its spectrogram" or "Its features", { url })
end

---@param review nerv.Review
---@param case nerv.Case
---@param shown nerv.Markup its image
---@param in_a_row integer cards
---@return nerv.Markup
local function card(review, case, shown, in_a_row)
    local period, ticks = review.set.period, TICKS_IN_A_ROW / in_a_row
    local from, to = case.first * period, case.last * period
    local extent = case.last - case.first < case.frames and ("%.1f to %.1f s of "):format(from, to) or ""
    local format = "<figure class=card><figcaption>%s<span>%s · %s%.2f s</span></figcaption>"
    local key = html.name(case.key, 80)
    return {
        html.format(format, key, score(case, review.unit), extent, case.frames * period),
        case.pairs and comparison(case.pairs) or "",
        "<div class=timeline><div class=legend><i>said</i><i>heard</i></div>",
        html.format('<div class=scroll><div style="min-width:%.0fpx">', math.max(width_of(case, period), ticks * TICK)),
        { shown, track(case, case.said), track(case, case.heard), time_axis(from, to, ticks) },
        "</div></div></div></figure>\n",
    }
end

---@param review? nerv.Review
---@param worst? {origin: string, cases: nerv.Case[]} with the weights of that origin
---@param images table<string, nerv.Markup> those of the last call, since most cases stay
---@return nerv.Markup
---@return table<string, nerv.Markup> images for the next
function utterances.section(review, worst, images)
    local function section(note, body)
        return { html.render(html.section("utterances", "Worst utterances", note, body or {})) }
    end
    if not review then
        return section("None can be shown: validation has no labels, or does not keep to its utterances."), {}
    elseif not (worst and worst.cases[1]) then
        local flawless = worst and ("Validation has no errors with %s."):format(worst.origin)
        return section(flawless or "They are shown once an epoch has been kept."), {}
    end
    local widest, cards, used = 0, {}, {}
    for _, case in ipairs(worst.cases) do
        widest = math.max(widest, width_of(case, review.set.period))
    end
    local in_a_row = widest <= THIRD and 3 or widest <= HALF and 2 or 1
    for i, case in ipairs(worst.cases) do
        local id = ("%d %d %d"):format(case.number, case.first, case.last)
        used[id] = images[id] or image(review.set, case)
        cards[i] = card(review, case, used[id], in_a_row)
    end
    local grid = { html.format('<div class="cases by-%d">', in_a_row), cards, "</div>\n" }
    return section(("%s, with %s"):format(NOTES[review.unit], worst.origin), grid), used
end

return utterances
