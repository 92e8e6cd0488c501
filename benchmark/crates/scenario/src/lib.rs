//! Scenario YAML and settings in, a validated plan out.

mod case;
mod compare;
mod events;
mod expect;
mod format;
mod gates;
mod history;
mod locate;
pub mod manifest;
mod matrix;
mod no_effect;
mod overrides;
mod plan;
mod price;
pub mod process;
mod read;
mod serving;
pub mod settings;
mod setup;
mod sharing;
mod sizing;
mod tune;
mod workload;
pub mod yaml;

pub use events::{Action, Event, Target};
pub use format::{ClientKind, scenario_schema, workload_schema};
pub use locate::{COPIES, named_files};
pub use overrides::Overrides;
pub use plan::*;
pub use price::Price;
pub use read::{read, read_with, scenario_files};
pub use serving::kustomize;
pub use workload::{ClientPod, Flag, LoadFlags, Workload, hash_of_shape};
