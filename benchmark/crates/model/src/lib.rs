//! The types that every part of brixbench shares. Nothing here does I/O.
//!
//! Internal to brixbench: this API may change in any release.

pub mod agent;
mod criteria;
pub mod display;
mod engine_metrics;
mod evidence;
mod explanation;
mod finding;
mod gpu_time;
mod grade;
mod history;
mod job;
mod load;
mod metric;
mod names;
mod options;
mod origin;
mod page;
mod plan;
mod record;
mod replicas;
mod results;
mod run;
mod simulation;
pub mod text;
mod topology;
mod verdict;

pub use criteria::*;
pub use engine_metrics::*;
pub use evidence::*;
pub use explanation::*;
pub use finding::*;
pub use gpu_time::*;
pub use grade::*;
pub use history::*;
pub use job::*;
pub use load::*;
pub use metric::*;
pub use names::*;
pub use options::*;
pub use origin::*;
pub use page::*;
pub use plan::*;
pub use record::*;
pub use replicas::*;
pub use results::*;
pub use run::*;
pub use simulation::*;
pub use topology::*;
pub use verdict::*;
