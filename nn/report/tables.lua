---The report's tables: the data and what was skipped of it, the model's layers, and the settings.
local check = require("nerv.check")
local graphs = require("nerv.plan.graph")
local html = require("nerv.report.html")

local tables = {}

local MOST_LAYERS, MOST_SETTINGS = 500, 300

---@param flaws nerv.Flaws
---@return nerv.Markup
local function skipped(flaws)
    local groups = {}
    for i, name in ipairs(check.sorted_keys(flaws.kinds)) do
        local kind, rows = flaws.kinds[name], {}
        for j, flaw in ipairs({ kind.first, unpack(kind.others or {}) }) do
            rows[j] = html.format("<dt>%s<dd>%s\n", html.name(flaw.key), html.name(flaw.message, 400))
        end
        local more = kind.count > #rows
            and html.format(
                "<p>And %s more, which %s lists.</p>",
                html.count(kind.count - #rows),
                html.code("nerv check")
            )
        local format = "<details class=card open><summary>%s: %s %s</summary><dl class=flaws>%s</dl>%s</details>\n"
        groups[i] =
            html.format(format, html.name(flaws.name), html.counted(kind.count, "utterance"), name, rows, more or {})
    end
    return groups
end

---@param surveyed nerv.Surveyed[]
---@return nerv.Markup
function tables.data(surveyed)
    if not surveyed[1] then
        return html.section("data", "Data", "The config's readers do not say what they have read or skipped.", {})
    end
    local rows, groups, total = {}, {}, 0
    for i, found in ipairs(surveyed) do
        local flaws = found.flaws
        local format = '<tr><td>%s<td class=n>%s<td class=n>%s<td class=n>%s<td class="n%s">%s\n'
        local used, frames, trimmed =
            html.count(flaws.total - flaws.count), html.count(found.frames), html.count(found.trimmed)
        rows[i] = html.format(
            format,
            html.name(flaws.name),
            used,
            frames,
            trimmed,
            flaws.count > 0 and " bad" or "",
            html.count(flaws.count)
        )
        groups[i], total = skipped(flaws), total + flaws.count
    end
    local sets = html.table({ "Set", ">Utterances", ">Frames", ">Trimmed", ">Skipped" }, rows)
    local note = total > 0 and html.counted(total, "utterance") .. " skipped" or "Nothing was skipped"
    return html.section("data", "Data", note, { "<div class=card>", sets, "</div>\n", groups })
end

---@param layer nerv.Layer
---@return string shapes of its parameters, the rows last
local function shapes_of(layer)
    local shapes = {}
    for _, param in ipairs(layer:get_params():sorted()) do
        local weights = param --[[@as nerv.MatrixParam]].trans
        if weights then
            local is_row = weights:nrow() == 1
            table.insert(
                shapes,
                is_row and #shapes + 1 or 1,
                (is_row and "" or weights:nrow() .. "×") .. weights:ncol()
            )
        end
    end
    return table.concat(shapes, ", ") .. (graphs.is_frozen(layer) and " (frozen)" or "")
end

---@param model nerv.Model
---@return nerv.Markup
function tables.layers(model)
    local nodes, most, rows = graphs.flatten(model.network).nodes, 1, {}
    for _, node in ipairs(nodes) do
        most = math.max(most, node.layer:get_params():count())
    end
    for i = 1, math.min(#nodes, MOST_LAYERS) do
        local layer = nodes[i].layer
        local dim_in, dim_out = layer:get_dim()
        local kind, count = layer.__typename:gsub("^nerv%.(.+)Layer$", "%1"), layer:get_params():count()
        local format = "<tr><td>%s<td>%s<td class=n>%s<td class=n>%s<td class=dim>%s<td class=n>%s<td class=share>%s\n"
        local bar = count > 0 and html.format('<i style="width:%.1f%%"></i>', 100 * count / most) or {}
        local widths = { table.concat(dim_in, ", "), table.concat(dim_out, ", ") }
        rows[i] = html.format(
            format,
            html.name(nodes[i].name),
            html.name(kind),
            widths[1],
            widths[2],
            shapes_of(layer),
            count > 0 and html.count(count) or "",
            bar
        )
    end
    local note = ("%s, %s"):format(
        html.counted(#nodes, "layer"),
        html.counted(model.network:get_params():count(), "weight")
    )
    note = #nodes > #rows and ("%s; these are the first %d"):format(note, #rows) or note
    local list = html.table({ "Layer", "Class", ">Inputs", ">Outputs", "Parameters", ">Weights", "" }, rows)
    return html.section("model", "Model", note, { "<div class=card>", list, "</div>\n" })
end

---@param settings table as settings.json has them
---@param chosen table<string, true> the keys that the config or the command line has set
---@return nerv.Markup
function tables.settings(settings, chosen)
    local given, others = {}, {}
    local function add(list, key, value)
        if #given + #others < MOST_SETTINGS then
            local text = value == "" and { "<i>none</i>" } or html.name(tostring(value), 200)
            list[#list + 1] = html.format("<div><dt>%s<dd>%s</div>\n", html.name(key), text)
        end
    end
    for _, key in ipairs(check.sorted_keys(settings)) do
        local value = settings[key]
        if type(value) ~= "table" then
            add((chosen[key] or key == "config") and given or others, key, value)
        end
        for _, name in ipairs(type(value) == "table" and check.sorted_keys(value) or {}) do
            add(chosen[key .. "." .. name] and given or others, key .. "." .. name, value[name])
        end
    end
    return html.section("settings", "Settings", "From the config and the command line", {
        { '<div class=card><dl class="settings">', given, "</dl></div>\n" },
        html.format("<details class=card><summary>%s left at the default</summary>", html.counted(#others, "key")),
        { '<dl class="settings">', others, "</dl></details>\n" },
    })
end

return tables
