//! One self-contained HTML page: the runs, their architectures, and any analyses of them.
//!
//! User-supplied text reaches the page only through maud and plotters, which escape it.

mod filters;
mod lesion;
mod page;
mod plot;
mod responses;
mod runs;
mod section;
mod sweep;

pub use page::{render_page, render_sweep_page};
pub use section::Section;
