//! The language server.
//!
//! The main thread answers requests from a symbol index, which needs no shape inference or solver.
//! Each open document has a background thread that compiles it in full.

mod compiler;
mod cursor;
mod document;
mod features;
mod index;
mod protocol;
mod vocabulary;

use std::collections::HashMap;
use std::error::Error;
use std::time::Duration;

use crossbeam_channel::{Sender, after, never, select, unbounded};
use gen_lsp_types::{
    CompletionOptions, DidChangeTextDocumentParams, DidCloseTextDocumentParams,
    DidOpenTextDocumentParams, LspNotificationMethod, LspRequestMethod, PublishDiagnosticsParams,
    ServerCapabilities, TextDocumentContentChangeEvent, TextDocumentPositionParams,
    TextDocumentSyncKind, TextDocumentSyncOptions, Uri,
};
use lsp_server::{Connection, ErrorCode, Message, Notification, Request, Response};
use serde::Serialize;

use compiler::CompileResult;
use document::Document;
use protocol::{StdlibCopy, parse_params};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

const DEBOUNCE_INTERVAL: Duration = Duration::from_millis(20);

/// Serves one client over standard input and output, until it shuts down or disconnects.
pub fn run_server() -> Result {
    let (connection, threads) = Connection::stdio();
    connection.initialize(serde_json::to_value(build_capabilities())?)?;
    let (results, result_receiver) = unbounded();
    let mut server = Server {
        connection,
        documents: HashMap::new(),
        results,
        stdlib: StdlibCopy::default(),
        revision: 0,
    };
    loop {
        let debounce_timer = match server.documents.values().any(|document| document.is_dirty) {
            true => after(DEBOUNCE_INTERVAL),
            false => never(),
        };
        select! {
            recv(server.connection.receiver) -> message => match message {
                Ok(Message::Request(request)) if server.connection.handle_shutdown(&request)? => break,
                Ok(Message::Request(request)) => server.handle_request(request)?,
                Ok(Message::Notification(notification)) => server.handle_notification(notification)?,
                Ok(Message::Response(_)) => {}
                Err(_) => break,
            },
            recv(result_receiver) -> result => server.handle_result(result?)?,
            recv(debounce_timer) -> _ => server.update_indices()?,
        }
    }
    drop(server);
    Ok(threads.join()?)
}

/// No position encoding is declared, so positions use the protocol's default, UTF-16.
fn build_capabilities() -> ServerCapabilities {
    let sync = TextDocumentSyncOptions {
        open_close: Some(true),
        change: Some(TextDocumentSyncKind::Full),
        save: Some(true.into()),
        ..Default::default()
    };
    ServerCapabilities {
        text_document_sync: Some(sync.into()),
        hover_provider: Some(true.into()),
        definition_provider: Some(true.into()),
        completion_provider: Some(CompletionOptions {
            trigger_characters: Some(vec![".".into()]),
            ..Default::default()
        }),
        document_formatting_provider: Some(true.into()),
        ..Default::default()
    }
}

struct Server {
    connection: Connection,
    documents: HashMap<Uri, Document>,
    results: Sender<CompileResult>,
    stdlib: StdlibCopy,
    /// Incremented for each compilation, to detect stale results.
    revision: u64,
}

impl Server {
    /// Ignores a malformed notification, since the protocol has no response for it.
    fn handle_notification(&mut self, Notification { method, params }: Notification) -> Result {
        use LspNotificationMethod::*;
        use TextDocumentContentChangeEvent::*;
        // Every notification about a document has at least these parameters.
        let Ok(DidCloseTextDocumentParams { text_document }) = parse_params(&params) else {
            return Ok(());
        };
        let uri = text_document.uri;
        let has_version = !params["textDocument"]["version"].is_null();
        match method.as_str().into() {
            TextDocumentDidOpen if let Ok(params) = parse_params(&params) => {
                let DidOpenTextDocumentParams { text_document } = params;
                let mut document = Document::new(&uri, self.results.clone())?;
                let version = has_version.then_some(text_document.version);
                document.set_text(text_document.text, version);
                self.documents.insert(uri, document);
            }
            TextDocumentDidChange
                if let Ok(mut params) = parse_params::<DidChangeTextDocumentParams>(&params)
                    && let Some(change) = params.content_changes.pop()
                    && let Some(document) = self.documents.get_mut(&uri) =>
            {
                // With full synchronization, every change contains the whole text.
                let text = match change {
                    TextDocumentContentChangeWholeDocument(change) => change.text,
                    TextDocumentContentChangePartial(change) => change.text,
                };
                document.set_text(text, has_version.then_some(params.text_document.version));
            }
            // Other documents may import the saved one.
            TextDocumentDidSave => {
                (self.documents.values_mut()).for_each(|other| other.is_dirty |= other.uri != uri);
            }
            TextDocumentDidClose => {
                self.documents.remove(&uri);
                self.publish_diagnostics(PublishDiagnosticsParams::new(uri, None, Vec::new()))?;
            }
            _ => {}
        }
        Ok(())
    }

    fn update_indices(&mut self) -> Result {
        let mut reports = Vec::new();
        for document in self.documents.values_mut().filter(|d| d.is_dirty) {
            self.revision += 1;
            reports.extend(document.update_index(self.revision, &self.stdlib));
        }
        (reports.into_iter()).try_for_each(|report| self.publish_diagnostics(report))
    }

    fn handle_result(&mut self, result: CompileResult) -> Result {
        let document = self.documents.get_mut(&result.uri);
        let report = document.and_then(|document| document.apply_result(result, &self.stdlib));
        report.map_or(Ok(()), |report| self.publish_diagnostics(report))
    }

    fn publish_diagnostics(&self, report: PublishDiagnosticsParams) -> Result {
        let method = LspNotificationMethod::TextDocumentPublishDiagnostics;
        let notification = Notification::new(method.into(), report);
        Ok(self.connection.sender.send(notification.into())?)
    }

    fn handle_request(&mut self, request: Request) -> Result {
        use LspRequestMethod::*;
        self.update_indices()?;
        let response = match request.method.as_str().into() {
            TextDocumentHover => self.build_response(request, features::build_hover),
            TextDocumentDefinition => self.build_response(request, features::find_definition),
            TextDocumentCompletion => self.build_response(request, features::list_completions),
            TextDocumentFormatting => self.build_response(request, features::format_document),
            _ => Response::new_err(request.id, ErrorCode::MethodNotFound as i32, request.method),
        };
        Ok(self.connection.sender.send(response.into())?)
    }

    /// Calls `handler` with the document and the byte offset that the request names.
    fn build_response<T: Serialize>(
        &self,
        Request { id, params, .. }: Request,
        handler: fn(&Document, usize, &StdlibCopy) -> Option<T>,
    ) -> Response {
        match parse_params::<TextDocumentPositionParams>(&params) {
            Ok(params) => {
                let document = self.documents.get(&params.text_document.uri);
                let result = document.and_then(|document| {
                    let offset = protocol::to_offset(&document.text, params.position);
                    handler(document, offset, &self.stdlib)
                });
                Response::new_ok(id, result)
            }
            Err(error) => Response::new_err(id, ErrorCode::InvalidParams as i32, error.to_string()),
        }
    }
}
