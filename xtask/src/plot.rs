//! `cargo xtask plot`: `brixbench plot` without installing the binary.

use std::ffi::OsString;
use std::process::{Command, ExitCode};

use anyhow::Result;

use crate::workspace::{self, Run};

#[derive(clap::Args)]
pub struct Args {
    /// Passed to `brixbench plot`
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    args: Vec<OsString>,
}

pub fn run(Args { args }: Args) -> Result<ExitCode> {
    // `cargo build` would resolve other features than `cargo test` did, and compile the dependencies again.
    let build = ["test", "--quiet", "--workspace", "--no-run", "--test", "scenarios"];
    Command::new(workspace::build(&build, &[])?.executable("brixbench")?).arg("plot").args(args).exit_code()
}
