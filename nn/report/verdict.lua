---The top of the report: how the run stands, its results, and what to do about it.
local html = require("nerv.report.html")

---What validation measures.
local MEASURES = {
    { key = "cv_wer", name = "WER", format = html.percent },
    { key = "cv_accuracy", name = "accuracy", format = html.percent },
    { key = "cv_loss", name = "loss", format = html.number },
}

---The results of a finished run.
local RESULTS = {
    { key = "test_wer", name = "Test WER", format = html.percent },
    { key = "test_accuracy", name = "Test accuracy", format = html.percent },
    { key = "test_loss", name = "Test loss", format = html.number },
}

---The weights that are kept are past their best if their validation loss is this many times the least.
local PAST_BEST = 1.25
local DEAF_WER = 95

---@param facts nerv.ReportFacts
---@return nerv.Markup setting
local function lower_rate(facts)
    return html.code(("lrate=%.3g"):format(facts.settings.lrate / 10))
end

---@param loss number
---@param least number
---@return boolean
local function is_well_above(loss, least)
    return loss - least > (PAST_BEST - 1) * math.abs(least)
end

---Compares the weights that are kept with the initial ones, and with those of the last and the best epoch.
---@param facts nerv.ReportFacts
---@return nerv.Markup? advice
---@return string? how they are worse, if that is by much
local function setback(facts)
    local loss, before, best = facts.valid and facts.valid.cv_loss, facts.epochs[0].cv_loss, facts.epochs[facts.best]
    if not (loss and before and best and best.cv_loss) then
        return nil
    end
    local last = facts.epochs[facts.kept].cv_loss -- which is `loss` too, unless epochs have been averaged
    if last <= before and is_well_above(loss, last) then
        local format = "Averaging has raised the validation loss from the last epoch's %s to %s. Try a lower %s."
        return html.format(format, html.number(last), html.number(loss), html.code("average"))
    elseif loss > before then
        local format = "The validation loss is higher than before training, %s against %s. Try %s."
        return html.format(format, html.number(loss), html.number(before), lower_rate(facts)), "worse than it began"
    elseif not is_well_above(math.min(loss, last), best.cv_loss) then
        return nil
    end
    local cause = (facts.epochs[facts.kept].train_loss or 0) > (best.train_loss or 0)
            and html.format("So has the training loss, which suggests a lower rate, such as %s.", lower_rate(facts))
        or { "The training loss has not, so the network overfits: try fewer epochs, dropout or augmentation." }
    local format = "The validation loss has risen since epoch %d, which %s holds. %s"
    local advice = html.format(format, facts.best, html.code("checkpoints/best.safetensors"), cause)
    return advice, loss > (before + best.cv_loss) / 2 and "far from its best" or nil
end

---@param facts nerv.ReportFacts
---@return string
local function headline(facts)
    local done, planned, position = #facts.epochs, facts.settings.epochs, facts.position
    local place = position and ("in epoch %d of %d"):format(done + 1, planned)
        or done == 0 and "before the first epoch ended"
        or ("after epoch %d of %d"):format(done, planned)
    if facts.state == "finished" then
        local early = done < planned and (" of at most %d"):format(planned) or ""
        local _, worse = setback(facts)
        return ("Finished after %s%s%s"):format(html.counted(done, "epoch"), early, worse and ", but " .. worse or "")
    elseif facts.state == "running" then
        return facts.ended and "Completing the model" or ("Training epoch %d of %d"):format(done + 1, planned)
    elseif facts.state == "diverged" and not facts.failed then
        return "Diverged: no epoch was kept"
    end
    return facts.state:gsub("^.", string.upper) .. " " .. place
end

---@param facts nerv.ReportFacts
---@return nerv.Markup[]
local function cures(facts)
    local settings = facts.settings
    local list = { html.format("Start again in another directory with a lower rate, such as %s.", lower_rate(facts)) }
    local function add(format, setting)
        list[#list + 1] = html.format(format, html.code(setting))
    end
    if settings.warmup == 0 then
        add("Let the rate rise over the first updates: %s.", "warmup=200")
    end
    if settings.clip_norm == 0 then
        add("Limit the gradients, and skip any that is not finite: %s.", "clip_norm=5")
    end
    if facts.best then
        add("Keep what has been learnt: %s.", "init=" .. facts.directory .. "/checkpoints/best.safetensors")
    end
    add("Look for faults in the data: %s takes the same arguments.", "nerv check")
    return list
end

---@param facts nerv.ReportFacts
---@return nerv.Markup[] doubts about a run that has not failed
local function doubts(facts)
    local list, skipped = { (setback(facts)) }, 0
    for _, line in ipairs(facts.epochs) do
        skipped = skipped + (line.skipped_batches or 0)
    end
    if facts.state == "finished" and (facts.valid.cv_wer or 0) >= DEAF_WER then
        list[#list + 1] = { "It recognises next to nothing. CTC's loss stalls before it falls, so try more epochs." }
    end
    if skipped > 0 then
        local format = "%s had a loss or gradient that was not finite, and changed nothing."
        list[#list + 1] = html.format(format, html.counted(skipped, "update"))
    end
    for _, found in ipairs(facts.surveyed) do
        local flaws = found.flaws
        if flaws.count > 0 then
            local share = ("%s of %s"):format(html.count(flaws.count), html.counted(flaws.total, "utterance"))
            local format = '%s in %s cannot be used: see <a href="#data">the data</a>.'
            list[#list + 1] = html.format(format, share, html.name(flaws.name))
        end
    end
    return list
end

---@param facts nerv.ReportFacts
---@param advice nerv.Markup[]
---@return nerv.Markup
local function explanation(facts, advice)
    local parts = {}
    if facts.message then
        parts[1] = html.format("<pre>%s</pre>", facts.message)
    end
    if facts.state == "finished" then
        local format = "<p>The model is %s, from %s.</p>"
        parts[1] = html.format(format, html.code(facts.directory .. "/final.safetensors"), facts.origin)
    elseif facts.state == "failed" then
        parts[2] =
            { "<p>Once the cause is mended, the same command goes on from the last checkpoint, if there is one.</p>" }
    elseif facts.state == "running" then
        local format = '<div class=bar role="img" aria-label="%.0f%% of the epochs"><i style="width:%.1f%%"></i></div>'
        local percent = 100 * (#facts.epochs + (facts.position or 0)) / facts.settings.epochs
        parts[1] = html.format(format, percent, percent)
        if facts.epochs[1] and not facts.ended then
            local left = html.duration(facts.seconds * (100 - percent) / percent)
            parts[2] = html.format("<p>At this pace, the last epoch ends in %s.</p>", left)
        end
    end
    if advice[1] then
        local title = facts.state == "diverged" and "<h3>What to try</h3>" or ""
        parts[#parts + 1] = { title, "<ul><li>", html.join(advice, "<li>"), "</ul>" }
    end
    return parts
end

---@param name string
---@param value string
---@param note string
---@return nerv.Markup
local function tile(name, value, note)
    return html.format("<div class=card><dt>%s<dd><b>%s</b><small>%s</small></div>", name, value, note)
end

---@param results table<string, number>
---@return nerv.Markup[]
local function result_tiles(results)
    local tiles = {}
    for _, result in ipairs(RESULTS) do
        tiles[#tiles + 1] = results[result.key]
            and tile(result.name, result.format(results[result.key]), "of the final model")
    end
    if results.threshold then
        local prefix, set = results.test_misses and "test_" or "cv_", results.test_misses and "Test" or "Validation"
        local hourly = ("%s per hour"):format(html.number(results[prefix .. "false_accepts_per_hour"], 3))
        local threshold = ("at threshold %.3f"):format(results.threshold)
        tiles[#tiles + 1] = tile(set .. " misses", html.count(results[prefix .. "misses"]), threshold)
        tiles[#tiles + 1] = tile(set .. " false accepts", html.count(results[prefix .. "false_accepts"]), hourly)
    end
    return tiles
end

---@param facts nerv.ReportFacts
---@return nerv.Markup
local function tiles_of(facts)
    local tiles, valid, initial = result_tiles(facts.results or {}), facts.valid, facts.epochs[0]
    for _, measure in ipairs(MEASURES) do
        local before, now = initial[measure.key], valid and valid[measure.key]
        local note = now and before and measure.format(before) .. " at first" or "before training"
        note = now and facts.state ~= "finished" and ("%s; %s"):format(facts.origin, note) or note
        note = measure.name == "accuracy" and facts.unit == "frame" and "of frames; " .. note or note
        tiles[#tiles + 1] = (now or before) and tile("Validation " .. measure.name, measure.format(now or before), note)
    end
    local speeds = {}
    for _, line in ipairs(facts.epochs) do
        speeds[#speeds + 1] = line.frames_per_second
    end
    table.sort(speeds)
    tiles[#tiles + 1] = speeds[1]
        and tile("Frames per second", html.number(speeds[math.ceil(#speeds / 2)], 3), "median of the epochs")
    tiles[#tiles + 1] = tile("Time", html.duration(facts.seconds), html.counted(#facts.epochs, "epoch"))
    return { "<dl class=tiles>", tiles, "</dl>\n" }
end

---@param facts nerv.ReportFacts
---@return nerv.Markup
return function(facts)
    local advice = facts.state == "diverged" and cures(facts) or doubts(facts)
    local class = facts.state .. (facts.state == "finished" and select(2, setback(facts)) and " doubtful" or "")
    return {
        html.format('<div id="state" class="card verdict %s"><h2>%s</h2>', class, headline(facts)),
        explanation(facts, advice),
        "</div>\n",
        tiles_of(facts),
    }
end
