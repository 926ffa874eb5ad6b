-- NERV's way to start training, which here is `nerv train` under another name.
--   nerv examples/asr_trainer.lua CONFIG.lua [key=value]...
if not arg[1] then
    nerv.error("usage: nerv %s CONFIG.lua [key=value]...", arg[0])
end
nerv.train(arg[1], { unpack(arg, 2) })
