//! Tables, figures, HTML and exports. Everything here is drawn from a run's stored files, and can be drawn again.
//!
//! Internal to brixbench: this API may change in any release.

mod arm;
pub mod backends;
mod cases;
mod chart;
mod conclusion;
mod cost;
mod explanation;
mod figures;
mod format;
mod grid;
pub mod history;
mod junit;
mod page;
pub mod pushgateway;
mod render;
mod run;
mod summary_csv;
mod traffic;
pub mod verdicts;

pub use cases::case_table;
pub use render::{append_step_summary, plot, render};
pub use run::newest_run;
pub use summary_csv::summary_csv;
