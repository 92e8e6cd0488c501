//! Tests that need real parts. `cargo xtask e2e` installs those and runs these.

#[path = "../support/mod.rs"]
mod support;

mod browser;
mod load;
mod providers;
mod publish;
mod report;
mod service;
