local fs = require("nerv.fs")
local helpers = require("tests.speech.helpers")
local json = require("nerv.json")
local log = require("nerv.log")
local resuming = require("tests.train.resuming")
local support = require("tests.support")
require("htk_io")

local STATES, SEGMENT_FRAMES = { "sil", "aa", "iy" }, 20

local function save_params(path, shapes)
    local repo = nerv.ParamRepo()
    for _, shape in ipairs(shapes) do
        local id, class, nrow, ncol, low, high = unpack(shape)
        local param = class(id, {})
        param.trans = nerv.MMatrixFloat(nrow, ncol)
        param.trans:fill_uniform(low, high, #id + nrow)
        repo:add(id, param)
    end
    repo:export(path)
end

-- Utterances of three segments, in each of which one of the three features stands out. Returns their classes too.
local function new_corpus()
    local folder, random, classes = support.temp_dir(), support.random(1), {}
    local files = { ["train.scp"] = "", ["cv.scp"] = "", ["ref.mlf"] = "#!MLF!#\n" }
    for i = 1, 50 do
        local key, list = "u" .. i, i <= 40 and "train.scp" or "cv.scp"
        local function class_at(frame)
            return (i + math.floor(frame / SEGMENT_FRAMES)) % 3
        end
        local frames = support.matrix("cpu", "float", 3 * SEGMENT_FRAMES, 3, function(frame, j)
            return random(-1, 1) + (j == class_at(frame) and 2 or 0)
        end)
        nerv.htk.write(("%s/%s.fbk"):format(folder, key), frames, nerv.htk.parse_kind("FBANK"))
        files[list] = files[list] .. ("%s/%s.fbk\n"):format(folder, key)
        local lines = { ('"*/%s.lab"'):format(key) }
        for frame = 0, 2 * SEGMENT_FRAMES, SEGMENT_FRAMES do
            local state = STATES[class_at(frame) + 1]
            lines[#lines + 1] = ("%d %d %s"):format(frame * 1e5, (frame + SEGMENT_FRAMES) * 1e5, state)
        end
        files["ref.mlf"], classes[key] = files["ref.mlf"] .. table.concat(lines, "\n") .. "\n.\n", class_at
    end
    files.dict, files["htk.conf"] = table.concat(STATES, "\n"), "TARGETKIND = FBANK_D\n"
    files["config.lua"] = fs.read("tests/models/htk_config.lua")
    files["asr_trainer.lua"] = fs.read("examples/asr_trainer.lua")
    for name, text in pairs(files) do
        fs.write(folder .. "/" .. name, text)
    end
    save_params(folder .. "/init.nerv", {
        { "affine0_ltp", nerv.LinearTransParam, 18, 16, -0.5, 0.5 },
        { "affine0_bp", nerv.BiasParam, 1, 16, 0, 0 },
        { "affine1_ltp", nerv.LinearTransParam, 16, 3, -0.5, 0.5 },
        { "affine1_bp", nerv.BiasParam, 1, 3, 0, 0 },
    })
    save_params(folder .. "/global_transf.nerv", {
        { "bias1", nerv.MatrixParam, 1, 18, -1, 0 },
        { "window1", nerv.MatrixParam, 1, 18, 0.5, 1.5 },
    })
    return folder, classes
end

describe("htk_io", function()
    local folder, classes
    lazy_setup(function()
        folder, classes = new_corpus()
    end)

    local function new_reader(gconf, mlf, transform)
        return nerv.TNetReader(gconf, {
            id = "x",
            scp_file = folder .. "/cv.scp",
            conf_file = folder .. "/htk.conf",
            frm_ext = 1,
            mlfs = { y = { file = mlf or folder .. "/ref.mlf", format = "map", format_arg = folder .. "/dict" } },
            global_transf = transform,
        })
    end

    local function lengths(reader)
        local found = {}
        for data, key in reader.get_data, reader do
            assert.equal(data.x:nrow(), data.y:nrow())
            found[key] = data.x:nrow()
        end
        return found
    end

    it("reads deltas, context in NERV's order, the transform, labels and keys", function()
        local doubling = nerv.CombinerLayer("twice", {}, { dim_in = { 18 }, dim_out = { 18 }, lambda = { 2 } })
        local data, key = new_reader({}, nil, doubling):get_data()
        assert.same({ "u41", "nerv.MMatrixFloat" }, { key, nerv.typename(data.x) })
        local frames, kind = nerv.htk.read(folder .. "/u41.fbk")
        frames = nerv.htk.to_target_kind(frames, kind, { TARGETKIND = "FBANK_D" })
        local expected = support.rows(60, 18, function(i, j)
            return 2 * frames[math.max(0, math.min(59, i + j % 3 - 1))][math.floor(j / 3)]
        end)
        support.assert_close(expected, data.x)
        support.assert_close(support.rows(60, 1, classes.u41), data.y)
    end)

    it("trims small differences in length, skips the rest, and stops if that is too many", function()
        local warning, info = stub(log, "warning"), stub(log, "info")
        finally(function()
            warning:revert()
            info:revert()
        end)
        local entries = "#!MLF!#\n" .. ('"*/u%d.lab"\n0 %d00000 aa\n.\n'):rep(3):format(41, 56, 42, 55, 43, 64)
        local mlf = support.temp_file("few.mlf", entries)
        assert.same({ u41 = 56, u43 = 60 }, lengths(new_reader({ max_skipped = 80 }, mlf)))
        assert.stub(warning).was.called(2) -- the first of each kind
        support.assert_error(function()
            lengths(new_reader({}, mlf))
        end, "8 of 10", "max_skipped")
        support.assert_error(function()
            lengths(
                new_reader({ max_skipped = 100 }, support.temp_file("none.mlf", '#!MLF!#\n"*/z.lab"\n0 100000 aa\n.\n'))
            )
        end, "cv.scp: none of its 10 utterances can be used")
    end)

    it("names a transform of the wrong width", function()
        support.assert_error(function()
            new_reader({}, nil, nerv.TanhLayer("tanh", {}, { dim_in = { 9 }, dim_out = { 9 } })):get_data()
        end, '"u41"', "make 18", "takes 9")
    end)

    describe("with faulty files", function()
        local faulty
        lazy_setup(function()
            faulty = new_corpus()
            local function write(key, nrow, ncol, value, kind)
                local frames = nerv.MMatrixFloat(nrow, ncol) + value
                nerv.htk.write(("%s/%s.fbk"):format(faulty, key), frames, nerv.htk.parse_kind(kind or "FBANK"))
            end
            os.remove(faulty .. "/u2.fbk")
            fs.write(faulty .. "/u3.fbk", fs.read(faulty .. "/u3.fbk"):sub(1, 100))
            write("u4", 60, 3, 0 / 0)
            write("u5", 60, 4, 1)
            write("u6", 50, 3, 1)
            write("u7", 60, 3, 1, "MFCC")
            local mlf = fs.read(faulty .. "/ref.mlf"):gsub("/u8%.", "/other."):gsub('(/u9%.lab"\n%d+ %d+) %a+', "%1 zh")
            fs.write(faulty .. "/ref.mlf", (mlf:gsub('(/u50%.lab"\n%d+ %d+) %a+', "%1 uw")))
            fs.write(faulty .. "/dict", "sil\naa\niy\nuw\n")
        end)

        local function run(command)
            return helpers.run(faulty, "nerv " .. command)
        end

        it("lists them all in nerv check", function()
            local result = run("check config.lua")
            local expected = {
                "train\tu2\t.*u2.fbk.*No such file",
                "train\tu3\t.*u3.fbk",
                "train\tu4\tits features are not all finite",
                "train\tu5\t8 columns with frm_ext 1 make 24; global_transf takes 18",
                "train\tu6\tit has 50 frames, and 60 in ref.mlf",
                "train\tu7\tTARGETKIND is FBANK_D, but the file holds 3 columns of MFCC",
                "train\tu8\tref.mlf has no entry for it",
                'train\tu9\tref.mlf: entry "u9": the label "zh" is not in the label list',
                'valid\tu50\tit has the label "uw", number 3 from 0, and the network has 3 outputs',
            }
            assert.matches("^" .. table.concat(expected, "[^\n]*\n") .. "\n$", result.stdout)
            assert.equal(1, result.status)
            assert.equal("", helpers.output(folder, "nerv check config.lua"))
        end)

        it("stops training above max_skipped, and otherwise says how many it skipped and why", function()
            local stopped = run("train config.lua out=stopped max_skipped=10")
            assert.equal(1, stopped.status)
            assert.matches("8 of 40 utterances cannot be used, more than max_skipped=10 percent", stopped.stderr)
            local trained = run("train config.lua out=trained epochs=1 max_skipped=20")
            assert.equal(0, trained.status, trained.stderr)
            assert.matches("train.scp: 32 utterances, 1920 frames; 8 skipped: .*2 unreadable", trained.stderr)
        end)
    end)

    it("blames the line of the config that is wrong", function()
        local result = support.script('require("htk_io")\nlocal _ = nerv.TNetReader({}, { id = 3 })')
        assert.matches("lua:2: TNetReader: id", result.stderr, 1, true)
    end)

    it("resumes a NERV config in mid-epoch, unless its labels have changed", function()
        local command, labels = "nerv train config.lua epochs=2 batch_size=200 out=", fs.read(folder .. "/ref.mlf")
        helpers.output(folder, command .. "unbroken")
        assert.equal(
            143,
            helpers.run(folder, command .. "broken " .. resuming.signal_after(17, resuming.SIGTERM)).status
        )
        fs.write(folder .. "/ref.mlf", (labels:gsub(STATES[1], STATES[2], 1)))
        local refused = helpers.run(folder, command .. "broken")
        fs.write(folder .. "/ref.mlf", labels)
        assert.matches("the train set was", refused.stderr)
        helpers.output(folder, command .. "broken && cmp broken/final.nerv unbroken/final.nerv")
    end)

    it("trains a NERV config, whose model then runs on HTK files", function()
        helpers.output(folder, "nerv asr_trainer.lua config.lua out=run epochs=6 max_skipped=0")
        local accuracy = 0
        for line in io.lines(folder .. "/run/metrics.jsonl") do
            accuracy = math.max(accuracy, json.decode(line).cv_accuracy)
        end
        assert.is_true(accuracy > 90, accuracy)

        local posteriors = helpers.output(folder, "nerv forward run/final.safetensors htk:cv.scp ark,t:-")
        local correct, frames = 0, 0
        for _, entry in ipairs(helpers.parse(posteriors)) do
            for i, row in ipairs(entry.rows) do
                assert.near(1, row[1] + row[2] + row[3], 1e-5)
                correct = correct + (row[classes[entry.key](i - 1) + 1] == math.max(unpack(row)) and 1 or 0)
                frames = frames + 1
            end
        end
        assert.near(accuracy, 100 * correct / frames, 1e-9)

        helpers.output(folder, "nerv convert --network=config.lua run/final.nerv joined.safetensors")
        assert.equal(posteriors, helpers.output(folder, "nerv forward joined.safetensors htk:cv.scp ark,t:-"))

        nerv.kaldi.write_with("ark:" .. folder .. "/deltas.ark", nil, function(writer)
            for key, statics, kind in nerv.kaldi.each("htk:" .. folder .. "/cv.scp") do
                writer:write(key, nerv.htk.to_target_kind(statics, kind, { TARGETKIND = "FBANK_D" }))
            end
        end)
        local exported = "nerv convert joined.safetensors a.nnet && nerv forward a.nnet ark:deltas.ark ark,t:-"
        helpers.assert_entries(helpers.parse(posteriors), helpers.parse(helpers.output(folder, exported)), 1e-5)
    end)
end)
