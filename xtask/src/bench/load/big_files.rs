//! How soon a week-long trace and a very long agent session start, and in how much memory.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::time::Instant;

use anyhow::Result;
use serde_json::json;

use super::agents::ENGINE;
use super::process::Simulator;
use super::{Bench, first_request, verdict};

/// The smaller of Azure's one-week traces has this many rows.
const ROWS: u64 = 16_800_000;
const WEEK_US: u64 = 7 * 86_400 * 1_000_000;
const SESSION_REQUESTS: u32 = 100_000;
/// A tenth of the work may take a little less than a tenth of the time.
const MOST_GROWTH: f64 = 13.0;

impl Bench {
    pub(super) fn big_files(&self) -> Result<()> {
        let folder = tempfile::tempdir()?;
        let (trace, session) = (folder.path().join("week.csv"), folder.path().join("session.jsonl"));
        let start = |path: &Path, flags: &str| -> Result<(f64, f64)> {
            let command = |port| {
                let mut command = self.command(&self.clients[0], &super::plain(port), 1, 1, 1);
                command.args(flags.split(' ')).arg("--dataset-path").arg(path);
                command
            };
            let simulator = Simulator::start(&self.program, self.cores, ENGINE)?;
            let peak_mb = self.cores.measure(&mut command(simulator.port))?.peak_kib as f64 * 1.024 / 1e3;
            Ok((first_request::time(self.cores, command)?.as_secs_f64(), peak_mb))
        };
        let judge_growth = |[tenth, whole]: [(f64, f64); 2]| {
            let (time, memory) = (whole.0 / tenth.0, whole.1 / tenth.1);
            let text = format!(
                "{time:.1} times the time and {memory:.1} times the memory of a tenth, of at most {MOST_GROWTH}"
            );
            verdict(&text, time.max(memory) <= MOST_GROWTH);
        };

        println!("\nA GENERATED trace of {ROWS} rows, with a window near its start, one run");
        let of_rows = |rows: u64| {
            write_trace(&trace, rows)?;
            start(&trace, "--dataset-name timed_trace --window 10m..11m --num-prompts 100")
        };
        let [tenth, (first_s, peak_mb)] = [of_rows(ROWS / 10)?, of_rows(ROWS)?];
        let reading = Instant::now();
        let megabytes = std::io::copy(&mut File::open(&trace)?, &mut std::io::sink())? / 1_000_000;
        println!("  only reading its {megabytes} MB takes {:.2?}", reading.elapsed());
        verdict(&format!("the first request after {first_s:.2} s, of at most 10"), first_s <= 10.0);
        verdict(&format!("{peak_mb:.0} MB at the peak, of at most 200"), peak_mb <= 200.0);
        judge_growth([tenth, (first_s, peak_mb)]);

        println!("\nOne GENERATED agent session of {SESSION_REQUESTS} requests, one run");
        let of_requests = |requests: u32| {
            write_session(&session, requests)?;
            start(&session, "--dataset-name agent_trace --max-concurrency 1 --duration 1")
        };
        let sizes @ [_, (first_s, peak_mb)] = [of_requests(SESSION_REQUESTS / 10)?, of_requests(SESSION_REQUESTS)?];
        println!("  the first request after {first_s:.2} s, and {peak_mb:.0} MB at the peak");
        judge_growth(sizes);
        Ok(())
    }
}

/// It has the columns and the form of times of Azure's traces.
fn write_trace(path: &Path, rows: u64) -> Result<()> {
    let mut file = BufWriter::new(File::create(path)?);
    writeln!(file, "TIMESTAMP,ContextTokens,GeneratedTokens")?;
    for row in 0..rows {
        let (seconds, micros) = (row * (WEEK_US / ROWS) / 1_000_000, row * (WEEK_US / ROWS) % 1_000_000);
        let [day, hour, minute, second] = [10 + seconds / 86_400, seconds / 3600 % 24, seconds / 60 % 60, seconds % 60];
        let (input, output) = (100 + row * 7919 % 4000, 1 + row * 104_729 % 60);
        writeln!(file, "2024-05-{day} {hour:02}:{minute:02}:{second:02}.{micros:06}+00:00,{input},{output}")?;
    }
    Ok(file.flush()?)
}

/// Its context grows for 20 turns, and then begins again from the system prompt.
fn write_session(path: &Path, requests: u32) -> Result<()> {
    let request = |number: u32| {
        let hashes = Vec::from_iter(std::iter::once(0).chain(1 + number / 20 * 20..=1 + number));
        json!({"t": 2 * number, "type": "s", "model": "m", "in": 64 * hashes.len(), "out": 8, "hash_ids": hashes, "api_time": 1})
    };
    let mut file = BufWriter::new(File::create(path)?);
    // One request at a time, since a child process starts out with its parent's peak of memory.
    write!(file, r#"{{"id": "long", "block_size": 64, "requests": [{}"#, request(0))?;
    (1..requests).try_for_each(|number| write!(file, ",{}", request(number)))?;
    writeln!(file, "]}}")?;
    Ok(file.flush()?)
}
