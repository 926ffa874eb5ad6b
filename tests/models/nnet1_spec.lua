local fs = require("nerv.fs")
local helpers = require("tests.speech.helpers")
local nnet1_file = require("nerv.model.nnet1_file")
local support = require("tests.support")

local function forward(folder, device, arguments)
    return helpers.parse(helpers.output(folder, ("nerv --device %s forward %s ark,t:-"):format(device, arguments)))
end

-- Within tolerance * max(1, |expected|).
local function assert_same(expected, actual, tolerance)
    assert.equal(#expected, #actual)
    for i, entry in ipairs(expected) do
        assert.equal(entry.key, actual[i].key)
        support.assert_close(entry.rows, actual[i].rows, tolerance)
    end
end

local function assert_same_components(expected, actual, tolerance)
    assert.equal(#expected, #actual)
    for i, want in ipairs(expected) do
        for _, field in ipairs({ "kind", "inputs", "outputs", "offsets" }) do
            assert.same(want[field], actual[i][field])
        end
        for name, value in pairs(want.options) do
            assert.near(value, actual[i].options[name], 1e-7)
        end
        for j, values in ipairs(want) do
            support.assert_close(values, actual[i][j], tolerance)
        end
    end
end

local function reference(name)
    return nnet1_file.read(helpers.path("nnet1/" .. name))
end

describe("nnet1 models", function()
    support.each_device(function(device)
        for answer, arguments in pairs({
            transform = "transform.X",
            lstm = "--feature-transform=transform.X lstm.X",
            post = "--feature-transform=transform.X dnn.X",
            loglike = "--apply-log=true --class-frame-counts=counts.txt --feature-transform=transform.X dnn.X",
            nosoftmax = "--no-softmax=true --class-frame-counts=counts.txt --feature-transform=transform.X dnn.X",
            floored = "--apply-log=true --prior-scale=0.8 --class-frame-counts=counts-zero.txt "
                .. "--feature-transform=transform.X dnn.X",
        }) do
            it("give Kaldi's out-" .. answer, function()
                local expected = helpers.answer("nnet1/out-" .. answer .. ".txt")
                for _, extension in ipairs(device == "cpu" and { "nnet", "txt" } or { "nnet" }) do
                    local command = arguments:gsub("X", extension) .. " ark:../matrix/float.ark"
                    assert_same(expected, forward(helpers.path("nnet1"), device, command), 5e-6)
                end
            end)
        end
    end)

    it("may be a Splice alone, or come from a command", function()
        local expected = helpers.collect(nerv.kaldi.each("ark:" .. helpers.path("matrix/float.ark")), function(frames)
            local spliced = nerv.MMatrixFloat(frames:nrow(), 65)
            spliced:expand_frm(frames, 2)
            return spliced
        end)
        assert_same(expected, forward(helpers.root(), "cpu", "'gzip <nnet1/splice.nnet |' ark:matrix/float.ark"), 1e-6)
    end)

    for _, name in ipairs({ "transform", "dnn", "dnn-sgd", "dnn-momentum", "lstm" }) do
        it("read alike from text and binary, and come back byte for byte: " .. name, function()
            assert_same_components(reference(name .. ".txt"), reference(name .. ".nnet"), 1e-6)
            local folder, original = support.temp_dir(), helpers.path("nnet1/" .. name .. ".nnet")
            helpers.output(
                folder,
                ("nerv convert %s a.safetensors && nerv convert a.safetensors b.nerv && "):format(original)
                    .. "nerv convert --binary=false b.nerv c.nnet && nerv convert c.nnet d.nnet"
            )
            assert.is_true(fs.read(original) == fs.read(folder .. "/d.nnet"))
        end)
    end

    for name, kaldi in pairs({
        ["dnn-sgd"] = { momentum = 0, l2 = 0, loss = 4.20918, correct = 3 },
        ["dnn-momentum"] = { momentum = 0.9, l2 = 0.01, loss = 4.22125, correct = 2 },
    }) do
        it("train to Kaldi's " .. name .. " with converted rates", function()
            local model = nerv.Model.load(helpers.path("nnet1/dnn.nnet"))
            local rate, rows, body = 0.008, 32, model:body()
            local decay, lrate = rate * kaldi.l2 * rows, rate * rows / (1 - kaldi.momentum)
            for id, param in pairs(body:get_params().params) do
                -- Our decay also shrinks the step that comes before it, and Kaldi's does not.
                local own = param.decays and lrate / (1 - decay) or id == "affine5.bias" and lrate / 10 or lrate
                param.gconf = { lrate = own, momentum = kaldi.momentum, wcost = decay / own }
            end
            local features, labels = {}, {}
            local alignments = nerv.kaldi.Archive("ark:" .. helpers.path("ali/binary.ark"), { content = "alignment" })
            for key, frames in nerv.kaldi.each("ark:" .. helpers.path("nnet1/out-transform.txt")) do
                features[#features + 1], labels[#labels + 1] = frames, alignments:get(key)
            end
            features, labels = nerv.concat(features), nerv.concat(labels)
            local step = nerv.Step(nerv.with_loss(body), "train", rows)
            for first = 0, features:nrow() - rows, rows do
                step:inputs(rows)[1]:convert(features:rows(first, first + rows))
                step:inputs(rows)[2]:convert(labels:rows(first, first + rows))
                step:run(rows)
            end
            local loss = step.plan.graph.nodes[#step.plan.graph.nodes].layer
            assert.near(kaldi.loss, loss.total_ce / loss.total_frames, 1e-5)
            assert.equal(kaldi.correct, loss.total_correct)
            local _, trained = require("nerv.model.nnet1").components(model)
            assert_same_components(reference(name .. ".nnet"), trained, 3e-6)
        end)
    end

    it("of every kind of component run as in Kaldi, and export as they came", function()
        helpers.need_kaldi()
        local folder = helpers.folder({
            proto = [[
<AddShift> <InputDim> 13 <OutputDim> 13 <InitParam> 0.5
<Splice> <InputDim> 13 <OutputDim> 39 <BuildVector> -7 0 2 </BuildVector>
<LinearTransform> <InputDim> 39 <OutputDim> 6 <ParamStddev> 0.01
<Tanh> <InputDim> 6 <OutputDim> 6
<Splice> <InputDim> 6 <OutputDim> 18 <BuildVector> -1:1 </BuildVector>
<AffineTransform> <InputDim> 18 <OutputDim> 9 <ParamStddev> 1 <BiasMean> 0
<ParametricRelu> <InputDim> 9 <OutputDim> 9
<Dropout> <InputDim> 9 <OutputDim> 9 <DropoutRate> 0.2
<Rescale> <InputDim> 9 <OutputDim> 9 <InitParam> 0.3
<BlstmProjected> <InputDim> 9 <OutputDim> 8 <CellDim> 5 <ParamRange> 1 <CellClip> 0.4
<LstmProjected> <InputDim> 8 <OutputDim> 3 <CellDim> 4 <ParamRange> 1 <CellClip> 0
]],
        })
        local features = " ark:" .. helpers.path("matrix/float.ark")
        helpers.output(folder, "nnet-initialize proto a.nnet && nnet-copy --binary=false a.nnet a.txt")
        helpers.output(folder, "nerv convert a.txt a.safetensors && nerv convert --binary=false a.safetensors b.nnet")
        local expected = helpers.parse(helpers.output(folder, "nnet-forward a.nnet" .. features .. " ark,t:-"))
        assert_same(expected, forward(folder, "auto", "a.nnet" .. features), 1e-5)
        assert_same(expected, forward(folder, "auto", "a.safetensors" .. features), 1e-5)
        assert_same(
            expected,
            helpers.parse(helpers.output(folder, "nnet-forward b.nnet" .. features .. " ark,t:-")),
            1e-5
        )
    end)

    it("give Kaldi's out-lstm-layer", function()
        local folder = support.temp_dir()
        nnet1_file.write(folder .. "/layer.nnet", { reference("lstm.nnet")[1] }, true)
        local arguments = ("--feature-transform=transform.nnet %s/layer.nnet ark:../matrix/float.ark"):format(folder)
        assert_same(helpers.answer("nnet1/out-lstm-layer.txt"), forward(helpers.path("nnet1"), "auto", arguments), 5e-6)
    end)

    it("take our own LSTMs to Kaldi", function()
        helpers.need_kaldi()
        local folder, nn, features = support.temp_dir(), nerv.nn, " ark:" .. helpers.path("matrix/float.ark")
        local network = nerv.network({}, 13, { nn.lstm(5, { bidirectional = true }), nn.lstm(4, { projection = 3 }) })
        nerv.Model({ network = network, logits = false }):save(folder .. "/a.safetensors")
        helpers.output(folder, "nerv convert a.safetensors a.nnet")
        local found = helpers.parse(helpers.output(folder, "nnet-forward a.nnet" .. features .. " ark,t:-"))
        assert_same(forward(folder, "auto", "a.safetensors" .. features), found, 1e-5)
    end)

    it("are refused where they are damaged or do not fit", function()
        local function int(value)
            return "\4" .. helpers.bytes("int32_t", value)
        end
        local huge = int(2 ^ 22) .. int(2 ^ 22)
        for message, text in pairs({
            ["<Nnet>"] = "<TransitionModel>",
            ["at least 1"] = "<Nnet> </Nnet>",
            ["the end"] = "<Nnet> <Tanh> 2 2",
            ["input width is 0"] = "<Nnet> <Tanh> 2 0 </Nnet>",
            ["dim_out[1] is 3"] = "<Nnet> <Tanh> 3 2 </Nnet>",
            ["takes 3 columns"] = "<Nnet> <Tanh> 2 2 <Tanh> 3 3 </Nnet>",
            ["<MaxPoolingComponent>: at offset 28: this kind is not supported"] = "<Nnet> <MaxPoolingComponent> 2 4",
            ["<CellDim> is missing"] = "<Nnet> <LstmProjected> 2 2 [ 1 ] </Nnet>",
            ["each direction's output width is 1.5"] = "<Nnet> <BlstmProjected> 3 2 <CellDim> 1 [ 1 ] </Nnet>",
            ["plain ReLU"] = "<Nnet> <ParametricRelu> 1 1 [ 1 ] [ 0.1 ] </Nnet>",
            ['"]"'] = "<Nnet> <AddShift> 2 2 [ 1 2 3 ] </Nnet>",
            ["<AddShift>: at offset"] = "<Nnet> <AddShift> 2 2 [ 1 ] </Nnet>",
            ["an input for each offset"] = "<Nnet> <Splice> 4 2 [ -1 0 1 ] </Nnet>",
            ["has only"] = "<Nnet> <LinearTransform> 1000000 1000000 [ 1 ] </Nnet>",
            ["has only 0 left"] = "\0B<Nnet> <LinearTransform> " .. huge .. "FM " .. huge,
            ["needs to be 1x2"] = "\0B<Nnet> <AddShift> " .. int(2) .. int(2) .. "FV " .. int(3),
        }) do
            support.assert_error(function()
                nerv.Model.load(support.temp_file("bad.nnet", text))
            end, "bad.nnet", message)
        end
    end)

    it("are read as text however that is saved", function()
        for _, save in pairs(helpers.savings) do
            local path = support.temp_file("a.nnet", save("<Nnet>\n<AddShift> 2 2\n[ 1 2 ]\n</Nnet>\n"))
            assert.same({ { 1, 2 } }, nerv.Model.load(path).network:get_params():sorted()[1].trans:to_table())
        end
    end)

    it("are refused wherever they are cut short", function()
        local whole, path = fs.read(helpers.path("nnet1/transform.nnet")), support.temp_dir() .. "/cut.nnet"
        for length = 0, #whole - 1, 7 do
            fs.write(path, whole:sub(1, length))
            support.assert_error(function()
                nerv.Model.load(path)
            end, "cut.nnet", "at offset")
        end
    end)
end)
