//! The entry points that run the stages of elaboration.

use std::rc::Rc;

use super::context::Context;
use super::expand::Expander;
use super::file::{FileLoader, SourceFile};
use super::resolve::ResolvedProgram;
use super::scopes::Symbol;
use super::value::Value;
use crate::anatomy::{self, Fit};
use crate::diagnostic::{Cause, Diagnostic, Diagnostics, suggest_choices};
use crate::network::{Network, SourceMap};
use crate::syntax::{self, Ast};

pub struct ElaboratedProgram {
    pub network: Network,
    pub source_map: SourceMap,
    /// `None` if the program declares no anatomy.
    pub fit: Option<Fit>,
    /// The operands of the `rewrite` statements, not yet applied.
    pub passes: Vec<Value>,
}

/// `overrides` holds `param` names and the source text of their values.
pub fn elaborate_program(
    file: SourceFile,
    overrides: &[(String, String)],
    loader: FileLoader,
    diagnostics: &mut Diagnostics,
) -> Option<ElaboratedProgram> {
    let expander = Expander::expand_program(file, overrides, loader, diagnostics)?;
    let (mut context, mut declared) = (expander.context, expander.declared);
    if declared.has_only_sweeps() {
        let error = Diagnostic::error("this file has sweeps, and no network of its own");
        let error = error.help("`import` a network for them");
        context.report_error(error.with_cause(Cause::MissingNetwork));
        return None;
    }
    let params = Vec::from_iter(declared.params.iter().map(|name| &**name));
    for name in overrides.iter().map(|(name, _)| name.trim()) {
        if !params.contains(&name) && !context.is_error_suppressed(name) {
            let error = Diagnostic::error(format!("the program has no `param {name}`"));
            let error = error.with_cause(Cause::UnknownOverride(name.into()));
            context.report_error(error.help(suggest_choices(name, &params)));
        }
    }
    let passes = std::mem::take(&mut declared.passes);
    let program = ResolvedProgram::resolve_names(declared, &mut context)?;
    let (draft, anatomy, mut source_map) = program.into_draft(diagnostics);
    let (network, fit) = match anatomy {
        Some(anatomy) => {
            let fit = anatomy::solve_anatomy(draft, anatomy, &mut source_map, diagnostics)?;
            (fit.network.clone(), Some(fit))
        }
        None => (draft.check_network(&source_map, diagnostics)?, None),
    };
    Some(ElaboratedProgram {
        network,
        source_map,
        fit,
        passes,
    })
}

/// Evaluates each of `texts` as the operand of a `rewrite` statement, in a source named `<pass>`.
pub fn evaluate_passes(texts: &[String], diagnostics: &mut Diagnostics) -> Option<Vec<Value>> {
    let mut passes = Vec::new();
    for text in texts {
        let calls = syntax::parse_passes("<pass>", text.trim(), diagnostics)?;
        let mut context = Context::new(diagnostics, None);
        passes.extend(calls.iter().map(|call| context.evaluate_call(call)));
    }
    Some(passes)
}

pub struct SymbolIndex {
    pub symbols: Vec<Symbol>,
    /// The trees of the program and its imports, unordered.
    pub trees: Vec<Rc<Ast>>,
}

/// Resolves names without inferring shapes or solving anatomy, which keeps it fast enough for an
/// editor. Returns `None` only if an error aborts the expansion.
pub fn index_symbols(
    file: SourceFile,
    loader: FileLoader,
    diagnostics: &mut Diagnostics,
) -> Option<SymbolIndex> {
    let mut expander = Expander::expand_program(file, &[], loader, diagnostics)?;
    let symbols = expander.declared.scopes.list_symbols();
    if !expander.declared.has_only_sweeps() {
        ResolvedProgram::resolve_names(expander.declared, &mut expander.context);
    }
    let trees = expander.parsed.into_values().collect();
    Some(SymbolIndex { symbols, trees })
}
