---Where the utterances of a batch lie in a plan's padded matrices; see matrix/generic/layout.h.
local class = require("nerv.class")
local core = require("nerv.core")

---@class nerv.Layout
---@field handle userdata
---@field rows integer this and the next four are fixed, so a captured step may rely on them
---@field capacity integer the most frames
---@field slots integer the most utterances
---@field longest integer the most frames in one
---@field gap integer
---@field share nerv.Matrix double 1 x 1 on the device: 1 / frames
---@field lengths integer[] this and `frames` change from batch to batch
---@field frames integer
---@field real_rows? nerv.Matrix
---@overload fun(place: nerv.Place, capacity: integer, slots: integer, longest: integer, gap: integer): nerv.Layout
local Layout = class("nerv.plan.Layout")

---@param place nerv.Place
---@param capacity integer
---@param slots integer
---@param longest integer
---@param gap integer
function Layout:__init(place, capacity, slots, longest, gap)
    self.handle, self.rows, self.share = core.new_layout(place, capacity, slots, longest, gap)
    self.capacity, self.slots, self.longest, self.gap = capacity, slots, longest, gap
    self.lengths, self.frames = {}, 0
end

function Layout:write_mask()
    self.real_rows:fill(1)
    self:clear_padding(self.real_rows)
end

---@param lengths integer[] kept, so they must not change afterwards
function Layout:set(lengths)
    local same, frames = #lengths == #self.lengths, 0
    for i, length in ipairs(lengths) do
        same, frames = same and length == self.lengths[i], frames + length
    end
    if not same then
        core.set_layout(self.handle, lengths)
        self.lengths, self.frames = lengths, frames
        if self.real_rows then
            self:write_mask()
        end
    end
end

---A column with 1 for each frame and 0 for padding, which follows the batch.
---@param real nerv.MatrixClass
---@return nerv.Matrix
function Layout:mask(real)
    if not self.real_rows then
        self.real_rows = real(self.rows, 1)
        self:write_mask()
    end
    return self.real_rows
end

---@param padded nerv.Matrix
---@param tight nerv.Matrix
function Layout:pad(padded, tight)
    local alike = tight.element_type == padded.element_type
    core.repack(self.handle, "pad", padded, alike and tight or tight:to(nil, padded.element_type))
end

---@param tight nerv.Matrix
---@param padded nerv.Matrix
function Layout:unpad(tight, padded)
    core.repack(self.handle, "unpad", padded, tight)
end

---@param padded nerv.Matrix
function Layout:clear_padding(padded)
    core.repack(self.handle, "clear", padded)
end

return Layout
