//! One module for each command of the binary.

pub mod analyze;
pub mod check;
pub mod clean;
pub mod compare;
pub mod compare_backends;
pub mod completions;
pub mod doctor;
pub mod init;
pub mod plot;
pub mod publish;
