---Divides a machine's cores among the ranks that may run on them.
local fs = require("nerv.fs")

local cores = {}

---A process's machine and cores, as in "ID 0-3,8". Containers on one machine have its ID, whatever their names.
---@param process? string its number; this one by default
---@return string
function cores.describe(process)
    local allowed = fs.read(("/proc/%s/status"):format(process or "self")):match("Cpus_allowed_list:%s*(%S+)")
    return fs.read("/proc/sys/kernel/random/boot_id"):match("%S+") .. " " .. allowed
end

---@param description string
---@return string[] names each core's, unique in the world
local function list(description)
    local machine, ranges = description:match("(%S+) (%S+)")
    local names = {}
    for first, last in ranges:gmatch("(%d+)%-?(%d*)") do
        for number = tonumber(first), tonumber(last) or tonumber(first) do
            names[#names + 1] = machine .. " " .. number
        end
    end
    return names
end

---@param all string[] the description of every rank
---@return table<string, integer> ranks by the name of the core
local function users_of(all)
    local users = {}
    for _, description in ipairs(all) do
        for _, name in ipairs(list(description)) do
            users[name] = (users[name] or 0) + 1
        end
    end
    return users
end

---@param own string
---@param all string[]
---@return integer threads
function cores.share(own, all)
    local users, share = users_of(all), 0
    for _, name in ipairs(list(own)) do
        share = share + 1 / users[name]
    end
    return math.max(1, math.floor(share + 1e-9))
end

---The cores that this process's launcher may use, and no rank may.
---@param all string[]
---@return integer
function cores.unused(all)
    local users, count = users_of(all), 0
    for _, name in ipairs(list(cores.describe(fs.read("/proc/self/status"):match("PPid:%s*(%d+)")))) do
        count = count + (users[name] and 0 or 1)
    end
    return count
end

return cores
