//! The binary, as users run it, without real parts.

#[path = "../support/mod.rs"]
mod support;

mod help;
mod sim;
