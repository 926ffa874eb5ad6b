-- A training loop written out in Lua, which learns to tell three spirals apart:  nerv examples/training_loop.lua
local nn, Matrix = nerv.nn, nerv.CuMatrixFloat
local CLASSES, BATCH, EPOCHS = 3, 64, 30

local function spirals(count)
    local points, labels = {}, {}
    for i = 1, count do
        local class, radius = i % CLASSES, 0.1 + math.random()
        local angle = 2 * math.pi * class / CLASSES + 5 * radius + math.random()
        points[i], labels[i] = { radius * math.cos(angle), radius * math.sin(angle) }, { class }
    end
    return { Matrix.from_table(points), nerv.CuMatrixInt.from_table(labels) }
end

nerv.seed(1)
local train, test = spirals(2000), spirals(500)
local gconf = { optimizer = "adamw", lrate = 0.01 }
local body = nerv.network(gconf, 2, { nn.affine(64), nn.relu(), nn.affine(64), nn.relu(), nn.affine(CLASSES) })
local network = nerv.with_loss(body)
local loss = network:get_layer("loss") --[[@as nerv.SoftmaxCELayer]]

-- Runs a step over a set in shuffled batches, and returns the mean loss and the accuracy.
local function pass(step, set)
    local count = set[1]:nrow()
    local order = nerv.MMatrixInt.perm_gen(count):to("cuda")
    step:init()
    for from = 0, count - 1, BATCH do
        local rows = math.min(BATCH, count - from)
        for port, input in ipairs(step:inputs(rows)) do
            input:gather_rows(set[port], order:cols(from, from + rows))
        end
        step:run(rows)
    end
    return loss.total_ce / loss.total_frames, 100 * loss.total_correct / loss.total_frames
end

local training = nerv.Step(network, "train", BATCH)
for epoch = 1, EPOCHS do
    nerv.info("epoch %d: loss %.4f, accuracy %.1f%%", epoch, pass(training, train))
    gconf.lrate = gconf.lrate * 0.9 -- read at every step
end
nerv.printf("test loss %.4f, accuracy %.1f%%\n", pass(nerv.Step(network, "evaluate", BATCH), test))
