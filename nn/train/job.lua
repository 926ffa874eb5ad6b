---@meta _
-- What a config of either kind hands to the trainer.

---Writes the next batch into the step, and gives its rows, or else its utterances' lengths and their description.
---@alias nerv.Batches fun(): nerv.BatchSize?, nerv.BatchInfo?

---Starts a pass, shuffled by the key if it has one, and gives its frames too if it knows them.
---@alias nerv.OpenSet fun(set: string, step: nerv.Step, key: integer?, skipped: integer): nerv.Batches, integer?

---@alias nerv.Surveyed {flaws: nerv.Flaws, frames: integer, trimmed: integer, set?: string}

---What a config comes to.
---@class nerv.Job
---@field gconf table the settings, as layers and parameters see them
---@field network nerv.DAGLayer ends in the loss
---@field model nerv.Model what is saved
---@field data table<string, string> a description of each set that changes if the set does
---@field identity? nerv.Identity whatever else has to be the same for a run to go on
---@field objective? nerv.Objective unless the standard loss is the only one
---@field hooks? table<string, function>
---@field new_step? fun(mode: "train"|"evaluate"): nerv.Step by default of `network`, for `batch_size` frames
---@field open nerv.OpenSet
---@field seeks? boolean `open` can skip batches; otherwise they are read and dropped
---@field parts? table<string, nerv.Part> its own
---@field key_of? fun(number: integer): string names an utterance of train
---@field score? fun(set: string, step: nerv.Step, batch: nerv.BatchInfo) is called after each step of evaluation
---@field review? nerv.Review
---@field surveyed nerv.Surveyed[] what is known of its sets so far
---@field measure? fun(result: nerv.PassResult, set: string) adds to the result of a pass that has ended
---@field memory_advice? fun(): string? what to lower if memory runs out, where that is not batch_size ...
---@field buffer_advice? string ... and if it does so in reading the data
---@field accepted? fun(run: nerv.Run, epoch: integer) may be called again for the same epoch
---@field tune? fun(evaluate: fun(set: string): nerv.PassResult) completes the model, once its weights are final
---@field finish? fun(run: nerv.Run, evaluate: fun(set: string): nerv.PassResult): table<string, number>? test results
