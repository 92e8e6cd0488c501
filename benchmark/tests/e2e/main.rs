//! Tests that need real parts. `cargo xtask e2e` installs those and runs these.

#[path = "../support/mod.rs"]
mod support;

#[path = "../h200/mod.rs"]
mod h200;

#[allow(dead_code, reason = "the load crate uses more of it")]
#[path = "../crates/load/mock.rs"]
mod mock;

mod addresses;
mod browser;
mod bundled;
mod cluster;
mod deadline;
mod detached;
mod drills;
mod elastic;
mod faults;
mod gpu;
mod gpu_exporter;
mod guides;
mod install;
mod kinds;
mod kubectl_oracle;
mod litellm;
mod llama;
mod load;
mod memory;
mod nvml;
mod ordinary;
mod own_objects;
mod predecessor;
mod providers;
mod publish;
mod real;
mod rendering;
mod report;
mod reuse;
mod sandbox;
mod screens;
mod service;
mod stacks;
mod tenant;
mod threads;
