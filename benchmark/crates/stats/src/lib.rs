//! Summaries, timeslices and verdicts, with no network and no clock.

mod analysis;
pub mod assess;
pub mod backends;
mod balance;
mod cache_misses;
mod classes;
mod columns;
mod counting;
mod distribution;
pub mod experiment;
mod groups;
pub mod history;
pub mod imported;
pub mod inputs;
mod json;
mod model_time;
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
pub use spread::average;
pub use timeslices::check_slice_duration;
pub use vllm::import_vllm;
