//! Summaries, timeslices and verdicts, with no network and no clock.
//!
//! Internal to brixbench: this API may change in any release.

mod analysis;
pub mod backends;
pub mod bisect;
mod cache_misses;
mod classes;
mod columns;
mod counting;
mod distribution;
mod groups;
pub mod history;
pub mod imported;
mod json;
mod output;
mod probes;
mod ragged;
mod records;
mod results;
mod sessions;
mod spread;
pub mod timeslices;
mod timing;
mod validity;
pub mod verdict;
mod vllm;

pub use analysis::{Analysis, AnalyzeOptions, Measurements, analyze};
pub use columns::Columns;
#[cfg(feature = "parquet")]
pub use records::parquet::export_parquet;
pub use records::{RecordsFormat, export_records};
pub use timeslices::check_slice_duration;
pub use vllm::{Import, import_vllm};
