//! One module for each command of the binary.

pub mod analyze;
pub mod compare;
pub mod compare_backends;
pub mod completions;
pub mod plot;
pub mod publish;
