//! Scenario YAML and settings in, a validated plan out.
//!
//! Internal to brixbench: this API may change in any release.

mod case;
mod compare;
mod expect;
mod gates;
mod history;
mod overrides;
mod setup;
mod sharing;

mod format;
mod locate;
pub mod manifest;
mod matrix;
mod plan;
mod price;
pub mod process;
mod read;
mod serving;
pub mod settings;
mod workload;
pub mod yaml;

pub use format::{scenario_schema, workload_schema};
pub use overrides::Overrides;
pub use plan::*;
pub use price::Price;
pub use read::{read, read_with, scenario_files};
pub use serving::kustomize;
pub use workload::{ClientKind, ClientPod, Flag, LoadFlags, Workload, hash_of_shape};
