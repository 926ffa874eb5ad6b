-- What the trainer's specs share: a small corpus of tones, configs of both kinds, and a way to read a run.
local fs = require("nerv.fs")
local json = require("nerv.json")
local speech = require("tests.speech.helpers")
local support = require("tests.support")

local helpers = {}

local corpora = {}

-- A folder of low_1.wav .. high_8.wav: tones in noise, a quarter of a second each. `noisiness` scales the noise.
function helpers.corpus(noisiness)
    noisiness = noisiness or 1
    if not corpora[noisiness] then
        local files = {}
        for word, hertz in pairs({ low = 400, mid = 1200, high = 2500 }) do
            for take = 1, 8 do
                local samples = speech.noise(2000, hertz + take)
                for i, noise in ipairs(samples) do
                    samples[i] = math.floor(noisiness * noise + 2000 * math.sin(2 * math.pi * hertz * i / 8000))
                end
                files[("%s_%d.wav"):format(word, take)] = speech.wav(samples)
            end
        end
        corpora[noisiness] = speech.folder(files)
    end
    return corpora[noisiness]
end

-- One of our configs, after `changes` have run on the table `config`.
function helpers.config(changes, noisiness)
    local source = [[
        local nn = nerv.nn
        local function takes(first, last)
            local list = {}
            for take = first, last do
                for _, word in ipairs({ "low", "mid", "high" }) do
                    list[#list + 1] = { audio = %q .. "/" .. word .. "_" .. take .. ".wav", label = word }
                end
            end
            return list
        end
        local config = {
            train = takes(1, 5), valid = takes(6, 7), test = takes(8, 8),
            features = { sample_frequency = 8000, num_mel_bins = 12 },
            context = 1,
            network = { nn.affine(nerv.option("width", 16)), nn.relu(), nn.dropout(0.1), nn.affine() },
            lrate = 0.01, batch_size = 32, epochs = 3,
        }
        %s
        return config]]
    return support.temp_file("config.lua", source:format(helpers.corpus(noisiness), changes or ""))
end

-- A NERV config and its initial parameters, after `changes` have run. Its reader makes `scp` utterances of 25 frames,
-- whose label is the largest of the first three features, and passes each to the global `tamper` if there is one.
function helpers.nerv_config(changes)
    local initial, repo = support.temp_dir() .. "/initial.nerv", nerv.ParamRepo()
    for id, rows in pairs({ w = 4, b = 1 }) do
        local param = (id == "w" and nerv.LinearTransParam or nerv.BiasParam)(id, {})
        param.trans = nerv.MMatrixFloat(rows, 3)
        param.trans:fill_normal(0, 0.1, rows)
        repo:add(id, param)
    end
    repo:export(initial)
    local source = [[
        gconf = { lrate = 0.8, wcost = 1e-6, momentum = 0.9, cumat_type = nerv.CuMatrixFloat,
                  mmat_type = nerv.MMatrixFloat, tr_scp = 30, cv_scp = 9, initialized_param = { %q },
                  batch_size = 16, key_of_its_own = 1 }
        local Reader = nerv.class("nerv.SpecReader", "nerv.DataReader")
        function Reader:__init(count) self.count, self.left = count, count end
        function Reader:get_data()
            if self.left == 0 then return nil end
            self.left = self.left - 1
            local x = nerv.MMatrixFloat(25, 4)
            x:fill_normal(0, 1, 1000 * self.count + self.left)
            local data = { x = x, y = select(2, x:cols(0, 3):rowmax_idx()) }
            if tamper then tamper(data, self.left) end
            return data
        end
        function make_layer_repo(params)
            local layers = nerv.LayerRepo({
                ["nerv.AffineLayer"] = { affine = { { ltp = "w", bp = "b" }, { dim_in = { 4 }, dim_out = { 3 } } } },
                ["nerv.SoftmaxCELayer"] = { ce = { {}, { dim_in = { 3, 1 }, dim_out = { 1 }, compressed = true } } },
            }, params, gconf)
            layers:add_layers({ ["nerv.DAGLayer"] = { net = { {}, { dim_in = { 4, 1 }, dim_out = { 1 },
                sub_layers = layers, connections = { ["<input>[1]"] = "affine[1]", ["affine[1]"] = "ce[1]",
                    ["<input>[2]"] = "ce[2]", ["ce[1]"] = "<output>[1]" } } } } }, params, gconf)
            return layers
        end
        function get_network(layers) return layers:get_layer("net") end
        function get_decode_network(layers) return layers:get_layer("affine") end
        function make_readers(scp) return { { reader = Reader(scp), data = { x = 4, y = 1 } } } end
        function make_buffer(readers)
            return nerv.SGDBuffer(gconf, { buffer_size = gconf.buffer_size, randomize = gconf.randomize,
                                           readers = readers })
        end
        function get_input_order() return { "x", "y" } end
        function get_accuracy(layers)
            return 100 * layers:get_layer("ce").total_correct / layers:get_layer("ce").total_frames
        end
        function print_stat(layers) print(gconf.randomize, layers:get_layer("ce").total_frames) end
        %s]]
    return support.temp_file("nerv_config.lua", source:format(initial, changes or ""))
end

-- As `train`, through a function that takes the place of support.nerv.
function helpers.train_through(launch, device, config, ...)
    local out = ("\n" .. table.concat({ ... }, "\n")):match("\nout=([^\n]*)") or support.temp_dir() .. "/run"
    local run = launch("--device", device, "train", config, "out=" .. out, ...)
    run.out, run.metrics = out, {}
    if fs.exists(out .. "/metrics.jsonl") then
        for line in io.lines(out .. "/metrics.jsonl") do
            table.insert(run.metrics, json.decode(line))
        end
    end
    return run
end

-- Runs `nerv train`, by default into a new directory. The result also has `out`, and `metrics` if any were written.
function helpers.train(...)
    return helpers.train_through(support.nerv, ...)
end

-- As `train`, for a run that has to succeed.
function helpers.trained(...)
    local run = helpers.train(...)
    assert(run.status == 0, run.stderr)
    return run
end

-- The run must have failed, with each of these pieces of plain text in its message.
function helpers.assert_refused(run, ...)
    assert(run.status == 1, run.stderr)
    for _, piece in ipairs({ ... }) do
        assert(run.stderr:find(piece, 1, true), ('"%s" is not in: %s'):format(piece, run.stderr))
    end
end

-- The bytes of a run's model.
function helpers.final(run)
    return fs.read(run.out .. "/final.safetensors")
end

-- One key of each line of metrics.
function helpers.column(run, key)
    local values = {}
    for i, line in ipairs(run.metrics) do
        values[i] = line[key]
    end
    return values
end

return helpers
