//! Result files that lie outside a run: those of `brixbench load` and of other benchmark clients.
//!
//! Each tool's reader gives metrics under the names of `bench_results.json`, and the load that they were measured under.

mod aiperf;
mod cases;
mod guidellm;
pub(crate) mod load;
mod node;
mod reading;
mod sglang;
mod sources;
mod vllm_bench;

pub use self::cases::summary;
pub use self::reading::Imported;
pub use self::sources::holds_results;
pub(crate) use self::sources::read;
