//! The words that every part of brixbench shares. Nothing here does I/O.
//!
//! Internal to brixbench: this API may change in any release.

pub mod agent;
pub mod display;
mod engine_metrics;
mod explanation;
mod figures;
mod finding;
mod gpu_time;
mod grade;
mod history;
mod job;
mod load;
mod metric;
mod options;
mod record;
mod replicas;
mod run;
pub mod text;
mod topology;
mod verdict;
mod words;

pub use engine_metrics::*;
pub use explanation::*;
pub use figures::*;
pub use finding::*;
pub use gpu_time::*;
pub use grade::*;
pub use history::*;
pub use job::*;
pub use load::*;
pub use metric::*;
pub use options::*;
pub use record::*;
pub use replicas::*;
pub use run::*;
pub use topology::*;
pub use verdict::*;
pub use words::*;
