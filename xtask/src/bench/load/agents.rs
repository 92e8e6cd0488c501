//! Agent sessions: how soon a large corpus starts, and what its long prompts cost.

use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use serde::Deserialize;
use serde_json::Value;

use super::process::{Simulator, Usage};
use super::{Bench, Load, corpus, first_request, verdict};
use crate::install;

const SESSIONS: u32 = 400;
/// Only its timing is used.
pub(super) const ENGINE: Load = Load { streams: 0, requests: 0, chunks: 0, ttft_ms: 20, itl_ms: 1.0, is_https: false };
/// The least lag that a result warns of.
const LAG_WARNING_MS: f64 = 20.0;

#[derive(Deserialize)]
struct Figures {
    completed: u32,
    total_input_tokens: f64,
    request_throughput: f64,
    median_client_lag_ms: f64,
    p99_client_lag_ms: f64,
    p100_client_lag_ms: f64,
}

impl Bench {
    pub(super) fn agents(&self) -> Result<()> {
        let folder = tempfile::tempdir()?;
        let ids = corpus::write(folder.path(), SESSIONS, 1.0)?;
        let requests = SESSIONS * corpus::SESSION_REQUESTS;
        println!(
            "\nAgent sessions, one run: a GENERATED corpus of {SESSIONS} sessions, {requests} requests, {ids} hash ids"
        );
        let replay = |port| self.replay(port, folder.path(), "--max-concurrency 54 --duration 30");
        let first_s = first_request::time(self.cores, replay)?.as_secs_f64();
        verdict(&format!("the first request after {first_s:.2} s, of at most 10"), first_s <= 10.0);

        let simulator = Simulator::start(&self.program, self.cores, ENGINE)?;
        // From their beginnings, the sessions' prompts would still be short when the time is up.
        let (figures, usage) = self.figures(replay(simulator.port).args(["--session-start", "0.4,0.8"]))?;
        let peak_mb = usage.peak_kib as f64 * 1.024 / 1e3;
        verdict(&format!("{peak_mb:.0} MB at the peak, of under 1000"), peak_mb < 1000.0);
        figures.judge_lag("of the corpus");
        let mut random = self.command(&self.clients[0], &super::plain(simulator.port), 1500, 100_000, 8);
        self.figures(random.args(["--request-rate", "50"]))?.0.judge_lag("of random words");
        Ok(())
    }

    pub(super) fn images(&self) -> Result<()> {
        println!("\nGenerated images of 720 by 1280 pixels, one run");
        let simulator = Simulator::start(&self.program, self.cores, ENGINE)?;
        let mut load = self.command(&self.clients[0], &super::plain(simulator.port), 1000, 32, 8);
        load.args("--dataset-name random-mm --random-mm-bucket-config {(720,1280,1):1} --request-rate 50".split(' '));
        self.figures(&mut load)?.0.judge_lag("with an image");
        Ok(())
    }

    pub(super) fn agents_beside_aiperf(&self) -> Result<()> {
        let (program, sessions) = (install::aiperf()?, SESSIONS / 10);
        let (folder, scratch) = (tempfile::tempdir()?, tempfile::tempdir()?);
        corpus::write(folder.path(), sessions, 0.01)?;
        let requests = sessions * corpus::SESSION_REQUESTS;
        println!("\nAgent sessions beside AIPerf 0.13.0, one run: {sessions} GENERATED sessions, {requests} requests");
        let ours = |port| self.replay(port, folder.path(), "--max-concurrency 8");
        let theirs = |port| {
            let flags = format!(
                "profile --url http://127.0.0.1:{port} --model simulated --endpoint-type chat --streaming \
                 --custom-dataset-type weka_trace --num-sessions {sessions} --concurrency 8 --ui none \
                 --use-server-token-count --no-gpu-telemetry --no-server-metrics --artifact-dir out"
            );
            let mut command = Command::new(&program);
            command
                .args(flags.split(' '))
                .arg("--input-file")
                .arg(folder.path())
                .arg("--tokenizer")
                .arg(&self.tokenizer);
            // It would find the prompts of its first run again, where our client has no such cache.
            command
                .env("AIPERF_DATASET_MMAP_CACHE_ENABLED", "false")
                .env_remove("OPENAI_API_KEY")
                .current_dir(scratch.path());
            command
        };

        let simulator = Simulator::start(&self.program, self.cores, ENGINE)?;
        let (figures, our_usage) = self.figures(&mut ours(simulator.port))?;
        let their_usage = self.cores.measure(&mut theirs(simulator.port))?;
        let export: Value =
            serde_json::from_slice(&std::fs::read(scratch.path().join("out/profile_export_aiperf.json"))?)?;
        let counts = [Some(figures.completed.into()), export["request_count"]["avg"].as_f64()];
        ensure!(counts == [Some(requests.into()); 2], "the clients completed {counts:?} requests");

        let first = [first_request::time(self.cores, ours)?, first_request::time(self.cores, theirs)?];
        let rows = [("to the first request", first, 20.0), ("of CPU time", [our_usage.cpu, their_usage.cpu], 10.0)];
        for (what, [ours, theirs], goal) in rows {
            let ratio = theirs.div_duration_f64(ours);
            verdict(
                &format!("{ours:.2?} {what} against {theirs:.1?}: {ratio:.0} times less, of at least {goal}"),
                ratio >= goal,
            );
        }
        Ok(())
    }

    fn replay(&self, port: u16, corpus: &Path, flags: &str) -> Command {
        let mut command = self.command(&self.clients[0], &super::plain(port), 1000, 1, 1);
        command
            .args(["--dataset-name", "agent_trace", "--no-oversample", "--dataset-path"])
            .arg(corpus)
            .args(flags.split(' '));
        command
    }

    fn figures(&self, command: &mut Command) -> Result<(Figures, Usage)> {
        let folder = tempfile::tempdir()?;
        let result = folder.path().join("result.json");
        let usage =
            self.cores.measure(command.args(["--metric-percentiles", "99,100", "--result-filename"]).arg(&result))?;
        Ok((serde_json::from_slice(&std::fs::read(result)?)?, usage))
    }
}

impl Figures {
    fn judge_lag(&self, prompts: &str) {
        let Self { request_throughput, median_client_lag_ms, p99_client_lag_ms, p100_client_lag_ms, .. } = self;
        let tokens = self.total_input_tokens / f64::from(self.completed);
        let goal = format!(
            "prompts {prompts}, {tokens:.0} tokens at {request_throughput:.1}/s: a lag of {median_client_lag_ms:.1} ms, p99 \
             {p99_client_lag_ms:.1}, at most {p100_client_lag_ms:.1}, of under {LAG_WARNING_MS}"
        );
        verdict(&goal, *p100_client_lag_ms < LAG_WARNING_MS);
    }
}
