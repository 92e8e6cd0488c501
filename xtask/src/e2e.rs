//! `cargo xtask e2e`: the tests that need real parts.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};

use crate::cluster::{Cluster, Lifetime};
use crate::workspace::{self, Run};
use crate::{image, install};

#[derive(clap::Args)]
pub struct Args {
    /// Also run the slow tests, whose path has `full::`
    #[arg(long)]
    full: bool,
    /// Run the tests under `real::` instead, on a new cluster with the images and release files of this folder
    #[arg(long, value_name = "DIR", conflicts_with = "full")]
    real: Option<PathBuf>,
    /// Only set the parts up, cluster included, and print the tests' environment as shell exports
    #[arg(long, conflicts_with = "filter")]
    env: bool,
    /// Run only the tests whose path has this text
    filter: Option<String>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let cluster = Cluster::of_checkout();
    let archives = args.real.as_deref().map(image_archives).transpose()?.unwrap_or_default();
    let environment = environment(&cluster, &args)?;
    if args.real.is_some() && cluster.is_up() {
        // The stand-ins' CRDs have the real ones' names.
        cluster.down()?;
    }
    if args.env {
        cluster.up(Lifetime::UntilDown, &archives)?;
        for (name, value) in environment {
            println!("export {name}={}", workspace::shell_word(&value));
        }
        return Ok(ExitCode::SUCCESS);
    }

    let mut options = vec!["--ignored", "--test-threads", "1"];
    match (&args.real, args.filter.as_deref()) {
        (Some(_), filter) => {
            ensure!(filter.is_none_or(|filter| filter.starts_with("real::")), "with --real, a filter begins `real::`");
            options.push(filter.unwrap_or("real::"));
        }
        (None, filter) => {
            options.extend(skipped(args.full).into_iter().flat_map(|module| ["--skip", module]).chain(filter));
        }
    }
    let tests = || {
        let mut cargo = workspace::cargo();
        cargo.args(["test", "--workspace", "--test", "e2e", "--"]).args(&options).envs(environment.clone());
        cargo
    };
    // Building first keeps the compiler off the cores of a starting cluster.
    let listed = tests().arg("--list").stderr(std::process::Stdio::inherit()).read()?;
    ensure!(listed.lines().any(|line| line.ends_with(": test")), "no end-to-end test is selected");

    let was_up = cluster.is_up();
    let outcome = cluster.up(Lifetime::ThisProcess, &archives).and_then(|()| tests().exit_code());
    if !was_up {
        cluster.down()?;
    }
    outcome
}

/// Says why each module is left out.
fn skipped(full: bool) -> Vec<&'static str> {
    let has_predecessor = env::var_os("BRIXBENCH_PREDECESSOR_DIR").is_some_and(|folder| !folder.is_empty());
    let modules = [
        ("real::", false, "need the real control planes' images and release files; --real DIR runs them"),
        ("full::", full, "are slow; --full runs them"),
        ("predecessor::", has_predecessor, "need the Go brixbench's files in BRIXBENCH_PREDECESSOR_DIR"),
    ];
    let left_out = modules.into_iter().filter(|(_, runs, _)| !runs);
    left_out
        .inspect(|(name, _, why)| eprintln!("ignoring the tests under {name}, which {why}"))
        .map(|(name, ..)| name)
        .collect()
}

fn image_archives(real: &Path) -> Result<Vec<PathBuf>> {
    let folder = real.join("images");
    let entries =
        folder.read_dir().with_context(|| format!("cannot list {}; see docs/testing.md", folder.display()))?;
    let mut archives: Vec<_> = entries.map(|entry| Ok(entry?.path())).collect::<Result<_>>()?;
    archives.retain(|path| path.extension().is_some_and(|extension| extension == "tar"));
    ensure!(!archives.is_empty(), "there is no *.tar in {}; see docs/testing.md", folder.display());
    archives.sort();
    Ok(archives)
}

fn environment(cluster: &Cluster, args: &Args) -> Result<Vec<(&'static str, OsString)>> {
    let model = install::model()?;
    let mut environment = vec![
        ("BRIXBENCH_E2E_KUBECONFIG", cluster.kubeconfig().into()),
        ("BRIXBENCH_E2E_XTASK", env::current_exe()?.into()),
        ("BRIXBENCH_E2E_LLAMA_SERVER", install::llama()?.join("llama-server").into()),
        ("BRIXBENCH_E2E_GGUF", model.join("model.gguf").into()),
        ("BRIXBENCH_E2E_TOKENIZER", model.into()),
        ("BRIXBENCH_E2E_DYNAMO", install::dynamo()?.into()),
        ("BRIXBENCH_E2E_VLLM", install::vllm_front_ends()?.into()),
        ("PATH", install::path_with_tools()?),
        ("BRIXBENCH_E2E_CLIENT", image::static_client()?.into()),
    ];
    if args.full {
        environment.push(("BRIXBENCH_E2E_VLLM_CLIENT", install::vllm_client()?.into()));
        environment.push(("BRIXBENCH_E2E_DATA_FRAMES", install::python_with_data_frames()?.into()));
    }
    if let Some(real) = &args.real {
        environment.push(("BRIXBENCH_E2E_REAL", std::path::absolute(real)?.into()));
    }
    Ok(environment)
}
