---Keys for random numbers. Each random op takes one key and draws by position, so a seed fixes every result,
---whatever the device or the number of threads.
local check = require("nerv.check")
local core = require("nerv.core")

local random = {}

local seed, drawn = 1, 0

---Restarts the sequence of keys, and `math.random` with it.
---@param value integer
function random.seed(value)
    seed, drawn = check.integer(value, "the seed", 0), 0
    math.randomseed(value)
end

---The key that `own_seed` stands for or, without one, the next of the sequence.
---@param own_seed? integer
---@return integer
function random.key(own_seed)
    if own_seed ~= nil then
        return core.derive_key(check.integer(own_seed, "the seed", 0), -1)
    end
    drawn = drawn + 1
    return core.derive_key(core.derive_key(seed, -2), drawn)
end

return random
