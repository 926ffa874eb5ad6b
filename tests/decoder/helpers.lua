-- Small language models with an oracle of their own, and CTC by brute force.
local support = require("tests.support")

local helpers = {}

-- A random model over `words`: the text of its ARPA file, and the natural log-probability of a list of words.
function helpers.random_lm(words, order, seed)
    local random, entries, sections = support.random(seed), {}, {}
    local vocabulary = { "<s>", "</s>", unpack(words) }
    local function add(names, size)
        local entry = { math.floor(random(-250, -10)) / 100, size < order and math.floor(random(-80, 20)) / 100 or nil }
        entries[names], sections[size] = entry, sections[size] or {}
        table.insert(sections[size], ("%g\t%s\t%s"):format(entry[1], names, entry[2] or ""))
    end
    local function grow(names, size) -- n-grams lack their shorter parts at random, as after pruning
        if size == 1 or random() < 0.4 then
            add(names, size)
        end
        for _, word in ipairs(size < order and vocabulary or {}) do
            grow(names .. " " .. word, size + 1)
        end
    end
    for _, word in ipairs(vocabulary) do
        grow(word, 1)
    end
    local header, body = "\\data\\\n", ""
    for size, lines in ipairs(sections) do
        header = header .. ("ngram %d=%d\n"):format(size, #lines)
        body = body .. ("\n\\%d-grams:\n%s\n"):format(size, table.concat(lines, "\n"))
    end
    local function conditional(sentence, first, last)
        local entry = entries[table.concat(sentence, " ", first, last)]
        if entry then
            return entry[1]
        end
        local history = entries[table.concat(sentence, " ", first, last - 1)]
        return (history and history[2] or 0) + conditional(sentence, first + 1, last)
    end
    return header .. body .. "\n\\end\\\n",
        function(said)
            local sentence, sum = { "<s>", unpack(said) }, 0
            sentence[#sentence + 1] = "</s>"
            for last = 2, #sentence do
                sum = sum + conditional(sentence, math.max(1, last - order + 1), last)
            end
            return sum * math.log(10)
        end
end

function helpers.random_scores(frames, classes, seed, spread)
    local random = support.random(seed)
    return support.matrix("cpu", "float", frames, classes, function()
        return random(-(spread or 2), spread or 2)
    end)
end

-- Scores that are sure of one class in each frame.
function helpers.peaks(classes, path, height)
    return support.matrix("cpu", "float", #path, classes, function(i, j)
        return j == path[i + 1] and (height or 8) or 0
    end)
end

-- Tries every path. Each sequence of tokens, as "1 3 2", gets {ids, probability, best = {probability, path}}.
function helpers.all_labellings(scores)
    local rows, found, path = scores:to_table(), {}, {}
    for _, row in ipairs(rows) do
        local sum = 0
        for _, score in ipairs(row) do
            sum = sum + math.exp(score)
        end
        for j, score in ipairs(row) do
            row[j] = math.exp(score) / sum
        end
    end
    local function walk(frame, probability)
        for class = 0, rows[frame] and scores:ncol() - 1 or -1 do
            path[frame] = class
            walk(frame + 1, probability * rows[frame][class + 1])
        end
        if not rows[frame] then
            local ids = {}
            for t, class in ipairs(path) do
                ids[#ids + 1] = class > 0 and class ~= path[t - 1] and class or nil
            end
            local key = table.concat(ids, " ")
            local entry = found[key] or { ids = ids, probability = 0, best = { probability = 0 } }
            found[key], entry.probability = entry, entry.probability + probability
            if probability > entry.best.probability then
                entry.best = { probability = probability, path = { unpack(path) } }
            end
        end
    end
    walk(1, 1)
    return found
end

return helpers
