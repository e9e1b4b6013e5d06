-- A session in Neovim, set up as the manual says. It prints the response times.

local function assert_equal(actual, expected)
  assert(vim.deep_equal(actual, expected), vim.inspect({ actual = actual, expected = expected }))
end

local function assert_contains(text, substring)
  assert(text:find(substring, 1, true), text)
end

local function wait_until(description, condition)
  assert(vim.wait(120000, condition, 1), "no " .. description)
end

vim.lsp.config("netc", { flags = { debounce_text_changes = 0 } })

local function open_file(name)
  vim.cmd.edit(name)
  wait_until("client", function() return #vim.lsp.get_clients({ bufnr = 0 }) > 0 end)
end

local function set_lines(first, last, lines)
  vim.api.nvim_buf_set_lines(0, first, last, true, lines)
end

local function send_request(method)
  local client = vim.lsp.get_clients({ bufnr = 0 })[1]
  local parameters = vim.lsp.util.make_position_params(0, client.offset_encoding)
  local response = assert(client:request_sync("textDocument/" .. method, parameters, 120000, 0))
  assert(not response.err, vim.inspect(response.err))
  return response.result
end

-- Sends a request at the end of the first match of `text`.
local function request_at(method, text)
  vim.fn.cursor(1, 1)
  assert(vim.fn.search("\\V" .. text .. "\\zs", "c") > 0, text)
  return send_request(method)
end

local function get_hover(text)
  return request_at("hover", text).contents.value
end

local function list_completions(line)
  set_lines(-1, -1, { line })
  vim.fn.cursor(vim.fn.line("$"), #line + 1)
  local labels = vim.tbl_map(function(item) return item.label end, send_request("completion"))
  set_lines(-2, -1, {})
  return table.concat(labels, " ")
end

local function list_errors()
  return vim.diagnostic.get(0, { severity = vim.diagnostic.severity.ERROR })
end

local function wait_until_compiled(text)
  wait_until("compilation", function() return not get_hover(text):find("not compiled") end)
end

vim.o.virtualedit = "onemore"
vim.o.hidden = true
vim.fn.writefile({ "template column(size) {", "  layer L4 { channels: size }", "}" }, "pièces 1.net")
open_file("modèle.net")
local invalid_line = '"œil🧠" -> V2.*.L4 { kernal: 3, stride: 2 }'
set_lines(0, -1, {
  'import "pièces 1.net"',
  "param width = 4",
  'input "œil🧠" { shape: [3, 8, 8] }',
  "area V2 { stream thin, pale { column(width) } }",
  invalid_line,
  "readout   V2.thin.L4",
})

-- Neovim counts bytes, and the protocol UTF-16 code units.
wait_until("diagnostic", function() return #list_errors() == 1 and list_errors()[1].lnum == 4 end)
assert_equal(invalid_line:sub(list_errors()[1].col + 1, list_errors()[1].end_col), "kernal")
assert_contains(list_errors()[1].message, "did you mean `kernel`?")
set_lines(4, 5, { (invalid_line:gsub("kernal", "kernel")) })
wait_until("clean file", function() return #list_errors() == 0 end)

wait_until_compiled("V2.thin.L")
assert_equal(get_hover("V2.thin.L"), "V2.thin.L4: 4×4×4, receptive field 3 px, 108 parameters in its connections")
assert_contains(get_hover("V2.*.L"), "V2.pale.L4: removed")
assert_equal(get_hover("column(wid"), "param width = 4")
assert_contains(get_hover("kern"), "square kernel")

local function find_definition(text)
  local item = vim.lsp.util.locations_to_items(request_at("definition", text), "utf-16")[1]
  return { vim.fs.basename(item.filename), item.lnum, item.col }
end
assert_equal(find_definition("V2.thin.L"), { "pièces 1.net", 2, 9 })
assert_equal(find_definition("{ colu"), { "pièces 1.net", 1, 10 })
assert_equal(find_definition("V2.th"), { "modèle.net", 4, 18 })

assert_equal(list_completions("V2."), "thin pale")
assert_equal(list_completions("V2.thin.L4 -> V2.pale."), "L4")
assert_contains(list_completions("area V2 { th"), '"œil🧠"')
assert_contains(list_completions("area V2 { th"), "thin pale")
assert_contains(list_completions("V2.thin.L4 -> V2.pale.L4 { kernel: 3, "), "stride")
assert_contains(list_completions("layer x { after: [relu, "), "maxpool")
assert_contains(list_completions("layer x { channels: 2 * "), "width")
assert_contains(list_completions("train t { optimizer: sgd("), "momentum")
assert_contains(list_completions("rewrite "), "bottleneck")
assert_equal(list_completions("# V2."), "")

vim.lsp.buf.format({ timeout_ms = 120000 })
assert_equal(vim.fn.getline("$"), "readout V2.thin.L4")

-- Every position in an invalid document gets a response.
set_lines(0, 0, { '}]) é."🧠 .*.[ template t( { area , { ->', "defaults { ( } stream" })
for line = 1, vim.fn.line("$") do
  for column = 1, #vim.fn.getline(line) + 1 do
    vim.fn.cursor(line, column)
    vim.tbl_map(send_request, { "hover", "definition", "completion" })
  end
end

local function time_action(description, action)
  local times = {}
  for run = 1, 21 do
    local start = vim.uv.hrtime()
    action(run)
    times[run] = (vim.uv.hrtime() - start) / 1e6
  end
  table.sort(times)
  io.stdout:write(("%s: median %.1f ms, worst %.1f ms\n"):format(description, times[11], times[21]))
end

local function measure_latency(file)
  time_action(file .. ", hover", function() get_hover("readout \\w\\+") end)
  time_action(file .. ", definition", function() request_at("definition", "readout \\w\\+") end)
  time_action(file .. ", edit and completion", function() list_completions("readout ") end)
  time_action(file .. ", edit and diagnostic", function(run)
    set_lines(-1, -1, { "missing" .. run .. "()" })
    wait_until("diagnostic", function() return #list_errors() == 1 and list_errors()[1].message:find("missing" .. run .. "`") end)
    set_lines(-2, -1, {})
  end)
end

open_file("ventral.net")
wait_until_compiled("readout \\w\\+")
measure_latency("ventral.net")

-- A response that blocked on the solver would never be marked outdated.
open_file("hemisphere.net")
wait_until("response during a solve", function()
  set_lines(-1, -1, { "" })
  return get_hover("readout \\w\\+"):find("not compiled")
end)
measure_latency("hemisphere.net")
