---A chart of values by epoch, as SVG. Places are percentages, so that it fills any width and its text keeps its size.
local html = require("nerv.report.html")

---@class nerv.Series
---@field name string
---@field class "train"|"valid"|"own"
---@field values table<integer, number> by epoch

---@class nerv.Chart
---@field title string
---@field series nerv.Series[]
---@field first integer this and the next are the epochs on its axis
---@field last integer
---@field format fun(value: number): string
---@field limit? number a value of a greater size is marked at the edge, and leaves the axis alone
---@field from_zero? boolean
---@field linear? boolean even over a wide range
---@field undone? table<integer, true> this and the next are marked on the last series
---@field best? integer
---@field failed? integer the epoch in which training diverged

---A linear axis gives way to a logarithmic one where the values span this ratio.
local WIDE_RATIO = 40
local MOST_POINTS, MOST_DOTS, MOST_MARKS, INSET = 400, 30, 40, 3

---@param low number
---@param high number
---@return number[] ticks from at most `low` to at least `high`
local function linear_ticks(low, high)
    if high - low <= 1e-4 * math.abs(high) then -- closer ticks would read alike
        local margin = high == 0 and 1 or 0.01 * math.abs(high)
        low, high = low == 0 and 0 or low - margin, high == 100 and 100 or high + margin
    end
    local step, ticks = html.round_step((high - low) / 4.5), {}
    for i = math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9) do
        ticks[#ticks + 1] = i * step + 0 -- which is not -0
    end
    return ticks
end

---@param low number
---@param high number
---@return number[] ticks
local function logarithmic_ticks(low, high)
    local from, to, ticks = math.floor(math.log10(low)), math.ceil(math.log10(high)), {}
    local step = math.ceil((to - from) / 5)
    for power = from, to + step - 1, step do
        ticks[#ticks + 1] = 10 ^ power
    end
    return ticks
end

---@param chart nerv.Chart
---@param value? number
---@return boolean
local function fits(chart, value)
    return value ~= nil and math.abs(value) <= math.min(chart.limit or math.huge, 1e100)
end

---@param chart nerv.Chart
---@return number[] ticks
---@return fun(value: number): number place from the top
---@return boolean logarithmic
local function value_axis(chart)
    local low, high = math.huge, -math.huge
    for _, series in ipairs(chart.series) do
        for epoch = chart.first, chart.last do
            local value = series.values[epoch]
            if fits(chart, value) then
                low, high = math.min(low, value), math.max(high, value)
            end
        end
    end
    if high < low or math.max(high, -low) < 1e-100 then
        low, high = 0, 0
    end
    local logarithmic = not chart.linear and low > 1e-100 and high > WIDE_RATIO * low
    local ticks = logarithmic and logarithmic_ticks(low, high)
        or linear_ticks(chart.from_zero and math.min(0, low) or low, high)
    local scale = logarithmic and math.log or tonumber
    local top, bottom = scale(ticks[#ticks]), scale(ticks[1])
    local function place(value)
        return 100 * (top - scale(value)) / (top - bottom)
    end
    return ticks, place, logarithmic
end

---@alias nerv.Axes {x: (fun(epoch: number): number), y: fun(value: number): number}

---A line that breaks where a value does not fit. Of many epochs, each few give their lowest and their highest.
---@param chart nerv.Chart
---@param series nerv.Series
---@param axes nerv.Axes
---@return nerv.Markup
local function line(chart, series, axes)
    local values, moves, pen = series.values, {}, "M"
    local few = math.ceil(2 * (chart.last - chart.first + 1) / MOST_POINTS)
    for from = chart.first, chart.last, few do
        local lowest, highest
        for epoch = from, math.min(from + few - 1, chart.last) do
            if fits(chart, values[epoch]) then
                lowest = lowest and values[lowest] <= values[epoch] and lowest or epoch
                highest = highest and values[highest] >= values[epoch] and highest or epoch
            end
        end
        local earlier, later = lowest and math.min(lowest, highest), lowest and math.max(lowest, highest)
        for _, epoch in ipairs({ earlier, later ~= earlier and later or nil }) do
            local move = pen == "M" and "M%.0f %.0fh0" or "L%.0f %.0f" -- "h0" draws a point that stays alone
            moves[#moves + 1], pen = move:format(20 * axes.x(epoch), 20 * axes.y(values[epoch])), "L"
        end
        pen = lowest and "L" or "M"
    end
    return html.format('<path class="%s" d="%s"/>', series.class, { table.concat(moves) })
end

---@param chart nerv.Chart
---@param series nerv.Series
---@param axes nerv.Axes
---@return nerv.Markup dots of each of few epochs, of those that stand out, and of values that do not fit
local function marks(chart, series, axes)
    local found, is_last, few = {}, series == chart.series[#chart.series], chart.last - chart.first < MOST_DOTS
    local spacing, previous = (chart.last - chart.first) / MOST_MARKS, -math.huge
    for epoch = chart.first, chart.last do
        local value, undone = series.values[epoch], is_last and chart.undone and chart.undone[epoch]
        local best, stands_out = is_last and epoch == chart.best, undone or not fits(chart, value)
        if value and (few or best or stands_out and epoch - previous >= spacing) then
            local format = epoch == 0 and "before training: %s" or "epoch " .. epoch .. ": %s"
            local tip = format:format(chart.format(value)) .. (undone and ", undone" or best and ", the best" or "")
            if fits(chart, value) then
                local class, radius =
                    undone and "undone" or best and "best" or series.class, best and 5 or undone and 4 or 3
                local circle = '<circle class="%s" cx="%.2f%%" cy="%.2f%%" r="%d"><title>%s</title></circle>'
                found[#found + 1] = html.format(circle, class, axes.x(epoch), axes.y(value), radius, tip)
            else
                local sign = value ~= value and "×" or value > 0 and "▲" or "▼"
                local text = '<text class="off %s" x="%.2f%%" y="%s" dx="%d" dy="2">%s<title>%s %s</title></text>'
                local edge, aside = value < 0 and "100%" or "0", not chart.series[2] and 0 or is_last and 5 or -5
                found[#found + 1] = html.format(text, series.class, axes.x(epoch), edge, aside, sign, series.name, tip)
            end
            previous = epoch
        end
    end
    return found
end

---@param chart nerv.Chart
---@param ticks number[]
---@param axes nerv.Axes
---@return nerv.Markup
local function grid(chart, ticks, axes)
    local parts = {}
    for _, tick in ipairs(ticks) do
        local format = '<line x2="100%%" y1="%.2f%%" y2="%.2f%%"/><text class="y" x="-8" y="%.2f%%" dy="4">%s</text>'
        local y = axes.y(tick)
        parts[#parts + 1] = html.format(format, y, y, y, html.number(tick, 6))
    end
    local step = html.round_step(math.max(1, (chart.last - chart.first) / 7))
    for epoch = math.ceil(chart.first / step) * step, chart.last, step do
        parts[#parts + 1] = html.format('<text x="%.2f%%" y="100%%" dy="18">%d</text>', axes.x(epoch), epoch)
    end
    if chart.failed then
        local format = '<line class="failed" x1="%.2f%%" x2="%.2f%%" y2="100%%"/>'
            .. '<text class="failed" x="%.2f%%" dx="-6" y="50%%" dy="-6">diverged</text>'
        local x = axes.x(chart.failed)
        parts[#parts + 1] = html.format(format, x, x, x)
    end
    return parts
end

---@param chart nerv.Chart
---@return nerv.Markup
return function(chart)
    local ticks, y, logarithmic = value_axis(chart)
    local axes, lines, dots, legend = { y = y }, {}, {}, {}
    function axes.x(epoch)
        local span = chart.last - chart.first
        return span == 0 and 50 or INSET + (100 - 2 * INSET) * (epoch - chart.first) / span
    end
    for i, series in ipairs(chart.series) do
        lines[i], dots[i] = line(chart, series, axes), marks(chart, series, axes)
        legend[i] = series.name ~= "" and html.format('<span class="key %s">%s</span>', series.class, series.name) or {}
    end
    local title = html.name(chart.title, 60)
    return {
        html.format("<figure class=card><figcaption><b>%s</b>", title),
        { logarithmic and "<small>log scale</small>" or "", legend, "</figcaption>" },
        html.format('<div class=plot><svg role="img" aria-label="%s, by epoch">', chart.title),
        grid(chart, ticks, axes),
        { '<svg viewBox="0 0 2000 2000" preserveAspectRatio="none">', lines, "</svg>", dots },
        "</svg></div></figure>\n",
    }
end
