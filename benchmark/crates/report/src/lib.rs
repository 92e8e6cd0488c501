//! Tables, charts, HTML and exports. Everything here is drawn from a run's stored files, and can be drawn again.

pub mod backends;
mod cases;
mod chart;
mod charts;
mod conclusion;
mod cost;
mod drills;
mod explanation;
mod format;
mod grid;
pub mod history;
mod junit;
mod page;
pub mod pushgateway;
mod render;
mod run;
mod span;
mod studies;
mod summary_csv;
mod traffic;
mod trend;
pub mod verdicts;

pub use render::{append_step_summary, case_table, plot, render};
pub use run::newest_run;
pub use summary_csv::summary_csv;
