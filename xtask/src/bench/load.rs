//! The load client beside a peer and beside the floor. Each runs in turn on one core, with the simulator on another.

mod agents;
mod big_files;
mod corpus;
mod first_request;
mod floor;
mod process;

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use serde::Deserialize;

use self::process::{Cores, Simulator};
use crate::{image, install};

const INPUT_TOKENS: u32 = 32;

#[derive(clap::Args)]
#[command(next_help_heading = "Load")]
pub struct LoadArgs {
    /// A client with the flags of `vllm bench serve`, such as "vllm-rs bench serve"
    #[arg(long, value_name = "CMD")]
    peer: Option<String>,
    /// Measure only this case
    #[arg(long, value_enum)]
    case: Option<Case>,
    /// Each figure is the median of this many runs
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Case {
    Unpaced,
    Merged,
    Paced,
    Https,
    ManyStreams,
    FirstRequest,
    Agents,
    AgentsBesideAiperf,
    BigFiles,
    Images,
}

#[derive(Clone, Copy)]
struct Load {
    streams: u32,
    requests: u32,
    chunks: u32,
    ttft_ms: u32,
    itl_ms: f64,
    is_https: bool,
}

/// With no gap at all, the simulator lets the kernel put several events in a packet, which real engines do not.
const MERGED: Load = Load { streams: 64, requests: 1280, chunks: 1000, ttft_ms: 0, itl_ms: 0.0, is_https: false };
const UNPACED: Load = Load { itl_ms: 1e-6, ..MERGED };
const PACED: Load = Load { streams: 1024, requests: 2048, chunks: 100, ttft_ms: 200, itl_ms: 50.0, ..MERGED };
/// There are half as many streams, since the simulator also has to encrypt them.
const HTTPS: Load = Load { streams: 512, is_https: true, ..PACED };
/// The most CPU time that a paced load should take, against the floor with naps.
const FLOOR_GOAL: f64 = 1.2;
const MANY: Load = Load { streams: 10_000, requests: 10_000, chunks: 40, ttft_ms: 2000, itl_ms: 200.0, ..MERGED };

struct Client {
    name: &'static str,
    words: Vec<String>,
}

/// The part of a result file that is checked or shown.
#[derive(Deserialize)]
struct Figures {
    completed: u32,
    total_output_tokens: u64,
    mean_ttft_ms: f64,
    max_concurrent_requests: u32,
}

struct Sample {
    chunks_per_cpu_s: f64,
    kernel_share: f64,
    ttft_error_ms: f64,
    peak_mib: f64,
    peak_streams: u32,
}

struct Bench {
    program: PathBuf,
    tokenizer: PathBuf,
    /// Ours, and then any peer.
    clients: Vec<Client>,
    cores: Cores,
    rounds: u32,
}

pub fn run(args: LoadArgs) -> Result<()> {
    let program = image::static_client()?;
    let mut clients = vec![Client { name: "brixbench", words: vec![program.display().to_string(), "load".into()] }];
    if let Some(peer) = &args.peer {
        let words = shlex::split(peer).filter(|words| !words.is_empty()).context("--peer is not a command")?;
        clients.push(Client { name: "peer", words });
    }
    let bench = Bench { program, tokenizer: install::model()?, clients, cores: Cores::pick()?, rounds: args.rounds };
    println!(
        "\nThe load client, against the SIMULATED engine. Medians of {} rounds; CPU time includes start-up.",
        args.rounds
    );
    for case in Case::value_variants().iter().filter(|case| args.case.is_none_or(|only| only == **case)) {
        match case {
            Case::Unpaced => bench.streaming("Unpaced", UNPACED, 3.5)?,
            Case::Merged => bench.streaming("Unpaced, in merged packets", MERGED, 2.0)?,
            Case::Paced => bench.streaming("Paced", PACED, 1.8)?,
            Case::Https => bench.streaming("Paced, over HTTPS", HTTPS, 1.8)?,
            Case::ManyStreams => bench.many_streams()?,
            Case::FirstRequest => bench.first_request()?,
            Case::Agents => bench.agents()?,
            Case::AgentsBesideAiperf => bench.agents_beside_aiperf()?,
            Case::BigFiles => bench.big_files()?,
            Case::Images => bench.images()?,
        }
    }
    Ok(())
}

impl Bench {
    fn command(&self, client: &Client, url: &str, requests: u32, input_tokens: u32, output_tokens: u32) -> Command {
        let mut command = Command::new(&client.words[0]);
        let flags = format!(
            "--base-url {url} --backend openai-chat --endpoint /v1/chat/completions --model simulated \
             --num-prompts {requests} --random-input-len {input_tokens} --random-output-len {output_tokens} --disable-tqdm"
        );
        command.args(&client.words[1..]).args(flags.split(' ')).arg("--tokenizer").arg(&self.tokenizer);
        command.env("VLLM_NO_USAGE_STATS", "1").env("HF_HUB_OFFLINE", "1").env_remove("OPENAI_API_KEY");
        command
    }

    /// Fails unless every request and every token arrived.
    fn sample(&self, client: &Client, url: &str, load: Load) -> Result<Sample> {
        let dir = tempfile::tempdir()?;
        let mut command = self.command(client, url, load.requests, INPUT_TOKENS, load.chunks);
        command.args(load.is_https.then_some("--insecure"));
        command.args([
            "--max-concurrency",
            &load.streams.to_string(),
            "--save-result",
            "--result-filename",
            "result.json",
        ]);
        let usage = self.cores.measure(command.arg("--result-dir").arg(dir.path()))?;
        let figures: Figures = serde_json::from_slice(&std::fs::read(dir.path().join("result.json"))?)?;
        ensure!(
            (figures.completed, figures.total_output_tokens) == (load.requests, load.total_chunks()),
            "{} completed {} of {} requests, with {} tokens",
            client.name,
            figures.completed,
            load.requests,
            figures.total_output_tokens
        );
        Ok(Sample {
            chunks_per_cpu_s: load.total_chunks() as f64 / usage.cpu.as_secs_f64(),
            kernel_share: usage.kernel.div_duration_f64(usage.cpu),
            ttft_error_ms: figures.mean_ttft_ms - f64::from(load.ttft_ms),
            peak_mib: usage.peak_kib as f64 / 1024.0,
            peak_streams: figures.max_concurrent_requests,
        })
    }

    fn streaming(&self, title: &str, load: Load, goal: f64) -> Result<()> {
        let simulator = Simulator::start(&self.program, self.cores, load)?;
        let mut samples: Vec<Vec<Sample>> = self.clients.iter().map(|_| Vec::new()).collect();
        let url = plain(simulator.port).replace("http", if load.is_https { "https" } else { "http" });
        let mut floors = vec![("floor", Duration::ZERO, Vec::new()), ("floor with our naps", floor::NAP, Vec::new())];
        // They speak no TLS.
        floors.retain(|_| !load.is_https);
        for _ in 0..self.rounds {
            for (client, samples) in self.clients.iter().zip(&mut samples) {
                samples.push(self.sample(client, &url, load)?);
            }
            for (_, nap, rates) in &mut floors {
                let cpu = floor::discard(self.cores, simulator.port, load, *nap)?;
                rates.push(load.total_chunks() as f64 / cpu.as_secs_f64());
            }
        }
        let Load { streams, requests, chunks, ttft_ms, itl_ms, .. } = load;
        println!(
            "\n{title}: {streams} streams, {requests} requests of {chunks} chunks, TTFT {ttft_ms} ms, ITL {itl_ms} ms"
        );
        println!("{:<22}{:>18}{:>22}{:>18}{:>10}", "", "chunks/CPU-second", "range", "TTFT error, ms", "peak MiB");
        let mut medians = Vec::new();
        for (client, samples) in self.clients.iter().zip(&samples) {
            let rates: Vec<_> = samples.iter().map(|sample| sample.chunks_per_cpu_s).collect();
            let error = median(samples.iter().map(|sample| sample.ttft_error_ms));
            let memory = median(samples.iter().map(|sample| sample.peak_mib));
            // Unpaced, the simulator is saturated, and TTFT is its queue.
            let shown_error = if ttft_ms > 0 { format!("{error:.1}") } else { "-".into() };
            println!("{}{shown_error:>18}{memory:>10.0}", rate_columns(client.name, &rates));
            medians.push([median(rates), error, memory]);
        }
        for (name, _, rates) in &floors {
            println!("{}", rate_columns(name, rates));
        }
        if let [ours, peer] = medians[..] {
            let ratio = ours[0] / peer[0];
            verdict(&format!("{ratio:.2} times the peer's rate, of at least {goal}"), ratio >= goal);
            if ttft_ms > 0 {
                verdict("no greater TTFT error", ours[1] <= peer[1]);
                verdict("no more memory", ours[2] <= peer[2]);
            }
        }
        let kernel_share = median(samples[0].iter().map(|sample| sample.kernel_share));
        println!("  {:.0}% of our CPU time is the kernel's", 100.0 * kernel_share);
        for (name, nap, rates) in floors {
            let ratio = median(rates) / medians[0][0];
            let line =
                format!("{ratio:.2} times the CPU of the {name}, and {:.2} in the kernel alone", ratio * kernel_share);
            match ttft_ms > 0 && !nap.is_zero() {
                true => verdict(&format!("{line}; at most {FLOOR_GOAL} in all"), ratio <= FLOOR_GOAL),
                false => println!("  {line}"),
            }
        }
        Ok(())
    }

    fn many_streams(&self) -> Result<()> {
        let simulator = Simulator::start(&self.program, self.cores, MANY)?;
        // Start-up has a peak of its own, whose freed memory the first streams use, so both runs have many.
        let half = Load { streams: MANY.streams / 2, requests: MANY.requests / 2, ..MANY };
        let [half, all] = [half, MANY].map(|load| self.sample(&self.clients[0], &plain(simulator.port), load));
        let (half, all) = (half?, all?);
        let each_kib = (all.peak_mib - half.peak_mib) * 1024.0 / f64::from(MANY.streams / 2);
        println!(
            "\nMany streams, one run: {:.0} MiB at the peak, {each_kib:.1} KiB for each stream more",
            all.peak_mib
        );
        verdict(&format!("{} streams open at once, none failed", all.peak_streams), all.peak_streams == MANY.streams);
        Ok(())
    }

    fn first_request(&self) -> Result<()> {
        println!("\nFrom the start to the first request, for 1,000 prompts of 8,000 tokens");
        let mut medians = Vec::new();
        for client in &self.clients {
            let time = |_| first_request::time(self.cores, |port| self.command(client, &plain(port), 1000, 8000, 128));
            let times = (0..self.rounds).map(time).collect::<Result<Vec<_>>>()?;
            let seconds = median(times.iter().map(Duration::as_secs_f64));
            println!("{:<22}{seconds:>10.3} s", client.name);
            medians.push(seconds);
        }
        if let [ours, peer] = medians[..] {
            verdict("no later than the peer", ours <= peer);
        }
        Ok(())
    }
}

impl Load {
    fn total_chunks(self) -> u64 {
        u64::from(self.requests) * u64::from(self.chunks)
    }
}

fn plain(port: u16) -> String {
    format!("http://127.0.0.1:{port}")
}

fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[(values.len() - 1) / 2].midpoint(values[values.len() / 2])
}

fn rate_columns(name: &str, rates: &[f64]) -> String {
    let (low, high) = rates.iter().fold((f64::MAX, 0.0_f64), |(low, high), rate| (low.min(*rate), high.max(*rate)));
    format!("{name:<22}{:>18.0}{:>22}", median(rates.iter().copied()), format!("{low:.0} to {high:.0}"))
}

fn verdict(goal: &str, is_met: bool) {
    println!("  {goal}: {}", if is_met { "met" } else { "MISSED" });
}
