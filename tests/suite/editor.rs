//! The language server, driven by Neovim and by raw messages, and the editor configuration.

use std::io::{BufRead, BufReader, Read, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::{env, iter};

use netc::internals::stdlib;
use netc::internals::syntax::KEYWORDS;
use netc::source;
use serde_json::{Value, json};

use crate::sandbox::Sandbox;

#[test]
#[ignore = "needs Neovim 0.11 or later"]
fn serves_every_feature_to_neovim() {
    let sandbox = Sandbox::new();
    for name in ["ventral.net", "hemisphere.net"] {
        sandbox.write_file(name, stdlib::get_text(name).unwrap());
    }
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let binaries = Path::new(env!("CARGO_BIN_EXE_netc")).parent().unwrap();
    let path = env::var_os("PATH").unwrap();
    let output = Command::new("nvim")
        .args(["--headless", "-n", "-i", "NONE", "-u"])
        .arg(root.join("editors/neovim.lua"))
        .arg("-l")
        .arg(root.join("tests/editor/session.lua"))
        .env(
            "PATH",
            env::join_paths(iter::once(binaries.into()).chain(env::split_paths(&path))).unwrap(),
        )
        .env("XDG_STATE_HOME", sandbox.get_path("state"))
        .current_dir(sandbox.get_path(""))
        .output()
        .unwrap();
    let times = String::from_utf8_lossy(&output.stdout);
    println!("{times}");
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    assert!(times.contains("hemisphere.net, edit and diagnostic"));
}

/// Returns the server's completion labels at the end of the single line `text`.
fn list_completions(text: &str) -> Vec<String> {
    let sandbox = Sandbox::new();
    let mut client = LanguageClient::new(&sandbox);
    client.open_document("untitled:1", text);
    let position = json!({ "line": 0, "character": text.len() });
    let parameters = json!({ "textDocument": { "uri": "untitled:1" }, "position": position });
    let response = client.send_request("completion", parameters);
    let items = response["result"].as_array().unwrap().iter();
    Vec::from_iter(items.map(|item| item["label"].as_str().unwrap().into()))
}

#[test]
fn completes_every_word_that_compiler_accepts() {
    assert_eq!(list_completions(""), KEYWORDS);
    assert!(include_str!("../../editors/vscode/net.tmLanguage.json").contains(&KEYWORDS.join("|")));
    for statement in [
        "input a { shape: [1, 1, 1], qqqqqq: 1 }",
        "layer a { qqqqqq: 1 }",
        "defaults connection { qqqqqq: 1 }",
        "layer a { channels: 1 }; readout a { qqqqqq: 1 }",
        "train a { qqqqqq: 1 }",
        "layer a { after: [qqqqqq] }",
        "readout a { stages: [qqqqqq] }",
        "layer a { combine: qqqqqq }",
        "layer a { role: qqqqqq }",
        "a -> a { mask: qqqqqq }",
        "train a { optimizer: qqqqqq }",
        "train a { schedule: qqqqqq }",
        "train a { augment: [qqqqqq] }",
    ] {
        let errors = source::parse("test.net", statement).unwrap_err();
        let errors = errors.to_sorted().into_iter();
        let mut helps = errors.filter_map(|error| error.help.as_deref()?.strip_prefix("write `"));
        let help = helps.next().expect(statement);
        let listed: Vec<&str> = help
            .split('`')
            .step_by(2)
            .filter(|word| !word.is_empty())
            .collect();
        // A long list ends in "or 3 more".
        let unlisted = help
            .strip_suffix(" more")
            .map_or(0, |help| help.rsplit(' ').next().unwrap().parse().unwrap());
        let words = list_completions(statement.split_once("qqqqqq").unwrap().0);
        assert!(
            listed
                .iter()
                .all(|word| words.iter().any(|other| other == word)),
            "{statement}: {help}"
        );
        assert_eq!(words.len(), listed.len() + unlisted, "{statement}: {help}");
    }
}

/// A client of `netc lsp`.
struct LanguageClient {
    server: Child,
    output: BufReader<ChildStdout>,
}

impl LanguageClient {
    fn new(sandbox: &Sandbox) -> Self {
        let mut command = sandbox.create_command("lsp");
        let mut server = (command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()).unwrap();
        let output = BufReader::new(server.stdout.take().unwrap());
        let mut client = Self { server, output };
        client.send_messages([
            json!({ "id": 0, "method": "initialize", "params": {} }),
            json!({ "method": "initialized", "params": {} }),
        ]);
        client.receive_message();
        client
    }

    /// Sends `messages` in one write.
    fn send_messages(&mut self, messages: impl IntoIterator<Item = Value>) {
        let frames = messages.into_iter().map(|mut message| {
            message["jsonrpc"] = json!("2.0");
            let body = message.to_string();
            format!("Content-Length: {}\r\n\r\n{body}", body.len())
        });
        let input = self.server.stdin.as_mut().unwrap();
        input
            .write_all(String::from_iter(frames).as_bytes())
            .unwrap();
    }

    fn receive_message(&mut self) -> Value {
        let lines = (&mut self.output).lines().map(Result::unwrap);
        let headers = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
        let mut body = vec![0; headers[0]["Content-Length: ".len()..].parse().unwrap()];
        self.output.read_exact(&mut body).unwrap();
        serde_json::from_slice(&body).unwrap()
    }

    /// Returns the response, and skips any notifications before it.
    fn send_request(&mut self, method: &str, parameters: Value) -> Value {
        let method = format!("textDocument/{method}");
        self.send_messages([json!({ "id": 1, "method": method, "params": parameters })]);
        let mut messages = iter::repeat_with(|| self.receive_message());
        messages.find(|message| message["id"] == 1).unwrap()
    }

    fn open_document(&mut self, uri: &str, text: &str) {
        let document = json!({ "textDocument": { "uri": uri, "version": 0, "text": text } });
        self.send_messages([json!({ "method": "textDocument/didOpen", "params": document })]);
    }
}

impl Drop for LanguageClient {
    fn drop(&mut self) {
        // This closes its standard input first.
        self.server.wait().unwrap();
    }
}

#[test]
fn coalesces_document_edits() {
    const EDIT_COUNT: usize = 200;
    let sandbox = Sandbox::new();
    let mut client = LanguageClient::new(&sandbox);
    client.open_document("untitled:1", "wrong");
    client.send_messages((1..=EDIT_COUNT).map(|version| {
        let parameters = json!({
            "textDocument": { "uri": "untitled:1", "version": version },
            "contentChanges": [{ "text": format!("wrong {version}") }],
        });
        json!({ "method": "textDocument/didChange", "params": parameters })
    }));
    let reports = std::iter::repeat_with(|| client.receive_message());
    let stale_reports = reports.take_while(|report| report["params"]["version"] != EDIT_COUNT);
    assert!(stale_reports.count() < EDIT_COUNT / 2);
}

#[test]
fn reports_no_false_import_errors() {
    let sandbox = Sandbox::new();
    sandbox.write_file("a b/parts.net", sandbox.read_file("small.net"));
    let path = sandbox.get_path("a%20b/main.net").display().to_string();
    let valid = "import \"parts.net\"\nreadout V1.complex { classes: width }";
    for (uri, text, expected_count) in [
        (format!("git:{path}?%7B%22ref%22:%22a/b%22%7D"), valid, 0),
        (
            format!("git:{path}?x"),
            "import \"parts.net\"\nV1.simple -> V9",
            1,
        ),
        (format!("file://localhost{path}"), valid, 0),
        ("vscode-vfs://github/lab/models/main.net".into(), valid, 0),
        ("file:///nowhere/main.net".into(), valid, 1),
    ] {
        let mut client = LanguageClient::new(&sandbox);
        client.open_document(&uri, text);
        let diagnostics = &client.receive_message()["params"]["diagnostics"];
        assert_eq!(
            diagnostics.as_array().unwrap().len(),
            expected_count,
            "{uri}: {diagnostics}"
        );
    }
}

#[test]
fn tolerates_incomplete_and_malformed_messages() {
    let sandbox = Sandbox::new();
    let mut client = LanguageClient::new(&sandbox);
    let document = json!({ "uri": "untitled:1", "text": "let  a = \"🧠\"" });
    for parameters in [
        json!(null),
        json!([1]),
        json!({ "textDocument": 1 }),
        json!({ "textDocument": { "uri": "untitled:1", "text": 1 } }),
        json!({ "textDocument": document }),
    ] {
        client.send_messages(["didOpen", "didChange", "didSave"].map(
            |method| json!({ "method": format!("textDocument/{method}"), "params": parameters }),
        ));
    }
    assert_eq!(client.receive_message()["params"]["version"], Value::Null);
    let mut send_request = |method, parameters| client.send_request(method, parameters);
    assert_eq!(send_request("rename", json!({}))["error"]["code"], -32601);
    assert_eq!(send_request("hover", json!([]))["error"]["code"], -32602);
    let position = json!({ "line": 99, "character": 99 });
    let parameters = json!({ "textDocument": { "uri": "untitled:2" }, "position": position });
    assert_eq!(
        send_request("hover", parameters).get("result"),
        Some(&Value::Null)
    );

    let edit = &send_request("formatting", json!({ "textDocument": document }))["result"][0];
    assert_eq!(edit["newText"], "let a = \"🧠\"\n");
    // The emoji is two UTF-16 code units.
    assert_eq!(edit["range"]["end"], json!({ "line": 0, "character": 13 }));
}
