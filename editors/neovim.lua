vim.filetype.add({ extension = { net = "netc" } })
vim.lsp.config("netc", { cmd = { "netc", "lsp" }, filetypes = { "netc" } })
vim.lsp.enable("netc")
