local fs = require("nerv.fs")
local helpers = require("tests.speech.helpers")
local support = require("tests.support")

local nn = nerv.nn
local FEATURES = { type = "mfcc", sample_frequency = 8000, num_ceps = 4 }
local TOKENS, COUNTS = { "one", "two", "three" }, { 10, 30, 60 }

-- Samples by key: one utterance has no frame, one has a single frame, and one is longer than a batch.
local LENGTHS = { a = 2000, b = 100, c = 200, d = 50000, e = 3000 }
local KEYS, SPEAKERS = { "a", "b", "c", "d", "e" }, { a = "x", b = "x", c = "x", d = "y", e = "x" }

local function new_model(cmvn)
    nerv.seed(3)
    local frontend = nerv.Frontend({ features = FEATURES, deltas = {}, cmvn = cmvn, context = 2 })
    frontend.shift:fill_uniform(-1, 1)
    frontend.scale:fill_uniform(0.05, 0.1)
    local blocks = { nn.affine(8), nn.relu(), nn.dropout(0.5), nn.affine(8), nn.sigmoid(), nn.affine(3) }
    local network = nerv.network({}, frontend:dim(), blocks)
    local counts = nerv.MMatrixDouble.from_table({ COUNTS })
    return nerv.Model({ network = network, frontend = frontend, tokens = TOKENS, counts = counts })
end

-- A data directory that also holds the model and feats.ark.
local function new_folder(model)
    local files = { ["wav.scp"] = "", utt2spk = "", ["data.jsonl"] = "" }
    for i, key in ipairs(KEYS) do
        files[key .. ".wav"] = helpers.wav(helpers.noise(LENGTHS[key], i))
        files["wav.scp"] = files["wav.scp"] .. ("%s %s.wav\n"):format(key, key)
        files.utt2spk = files.utt2spk .. ("%s %s\n"):format(key, SPEAKERS[key])
        files["data.jsonl"] = files["data.jsonl"] .. ('{"audio_filepath": "%s.wav"}\n'):format(key)
    end
    local folder = helpers.folder(files)
    nerv.kaldi.write_with("ark:" .. folder .. "/feats.ark", nil, function(writer)
        for _, key in ipairs(KEYS) do
            writer:write(key, (model.frontend.features:compute_files({ folder .. "/" .. key .. ".wav" })))
        end
    end)
    model:save(folder .. "/m.safetensors")
    return folder
end

-- Each utterance alone through the network's own propagate, and then `finish` on its logits.
local function one_by_one(model, folder, finish)
    local archive, utt2spk = "ark:" .. folder .. "/feats.ark", nerv.List(folder .. "/utt2spk")
    local _, by_speaker = nerv.gather_cmvn(archive, utt2spk)
    return helpers.collect(nerv.kaldi.each(archive), function(frames, key)
        local x, y = nerv.CuMatrixFloat(frames:nrow(), model.frontend:dim()), nerv.CuMatrixFloat(frames:nrow(), 3)
        if frames:nrow() > 0 then
            x:expand_frm(model.frontend:prepare(frames, by_speaker[SPEAKERS[key]]):to("cuda"), 2)
            model.network:propagate({ x }, { y }, { training = false })
            finish(y)
        end
        return y
    end)
end

local function log_likelihoods(y)
    y:log_softmax(y)
    y:add_row(nerv.CuMatrixFloat.from_table({ { -math.log(0.1), -math.log(0.3), -math.log(0.6) } }))
end

local function assert_prints(expected, folder, command, tolerance)
    helpers.assert_entries(expected, helpers.parse(helpers.output(folder, command .. " ark,t:-")), tolerance or 2e-5)
end

local function assert_fails(folder, command, message)
    local result = helpers.run(folder, command)
    assert.equal(1, result.status, command)
    assert.matches(message, result.stderr, 1, true)
end

describe("a model", function()
    local model, folder
    lazy_setup(function()
        model = new_model("global")
        folder = new_folder(model)
    end)

    it("gives each utterance what it would get alone, from features or audio", function()
        local expected = one_by_one(model, folder, function(y)
            y:softmax(y)
        end)
        for _, input in ipairs({ "ark:feats.ark", "scp:wav.scp", ".", "data.jsonl", "--audio 'scp:cat wav.scp |'" }) do
            assert_prints(expected, folder, "nerv forward m.safetensors " .. input)
        end
    end)

    it("subtracts the priors that it holds", function()
        local expected = one_by_one(model, folder, log_likelihoods)
        assert_prints(expected, folder, "nerv forward --use-priors m.safetensors ark:feats.ark")
    end)

    it("normalises by speaker", function()
        local by_speaker = new_model("speaker")
        local own = new_folder(by_speaker)
        local expected = one_by_one(by_speaker, own, log_likelihoods)
        assert_prints(expected, own, "nerv forward --use-priors m.safetensors .")
        assert_prints(expected, own, "nerv forward --use-priors --utt2spk=ark:utt2spk m.safetensors ark:feats.ark")
        assert_fails(own, "nerv forward --utt2spk=utt2spk m.safetensors ark:- ark:out", "twice")
        assert.equal(
            helpers.output(own, "nerv decode m.safetensors ."),
            helpers.output(own, "nerv decode --utt2spk utt2spk m.safetensors ark:feats.ark")
        )
        assert_fails(own, "nerv forward m.safetensors ark:feats.ark ark:out", "--utt2spk")
        assert_fails(own, "nerv decode m.safetensors data.jsonl", "--utt2spk")
        assert_fails(own, "nerv forward --feature-transform=t m.safetensors . ark:out", "by speaker")
        assert.matches("normalised alone", helpers.run(own, "nerv decode m.safetensors a.wav").stderr)
    end)

    it("takes a feature transform before its own stages", function()
        fs.write(folder .. "/up", "<Nnet> <AddShift> 4 4 [ 9 9 9 9 ] </Nnet>")
        fs.write(folder .. "/down", "<Nnet> <AddShift> 4 4 [ -9 -9 -9 -9 ] </Nnet>")
        local command = "nerv forward up ark:feats.ark ark:- | "
            .. "nerv forward --use-priors --feature-transform=down m.safetensors ark:-"
        assert_prints(one_by_one(model, folder, log_likelihoods), folder, command)
    end)

    it("keeps its order over many groups of utterances", function()
        local keys, given = 300, 0
        local plain = nerv.Model({ network = nerv.network({}, 1, { nn.relu() }) })
        local outputs = nerv.Inference(plain):each(function()
            given = given + 1
            return given <= keys and "u" .. given or nil, nerv.MMatrixFloat(given % 7 * 150, 1) + given
        end)
        for i = 1, keys do
            local key, output = outputs()
            assert.same({ "u" .. i, i % 7 * 150 * i }, { key, output:sum() })
            assert.is_true(given < i + 200, "it has read too far ahead")
        end
        assert.is_nil((outputs()))
        assert.is_nil((outputs()))
    end)

    it("exported to Kaldi gives the same there, whole or in parts", function()
        helpers.need_kaldi()
        local expected = one_by_one(model, folder, log_likelihoods)
        table.remove(expected, 2) -- Kaldi cannot splice an empty matrix
        helpers.output(
            folder,
            "grep -v ^b wav.scp | nerv feats mfcc --dither=0 --sample-frequency=8000 --num-ceps=4 scp:- ark:f.ark && "
                .. "nerv convert --write-class-frame-counts=counts m.safetensors whole.nnet && "
                .. "nerv convert --binary=false --write-feature-transform=transform m.safetensors rest.nnet"
        )
        for _, program in ipairs({ "nnet-forward", "nerv forward" }) do
            for _, files in ipairs({ "whole.nnet", "--feature-transform=transform rest.nnet" }) do
                local command = "%s --apply-log=true --class-frame-counts=counts %s ark:f.ark"
                assert_prints(expected, folder, command:format(program, files), 1e-4)
            end
        end
    end)

    it("comes back from a chunk file as it was, and lends NERV its parameters", function()
        helpers.output(folder, "nerv convert m.safetensors m.nerv && nerv convert m.nerv back.safetensors")
        assert.is_true(fs.read(folder .. "/m.safetensors") == fs.read(folder .. "/back.safetensors"))
        local repo, id = nerv.ParamRepo(), "affine1.weight"
        repo:import({ folder .. "/m.nerv" }, nil, {})
        assert.equal("nerv.LinearTransParam", nerv.typename(repo:get_param(id)))
        support.assert_close(model.network:get_params():get_param(id).trans, repo:get_param(id).trans)

        model.network:get_params():export(folder .. "/bare.nerv")
        helpers.output(folder, "nerv convert bare.nerv bare.safetensors && nerv convert bare.safetensors again.nerv")
        assert.is_true(fs.read(folder .. "/bare.nerv") == fs.read(folder .. "/again.nerv"))
        assert_fails(folder, "nerv convert bare.nerv bare.nnet", "--network")
    end)

    it("decodes files, a data directory, a manifest and an archive alike", function()
        local lines = {}
        for i, entry in
            ipairs(one_by_one(model, folder, function(y)
                y:log_softmax(y)
            end))
        do
            lines[i] = entry.key .. "\n"
            if #entry.rows > 0 then
                local _, best = nerv.MMatrixFloat.from_table(entry.rows):colsum():rowmax_idx()
                lines[i] = ("%s %s\n"):format(entry.key, TOKENS[best:get_elem(0) + 1])
            end
        end
        for _, input in ipairs({ "?.wav", ".", "data.jsonl", "ark:feats.ark" }) do
            assert.equal(table.concat(lines), helpers.output(folder, "nerv decode m.safetensors " .. input))
        end
    end)

    it("is described by nerv info", function()
        local text = helpers.output(folder, "nerv info m.safetensors")
        assert.matches("4 mfcc at 8000 Hz, deltas to order 2, 2 frames to each side", text, 1, true)
        assert.matches("priors from 100 frames", text, 1, true)
    end)

    it("rules out a class without frames by Kaldi's very number", function()
        fs.write(folder .. "/unseen", "[ 0 1 1 ]\n")
        helpers.output(folder, "nerv forward --class-frame-counts=unseen m.safetensors ark:feats.ark ark:unseen.ark")
        assert.equal(-2 ^ 64 + 2 ^ 40, nerv.kaldi.Archive("ark:" .. folder .. "/unseen.ark"):get("a"):get_elem(0))
    end)

    it("replaces no input, under any name, and writes no file twice", function()
        local own = new_folder(model)
        helpers.output(own, "nerv copy ark:feats.ark ark,scp:f.ark,f.scp && nerv convert m.safetensors m.nnet")
        helpers.output(own, "ln -s f.ark link && nerv copy ark:f.ark htk:h && ls h/* >h.scp")
        helpers.output(own, "mkdir plain && cp e.wav plain && echo one >plain/e.txt")
        fs.write(own .. "/list.manifest", '{"audio_filepath": "e.wav"}')
        local before = helpers.output(own, "cksum *.* h/*")
        for _, command in ipairs({
            "copy ark:f.ark ark:link",
            "copy ark:- ark:f.ark <f.ark",
            "copy --compress scp:f.scp ark:./f.ark",
            "copy scp:f.scp ark,scp:new.ark,f.scp",
            "copy htk:h.scp htk:h",
            "feats mfcc . ark,scp:new.ark,wav.scp",
            "feats mfcc scp:wav.scp ark:e.wav",
            "feats mfcc . ark:e.wav",
            "feats mfcc list.manifest ark:e.wav",
            "feats mfcc plain ark:plain/e.wav",
            "forward m.safetensors plain ark:plain/e.txt",
            "forward m.safetensors scp:f.scp ark:f.ark",
            "forward m.safetensors . ark:m.safetensors",
            "convert --binary=false m.nnet m.nnet",
            "convert --write-class-frame-counts=m.safetensors m.safetensors new.nnet",
        }) do
            assert_fails(own, "nerv " .. command, "would replace")
        end
        assert_fails(own, "nerv copy ark:f.ark ark,scp:new.ark,new.ark", "two outputs")
        assert_fails(own, "nerv convert --write-feature-transform=new.nnet m.safetensors new.nnet", "two outputs")
        assert_fails(own, "echo 'u [ 1 ]\nu [ 2 ]' | nerv copy ark:- htk:twice", "unique")
        assert.equal(before, helpers.output(own, "cksum *.* h/*"))
        helpers.output(own, "nerv copy ark:feats.ark ark,scp:f.ark,f.scp && nerv copy scp:f.scp ark:feats.ark")
        local again = "nerv feats mfcc --sample-frequency=8000 . ark,scp:feats.ark,feats.scp"
        helpers.output(own, again .. " && " .. again)
        assert_fails(own, "nerv forward m.safetensors . ark:feats.ark", "would replace")
    end)

    it("says what is wrong with a command, and writes nothing", function()
        fs.write(folder .. "/wide.ark", "u [ 1 2 3 4 5 ]\n")
        fs.write(folder .. "/nan.ark", "u [ 1 2 nan 4 ]\n")
        fs.write(folder .. "/two", "[ 1 2 ]\n")
        fs.write(folder .. "/tanh", "<Nnet> <Tanh> 4 4 </Nnet>")
        local forked = nerv.network({}, 2, function(x)
            return nn.sum()(x, nn.tanh()(x))
        end)
        nerv.Model({ network = forked }):save(folder .. "/forked.safetensors")
        for command, message in pairs({
            ["forward m.safetensors ark:wide.ark ark:out.nnet"] = 'utterance "u": the width of the features is 5',
            ["forward m.safetensors ark:nan.ark ark:out.nnet"] = 'utterance "u": the output is not finite',
            ["forward m.safetensors ark:/dev/null ark:out.nnet"] = "no utterances",
            ["forward --class-frame-counts=two m.safetensors . ark:out.nnet"] = "two: the class counts are 1x2",
            ["forward --apply-log --no-softmax m.safetensors . ark:out.nnet"] = "only one",
            ["forward --use-priors tanh ark:feats.ark ark:out.nnet"] = "--class-frame-counts",
            ["forward tanh . ark:out.nnet"] = "no feature options",
            ["forward m.safetensors feats.ark ark:out.nnet"] = "such as ark:feats.ark",
            ["feats mfcc wav.scp ark:out.nnet"] = "such as scp:wav.scp",
            ["decode m.safetensors wav.scp"] = "such as scp:wav.scp",
            ["forward lost.nnet . ark:out.nnet"] = "lost.nnet",
            ["decode tanh ark:feats.ark"] = "no tokens",
            ["convert m.safetensors out.pt"] = ".safetensors, .onnx, .nerv or .nnet",
            ["convert --stream m.safetensors out.nnet"] = "--stream does not apply to out.nnet",
            ["convert m.onnx out.nnet"] = "m.onnx: ONNX files are only written",
            ["convert --feature-transform=tanh m.safetensors out.nnet"] = "not an nnet1 model",
            ["convert forked.safetensors out.nnet"] = "nerv.CombinerLayer",
        }) do
            assert_fails(folder, "nerv " .. command, message)
            assert.is_false(fs.exists(folder .. "/out.nnet"))
        end
    end)
end)
