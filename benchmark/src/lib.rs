//! A benchmark suite for language-model serving on Kubernetes.
//!
//! The whole API is [`test_main`], which turns the cases of your scenarios into tests of `cargo test`.

// They panic on a closed pipe.
#![warn(clippy::print_stdout, clippy::print_stderr)]

mod cli;
mod commands;
mod console;
mod driver;
mod harness;
mod inputs;
mod log;
mod migration;
mod published;
mod repeat;
mod selection;
mod shareable;
mod stop;
mod suite;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

#[doc(hidden)]
pub use cli::main as cli_main;

/// The `main` of a test target with `harness = false`.
///
/// It runs the scenarios in `testdata/scenarios` of the workspace's root, or the one that `BENCHMARK_SCENARIO` names.
/// It must be all that `main` does, because the simulator is this same executable, started again.
///
/// ```no_run
/// // tests/scenarios.rs
/// fn main() -> std::process::ExitCode {
///     brixbench::test_main()
/// }
/// ```
pub fn test_main() -> ExitCode {
    if std::env::var_os(brixbench_deploy::INTERNAL_COMMAND).is_some() {
        return brixbench_client::main();
    }
    brixbench_load::install_tls();
    let args = <harness::Args as clap::Parser>::parse_from(harness::respell(std::env::args_os()));
    brixbench_client::exit_code(workspace_root().and_then(|root| harness::run(args, &root, selection::Front::Cargo)))
}

/// Cargo starts a test in its package's folder, and keeps the lock file in the workspace's.
fn workspace_root() -> anyhow::Result<PathBuf> {
    let package = std::env::current_dir()?;
    Ok(package.ancestors().find(|folder| folder.join("Cargo.lock").exists()).map_or(package.clone(), Path::to_path_buf))
}
