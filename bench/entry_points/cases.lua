-- The cases: a name, what is timed, and its floor. Each of the last two is Lua or, after "! ", a command.
-- $name is an input of inputs.lua, also written ${name} in a command, and $(expression) is computed before the timing.
local cases = {}

local function add(rows)
    for _, row in ipairs(rows) do
        cases[#cases + 1] = { name = row[1], source = row[2], floor = row[3] }
    end
end

-- Kaldi's programs take the same arguments.
local function beside_kaldi(name, command, program, arguments)
    return { "nerv " .. name, ("! nerv %s %s"):format(command, arguments), ("! %s %s"):format(program, arguments) }
end

local FBANK = "--num-mel-bins=40 --dither=0 "
local KALDI_FBANK = "! compute-fbank-feats " .. FBANK .. "scp:$data/wav.scp ark:-"
-- The small models have 2^16 weights, and `samples`, `data` and `long.wav` have 3000 frames for each step of the scale.
local AUDIO_PRODUCTS = "multiply(2 ^ 16 * 3000 * $scale)"
local DEEP_TENSORS = "load_tensors($deep.safetensors)"
local BEAM_COPIES = "copy($scores, 16)"

-- luacheck: push no max line length
-- stylua: ignore start
add({
    beside_kaldi("copy", "copy", "copy-feats", "ark:$ark ark:-"),
    beside_kaldi("copy, script", "copy", "copy-feats", "scp:${ark}.scp ark:-"),
    beside_kaldi("copy, tiny utterances", "copy", "copy-feats", "ark:$tiny_ark ark,scp:${out}.ark,${out}.scp"),
    beside_kaldi("copy, script of tiny ones", "copy", "copy-feats", "scp:${tiny_ark}.scp ark:-"),
    beside_kaldi("copy, compressing", "copy", "copy-feats", "--compress=true ark:$ark ark:-"),
    beside_kaldi("copy, compressed", "copy", "copy-feats", "ark:$compressed ark:-"),
    beside_kaldi("copy, text to text", "copy", "copy-feats", "ark:$text_ark ark,t:-"),
    beside_kaldi("copy, alignments", "copy --content=alignment", "copy-int-vector", "ark:$ali ark:-"),
    beside_kaldi("copy, alignments as text", "copy --content=alignment", "copy-int-vector", "ark:$text_ali ark,t:-"),
    beside_kaldi("copy, posteriors", "copy --content=posterior", "copy-post", "ark:$posteriors ark:-"),
    { "nerv copy, to gzip", "! nerv copy ark:$ali --content=alignment ark:${out}.gz", '! copy-int-vector ark:$ali "ark:| gzip >${out}.gz"' },
    { "nerv copy, from HTK", "! nerv copy htk:$htk_script ark:-", "! copy-feats ark:$ark ark:-" },
    { "nerv copy, to HTK", "! nerv copy ark:$ark htk:${out}.htk", "! copy-feats-to-htk --output-dir=${out}.htk ark:$ark" },
    beside_kaldi("feats fbank", "feats fbank", "compute-fbank-feats", FBANK .. "scp:$data/wav.scp ark:-"),
    beside_kaldi("feats mfcc", "feats mfcc", "compute-mfcc-feats", "scp:$data/wav.scp ark:-"),
    { "nerv feats, long", "! nerv feats fbank " .. FBANK .. '"scp:echo a $long.wav |" ark:-', KALDI_FBANK },
    { "nerv feats, clips", "! nerv feats fbank " .. FBANK .. "$clips ark:-", KALDI_FBANK },
    { "nerv feats, segments", "! nerv feats fbank " .. FBANK .. "$segmented ark:-", KALDI_FBANK },
    { "nerv feats, segments of a command", "! nerv feats fbank --allow-pipes " .. FBANK .. "$piped ark:-", KALDI_FBANK },
    beside_kaldi("score", "score", "compute-wer", "ark:$text ark:$hyp"),
    beside_kaldi("score, one long text", "score", "compute-wer", "ark:$long_text ark:$long_hyp"),
    { "nerv score --detect", "! nerv score --detect=go --hours=1 --curve $ctm $ctm", "! wc -w $ctm $ctm" },
    beside_kaldi("forward", "forward", "nnet-forward", "$dnn.nnet ark:$ark ark:-"),
    beside_kaldi("forward, tiny utterances", "forward", "nnet-forward", "$dnn.nnet ark:$tiny_ark ark:-"),
    { "nerv forward, long", '! nerv forward --audio $ctc.safetensors "scp:echo a $long.wav |" ark:-', AUDIO_PRODUCTS },
    { "nerv decode", "! nerv decode $ctc.safetensors $data", AUDIO_PRODUCTS },
    { "nerv decode, long", "! nerv decode $ctc.safetensors $long.wav", AUDIO_PRODUCTS },
    { "nerv decode, long as JSON", "! nerv decode --format json $ctc.safetensors $long.wav", AUDIO_PRODUCTS },
    { "nerv decode, long from a pipe", '! nerv decode $ctc.safetensors "cat $long.wav |"', AUDIO_PRODUCTS },
    { "nerv decode, clips", "! nerv decode $ctc.safetensors $clips", AUDIO_PRODUCTS },
    { "nerv decode, classifier", "! nerv decode $classifier.safetensors $data", AUDIO_PRODUCTS },
    { "nerv decode, detector", "! nerv decode $detector.safetensors $long.wav", AUDIO_PRODUCTS },
    { "nerv decode --live", "! nerv decode --live $detector.safetensors - <$raw", AUDIO_PRODUCTS },
    { "nerv align", "! nerv align $ctc.safetensors $data", AUDIO_PRODUCTS },
    { "nerv check, archives", "! nerv check $hybrid.lua", "! compute-cmvn-stats scp:${ark}.scp -" },
    { "nerv check, audio", "! nerv check $ctc.lua", KALDI_FBANK },
    { "nerv train, frames", "! nerv train $hybrid.lua out=`mktemp -d ${out}.XXXXXX`", "multiply(3 * 2 ^ 16 * $rows)" },
    { "nerv train, CTC on audio", "! nerv train $ctc.lua out=`mktemp -d ${out}.XXXXXX`", "multiply(3 * 2 ^ 16 * 3000 * $scale)" },
    beside_kaldi("convert, nnet1", "convert", "nnet-copy", "$large.nnet ${out}.nnet"),
    beside_kaldi("convert, to nnet1 text", "convert", "nnet-copy", "--binary=false $large.nnet ${out}.nnet"),
    { "nerv convert, safetensors", "! nerv convert $large.safetensors ${out}.safetensors", "! nnet-copy $large.nnet ${out}.nnet" },
    { "nerv convert, from chunks", "! nerv convert $large.nerv ${out}.safetensors", "! wc -w $large.nerv" },
    { "nerv convert, deep", "! nerv convert $deep.safetensors ${out}.safetensors", "! nnet-copy $large.nnet ${out}.nnet" },
    beside_kaldi("info", "info", "nnet-info", "$large.nnet"),
    { "nerv init", "! nerv init digits `mktemp -d ${out}.XXXXXX`", "! nerv --version" },
    { "nerv complete", "! nerv complete -- decode --", "! nerv --version" },
    { "nerv convert, to ONNX", "! nerv convert $large.safetensors ${out}.onnx", "! nnet-copy $large.nnet ${out}.nnet" },
    { "nerv convert, deep to ONNX", "! nerv convert $deep.safetensors ${out}.onnx", "! nnet-copy $large.nnet ${out}.nnet" },
    { "nerv info, deep", "! nerv info $deep.safetensors", "! nnet-info $large.nnet" },
})

-- Archives and lists.
add({
    { "kaldi.each", 'drain(kaldi.each("ark:" .. $ark))', "read($ark)" },
    { "kaldi.each, tiny utterances", 'drain(kaldi.each("ark:" .. $tiny_ark))', "read($tiny_ark)" },
    { "kaldi.each, text", 'drain(kaldi.each("ark:" .. $text_ark))', "! wc -w $text_ark" },
    { "kaldi.read", "kaldi.read($matrix)", "read($matrix)" },
    { "kaldi.write", 'kaldi.write("/dev/null", $frames)', "copy($frames)" },
    { "kaldi.write, text", 'kaldi.write("/dev/null", $frames:rows(0, $rows / 5), { text = true })', "! wc -w $text_ark" },
    { "kaldi.write_text", 'kaldi.write_text("/dev/null", $(table.concat($sentences)))', "table.concat($sentences)" },
    { "kaldi.Writer", 'local w = kaldi.Writer("ark:/dev/null") for i, key in ipairs($keys) do w:write(key, $frames[i]) end w:discard()', "make_tables($entries)" },
    { "kaldi.write_with", 'kaldi.write_with("ark:/dev/null", { compress = true }, function(w) w:write("a", $frames) end)', "copy($frames)" },
    { "kaldi.Archive", 'kaldi.Archive("ark:" .. $tiny_ark)', "read($tiny_ark)" },
    { "kaldi.Archive, script", 'kaldi.Archive("scp:" .. $tiny_ark .. ".scp")', "! wc -w ${tiny_ark}.scp" },
    { "Archive:get, out of order", 'local a = $(kaldi.Archive("ark:" .. $tiny_ark)) for i = a:count(), 1, -1 do a:shape($keys[i]) a:get($keys[i]) end a:close()', "read($tiny_ark)" },
    { "List", "drain(nerv.List($text):each())", "! wc -w $text" },
    { "List.lines, words, trim", "for line in nerv.List.lines($text) do nerv.List.words(nerv.List.trim(line)) end", "! wc -w $text" },
    { "List:add, find", 'local l = nerv.List() for _, key in ipairs($keys) do l:add(key, "") l:find(key) end', "make_tables($entries)" },
    { "Corpus, directory", "local c = nerv.Corpus($segmented) for key in c:each() do c:text(key) c:speaker(key) c:duration(key) end", "! wc -w $segmented/*" },
    { "Corpus, manifest", "nerv.Corpus($manifest.jsonl)", "! wc -w $manifest.jsonl" },
    { "Corpus, folder", 'nerv.Corpus($clips):text("1")', "! wc -w $clips/*.txt" },
    { "list_files", "nerv.list_files($clips)", "make_tables($entries / 10)" },
    { "htk.read", "htk.read($fea)", "read($fea)" },
    { "htk.write", 'htk.write("/dev/null", $frames)', "copy($frames)" },
    { "htk.read_config", "htk.read_config($htk_config)", "make_tables($layers)" },
    { "htk.to_target_kind", 'htk.to_target_kind($frames, htk.parse_kind("FBANK"), { TARGETKIND = "FBANK_D_A_Z" })', "copy($frames)" },
    { "htk.Mlf", "htk.Mlf($mlf)", "! wc -w $mlf" },
    { "Mlf:get, frame_labels", "local mlf, names = $(htk.Mlf($mlf)), htk.read_labels($label_list) for key in mlf:each() do mlf:frame_labels(key, names) end", "! wc -w $mlf" },
    { "TNetReader", "local r = reader($htk_script, $mlf, $label_list) drain(function() return r:get_data() end)", "read($ark)" },
    { "TNetReader:survey", "reader($htk_script, $mlf, $label_list):survey(error)", "read($ark)" },
    { "SGDBuffer", "local b = nerv.SGDBuffer({ batch_size = 256 }, { buffer_size = 8192, randomize = true, readers = { { reader = reader($htk_script, $mlf, $label_list), data = { x = 120, y = 1 } } } }) while b:get_data() do end b:get_remainder()", "read($ark)" },
})

-- Audio and features.
add({
    { "read_audio", "nerv.read_audio($long.wav)", "read($long.wav)" },
    { "read_audio, resampling", "nerv.read_audio($long.wav, { sample_frequency = 8000, allow_downsample = true })", "read($long.wav)" },
    { "Features", "for _ = 1, $layers do nerv.Features():dim() end", "for _ = 1, $layers do $features:compute($samples:cols(0, 16000)) end" },
    { "Features:compute", "$features:compute($samples)", KALDI_FBANK },
    { "Features:compute_packed", "$features:compute_packed($pcm, { 0, #$pcm / 2 })", KALDI_FBANK },
    { "Features:compute_files", "$features:compute_files($sources)", KALDI_FBANK },
    { "add_deltas", "nerv.add_deltas($frames)", "copy($frames)" },
    { "cmvn_stats, apply_cmvn", "nerv.apply_cmvn($frames, nerv.cmvn_stats($frames), true)", "copy($frames)" },
    { "gather_cmvn", 'nerv.gather_cmvn("ark:" .. $ark, $(nerv.List($utt2spk)))', "read($ark)" },
    { "Frontend:prepare", "$frontend:prepare($frames)", "copy($frames)" },
    { "Acoustics", "nerv.Acoustics(16000, { noise = $clips })", "! wc -w $clips/*.txt" },
    { "Acoustics:apply, noise", "$(nerv.Acoustics(16000, { noise = { files = $data, probability = 1 } })):apply($samples, 1)", "copy($samples)" },
    { "Acoustics:apply, room", '$(nerv.Acoustics(16000, { rooms = { files = $clips .. "/1.wav", probability = 1 } })):apply($samples, 1)', "copy($samples)" },
})

-- Text, search and scoring.
add({
    { "Tokens", 'nerv.Tokens({ unit = "characters", transcripts = $(nerv.List($text)) })', "! wc -w $text" },
    { "Tokens:encode", "for _, text in $(nerv.List($text)):each() do $tokens:encode(text) end", "! wc -w $text" },
    { "Tokens:report", '$(nerv.Tokens({ unit = "words", transcripts = { "a" } })):report($(nerv.List($text)))', "! wc -w $text" },
    { "Lexicon", "nerv.Lexicon($lexicon)", "! wc -w $lexicon" },
    { "Lexicon:serialize, deserialize", 'nerv.Lexicon.deserialize($(nerv.Lexicon($lexicon)):serialize(), "")', "! wc -w $lexicon" },
    { "LanguageModel", "nerv.LanguageModel($arpa)", "! wc -w $arpa" },
    { "LanguageModel:score", "for _, text in $(nerv.List($text)):each() do $(nerv.LanguageModel($arpa)):score(text) end", "! wc -w $text" },
    { "Decoder, of phones", 'nerv.Decoder({ tokens = nerv.Tokens({ unit = "phones", lexicon = $(nerv.Lexicon($lexicon)) }) }):decode(nerv.MMatrixFloat(1, 27))', "! wc -w $lexicon" },
    { "Decoder:decode", "$decoder:decode($scores)", BEAM_COPIES },
    { "Decoder:decode, greedy", "$($decoder:with({ greedy = true })):decode($scores)", "copy($scores)" },
    { "Decoder:search, with partials", "local s = $decoder:search() for i = 0, $scores:nrow() - 30, 30 do s:feed($scores:rows(i, i + 30)) s:partial() s:take() end s:finish()", BEAM_COPIES },
    { "Decoder:align", "$decoder:align($scores, $transcript)", BEAM_COPIES },
    { "Decoder:tune", "$decoder:tune({ $scores }, { $transcript }, { lm_weight = { 0.5, 1 } })", "copy($scores, 2 * 16)" },
    { "Tokens, subwords", 'local t = nerv.Tokens({ unit = "subwords", sentencepiece = $pieces }) for _, text in $(nerv.List($text)):each() do t:encode(text) end t:join({ "a" }) t.subwords:spellings($keys)', "! wc -w $text" },
    { "Detector:search", 'local d = nerv.Detector({ words = { "a" } }):with({ smoothing = 0 }) d:describe() local s = d:search(($tokens).symbols, 0.01) s:feed($scores) s:take() s:finish()', "copy($scores)" },
    { "ErrorRate", "tostring(nerv.ErrorRate.of_lists($(nerv.List($text)), $(nerv.List($hyp))))", "! wc -w $text $hyp" },
    { "DetectionErrors", 'local e = nerv.DetectionErrors({ "go" }) e:add($detections, $detections, 3600) e:format(e:at(0.5)) e:best() e:format_curve()', "make_tables($entries / 5)" },
})

-- Models.
add({
    { "Model.load", "nerv.Model.load($large.safetensors)", "read($large.safetensors)" },
    { "Model.load, deep", "nerv.Model.load($deep.safetensors)", DEEP_TENSORS },
    { "Model:save", "$large:save($out .. '.safetensors')", "read($large.safetensors)" },
    { "Model:save, chunks", "$large:save($out .. '.nerv')", "! wc -w $large.nerv" },
    { "Model:save, load, with a decoder", "nerv.Model({ network = nerv.network({}, 4, nn.affine(28)), decoder = $decoder }):save($out .. '.safetensors') nerv.Model.load($out .. '.safetensors')", "! wc -w $arpa" },
    { "Model:recognize", "$(nerv.Model.load($ctc.safetensors)):recognize($sources)", AUDIO_PRODUCTS },
    { "Model:recognize, classifier", "$(nerv.Model.load($classifier.safetensors)):recognize($sources)", AUDIO_PRODUCTS },
    { "Model:recognize, long", "$(nerv.Model.load($detector.safetensors)):recognize({ $long.wav, $long.wav })", "multiply(2 ^ 17 * 3000 * $scale)" },
    { "Model:align", 'local m = $(nerv.Model.load($ctc.safetensors)) drain(m:align(m:prepare(kaldi.each("ark:" .. $text_ark)), function() return "a b" end))', AUDIO_PRODUCTS },
    { "Model:stream", "local s = $(nerv.Model.load($ctc.safetensors)):stream() for i = 1, #$pcm, 3200 do s:accept($pcm:sub(i, i + 3199)) s:partial() s:take() end s:finish()", AUDIO_PRODUCTS },
    { "Model:inference, with context", 'local m = $(nerv.Model({ network = nerv.network({}, 200, nn.affine(100)), frontend = nerv.Frontend({ dim = 40, context = 2 }) })) drain(m:inference():each(m:prepare(kaldi.each("ark:" .. $ark))))', "multiply(200 * 100 * $rows)" },
    { "Model:stream, resampling", "$(nerv.Model.load($detector.safetensors)):stream({ sample_rate = 32000 }):accept($pcm)", AUDIO_PRODUCTS },
    { "pytorch.save, load", "nerv.pytorch.save(($large).network, $out .. '.safetensors') nerv.pytorch.load(($large).network, $out .. '.safetensors')", "read($large.safetensors)" },
    { "Model:stream, LSTM", "local s = $(nerv.Model({ network = nerv.network({}, 40, nn.lstm(32)) })):stream() for i = 0, $rows / 5 - 10, 10 do s:accept($frames:rows(i, i + 10)) end", "multiply($rows / 5 * 4 * 32 * 72)" },
    { "Model:read_counts", "local m = $(nerv.Model({ network = nerv.network({}, 1, nn.affine($entries)) })) m:read_counts($counts) m:chain() nerv.Model.load($ctc.safetensors)", "read($counts)" },
    { "ChunkReader:read", "local r = nerv.ChunkReader($(table.concat($sentences, '\\n')), '', 0) while r:read() do end", "make_tables($entries / 5)" },
    { "ParamRepo:import", "nerv.ParamRepo():import({ $large.nerv }, nil, {})", "! wc -w $large.nerv" },
    { "ParamRepo:export, deep", "$(nerv.network({}, 16, $deep)):get_params():export($out .. '.nerv')", DEEP_TENSORS },
    { "ParamRepo.merge, remove", "local r = nerv.ParamRepo.merge({ $(nerv.network({}, 16, $deep):get_params()) }) for _, p in ipairs(r:sorted()) do r:remove(r:get_param(p.id).id) end", "make_tables($layers)" },
    { "network, deep", "nerv.network({}, 16, { $deep, nn.residual(nn.relu()), function(x) return nn.affine(nn.output_width())(x) end }, { output_width = 4 })", DEEP_TENSORS },
    { "Step, deep", 'local s = nerv.Step(nerv.with_loss($(nerv.network({ lrate = 0.1 }, 16, $deep))), "train", 8) s:init() s:rehearse(8) s:inputs(8) s:run(8) s:outputs(8) s:skipped() s:apply()', DEEP_TENSORS },
    { "Step, with state", 'local s = nerv.Step($(nerv.with_loss(nerv.network({ lrate = 1e-9, accumulate = 2, check_gradients = true }, 128, { nn.lstm(32), nn.batch_norm(), nn.recurrent(32, function(x, h) return nn.sum()(x, nn.affine(32)(h)) end) }))), "train", 1000) local state = nerv.State(s.network, 10) s:carry(state) for _ = 1, $scale do s:run({ unpack($lengths, 1, 10) }) state:reset(1) end s:apply() s:checks_gradients()', "multiply(3000 * $scale * 22 * 1024)" },
    { "DAGLayer, short batches", "local n = $(nerv.network({}, 16, { $deep, nn.recurrent(16, function(x, h) return nn.sum()(x, h) end) })) n:init(8) n:resize(4, 8) n:get_layer('relu1'):resize(4, 8) n:get_layer('recurrent1'):resize(4, 8)", DEEP_TENSORS },
    { "gradcheck", "nerv.gradcheck(nerv.network({ lrate = 1 }, 8, { nn.affine(8), nn.tanh() }), { rows = 2 * $scale })", "copy($frames[0], 16 * $scale)" },
    { "train", 'nerv.train($ctc.lua, { "out=" .. $out .. nerv.now(), "tensorboard=true" })', "multiply(3 * 2 ^ 16 * 3000 * $scale)" },
    { "train, with further targets", 'nerv.train($targets.lua, { "out=" .. $out .. nerv.now() })', "multiply(3 * 2 ^ 13 * $rows)" },
    { "train, restarting", "$(restarter($targets.lua, $out .. nerv.now()))()", "read($ark)" },
    { "train, on a list of clips", 'nerv.train($clips.lua, { "out=" .. $out .. nerv.now() })', "! wc -w $clips/*.txt" },
})

-- Matrices, beyond bench/ops.lua.
add({
    { "Matrix.from_table", "nerv.CuMatrixFloat.from_table($($wide:to_table()))", "copy($wide)" },
    { "Matrix:to_table", "$wide:to_table()", "copy($wide)" },
    { "Matrix:generate", "$wide:generate(function(i, j) return i + j end)", "copy($wide)" },
    { "Matrix, elements", "for i = 0, $entries - 1 do $frames[i][1] = $frames:get_elem(i) $frames:set_elem(i, 0) end", "make_tables($entries)" },
    { "Matrix, operators", "local _ = (-$wide - $wide / 2) * 2", "copy($wide, 4)" },
    { "Matrix, NERV's copies", "local h = $wide:new_to_host() local d = nerv.CuMatrixFloat.new_from_host(h) d:copy_fromd($wide) d:copy_tod($wide) d:copy_rows_fromh_by_idx(h, $(nerv.MMatrixInt.perm_gen($entries)))", "copy($wide, 5)" },
    { "Matrix, tostring", "tostring($wide:rows(0, $entries / 10))", "copy($wide)" },
})

-- Calls that have no input to grow, each made once for every entry of a list.
for _, row in ipairs({
    { "classes", 'nerv.is_type($features, nerv.typename($features)) nerv.get_type("nerv.List")' },
    { "messages", 'nerv.printf("%s", nerv.sprintf("%d", 1)) nerv.info("a") nerv.warning("a") pcall(nerv.error, "a") pcall(nerv.error_method_not_implemented)' },
    { "names", 'nerv.dirname("a/b") kaldi.is_specifier("a") kaldi.parse_specifier("ark:a", "read") htk.kind_name(9)' },
    { "settings", "nerv.seed(1) nerv.now() nerv.synchronize() nerv.set_threads(nerv.device_info().threads) nerv.set_planning(true) pcall(nerv.select_device, 'cpu')" },
    { "shapes", "local m = $frames:rows(0, 1):cols() m:nrow() m:ncol() m:dim() m:device() m:pointer() m:get_dataref_value() tostring($(nerv.MMatrixFloat(2, 2):to_sparse())) for _, name in ipairs({ 'nrow', 'ncol', 'nnz' }) do nerv.SparseMatrix[name]($(nerv.MMatrixFloat(2, 2):to_sparse())) end" },
    { "include", "nerv.include($empty.lua)" },
    { "profile", "nerv.Matrix.clear_profile() nerv.Matrix.print_profile()" },
    { "one rank", 'local p = nerv.parallel p.barrier() p.agree("a") p.max(p.sum({ 1 })) p.broadcast("a") p.alone(nerv.now) p.share(4) p.sum($frames[0])' },
}) do
    add({ { "calls: " .. row[1], ("for _ = 1, $entries / 10 do %s end"):format(row[2]), "make_tables($entries / 10)" } })
end

-- Layers by themselves: building, forward, backward and update on 1000 frames of 128 for each step of the scale. The floor is three
-- products with so many weights, or else as many copies of the input.
for _, row in ipairs({
    { "affine", "nn.affine(128)", 128 ^ 2 },
    { "tdnn", "nn.tdnn(128)", 3 * 128 ^ 2 },
    { "tdnnf", "nn.tdnnf(128, 32)", 4 * 128 * 32 },
    { "lstm", "nn.lstm(32)", 4 * 32 * 160 },
    { "gru", "nn.gru(32)", 3 * 32 * 160 },
    { "recurrent", "nn.recurrent(32, function(x, h) return nn.tanh()(nn.sum()(nn.affine(32)(x), nn.affine(32)(h))) end)", 32 * 160 },
    { "self_attention", "nn.self_attention(4)", 4 * 128 ^ 2 + 200 * 128 },
    { "transformer", "nn.subsample(4), nn.transformer()", (12 * 128 ^ 2 + 50 * 128) / 4 },
    { "conformer", "nn.subsample(8), nn.recompute(nn.conformer())", 23 * 128 ^ 2 / 8 },
    { "conv_subsampling", "nn.subsample(4), nn.conv_subsampling(32)", 32 * (32 * 9 + 8 * 288 + 8 * 32) / 4 },
    { "activations", "nn.sigmoid(), nn.tanh(), nn.relu(), nn.silu(), nn.gelu(), nn.glu()" },
    { "softmax", "nn.softmax()" },
    { "dropout", "nn.dropout(0.1)" },
    { "batch_norm", "nn.batch_norm()" },
    { "layer_norm", "nn.layer_norm()" },
    { "depthwise", "nn.depthwise(15)" },
    { "positions", "nn.positions()" },
    { "stack", "nn.stack(2), nn.stats_pool()" },
    { "product", "function(x) return nn.product()(x, x) end" },
    { "expression", "function(x) return nn.where(x:greater(0), x * nn.parameter(1, 128), x:exp() - nn.constant({ 1 })) end" },
    { "columns", "function(x) return nn.concat(x:cols(0, 8):shift(1), x:rowmax(), x:colmean()):log_softmax() end" },
    { "expand_frm", "function(x) return x:cols(0, 40):expand_frm(1) end" },
    { "matmul", "function(x) return x:matmul(nn.parameter(128, 128)) end", 128 ^ 2 },
    { "one_hot", "function(x, y) return x * y:one_hot(128):matmul(nn.parameter(128, 128):trans()) end", 128 ^ 2, "1000 * $scale" },
    { "layer, NERV's", 'nn.layer("nerv.BiasLayer", { bias = row(128) }), nn.layer("nerv.WindowLayer", { window = row(128) })' },
    { "layer, recurrent affine", 'function(x) return nn.layer("nerv.AffineRecurrentLayer", { ltp_hh = row(128, 128), bp = row(128) })(x, x) end', 128 ^ 2 },
    { "rotary", 'nn.tap("a"), nn.self_attention(4, { positions = "rotary" }), nn.self_attention(4, { positions = "relative" })', 2 * (4 * 128 ^ 2 + 200 * 128) },
    { "mse", "function(x) nn.mse()(x, x:stop_gradient()) end" },
    { "binary_ce", "function(x) nn.binary_ce()(x, x:greater(0)) end" },
    { "kl_divergence", "function(x) nn.kl_divergence()(x, x) end" },
    { "softmax_ce", "function(x, y) nn.softmax_ce()(x, y) end", nil, "1000 * $scale" },
    { "embedding", "function(x, y) return nn.sum()(x, nn.embedding(101, 128)(y)) end", nil, "1000 * $scale" },
    { "ctc", "function(x, y) nn.ctc()(x, y) end", nil, "10 * $scale" },
}) do
    local source = ("three_calls($batch, $lengths, { %s }, %s)"):format(row[2], row[4] and ("$(labels(%s))"):format(row[4]) or "nil")
    local floor = row[3] and ("multiply(3000 * $scale * %d)"):format(row[3]) or "copy($batch, 3)"
    add({ { "nn." .. row[1], source, floor } })
end

-- Profiling cannot be turned off again, so this comes last.
add({ { "start_profile", "nerv.start_profile() for _ = 1, $entries do $frames[0]:fill(0) end", "make_tables($entries)" } })
-- stylua: ignore end
-- luacheck: pop

return cases
