---The block of the CTC loss.
local Block = require("nerv.blocks.block")
require("nerv.layers.ctc")

local nn = Block.makers

---Takes logits, and a row of labels for each utterance. It has no output.
---@return nerv.Block
function nn.ctc()
    return nn.layer("nerv.CTCLayer", { dim_out = {} })
end
