//! The GPU time to a tuned answer, on the simulated spaces that the tests of the studies use.

use std::process::Command;

use anyhow::{Result, ensure};

use crate::{install, workspace};

pub fn run() -> Result<()> {
    let program = workspace::build(&["test", "--workspace", "--no-run"], &[])?.executable("crates")?;
    println!(
        "Simulated GPU-hours until 9 searches in 10 are within 5% of the best point, and their share of the grid's."
    );
    println!("Only brixbench's time includes a confirmation.");
    let mut command = Command::new(program);
    command.args(["studies::bench_", "--ignored", "--nocapture", "--quiet"]);
    ensure!(
        command.env("BRIXBENCH_OPTUNA_PYTHON", install::python_with_optuna()?).status()?.success(),
        "the comparison failed"
    );
    Ok(())
}
