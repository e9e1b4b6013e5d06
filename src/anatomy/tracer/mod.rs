//! Reads connections from tracer tables: averages injections, joins SLN and removes feedback.

mod areas;
mod edge_list;
mod headings;
mod matrix;
mod pathways;
mod records;
mod table;

pub use areas::Selection;
pub use headings::Role;
pub use pathways::{Pathway, read_pathways};
pub use table::{Column, ColumnSelector, CsvTable};
