const { LanguageClient } = require("vscode-languageclient/node");

const client = new LanguageClient(
  "netc",
  { command: "netc", args: ["lsp"] },
  { documentSelector: [{ language: "netc" }] },
);

exports.activate = () => client.start();
exports.deactivate = () => client.stop();
