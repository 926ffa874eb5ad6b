std = "luajit"
max_line_length = 120
self = false -- a method need not use self

files["tests"] = { std = "+busted", globals = { "nerv" } }
files["bench"] = { read_globals = { "nerv" } }
files["examples"] = { globals = { "nerv" } }
files[".luacheckrc"] = { std = "+luacheckrc" }
