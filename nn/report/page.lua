---The report as one document, which needs no other file and runs no script.
local core = require("nerv.core")
local curves = require("nerv.report.curves")
local html = require("nerv.report.html")
local style = require("nerv.report.style")
local tables = require("nerv.report.tables")
local verdict = require("nerv.report.verdict")

---What the page says of a run.
---@class nerv.ReportFacts
---@field state "running"|"finished"|"stopped"|"diverged"|"failed"
---@field message? string why it has not finished
---@field directory string
---@field settings table as settings.json has them
---@field hardware string
---@field seconds number of training, without the pauses between a stop and a resumption
---@field epochs table<integer, table<string, number>> the numbers of metrics.jsonl, from epoch 0: before training
---@field undone table<integer, true>
---@field best? integer
---@field kept? integer the last epoch that was
---@field ended? boolean no more epochs are to come
---@field failed? integer the epoch in which it has diverged
---@field failed_rate? number the rate of its last update
---@field position? number the share of the next epoch that is done, if that has begun
---@field origin? string of the weights that are kept ...
---@field valid? table<string, number> ... and their validation, as in `epochs`
---@field results? table<string, number> on the test set
---@field unit? string as in nerv.Review
---@field surveyed nerv.Surveyed[]

local HEAD = [[
<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">%s
<title>%s: %s</title>
<style>%s</style></head>
<body><main>
<header id="top"><div><h1>%s</h1><p>%s</p></div>
<nav><a href="#curves">Curves</a><a href="#utterances">Worst utterances</a><a href="#data">Data</a>
<a href="#model">Model</a><a href="#settings">Settings</a></nav></header>
]]
local RELOAD = '\n<meta http-equiv="refresh" content="30">'

---@param facts nerv.ReportFacts
---@param sections {utterances: nerv.Markup, layers: nerv.Markup, settings: nerv.Markup} those that seldom change
---@return string
return function(facts, sections)
    local name = facts.directory:match("([^/]+)/*$") or facts.directory
    local about = {
        html.name(facts.settings.config),
        html.format("%s, %s", facts.hardware, facts.settings.precision),
        html.format("written %s", os.date("%Y-%m-%d %H:%M:%S %Z")),
    }
    local reload = { facts.state == "running" and RELOAD or "" }
    return html.render({
        html.format(HEAD, reload, name, facts.state, { style }, html.name(name), html.join(about, " · ")),
        verdict(facts),
        curves(facts),
        sections.utterances,
        tables.data(facts.surveyed),
        sections.layers,
        sections.settings,
        html.format("<footer>nerv %s</footer>\n</main></body></html>\n", core.version),
    })
end
