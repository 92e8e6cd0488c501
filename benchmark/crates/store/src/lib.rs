//! Files on disk: a run's folder, its records, users' text and tables, and what must not be stored.

mod engine_names;
pub mod files;
mod lines;
pub mod logs;
pub mod loose;
pub mod migrate;
pub mod records_file;
pub mod redact;
pub mod rows;
mod run_folder;
mod table;

pub use engine_names::{engine_names, unused_engine_name};
pub use run_folder::{RunFolder, read_evidence, write_evidence, write_studies};
pub use table::{Row, Table};
