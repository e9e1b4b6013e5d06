use std::fmt::Display;
use std::path::PathBuf;

use crate::backend::EngineError;
use crate::data::DataError;
use crate::diagnostic::Diagnostics;
use crate::files::FileError;
use crate::train::TrainError;

pub type Result<T, E = AnalysisError> = std::result::Result<T, E>;
/// The error describes a problem with a file, whose path the caller adds.
pub type ParseResult<T> = Result<T, Message>;

#[derive(Debug, thiserror::Error)]
pub enum AnalysisError {
    #[error(transparent)]
    File(#[from] FileError),
    #[error(transparent)]
    Data(#[from] DataError),
    #[error(transparent)]
    Engine(#[from] EngineError),
    #[error(transparent)]
    Train(#[from] TrainError),
    #[error("{run}: {cause}")]
    NoData { run: String, cause: DataError },
    #[error("{}: {}", path.display(), problem.text)]
    Matrix { path: PathBuf, problem: Message },
    #[error("there are {count} filters, and the limit is {limit}")]
    TooManyFilters { count: usize, limit: usize },
    #[error("{population} has {count} responses (units × stimuli), and the limit is {limit}")]
    TooManyResponses {
        population: String,
        count: usize,
        limit: usize,
    },
    #[error("`{0}` does not read the input, so its kernels have no orientation or colour")]
    NotFirstLayer(String),
    #[error("no connection matches `{0}`")]
    NoMatchingConnection(String),
    #[error("{} and {} have {reason}, so one run would count twice", runs[0], runs[1])]
    DuplicateRun {
        runs: [String; 2],
        reason: &'static str,
    },
    #[error("{0}")]
    InvalidInput(String),
}

impl From<Diagnostics> for AnalysisError {
    fn from(diagnostics: Diagnostics) -> Self {
        TrainError::from(diagnostics).into()
    }
}

/// An error or a note about a matrix file.
#[derive(Clone, Debug)]
pub struct Message {
    pub text: String,
    pub hints: Vec<Hint>,
}

/// An option that the user should check or set.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Hint {
    CheckValues,
    CheckTriangle,
    CheckLabels,
    ProvideLabels,
    UseSimilarities,
    UseDissimilarities,
}

impl Message {
    pub(super) fn new(text: impl Into<String>, hints: impl IntoIterator<Item = Hint>) -> Self {
        let (text, hints) = (text.into(), hints.into_iter().collect());
        Self { text, hints }
    }

    pub(super) fn with_context(self, context: impl Display) -> Self {
        Self::new(format!("{context}: {}", self.text), self.hints)
    }
}

impl<T: Into<String>> From<T> for Message {
    fn from(text: T) -> Self {
        Self::new(text, [])
    }
}
