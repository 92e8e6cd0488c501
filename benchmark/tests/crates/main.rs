//! The tests of the internal crates. They share one program, since each further one is linked in every first build.

#[path = "../h200/mod.rs"]
mod h200;

mod api;
mod deploy;
mod load;
mod model;
mod publish;
mod report;
mod scenario;
mod sim;
mod stats;
mod store;
mod support;
