-- The most resident memory that this process has had.
return function()
    return require("nerv.fs").read("/proc/self/status"):match("VmHWM:%s*(%d+)") / 1024
end
