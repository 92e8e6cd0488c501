//! What the load options mean: classes of traffic, each with its prompts and its arrivals.

mod class;
mod http;
mod validate;

pub use self::class::*;
pub use self::http::ROUTING_HEADER;
pub use self::validate::{InvalidOption, MAX_CLASSES, MAX_REQUESTS, MAX_SLICES, MAX_TOKENS};
