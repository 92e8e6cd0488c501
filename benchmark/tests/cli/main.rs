//! The binary, as users run it, without real parts.

#[path = "../support/mod.rs"]
mod support;

mod bundled;
mod compare_backends;
mod fixture;
mod formats;
mod gates;
mod hangup;
mod help;
mod judge;
mod load;
mod other_tools;
mod login;
mod outputs;
mod processes;
mod reports;
mod run;
mod sim;
mod stored;
