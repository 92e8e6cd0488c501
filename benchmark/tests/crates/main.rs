//! The tests of the internal crates. They share one program, since each further one is linked in every first build.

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
