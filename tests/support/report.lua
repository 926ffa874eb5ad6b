-- Busted's output handler: each failure as it happens, why specs were skipped, and a line of totals.
return function(options)
    local busted = require("busted")
    local handler = require("busted.outputHandlers.base")()

    local function print_fault(element, _, message, trace)
        local text = type(message) == "table" and message.message or message
        print(("FAILED %s\n%s"):format(handler.getFullName(element), tostring(text)))
        print(options.verbose and trace and trace.traceback or "")
        io.stdout:flush()
        return nil, true
    end

    local function print_totals()
        local reasons, counts = {}, {}
        for _, pending in ipairs(handler.pendings) do
            local reason = tostring(pending.message or pending.element.name):gsub("^.-:%d+: ", "")
            reasons[#reasons + 1] = not counts[reason] and reason or nil
            counts[reason] = (counts[reason] or 0) + 1
        end
        for _, reason in ipairs(reasons) do
            print(("skipped %d: %s"):format(counts[reason], reason))
        end
        local failed = handler.failuresCount + handler.errorsCount
        print(("%d passed, %d failed, %d skipped"):format(handler.successesCount, failed, handler.pendingsCount))
        return nil, true
    end

    busted.subscribe({ "failure" }, print_fault)
    busted.subscribe({ "error" }, print_fault)
    busted.subscribe({ "exit" }, print_totals)
    return handler
end
