//! `cargo xtask e2e`: the tests that need real parts.

use std::env;
use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::Result;

use crate::cluster::{Cluster, Lifetime};
use crate::workspace::{self, Run};
use crate::{image, install};

#[derive(clap::Args)]
pub struct Args {
    /// Also run the slow tests, whose path has `full::`
    #[arg(long)]
    full: bool,
    /// Only set the parts up, cluster included, and print the tests' environment as shell exports
    #[arg(long, conflicts_with_all = ["full", "filter"])]
    env: bool,
    /// Run only the tests whose path has this text
    filter: Option<String>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let cluster = Cluster::of_checkout();
    let environment = environment(&cluster)?;
    if args.env {
        cluster.up(Lifetime::UntilDown)?;
        for (name, value) in environment {
            println!("export {name}={}", workspace::shell_word(&value));
        }
        return Ok(ExitCode::SUCCESS);
    }

    let mut options = vec!["--ignored", "--test-threads", "1"];
    if !args.full {
        eprintln!("skipping the tests under full::, which are slow; --full runs them");
        options.extend(["--skip", "full::"]);
    }
    if env::var_os("BRIXBENCH_PREDECESSOR_DIR").is_none_or(|folder| folder.is_empty()) {
        eprintln!(
            "skipping the tests under predecessor::, which need the Go brixbench's files in BRIXBENCH_PREDECESSOR_DIR"
        );
        options.extend(["--skip", "predecessor::"]);
    }
    options.extend(args.filter.as_deref());
    let tests = || {
        let mut cargo = workspace::cargo();
        cargo.args(["test", "--workspace", "--test", "e2e", "--"]).args(&options).envs(environment.clone());
        cargo
    };
    // Building first keeps the compiler off the cores of a starting cluster.
    let listed = tests().arg("--list").stderr(std::process::Stdio::inherit()).read()?;
    anyhow::ensure!(listed.lines().any(|line| line.ends_with(": test")), "no end-to-end test is selected");

    let was_up = cluster.is_up();
    let outcome = cluster.up(Lifetime::ThisProcess).and_then(|()| tests().exit_code());
    if !was_up {
        cluster.down()?;
    }
    outcome
}

fn environment(cluster: &Cluster) -> Result<Vec<(&'static str, OsString)>> {
    let model = install::model()?;
    Ok(vec![
        ("BRIXBENCH_E2E_KUBECONFIG", cluster.kubeconfig().into()),
        ("BRIXBENCH_E2E_XTASK", env::current_exe()?.into()),
        ("BRIXBENCH_E2E_LLAMA_SERVER", install::llama()?.join("llama-server").into()),
        ("BRIXBENCH_E2E_GGUF", model.join("model.gguf").into()),
        ("BRIXBENCH_E2E_TOKENIZER", model.into()),
        ("PATH", install::path_with_tools()?),
        ("BRIXBENCH_E2E_CLIENT", image::static_client()?.into()),
    ])
}
