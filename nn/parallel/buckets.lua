---The gradients of a step, in a few rows of memory that are summed over the ranks while the backward pass goes on.
local class = require("nerv.class")
local core = require("nerv.core")
local parallel = require("nerv.parallel")

---More buckets start earlier and leave less for the end, but each pays the network's latency.
local MOST_BUCKETS, LEAST_ELEMENTS = 8, 2 ^ 18

---@alias nerv.BucketItem {key: any, like: nerv.Matrix, ready: integer} ready: the instruction that completes it

---@class nerv.Bucket
---@field row nerv.Matrix
---@field copy? nerv.Matrix on the host, if sums go through there
---@field ready integer
---@field sent? boolean

---@class nerv.Buckets
---@field list nerv.Bucket[] in the order of sending
---@field views table<any, nerv.Matrix> by the items' keys, as is ...
---@field bucket_of table<any, nerv.Bucket>
---@overload fun(items: nerv.BucketItem[]): nerv.Buckets
local Buckets = class("nerv.parallel.Buckets")

---@param item nerv.BucketItem
---@return integer
local function elements(item)
    return item.like:nrow() * item.like:ncol()
end

---@param items nerv.BucketItem[] in the order in which they get ready
function Buckets:__init(items)
    self.list, self.views, self.bucket_of = {}, {}, {}
    local total, filled, open = 0, 0, {}
    for _, item in ipairs(items) do
        total = total + elements(item)
    end
    for i, item in ipairs(items) do
        local following = items[i + 1]
        open[#open + 1], filled = item, filled + elements(item)
        local ends = not following or getmetatable(following.like) ~= getmetatable(item.like)
        if ends or filled >= math.max(LEAST_ELEMENTS, total / MOST_BUCKETS) and following.ready > item.ready then
            self:add(open)
            filled, open = 0, {}
        end
    end
end

---@param items nerv.BucketItem[]
function Buckets:add(items)
    local likes = {}
    for i, item in ipairs(items) do
        likes[i] = item.like
    end
    local row, views = core.new_bundle(likes)
    local bucket = { row = row, ready = items[#items].ready }
    bucket.copy = parallel.staged and row.place ~= "host" and row:to("cpu") or nil
    for i, item in ipairs(items) do
        self.views[item.key], self.bucket_of[item.key] = views[i], bucket
    end
    table.insert(self.list, bucket)
end

---@param bucket nerv.Bucket
function Buckets.send(bucket)
    if bucket.copy then
        bucket.copy:convert(bucket.row)
    end
    core.sum_ranks(bucket.copy or bucket.row, true)
    bucket.sent = true
end

function Buckets:receive()
    core.await_sums("compute")
    core.await_sums("host")
    for _, bucket in ipairs(self.list) do
        if bucket.copy then
            bucket.row:convert(bucket.copy)
        end
        bucket.sent = false
    end
end

function Buckets:clear()
    for _, bucket in ipairs(self.list) do
        bucket.row:fill(0)
        bucket.sent = false
    end
end

return Buckets
