//! `brixbench history` on a long history, beside only reading its files.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::workspace::{self, Run};

const RUNS: usize = 1000;
const CASES: usize = 20;
const ROUNDS: usize = 3;

pub fn run() -> Result<()> {
    // The build that `cargo test` leaves, which is the slowest that users have.
    let program = workspace::build(&["build", "--workspace", "--bin", "brixbench"], &[])?.executable("brixbench")?;
    let scratch = tempfile::tempdir()?;
    let (logs, out) = (scratch.path().join("logs"), scratch.path().join("out"));
    generate(&logs)?;
    let (mut ours, mut floor, mut bytes) = (f64::INFINITY, f64::INFINITY, 0);
    for _ in 0..ROUNDS {
        let start = Instant::now();
        let said = Command::new(&program).arg("history").arg(&logs).arg("--out").arg(&out).read()?;
        ours = ours.min(start.elapsed().as_secs_f64());
        ensure!(said.starts_with("1 step in"), "it did not find the one step:\n{said}");

        let start = Instant::now();
        let sizes = (0..RUNS).map(|run| Ok(fs::read(logs.join(format!("{run:04}/summary.json")))?.len()));
        bytes = sizes.sum::<Result<usize>>()?;
        floor = floor.min(start.elapsed().as_secs_f64());
    }
    println!(
        "\nA generated history of {RUNS} runs with {CASES} cases, {} MB; the best of {ROUNDS} rounds",
        bytes / 1_000_000
    );
    println!("brixbench history, with its page, in the dev profile: {ours:.2} s");
    println!("{:.0} times as long as reading the files ({floor:.3} s)", ours / floor);
    Ok(())
}

/// Copies of a stored result, with a little noise, and one case that slows halfway.
fn generate(logs: &Path) -> Result<()> {
    let stored = workspace::root().join("benchmark/tests/fixtures/format-1/run");
    let mut summary: Value = serde_json::from_slice(&fs::read(stored.join("summary.json"))?)?;
    let result = summary["results"][0].take();
    let ttft_ms = result["metrics"]["median_ttft_ms"].as_f64().context("the stored run has no TTFT")?;
    for run in 0..RUNS {
        let of_case = |case: usize| {
            let noise = 1.0 + ((run * 7919 + case * 104_729) % 41) as f64 / 1000.0;
            let mut result = result.clone();
            result["testcase"] = format!("case-{case}").into();
            result["metrics"]["median_ttft_ms"] =
                (ttft_ms * noise * if case == 0 && run >= RUNS / 2 { 1.1 } else { 1.0 }).into();
            result
        };
        summary["results"] = (0..CASES).map(of_case).collect();
        let folder = logs.join(format!("{run:04}"));
        fs::create_dir_all(&folder)?;
        fs::copy(stored.join("metadata.json"), folder.join("metadata.json"))?;
        fs::write(folder.join("summary.json"), serde_json::to_vec_pretty(&summary)?)?;
    }
    Ok(())
}
