//! The binary, as users run it, without real parts.

#[path = "../support/mod.rs"]
mod support;

mod compare_backends;
mod help;
mod load;
mod sim;
mod stored;
