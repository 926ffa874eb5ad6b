-- The networks of bench/train.lua. A workload is a name from NAMED, or a description that one of FAMILIES matches.
local nn = nerv.nn

local NAMED = {
    ["dnn-small"] = "429-512x3-256:sigmoid:256",
    dnn = "429-2048x7-3001:sigmoid:256",
    ["dnn-expression"] = "429-2048x7-3001:expression:256",
    ["dnn-4096"] = "429-2048x7-3001:sigmoid:4096",
    tdnn = "tdnn:512:64x150",
    lstmp = "80-lstm1024p512x3-3001:64x20",
    ["blstm-ctc"] = "120-blstm320x4-72:32x400:ctc60",
    ["conformer-ctc"] = "conformer:256x12:16x1000:ctc40",
    ["conformer-recomputed"] = "conformer:256x12:16x1000:ctc40:recomputed",
}

-- PyTorch's SGD at 0.01 with momentum 0.9 and weight decay 1e-6.
local function sgd(precision)
    return { lrate = 0.1, momentum = 0.9, wcost = 1e-6, precision = precision }
end

-- PyTorch's AdamW at 1e-4, with its defaults.
local function adamw(precision)
    return { optimizer = "adamw", lrate = 1e-4, wcost = 0.01, precision = precision }
end

-- The values in play decide how much power a GPU draws, and so its clock; both sides must start alike.
local function initialize_as_pytorch(network)
    local params = network:get_params().params
    for _, param in ipairs(network:get_params():sorted()) do
        local weight = params[param.id:gsub("bias$", "weight")]
        if weight and weight.decays then
            local bound = weight.trans:nrow() ^ -0.5
            param.trans:fill_uniform(-bound, bound)
        end
    end
    return network
end

-- A block of nerv.nn or, for "expression", the sigmoid as a user would write it.
local function activation_named(name)
    local function logistic(x)
        return 1 / (1 + (-x):exp())
    end
    return name == "expression" and logistic or assert(nn[name], "unknown activation")()
end

local function random_labels(rows, classes)
    local labels = nerv.CuMatrixFloat(rows, 1)
    labels:fill_uniform(0, classes - 0.5)
    return labels:to(nil, "int")
end

-- Label 0 is the blank.
local function with_ctc(body, lengths, labels)
    local targets = nerv.CuMatrixFloat(#lengths, labels)
    targets:fill_uniform(1, body.dim_out[1] - 0.5)
    return nerv.with_loss(body, { ctc = labels }), lengths, targets:to(nil, "int")
end

-- Returns lengths that fall evenly from `longest` to `shortest`, and their sum.
local function spread_lengths(utterances, shortest, longest)
    local lengths, rows = {}, 0
    for i = 1, utterances do
        lengths[i] = math.floor(longest - (longest - shortest) * (i - 1) / math.max(1, utterances - 1) + 0.5)
        rows = rows + lengths[i]
    end
    return lengths, rows
end

-- Each family's `build` takes the precision and the captures of its `pattern`, with digits as numbers. It returns the
-- network, the rows or utterance lengths of a batch, and the targets.
local FAMILIES = {
    {
        usage = "INPUTS-WIDTHxDEPTH-CLASSES:ACTIVATION:BATCH",
        pattern = "^(%d+)%-(%d+)x(%d+)%-(%d+):(%a+):(%d+)$",
        build = function(precision, inputs, width, depth, classes, activation, rows)
            local blocks = {}
            for i = 1, depth do
                blocks[i] = { nn.affine(width), activation_named(activation) }
            end
            local body = nerv.network(sgd(precision), inputs, { blocks, nn.affine(classes) })
            return nerv.with_loss(initialize_as_pytorch(body)), rows, random_labels(rows, classes)
        end,
    },
    {
        usage = "tdnn:WIDTH:UTTERANCESx[SHORTEST-]LONGEST",
        pattern = "^tdnn:(%d+):(%d+)x(%d+)%-?(%d*)$",
        build = function(precision, width, utterances, shortest, longest)
            local blocks, near, far = {}, { -1, 0, 1 }, { -3, 0, 3 }
            for i, offsets in ipairs({ { -2, -1, 0, 1, 2 }, near, near, far, far, far }) do
                blocks[i] = { nn.tdnn(width, offsets), nn.relu(), nn.batch_norm() }
            end
            local body = nerv.network(sgd(precision), 40, { blocks, nn.affine(3001) })
            local lengths, rows = spread_lengths(utterances, shortest, tonumber(longest) or shortest)
            return nerv.with_loss(initialize_as_pytorch(body)), lengths, random_labels(rows, 3001)
        end,
    },
    {
        usage = "INPUTS-[b]lstm|gruCELLS[pPROJECTION]xDEPTH-CLASSES:UTTERANCESx[SHORTEST-]LONGEST[:ctcLABELS]",
        pattern = "^(%d+)%-(b?)(%a+)(%d+)p?(%d*)x(%d+)%-(%d+):(%d+)x(%d+)(.*)$",
        build = function(precision, inputs, both, cell, cells, projection, depth, classes, utterances, frames, rest)
            local blocks, labels = {}, tonumber(rest:match(":ctc(%d+)"))
            local options = { bidirectional = both == "b", projection = tonumber(projection) }
            for i = 1, depth do
                blocks[i] = assert(nn[cell], "unknown cell")(cells, options)
            end
            local body = nerv.network((labels and adamw or sgd)(precision), inputs, { blocks, nn.affine(classes) })
            for _, param in ipairs(initialize_as_pytorch(body):get_params():sorted()) do
                if param.id:find("^" .. cell) then
                    param.trans:fill_uniform(-cells ^ -0.5, cells ^ -0.5)
                end
            end
            local lengths, rows = spread_lengths(utterances, frames, tonumber(rest:match("^%-(%d+)")) or frames)
            if not labels then
                return nerv.with_loss(body), lengths, random_labels(rows, classes)
            end
            return with_ctc(body, lengths, labels)
        end,
    },
    {
        usage = "conformer:WIDTHxDEPTH:UTTERANCESx[SHORTEST-]LONGEST:ctcLABELS[:recomputed]",
        pattern = "^conformer:(%d+)x(%d+):(%d+)x(%d+)%-?(%d*):ctc(%d+)(.*)$",
        build = function(precision, width, depth, utterances, shortest, longest, labels, rest)
            local blocks = {}
            assert(rest == "" or rest == ":recomputed", "unknown option")
            for i = 1, depth do
                blocks[i] = rest == "" and nn.conformer() or nn.recompute(nn.conformer())
            end
            local body = nerv.network(adamw(precision), 80, { nn.stack(4), nn.affine(width), blocks, nn.affine(500) })
            for _, param in ipairs(initialize_as_pytorch(body):get_params():sorted()) do
                param.decays = true -- as PyTorch's biases and gains do
            end
            return with_ctc(body, spread_lengths(utterances, shortest, tonumber(longest) or shortest), labels)
        end,
    },
}

local workloads = {}

function workloads.usage()
    local forms = {}
    for i, family in ipairs(FAMILIES) do
        forms[i] = family.usage
    end
    return table.concat(forms, ", ")
end

function workloads.build(name, precision)
    for _, family in ipairs(FAMILIES) do
        local captures = { (NAMED[name] or name):match(family.pattern) }
        if captures[1] then
            for i, text in ipairs(captures) do
                captures[i] = tonumber(text) or text
            end
            return family.build(precision, unpack(captures))
        end
    end
    error("unknown workload " .. name, 0)
end

return workloads
