---What the results of passes come to in the log and in metrics.jsonl.
local check = require("nerv.check")
local json = require("nerv.json")
local log = require("nerv.log")

local metrics = {}

---@param result nerv.PassResult
---@return string
function metrics.summary(result)
    local others = {}
    for i, name in ipairs(check.sorted_keys(result.others or {})) do
        others[i] = name .. " " .. metrics.summary(result.others[name] --[[@as nerv.PassResult]])
    end
    return (result.loss and ("loss %.4f"):format(result.loss) or "no loss")
        .. (result.accuracy and (", accuracy %.2f%%"):format(result.accuracy) or "")
        .. (result.wer and (", WER %.2f%%"):format(result.wer) or "")
        .. (others[1] and " (" .. table.concat(others, "; ") .. ")" or "")
end

---@param line {epoch: integer, lrate: number, accepted: boolean}
---@param trained nerv.PassResult
---@param valid nerv.PassResult
function metrics.log_epoch(line, trained, valid)
    local notes = (trained.skipped > 0 and ("; %d batches skipped"):format(trained.skipped) or "")
        .. (line.accepted and "" or "; worse, so undone")
    local format, rate = "epoch %d: lrate %.3g; train %s; valid %s; %.0f frames/s%s", trained.frames / trained.seconds
    log.info(format, line.epoch, line.lrate, metrics.summary(trained), metrics.summary(valid), rate, notes)
end

---@param line table<string, any> gains the keys of one set
---@param prefix "train"|"cv"
---@param result nerv.PassResult
---@return table<string, any> line
function metrics.add_set(line, prefix, result)
    line[prefix .. "_loss"], line[prefix .. "_accuracy"] = result.loss or json.null, result.accuracy
    line[prefix .. "_wer"] = result.wer
    for name, own in pairs(result.others or {}) do
        line[("%s_loss_%s"):format(prefix, name)] = own.loss
        line[("%s_accuracy_%s"):format(prefix, name)] = own.accuracy
    end
    return line
end

---@param line table<string, any> an epoch's, which gains all that its passes have measured
---@param trained nerv.PassResult
---@param valid nerv.PassResult
function metrics.complete(line, trained, valid)
    metrics.add_set(line, "train", trained)
    metrics.add_set(line, "cv", valid)
    line.cv_accuracy = line.cv_accuracy or json.null
    line.frames_per_second, line.skipped_batches = trained.frames / trained.seconds, trained.skipped
end

return metrics
