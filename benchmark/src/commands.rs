//! One module for each command of the binary.

pub mod completions;
