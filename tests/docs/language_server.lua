-- Asks the real lua-language-server what an editor would, over the Language Server Protocol.
local json = require("nerv.json")
local support = require("tests.support")

local Server = {}
Server.__index = Server

-- Its path, also where scripts/lint has installed it; or nil.
function Server.find()
    local command = "PATH=$PATH:${XDG_CACHE_HOME:-$HOME/.cache}/nerv/lint/bin command -v lua-language-server"
    return support.shell(command).stdout:match("[^\n]+")
end

function Server:send(message)
    message.jsonrpc = "2.0"
    local text = json.encode(message)
    self.input:write(("Content-Length: %d\r\n\r\n%s"):format(#text, text))
    self.input:flush()
end

function Server:request(method, params)
    self.requests = self.requests + 1
    self:send({ id = self.requests, method = method, params = params })
    while true do
        local header = assert(self.output:read("*l"), "lua-language-server has ended")
        self.output:read("*l")
        local message = json.decode(self.output:read(tonumber(header:match("%d+"))))
        if message.id == self.requests and not message.method then
            return message.result ~= json.null and message.result or nil
        end
    end
end

-- Starts it on a folder, and waits until it has read the libraries that the folder's .luarc.json names.
function Server.start(executable, folder)
    local scratch = support.quote(support.temp_dir())
    local fifo = support.temp_dir() .. "/replies"
    support.shell("mkfifo " .. support.quote(fifo))
    local command = "timeout 300 %s --logpath=%s --metapath=%s >%s"
    local self = setmetatable({ folder = folder, requests = 0 }, Server)
    self.input = assert(io.popen(command:format(support.quote(executable), scratch, scratch, support.quote(fifo)), "w"))
    self.output = assert(io.open(fifo, "rb"))
    local capabilities = { textDocument = { completion = { dynamicRegistration = false } } }
    self:request("initialize", { rootUri = "file://" .. folder, capabilities = capabilities })
    self:send({ method = "initialized", params = { ready = true } })
    self:request("textDocument/documentSymbol", { textDocument = self:place("local a$").textDocument })
    return self
end

-- Opens a new file of `source`, and returns the place of its "$".
function Server:place(source)
    local before, after = source:match("^(.-)%$(.*)$")
    local path = ("%s/edited%d.lua"):format(self.folder, self.requests)
    local document = { uri = "file://" .. path, languageId = "lua", version = 1, text = before .. after }
    self:send({ method = "textDocument/didOpen", params = { textDocument = document } })
    local position = { line = select(2, before:gsub("\n", "")), character = #before:match("[^\n]*$") }
    return { textDocument = { uri = document.uri }, position = position }
end

-- By name, the label of each completion at the "$", such as "affine(width, options)". Words of the file are left out.
function Server:complete(source)
    local TEXT, labels = 1, {}
    for _, item in ipairs((self:request("textDocument/completion", self:place(source)) or {}).items or {}) do
        labels[item.label:match('^"?([%w_]*)')] = item.kind ~= TEXT and item.label or nil
    end
    return labels
end

-- The signature of the call at the "$".
function Server:signature(source)
    local help = self:request("textDocument/signatureHelp", self:place(source))
    return help and help.signatures[1] and help.signatures[1].label
end

function Server:stop()
    self:request("shutdown")
    self:send({ method = "exit" })
    self.input:close()
    self.output:close()
end

return Server
