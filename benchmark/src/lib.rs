//! A benchmark suite for language-model serving on Kubernetes.

mod cli;
mod commands;

#[doc(hidden)]
pub use cli::main as cli_main;
