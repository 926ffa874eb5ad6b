---Keys for random numbers. Each random op takes one key and draws by position, so a seed fixes every result,
---whatever the device or the number of threads.
local check = require("nerv.check")
local core = require("nerv.core")

local random = {}

local BRANCHES, ASIDE = -1000, -1001 -- clear of the numbers by which a key's other users derive from it

-- The keys of a seed's sequence derive from this.
local sequence, drawn = core.derive_key(1, -2), 0

---Restarts the sequence of keys, and `math.random` with it.
---@param value integer
function random.seed(value)
    sequence, drawn = core.derive_key(check.integer(value, "the seed", 0), -2), 0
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
    return core.derive_key(sequence, drawn)
end

---@return fun(n: integer): integer key the nth of those that the sequence would give next
function random.upcoming()
    local from, before = sequence, drawn
    return function(n)
        return core.derive_key(from, before + n)
    end
end

---Starts the nth of the sequences that derive from a key, and `math.random` with it. What is drawn from then on can be
---repeated without all that was drawn before.
---@param key integer
---@param n integer
function random.branch(key, n)
    sequence, drawn = core.derive_key(core.derive_key(key, BRANCHES), n), 0
    math.randomseed(sequence)
end

---Calls `action` with keys of its own, so that those which follow are the same with and without it.
---@param action function
---@param ... any
---@return any result
function random.aside(action, ...)
    local from, before = sequence, drawn
    sequence, drawn = core.derive_key(core.derive_key(from, ASIDE), before), 0
    local ok, result = pcall(action, ...)
    sequence, drawn = from, before
    if not ok then
        error(result, 0)
    end
    return result
end

---Set by nerv.parallel.
random.rank = 0

---As `key`, for noise that has to differ between ranks.
---@param own_seed? integer
---@return integer
function random.noise_key(own_seed)
    local key = random.key(own_seed)
    return random.rank == 0 and key or core.derive_key(key, -random.rank)
end

return random
