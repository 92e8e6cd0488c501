//! `cargo xtask e2e`: the tests that need real parts.

mod lanes;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::{env, thread};

use anyhow::{Context, Result, ensure};

use self::lanes::{Outcome, Runner, Schedule};
use crate::cluster::{Cluster, Images, Lifetime};
use crate::workspace::{self, Run};
use crate::{image, install};

/// The variable that names a test's cluster.
const KUBECONFIG: &str = "BRIXBENCH_E2E_KUBECONFIG";
const GPU_CHECK: &str = "gpu::on_a_real_gpu";

#[derive(clap::Args)]
pub struct Args {
    /// Also run the slow tests, whose path has `full::`
    #[arg(long)]
    full: bool,
    /// Run the tests under `real::` instead, on a new cluster with the images and release files of this folder
    #[arg(long, value_name = "DIR", conflicts_with = "full")]
    real: Option<PathBuf>,
    /// Check brixbench against real vLLM on this machine's GPU instead. It needs no cluster, and installs nothing
    #[arg(long, conflicts_with_all = ["full", "real", "env", "install", "filter"])]
    gpu: bool,
    /// Only set the parts up, cluster included, and print the tests' environment as shell exports
    #[arg(long, conflicts_with = "filter")]
    env: bool,
    /// Only install the parts, and build and start nothing
    #[arg(long, conflicts_with_all = ["env", "filter"])]
    install: bool,
    /// Run only the tests whose path has this text
    filter: Option<String>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    if args.gpu {
        return check_on_gpu();
    }
    let archives = args.real.as_deref().map(image_archives).transpose()?.unwrap_or_default();
    let mut environment = install_parts(&args)?;
    if args.install {
        return Ok(ExitCode::SUCCESS);
    }
    // Building first keeps the compiler off the cores of a starting cluster.
    let artifacts = workspace::build(&["test", "--workspace", "--test", "e2e", "--test", "crates", "--no-run"], &[])?;
    let client = image::static_debug_client(&artifacts)?;
    let images = Images::build(&client)?;
    environment.push(("BRIXBENCH_E2E_CLIENT", client.into()));
    environment.push(("BRIXBENCH_E2E_HARNESS", image::static_debug_harness(&artifacts)?.into()));

    let cluster = Cluster::of_checkout();
    if args.real.is_some() && cluster.is_up() {
        // The stand-ins' CRDs have the real ones' names.
        cluster.down()?;
    }
    if args.env {
        cluster.up(Lifetime::UntilDown, &images, &archives)?;
        for (name, value) in environment.into_iter().chain([(KUBECONFIG, cluster.kubeconfig().into())]) {
            println!("export {name}={}", workspace::shell_word(&value));
        }
        return Ok(ExitCode::SUCCESS);
    }

    let runner = Runner { program: artifacts.executable("e2e")?, environment };
    let listed = Command::new(&runner.program).args(["--ignored", "--list"]).args(selection(&args)?).read()?;
    let tests: Vec<_> = listed.lines().filter_map(|line| line.strip_suffix(": test")).collect();
    ensure!(!tests.is_empty(), "no end-to-end test is selected");

    let rates_hold =
        args.filter.is_some() || args.real.is_some() || check_error_rates(&artifacts.executable("crates")?, args.full)?;
    let was_up = cluster.is_up();
    let outcomes = run_schedule(&runner, &Schedule::of(&tests), &images, &archives);
    if !was_up && cluster.is_up() {
        cluster.down()?;
    }
    Ok(if lanes::summarize(outcomes?) && rates_hold { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn check_on_gpu() -> Result<ExitCode> {
    let needs = [("nvidia-smi", "--list-gpus", "an NVIDIA GPU"), ("vllm", "--version", "`vllm` on the path")];
    for (program, flag, what) in needs {
        if let Err(error) = Command::new(program).arg(flag).read() {
            eprintln!("ignoring {GPU_CHECK}, which needs {what}: {error:#}");
            return Ok(ExitCode::SUCCESS);
        }
    }
    let tests = ["test", "--workspace", "--test", "e2e", "--", "--ignored", "--nocapture", "--exact", GPU_CHECK];
    workspace::cargo().args(tests).exit_code()
}

/// Runs the simulations of `docs/evidence/error-rates.md` that `cargo test` leaves out. Gives whether they passed.
fn check_error_rates(program: &Path, full: bool) -> Result<bool> {
    let has_nightlies = env::var_os("BRIXBENCH_GPU_DATA_DIR").is_some_and(|folder| !folder.is_empty());
    let mut command = Command::new(program);
    command.args(["stats::rates::", "--ignored", "--skip", "::bench_"]);
    for (name, runs, why) in [
        ("::under_real_noise", has_nightlies, "need the public nightlies in BRIXBENCH_GPU_DATA_DIR"),
        ("::slow_", full, "are slow; --full runs them"),
    ] {
        if !runs {
            eprintln!("ignoring the simulations named {name}, which {why}");
            command.args(["--skip", name]);
        }
    }
    Ok(command.status()?.success())
}

fn run_schedule(runner: &Runner, schedule: &Schedule, images: &Images, archives: &[PathBuf]) -> Result<Vec<Outcome>> {
    let Schedule { lanes: [first, others @ ..], alone } = schedule;
    let usual = Cluster::of_checkout();
    let run_other_lane = |number: usize, tests: &[&str]| {
        let cluster = Cluster::of_lane(number);
        cluster.up(Lifetime::ThisThread, images, archives)?;
        let outcomes = runner.run(&format!("lane {number}"), tests, &cluster);
        cluster.down().and(outcomes)
    };
    let mut outcomes = thread::scope(|scope| {
        let others = (2..).zip(others).filter(|(_, tests)| !tests.is_empty());
        let threads: Vec<_> =
            others.map(|(number, tests)| scope.spawn(move || run_other_lane(number, tests))).collect();
        if !first.is_empty() || !alone.is_empty() {
            usual.up(Lifetime::ThisThread, images, archives)?;
        }
        let mut outcomes = runner.run("lane 1", first, &usual)?;
        for thread in threads {
            outcomes.extend(thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?);
        }
        anyhow::Ok(outcomes)
    })?;
    outcomes.extend(runner.run("alone", alone, &usual)?);
    Ok(outcomes)
}

/// The arguments with which the test program selects the tests.
fn selection(args: &Args) -> Result<Vec<&str>> {
    let filter = args.filter.as_deref();
    if args.real.is_some() {
        ensure!(filter.is_none_or(|filter| filter.starts_with("real::")), "with --real, a filter begins `real::`");
        return Ok(vec![filter.unwrap_or("real::")]);
    }
    Ok(skipped(args.full).into_iter().flat_map(|module| ["--skip", module]).chain(filter).collect())
}

/// Says why each module is left out.
fn skipped(full: bool) -> Vec<&'static str> {
    let has_predecessor = env::var_os("BRIXBENCH_PREDECESSOR_DIR").is_some_and(|folder| !folder.is_empty());
    let modules = [
        ("real::", false, "need the real control planes' images and release files; --real DIR runs them"),
        (GPU_CHECK, false, "need an NVIDIA GPU and vLLM; --gpu runs them"),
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

/// Returns the variables by which the tests find the parts.
fn install_parts(args: &Args) -> Result<Vec<(&'static str, OsString)>> {
    install::runtime()?;
    let model = install::model()?;
    let mut environment = vec![
        ("BRIXBENCH_E2E_XTASK", env::current_exe()?.into()),
        ("BRIXBENCH_E2E_LLAMA_SERVER", install::llama()?.join("llama-server").into()),
        ("BRIXBENCH_E2E_GGUF", model.join("model.gguf").into()),
        ("BRIXBENCH_E2E_TOKENIZER", model.into()),
        ("BRIXBENCH_E2E_DYNAMO", install::dynamo()?.into()),
        ("BRIXBENCH_E2E_VLLM", install::vllm_front_ends()?.into()),
        ("PATH", install::path_with_tools()?),
    ];
    if args.full {
        environment.push(("BRIXBENCH_E2E_VLLM_CLIENT", install::vllm_client()?.into()));
        environment.push(("BRIXBENCH_E2E_UVX", install::packaging()?.join("uvx").into()));
        environment.push(("BRIXBENCH_E2E_LITELLM", install::litellm()?.into()));
        environment.push(("BRIXBENCH_E2E_DATA_FRAMES", install::python_with_data_frames()?.into()));
    }
    if let Some(real) = &args.real {
        environment.push(("BRIXBENCH_E2E_REAL", std::path::absolute(real)?.into()));
    }
    Ok(environment)
}
