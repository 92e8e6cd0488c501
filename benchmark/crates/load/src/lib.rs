//! The native load client: prompts, the arrival schedule and the streaming requests.
//!
//! [`prepare`] does everything that can fail or take time, and [`Prepared::run`] sends the measured schedule. Both
//! block, and bring their own threads. The client computes no statistic: it writes records.

mod blocks;
mod clock;
mod control;
mod engine;
mod images;
mod limits;
mod prefetch;
mod prose;
mod recorder;
mod request;
pub mod response;
mod run;
pub mod schedule;
mod schema;
mod seed;
mod sender;
mod server;
mod session;
mod tls;
pub mod tokenizer;
mod workload;

pub use self::control::Control;
pub use self::run::{Prepared, prepare};
pub use self::server::ignored_proxy;
pub use self::tls::install_tls;
pub use self::workload::check_dataset;
