//! Expands parameters, templates, loops and imports into a flat network.
//!
//! ```text
//! Ast ─ expand ─▶ Declarations ─ resolve ─▶ ResolvedProgram ─▶ Draft ─ solve, check ─▶ Network
//! ```

mod context;
mod declarations;
mod declare;
mod evaluate;
mod expand;
mod fields;
mod file;
mod program;
mod recipe;
mod records;
mod resolve;
mod scopes;
mod settings;
mod sweep;
mod table;
mod value;

pub use declarations::Grid;
pub use fields::{Field, Fields};
pub use file::SourceFile;
pub use program::{SymbolIndex, elaborate_program, evaluate_passes, index_symbols};
pub use scopes::Symbol;
pub use sweep::{collect_sweeps, diagnose_too_many_cells, parse_axis, upsert_axis};
pub use value::{Axes, EvalError, EvalResult, NONE, Value, ValueKind};
