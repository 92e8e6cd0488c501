//! A simulated inference engine and router.
//!
//! [`Cluster`] is the timing model. It does no I/O and reads no clock: the server tells it the time. So a late wake-up
//! delays the delivery of a token, but never the schedule of the tokens after it.

mod api;
mod args;
mod cluster;
mod completion;
mod connection;
mod costs;
mod engine;
mod fault;
mod http;
mod images;
mod lifecycle;
mod metrics;
mod pooling;
mod power;
mod prefix_cache;
mod process;
mod prompt;
mod reply;
pub mod router;
mod schema;
mod server;
mod stream;
mod typed_reply;

pub use args::SimArgs;
pub use cluster::{Cluster, service_time};
pub use engine::Token;
pub use process::run;
pub use prompt::Prompt;
