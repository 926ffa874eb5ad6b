-- A training config as NERV's users write them. Its paths are relative to the folder that htk_io_spec.lua makes.
-- luacheck: allow defined top, ignore 131
require("htk_io")
gconf = {
    lrate = 0.8,
    wcost = 1e-6,
    momentum = 0.9,
    cumat_type = nerv.CuMatrixFloat,
    mmat_type = nerv.MMatrixFloat,
    frm_ext = 1,
    tr_scp = "train.scp",
    cv_scp = "cv.scp",
    htk_conf = "htk.conf",
    initialized_param = { "init.nerv", "global_transf.nerv" },
    debug = false,
}

local function graph(layer_repo, dim_in, dim_out, connections)
    return { {}, { dim_in = dim_in, dim_out = dim_out, sub_layers = layer_repo, connections = connections } }
end

function make_layer_repo(param_repo)
    local layer_repo = nerv.LayerRepo({
        ["nerv.BiasLayer"] = { shift = { { bias = "bias1" }, { dim_in = { 18 }, dim_out = { 18 } } } },
        ["nerv.WindowLayer"] = { scale = { { window = "window1" }, { dim_in = { 18 }, dim_out = { 18 } } } },
        ["nerv.AffineLayer"] = {
            affine0 = { { ltp = "affine0_ltp", bp = "affine0_bp" }, { dim_in = { 18 }, dim_out = { 16 } } },
            affine1 = { { ltp = "affine1_ltp", bp = "affine1_bp" }, { dim_in = { 16 }, dim_out = { 3 } } },
        },
        ["nerv.SigmoidLayer"] = { sigmoid0 = { {}, { dim_in = { 16 }, dim_out = { 16 } } } },
        ["nerv.SoftmaxCELayer"] = { ce_crit = { {}, { dim_in = { 3, 1 }, dim_out = { 1 }, compressed = true } } },
        ["nerv.SoftmaxLayer"] = { softmax = { {}, { dim_in = { 3 }, dim_out = { 3 } } } },
    }, param_repo, gconf)
    layer_repo:add_layers({
        ["nerv.DAGLayer"] = {
            global_transf = graph(layer_repo, { 18 }, { 18 }, {
                ["<input>[1]"] = "shift[1]",
                ["shift[1]"] = "scale[1]",
                ["scale[1]"] = "<output>[1]",
            }),
            main = graph(layer_repo, { 18 }, { 3 }, {
                ["<input>[1]"] = "affine0[1]",
                ["affine0[1]"] = "sigmoid0[1]",
                ["sigmoid0[1]"] = "affine1[1]",
                ["affine1[1]"] = "<output>[1]",
            }),
        },
    }, param_repo, gconf)
    layer_repo:add_layers({
        ["nerv.DAGLayer"] = {
            ce_output = graph(layer_repo, { 18, 1 }, { 1 }, {
                ["<input>[1]"] = "main[1]",
                ["main[1]"] = "ce_crit[1]",
                ["<input>[2]"] = "ce_crit[2]",
                ["ce_crit[1]"] = "<output>[1]",
            }),
            softmax_output = graph(layer_repo, { 18 }, { 3 }, {
                ["<input>[1]"] = "main[1]",
                ["main[1]"] = "softmax[1]",
                ["softmax[1]"] = "<output>[1]",
            }),
        },
    }, param_repo, gconf)
    return layer_repo
end

function get_network(layer_repo)
    return layer_repo:get_layer("ce_output")
end

function get_decode_network(layer_repo)
    return layer_repo:get_layer("softmax_output")
end

function get_global_transf(layer_repo)
    return layer_repo:get_layer("global_transf")
end

function make_readers(scp_file, layer_repo)
    local reader = nerv.TNetReader(gconf, {
        id = "main_scp",
        scp_file = scp_file,
        conf_file = gconf.htk_conf,
        frm_ext = gconf.frm_ext,
        mlfs = { phone_state = { file = "ref.mlf", format = "map", format_arg = "dict", dir = "*/", ext = "lab" } },
        global_transf = layer_repo:get_layer("global_transf"),
    })
    return { { reader = reader, data = { main_scp = 18, phone_state = 1 } } }
end

function make_buffer(readers)
    return nerv.SGDBuffer(gconf, { buffer_size = gconf.buffer_size, randomize = gconf.randomize, readers = readers })
end

function get_input_order()
    return { "main_scp", "phone_state" }
end

function get_accuracy(layer_repo)
    local ce_crit = layer_repo:get_layer("ce_crit")
    return ce_crit.total_correct / ce_crit.total_frames * 100
end

function print_stat(layer_repo)
    nerv.info("cross entropy: %.8f", layer_repo:get_layer("ce_crit").total_ce)
    nerv.CuMatrix.print_profile()
end
