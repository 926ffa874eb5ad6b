---Keeps a command from replacing a file that it reads, or from writing two things to one file.
local Corpus = require("nerv.corpus")
local List = require("nerv.list")
local check = require("nerv.check")
local fs = require("nerv.fs")
local kaldi = require("nerv.kaldi")

local LISTS = { "wav.scp", "segments", "text", "utt2spk" }

---@param path string
---@return string? identity the same for every name of a regular file; nil for anything else
local function identify(path)
    return fs.is_regular(path) and fs.identity(path) or nil
end

---@param output string a path, a wspecifier, or htk:FOLDER
---@return string[] paths
local function files_of(output)
    local folder, paths = output:match("^htk:(.+)"), {}
    if folder then
        for _, name in ipairs(fs.is_directory(folder) and fs.list(folder) or {}) do
            paths[#paths + 1] = name:find("%.fea$") and folder .. "/" .. name or nil
        end
        return paths
    elseif not kaldi.is_specifier(output) then
        return { output }
    end
    local specifier = kaldi.parse_specifier(output, "write")
    return specifier.flags.scp and { specifier.name:match("^(.-),(.*)$") } or { specifier.name }
end

---Visits a corpus's lists and recordings, but not its feats.scp, which may be made anew. No command runs.
---@param path string
---@param visit fun(path: string)
local function each_corpus_file(path, visit)
    for _, name in ipairs(LISTS) do
        visit(path .. "/" .. name)
    end
    local corpus = Corpus(path, { allow_pipes = true, ignore_features = fs.exists(path .. "/wav.scp") })
    for _, files in pairs({ corpus:list("wav.scp"), corpus.folder and corpus.folder.text_files }) do
        for _, file in files:each() do
            visit(file)
        end
    end
end

---Visits an input's own file and those that it lists. A stream cannot be read twice, so its entries are not seen.
---@param input string a path or an rspecifier
---@param visit fun(path: string)
---@param is_corpus boolean whether a path is that of a data directory, a manifest or a folder of recordings
local function each_file(input, visit, is_corpus)
    if is_corpus and (fs.is_directory(input) or fs.is_regular(input)) then
        each_corpus_file(input, visit)
    end
    local specifier = kaldi.is_specifier(input) and kaldi.parse_specifier(input, "read")
    local name = specifier and specifier.name or input
    visit(name == "-" and "/dev/stdin" or name)
    if specifier and not specifier.flags.ark and identify(name) then
        local format = specifier.flags.htk and "htk_script" or "kaldi_script"
        local script, last = List(name, format, { allow_pipes = true }), nil -- listing runs none of them
        for _, path in script:each() do
            if path ~= last then
                visit(path)
            end
            last = path
        end
    end
end

---Fails if an output is one of the inputs or another output. Either list may have holes and empty strings.
---@param outputs table<integer, string?>
---@param inputs table<integer, string?>
---@param source? string the one of the inputs that gives utterances
return function(outputs, inputs, source)
    local written, replaces = {}, false
    for _, output in pairs(outputs) do
        for _, path in ipairs(files_of(output)) do
            local identity = identify(path)
            local key = identity or not fs.exists(path) and path ~= "" and (path:gsub("^%./", ""))
            if written[key] then
                check.fail("%s is named for two outputs; each needs a file of its own", path)
            elseif key then
                written[key], replaces = path, replaces or identity ~= nil
            end
        end
    end
    for _, input in pairs(replaces and inputs or {}) do
        each_file(input, function(path)
            local output = written[identify(path)]
            if output then
                check.fail("the output %s would replace a file that %s reads; it needs another name", output, input)
            end
        end, input == source)
    end
end
