---Prints NIST's CTM: lines of key, channel, start, duration, word and confidence.
---@param key string
---@param words nerv.Word[] with times in seconds
return function(key, words)
    for _, word in ipairs(words) do
        print(("%s 1 %.3f %.3f %s %.3f"):format(key, word.start, word.stop - word.start, word.word, word.confidence))
    end
end
