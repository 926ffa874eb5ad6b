---`nerv decode`: prints "key words" for each recording.
local Model = require("nerv.model")

---@param arguments string[]
return function(arguments)
    local parser = require("argparse")("nerv decode", "Print the words in recordings, as lines of: key words.")
    parser:argument("model", "a .safetensors file from nerv train")
    parser:argument("audio", "WAV, FLAC or NIST SPHERE files; a key is the name without folder and extension"):args("+")
    parser:epilog("Example: nerv decode runs/digits/final.safetensors seven.wav")
    local options = parser:parse(arguments)
    for i, words in ipairs(Model.load(options.model):recognize(options.audio)) do
        local key = options.audio[i]:match("[^/]*$"):gsub("%.%w+$", ""):gsub("%s", "_")
        print(words == "" and key or key .. " " .. words)
    end
end
