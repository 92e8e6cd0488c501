//! The `brixbench` binary's command line.

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use crate::selection::Front;
use crate::{commands, harness};

const EXAMPLES: &str = "\
Examples:
  brixbench init && brixbench run                 a first run, on the simulator
  brixbench run --scenario my-scenario.yaml       the same on the active kubeconfig context
  brixbench compare --baseline RUN --candidate RUN

Exit codes: 0 passed, 1 a case failed or regressed, 2 bad input or nothing valid to judge,
3 inconclusive, 130 interrupted.";

/// Did this change make serving faster or slower, and can I trust the answer?
#[derive(Parser)]
#[command(name = "brixbench", version, after_help = EXAMPLES)]
pub enum Command {
    /// Write a starter scenario that runs as it is
    Init(commands::init::Args),
    /// Find mistakes in scenarios and print their plan, without a cluster
    Check(commands::check::Args),
    /// Run the cases of scenarios: deploy, load, collect, tear down
    Run(Box<harness::Args>),
    /// Follow a detached run, and end with its exit code
    Attach(commands::attach::Args),
    /// Bring the folder of a detached run here, and remove a run that has ended from the cluster
    Fetch(commands::attach::Args),
    /// Check that the cluster can be reached, and that you may create what a scenario needs
    Doctor(commands::doctor::Args),
    /// Remove what a run left behind, because it was killed or told to keep it
    Clean(commands::clean::Args),
    #[command(flatten)]
    Client(brixbench_client::Command),
    /// Compute results and timeslices again, from records or a vLLM result file
    Analyze(commands::analyze::Args),
    /// Judge a candidate against a baseline or against earlier runs, from stored runs or result files
    Compare(commands::compare::Args),
    /// Find the steps in the metrics of many runs, and what changed at each
    History(commands::history::Args),
    /// Find the commit, or the value of a variable, that made a case slower
    Bisect(Box<commands::bisect::Args>),
    /// Gate one KV-transfer backend against another, from TensorRT-LLM's results CSV
    CompareBackends(commands::compare_backends::Args),
    /// Draw the charts and the report of a run again, or a trend over several runs
    Plot(commands::plot::Args),
    /// Upload a run to an S3-compatible store
    Publish(commands::publish::Args),
    /// Print a completion script for a shell
    Completions(commands::completions::Args),
}

/// The whole of the binary. Not part of the public API.
pub fn main() -> ExitCode {
    brixbench_load::install_tls();
    brixbench_client::exit_code(match Command::parse_from(harness::respell(std::env::args_os())) {
        Command::Init(args) => commands::init::run(args),
        Command::Check(args) => commands::check::run(args),
        Command::Run(args) => {
            std::env::current_dir().map_err(Into::into).and_then(|here| harness::run(*args, &here, Front::Binary))
        }
        Command::Attach(args) => commands::attach::attach(args),
        Command::Fetch(args) => commands::attach::fetch(args),
        Command::Doctor(args) => commands::doctor::run(args),
        Command::Clean(args) => commands::clean::run(args),
        Command::Client(command) => command.run(),
        Command::Analyze(args) => commands::analyze::run(args),
        Command::Compare(args) => commands::compare::run(args),
        Command::History(args) => commands::history::run(args),
        Command::Bisect(args) => commands::bisect::run(*args),
        Command::CompareBackends(args) => commands::compare_backends::run(args),
        Command::Plot(args) => commands::plot::run(args),
        Command::Publish(args) => commands::publish::run(args),
        Command::Completions(args) => commands::completions::run(args, Command::command()),
    })
}
