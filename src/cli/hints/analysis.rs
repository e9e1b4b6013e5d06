use std::error::Error;

use crate::analysis::{AnalysisError, Hint, Message};

pub fn find_hint(error: &(dyn Error + 'static)) -> Option<String> {
    let hint = match error.downcast_ref()? {
        AnalysisError::NoData { cause, .. } => {
            let cause_hint = super::data::find_hint(cause).map_or_default(|hint| hint + "\n");
            return Some(cause_hint + "Give the path of its images with --data.");
        }
        AnalysisError::Matrix { problem, .. } if !problem.hints.is_empty() => {
            return Some(Vec::from_iter(problem.hints.iter().map(describe_hint)).join("\n"));
        }
        AnalysisError::TooManyFilters { .. } => "Select fewer with --layer.",
        AnalysisError::TooManyResponses { .. } => "Use --units centre, or fewer images.",
        AnalysisError::NotFirstLayer(_) => "Omit --layer to select every layer that does.",
        AnalysisError::NoMatchingConnection(_) => "`netc inspect` lists the connections.",
        AnalysisError::DuplicateRun { .. } => {
            "Remove one of them, and train replicates with different values of --seed."
        }
        _ => return None,
    };
    Some(hint.into())
}

pub fn format_note(note: &Message) -> String {
    let hints = note.hints.iter().map(describe_hint);
    hints.fold(note.text.clone(), |text, hint| format!("{text} {hint}"))
}

fn describe_hint(hint: &Hint) -> &'static str {
    match hint {
        Hint::CheckValues => "See --values.",
        Hint::CheckTriangle => "See --triangle.",
        Hint::CheckLabels => "See --labels.",
        Hint::ProvideLabels => "List the images in row order, one per line, in a --labels file.",
        Hint::UseSimilarities => "If it holds similarities, add --values similarities.",
        Hint::UseDissimilarities => "If it holds dissimilarities, remove --values similarities.",
    }
}
