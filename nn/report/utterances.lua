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

---A timeline is no narrower than its seconds and its spans need, and scrolls instead. Up to SHORT, it shares a row.
local PIXELS_PER_SECOND, PIXELS_PER_SPAN, SHORT = 80, 26, 460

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

---Each span is shaded for as long as it lasts, and its text has room until the next one.
---@param case nerv.Case
---@param spans nerv.Span[]
---@return nerv.Markup
local function track(case, spans)
    local parts, scale = {}, 100 / (case.last - case.first)
    for i, span in ipairs(spans) do
        local start, stop = math.max(span.start, case.first), math.min(span.stop, case.last)
        local room = math.max(spans[i + 1] and spans[i + 1].start or case.last, stop) - start
        local format = '<span%s style="left:%.2f%%;width:%.2f%%%s">%s</span>'
        local shade = stop - start < room and (";--lasts:%.0f%%"):format(100 * (stop - start) / room) or ""
        local class = { span.wrong and " class=wrong" or "" }
        parts[i] = html.format(format, class, (start - case.first) * scale, room * scale, shade, html.name(span.text))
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
---@return nerv.Markup
local function card(review, case, shown)
    local period = review.set.period
    local from, to = case.first * period, case.last * period
    local pixels = math.max((to - from) * PIXELS_PER_SECOND, math.max(#case.said, #case.heard) * PIXELS_PER_SPAN)
    local is_short = pixels <= SHORT and to - from < 2.5 and not case.pairs
    local extent = case.last - case.first < case.frames and ("%.1f to %.1f s of "):format(from, to) or ""
    local format = '<figure class="card%s"><figcaption>%s<span>%s · %s%.2f s</span></figcaption>'
    local key = html.name(case.key, 80)
    return {
        html.format(format, is_short and "" or " wide", key, score(case, review.unit), extent, case.frames * period),
        case.pairs and comparison(case.pairs) or "",
        "<div class=timeline><div class=legend><i>said</i><i>heard</i></div>",
        html.format('<div class=scroll><div style="min-width:%.0fpx">', pixels),
        { shown, track(case, case.said), track(case, case.heard), time_axis(from, to, is_short and 4 or 10) },
        "</div></div></div></figure>\n",
    }
end

---@param review? nerv.Review
---@param worst? nerv.Case[] nil until an epoch has been kept
---@param origin? string of the weights that they are with
---@param images table<string, nerv.Markup> those of the last call, since most cases stay
---@return nerv.Markup
---@return table<string, nerv.Markup> images for the next
function utterances.section(review, worst, origin, images)
    local note, cards, used = nil, {}, {}
    if not review then
        note = "None can be shown: validation has no labels, or does not keep to its utterances."
    elseif not worst then
        note = "They appear with the next epoch that is kept."
    elseif not worst[1] then
        note = ("Validation has no errors with %s."):format(origin)
    end
    for i, case in ipairs(not note and worst or {}) do
        ---@cast review -nil
        local id = ("%d %d %d"):format(case.number, case.first, case.last)
        used[id] = images[id] or image(review.set, case)
        cards[i] = card(review, case, used[id])
    end
    note = note or ("%s, with %s"):format(NOTES[assert(review).unit], origin)
    return html.section("utterances", "Worst utterances", note, { "<div class=cases>", cards, "</div>\n" }), used
end

return utterances
