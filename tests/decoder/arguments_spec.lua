local helpers = require("tests.decoder.helpers")
local support = require("tests.support")

describe("the calls for sequences", function()
    it("name an argument of the wrong type", function()
        local nn, model = nerv.nn, helpers.model(helpers.tdnn())
        local decoder, scores = model.decoder, nerv.MMatrixFloat(5, 4)
        for message, call in pairs({
            ['tdnn: bias is "false"'] = { nn.tdnn, 4, nil, { bias = "false" } },
            ["tdnn: orthogonal is 0"] = { nn.tdnn, 4, nil, { orthogonal = 0 } },
            ["recurrent: reverse is 1"] = { nn.recurrent, 4, print, { reverse = 1 } },
            ["with_loss: the body is a table"] = { nerv.with_loss, { nn.affine(4) } },
            ["the batch is 5"] = { model.network.propagate, model.network, { scores }, { scores }, 5 },
            ["encode: pick is 2"] = { decoder.tokens.encode, decoder.tokens, "a", 2 },
            ['the length of a frame is "10 ms"'] = { decoder.align, decoder, scores, "a", "10 ms" },
            ['Stream: the argument is "m.safetensors"'] = { nerv.Stream.obstacle, "m.safetensors" },
            ['the input is "data/dev"'] = { model.transcribe, model, "data/dev" },
            ['the input is "ark:-"'] = { model.prepare, model, "ark:-" },
            ["align: text_of is a table"] = { model.align, model, print, {} },
            ["Model: frontend is a table"] = { nerv.Model, { network = model.network, frontend = { dim = 5 } } },
        }) do
            support.assert_error(function()
                call[1](unpack(call, 2, table.maxn(call)))
            end, message)
        end
    end)
end)
