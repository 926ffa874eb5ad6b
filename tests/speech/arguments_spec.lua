local support = require("tests.support")

describe("an argument of the wrong type", function()
    for message, call in pairs({
        ["Archive: the options"] = { nerv.kaldi.Archive, "ark:a", 3 },
        ["Corpus: the options"] = { nerv.Corpus, "data", "root" },
        ["gather_cmvn: utt2spk"] = { nerv.gather_cmvn, "ark:a", "utt2spk" },
        ["Inference: the argument"] = { nerv.Inference, "final.safetensors" },
        ["write_with: the third argument"] = { nerv.kaldi.write_with, "ark:-", {} },
        ["to_target_kind: config"] = { nerv.htk.to_target_kind, nerv.MMatrixFloat(1, 1), 9 },
        ["read_labels: the path"] = { nerv.htk.read_labels },
    }) do
        it("is named: " .. message, function()
            support.assert_error(function()
                call[1](unpack(call, 2))
            end, message, "it needs to be")
        end)
    end
end)
