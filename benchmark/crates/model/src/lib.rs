//! The words that every part of brixbench shares: load options, the record, the topology and a run's files.
//!
//! Internal to brixbench: this API may change in any release.

pub mod agent;
pub mod display;
pub mod engine_metrics;
pub mod figures;
pub mod files;
pub mod finding;
pub mod grade;
pub mod job;
pub mod metric;
pub mod options;
pub mod record;
pub mod records_file;
pub mod redact;
pub mod run;
pub mod table;
pub mod text;
pub mod topology;
pub mod verdict;
