---Finds the worst validation utterances of a NERV config. Its batches are bare frames, so this follows them from the
---first reader through the buffer, which has to keep their order, to the cross-entropy in which the network ends.
local Bmuf = require("nerv.parallel.bmuf")
local Frontend = require("nerv.frontend")
local LabelReview = require("nerv.report.label_review")
local class = require("nerv.class")

---@param step nerv.Step
---@return nerv.Node loss whose inputs no later layer can have overwritten
local function last_node(step)
    return step.plan.graph.nodes[#step.plan.graph.nodes]
end

---@param buffer any
---@param step nerv.Step
---@return boolean
local function can_follow(buffer, step)
    local in_order = getmetatable(buffer) == class.get("nerv.SGDBuffer") and not buffer.randomize
    local has_plain_rows = not step.plan.gaps and Bmuf.batches_at_once(step.network.gconf) == 1
    return in_order and has_plain_rows and class.is_type(last_node(step).layer, "nerv.SoftmaxCELayer")
end

---@param htk? any the only reader, if that is a nerv.TNetReader; others give no pictures and no names of labels
---@return nerv.Review
---@return fun(buffer: any, step: nerv.Step): boolean follow starts on a pass, if it can
return function(htk)
    local keys, numbers, lengths = {}, {}, {}
    local mlf, names = htk and next(htk.mlfs), nil
    if mlf and not next(htk.mlfs, mlf) then
        names = htk.mlfs[mlf].classes
    end
    local source = { set = { period = Frontend.USUAL_PERIOD }, stride = 1 }
    function source.set.key(number)
        return keys[number] or ("utterance %d"):format(number)
    end
    source.set.features = htk and function(_, key)
        return (htk.files:get(key)), false
    end
    function source.name(label)
        return names and label < names:count() and names:key(label + 1) or nil
    end
    function source.ports(step, size)
        return unpack(step:ports(last_node(step).inputs, size))
    end
    function source.in_order()
        return numbers, lengths
    end

    local function follow(buffer, step)
        if not can_follow(buffer, step) then
            return false
        end
        local feed = buffer.feeds[1]
        local reader, id = feed.reader, next(feed.widths)
        numbers, lengths, feed.reader = {}, {}, {}
        function feed.reader.get_data()
            local data, key = reader:get_data()
            if type(data) == "table" and class.is_type(data[id], "nerv.Matrix") then -- the buffer refuses all else
                local number = #numbers + 1
                keys[number], numbers[number], lengths[number] = type(key) == "string" and key, number, data[id]:nrow()
            end
            return data, key
        end
        return true
    end
    return LabelReview(source), follow
end
