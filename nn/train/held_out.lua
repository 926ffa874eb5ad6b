---A validation set that is taken out of the training set, speaker by speaker.
local List = require("nerv.list")
local check = require("nerv.check")
local log = require("nerv.log")

---Speakers are held out whole unless one of them is over so many times the share that is asked for.
local MOST_EXCESS = 2

---@param set nerv.Dataset
---@param percent number
---@return fun(key: string): string speaker the key itself where none is known, or where there are too few
local function speakers_of(set, percent)
    local speakers, seen, count = set:speakers(), {}, 0
    local function speaker(key)
        local number = speakers and speakers:find(key)
        return speakers and number and speakers:at(number) or key
    end
    for number = 1, set.keys:count() do
        local name = speaker(set.keys:key(number))
        count = count + (seen[name] and 0 or 1)
        seen[name] = true
        if count > 1 and 100 / count <= MOST_EXCESS * percent then
            return speaker
        end
    end
    return tostring
end

---Divides the utterances of two openings of one set between them. The speakers that are held out lie evenly spaced in
---sorted order, so that they are the same for every seed.
---@param train nerv.Dataset
---@param valid nerv.Dataset
---@param percent any of the speakers
return function(train, valid, percent)
    local name = "valid.held_out"
    check.that(check.number(percent, name) > 0 and percent < 100, percent, name, "a percentage above 0 and below 100")
    local keys, speaker, is_held = train.keys, speakers_of(train, percent), {}
    for number = 1, keys:count() do
        is_held[speaker(keys:key(number))] = false
    end
    local speakers = check.sorted_keys(is_held)
    check.that(#speakers > 1, #speakers, "the number of utterances in train", "at least 2, to hold some out")
    local count = math.max(1, math.min(#speakers - 1, math.floor(#speakers * percent / 100 + 0.5)))
    for i = 1, count do
        is_held[speakers[math.floor((i - 0.5) * #speakers / count) + 1]] = true
    end
    local kept, held = List(), List()
    for number = 1, keys:count() do
        local key = keys:key(number)
        local list = is_held[speaker(key)] and held or kept
        list:add(key, "")
    end
    train.keys, valid.keys = kept, held
    valid.corpus, valid.words = train.corpus, train.words -- a list of recordings has keys that carry its set's name
    log.info(
        "valid: %d of the %d %s of train",
        count,
        #speakers,
        #speakers < keys:count() and "speakers" or "utterances"
    )
end
