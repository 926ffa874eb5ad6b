-- The milliseconds that step(i) takes: the median of five runs of calls, which last about `seconds` in all.
return function(step, seconds)
    local function timed(count)
        local start = nerv.now()
        for i = 1, count do
            step(i)
        end
        nerv.synchronize()
        return (nerv.now() - start) / count
    end
    timed(3)
    local count, times = nerv.parallel.max({ math.max(1, math.floor(seconds / 5 / timed(2))) })[1], {}
    for i = 1, 5 do
        times[i] = timed(count)
    end
    table.sort(times)
    return math.floor(1e7 * times[3] + 0.5) / 1e4
end
