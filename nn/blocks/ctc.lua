---The block of the CTC loss.
local Block = require("nerv.blocks.block")
local check = require("nerv.check")
require("nerv.layers.ctc")

local nn = Block.makers

---Takes logits, and a row of labels for each utterance. It has no output.
---@param options? {smoothing?: number}
---@return nerv.Block
function nn.ctc(options)
    check.known_keys(options or {}, { smoothing = true }, "ctc")
    return nn.layer("nerv.CTCLayer", { dim_out = {}, smoothing = options and options.smoothing })
end
