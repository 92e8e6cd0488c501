//! The load client in pods: `vllm bench serve`, or the native one.

mod agent;
pub(crate) mod common;
pub(crate) mod fit;
mod native;
pub(crate) mod program;
pub mod vllm;

pub use self::native::NativePods;
