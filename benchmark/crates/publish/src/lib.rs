//! Runs in an S3-compatible store, in the Go brixbench's layout.

mod aggregate;
mod bucket;
mod documents;
mod endpoint;
mod fetch;
mod layout;
mod redaction;
mod settings;
mod upload;

pub use endpoint::Endpoint;
pub use fetch::{fetch, fetch_history, is_published, is_published_run};
pub use settings::{Settings, Tier};
pub use upload::{Published, publish, publish_to};
