---The report's charts, and the table of their numbers.
local chart = require("nerv.report.chart")
local check = require("nerv.check")
local html = require("nerv.report.html")

local MOST_CHARTS, MOST_ROWS = 16, 100

---A loss that is this many times that before training says nothing more by its size.
local LOSS_LIMIT, WER_LIMIT = 5, 300

---The keys of metrics.jsonl that have their own chart, or none.
local KNOWN = { epoch = true, lrate = true, frames_per_second = true, skipped_batches = true }
local TITLES = { loss = "Loss", accuracy = "Accuracy, %", wer = "Word error rate, %" }

---@param facts nerv.ReportFacts
---@param key string
---@return table<integer, number>? values by epoch, if there are any
local function column(facts, key)
    local values = {}
    for epoch = 0, #facts.epochs do
        values[epoch] = facts.epochs[epoch][key]
    end
    return next(values) and values or nil
end

---@param facts nerv.ReportFacts
---@return string[] measures such as "loss" or "accuracy_speaker", which the sets have under their prefixes
---@return string[] others keys that hooks have added
local function measures_of(facts)
    local measures, others = {}, {}
    for epoch = 0, #facts.epochs do
        for key in pairs(facts.epochs[epoch]) do
            if not KNOWN[key] and measures[key] == nil then
                local measure = key:match("^cv_(.+)") or key:match("^train_(.+)")
                measures[key] = measure and TITLES[measure:match("^[^_]*")] and measure or false
                others[key] = not measures[key] or nil
            end
        end
    end
    local further = {}
    for _, measure in pairs(measures) do
        further[measure] = measure and not TITLES[measure] or nil
    end
    return { "loss", "accuracy", "wer", unpack(check.sorted_keys(further)) }, check.sorted_keys(others)
end

---@param facts nerv.ReportFacts
---@param measure string
---@return table? chart of the sets that have it, without its epochs
local function of_measure(facts, measure)
    local kind, name = measure:match("^([^_]*)_?(.*)$")
    local series = {}
    for _, set in ipairs({ "train", "valid" }) do
        local values = column(facts, (set == "valid" and "cv_" or "train_") .. measure)
        series[#series + 1] = values and { name = set, class = set, values = values }
    end
    local found = { title = name == "" and TITLES[kind] or ("%s: %s"):format(TITLES[kind], name), series = series }
    found.undone, found.best = facts.undone, facts.best
    found.format, found.linear = kind == "loss" and html.number or html.percent, kind ~= "loss"
    local start = facts.epochs[0]["cv_" .. measure] or (facts.epochs[1] or {})["train_" .. measure]
    if kind == "wer" then
        found.limit = WER_LIMIT
    elseif kind == "loss" and start and start > 0 then
        found.limit = LOSS_LIMIT * math.max(start, 1)
    end
    return series[1] and found
end

---@param facts nerv.ReportFacts
---@param title string
---@param key string
---@return table? chart
local function of_key(facts, title, key)
    local values = column(facts, key)
    return values
        and { title = title, series = { { name = "", class = "own", values = values } }, format = html.number }
end

---@param facts nerv.ReportFacts
---@return nerv.Markup
local function charts(facts)
    local measures, others = measures_of(facts)
    local list, count = {}, #facts.epochs
    for _, measure in ipairs(measures) do
        list[#list + 1] = of_measure(facts, measure)
    end
    for _, key in ipairs(others) do
        list[#list + 1] = of_key(facts, key, key)
    end
    list = { unpack(list, 1, math.min(#list, MOST_CHARTS - 2)) }
    local rate, speed = of_key(facts, "Learning rate", "lrate"), of_key(facts, "Frames per second", "frames_per_second")
    if rate then
        rate.from_zero, rate.linear = true, facts.settings.schedule == "cosine"
        rate.series[1].values[count + 1] = facts.failed_rate
        list[#list + 1] = rate
    end
    if speed then
        speed.from_zero, speed.linear = true, true
        list[#list + 1] = speed
    end
    -- The value before training would flatten the curves of a run that has got far.
    local before, after = facts.epochs[0].cv_loss or 0, facts.epochs[1].cv_loss or 0
    local first, figures = (count < 3 or not facts.best or facts.failed or before < 1.5 * after) and 0 or 1, {}
    for i, own in ipairs(list) do
        own.first, own.last = first, facts.failed or count
        own.failed = facts.failed
        figures[i] = chart(own)
    end
    return { "<div class=charts>", figures, "</div>\n" }
end

local COLUMNS = {
    { key = "lrate", heading = ">Rate", format = html.number },
    { key = "train_loss", heading = ">Train loss", format = html.number },
    { key = "cv_loss", heading = ">Valid loss", format = html.number },
    { key = "cv_accuracy", heading = ">Valid accuracy", format = html.percent },
    { key = "cv_wer", heading = ">Valid WER", format = html.percent },
    { key = "frames_per_second", heading = ">Frames/s", format = html.count },
}

---@param facts nerv.ReportFacts
---@param epoch integer
---@return string
local function verdict_on(facts, epoch)
    local notes, skipped = {}, facts.epochs[epoch].skipped_batches or 0
    notes[1] = epoch == 0 and "before training"
        or facts.undone[epoch] and "undone"
        or epoch == facts.best and "best"
        or nil
    notes[#notes + 1] = skipped > 0 and html.counted(skipped, "update") .. " skipped" or nil
    return table.concat(notes, "; ")
end

---@param facts nerv.ReportFacts
---@return nerv.Markup
local function epoch_table(facts)
    local shown, headings, rows, count = {}, { ">Epoch" }, {}, #facts.epochs
    for _, own in ipairs(COLUMNS) do
        if facts.epochs[count][own.key] then
            shown[#shown + 1], headings[#headings + 1] = own, own.heading
        end
    end
    headings[#headings + 1] = "Verdict"
    local first = math.max(0, count - MOST_ROWS)
    for epoch = first, count do
        local line, cells = facts.epochs[epoch], {}
        for i, own in ipairs(shown) do
            cells[i] = "<td class=n>" .. (line[own.key] and own.format(line[own.key]) or "")
        end
        rows[#rows + 1] = html.format("<tr><td class=n>%d%s<td>%s\n", epoch, cells, verdict_on(facts, epoch))
    end
    local summary = first > 0 and ("The numbers from epoch %d on"):format(first) or "The numbers of each epoch"
    return {
        html.format("<details class=card><summary>%s</summary>", summary),
        html.table(headings, rows),
        "</details>\n",
    }
end

---@param facts nerv.ReportFacts
---@return nerv.Markup
return function(facts)
    if not facts.epochs[1] then
        return html.section("curves", "Curves", "No epoch has ended.", {})
    end
    local legend = { ---@type nerv.Markup
        "By epoch",
        facts.best and '<span class="key best">best</span>' or "",
        next(facts.undone) and '<span class="key undone">worse, so undone</span>' or "",
    }
    local figures = html.render(charts(facts))
    for _, sign in ipairs({ { "▲", "above the scale" }, { "▼", "below it" }, { "×", "not finite" } }) do
        local is_used = figures:find(sign[1] .. "<title>", 1, true)
        legend[#legend + 1] = is_used and html.format("<span class=sign>%s %s</span>", unpack(sign))
    end
    return html.section("curves", "Curves", legend, { figures, epoch_table(facts) })
end
