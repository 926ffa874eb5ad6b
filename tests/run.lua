-- Runs busted inside the nerv executable, so that specs see what a user's script does. See scripts/specs.

-- Specs run much code a few times each. With its defaults, the compiler keeps filling up and starting anew.
jit.opt.start("maxtrace=8000", "maxmcode=32768", "hotloop=500", "hotexit=50")

local ok, message = pcall(function()
    require("busted.runner")({ standalone = false })
end)
if message then -- failed specs raise nil, having been reported
    io.stderr:write(tostring(message), "\n")
end
os.exit(ok and 0 or 1, true)
