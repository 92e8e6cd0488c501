//! The flags of `brixbench sim`.

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use brixbench_model::Topology;

use crate::fault::FaultRule;

const EXAMPLES: &str = "\
Examples:
  brixbench sim --port 8000                              one modelled engine
  brixbench sim --port 8000 --ttft-ms 200 --itl-ms 50    fixed timing, whatever the load
  brixbench sim --port 8000 --fault cut:10 --fault 429:25";

/// Serve a simulated OpenAI-compatible engine
#[derive(Clone, Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct SimArgs {
    /// The address to listen on
    #[arg(long, default_value = "127.0.0.1")]
    pub host: String,
    /// The port to listen on; 0 picks a free one
    #[arg(long, default_value_t = 8000)]
    pub port: u16,
    /// Serve HTTPS with the certificates and the key in this PEM file
    #[arg(long, value_name = "FILE")]
    pub tls: Option<PathBuf>,
    /// The only model name to accept [default: the topology's, or else any]
    #[arg(long)]
    pub model: Option<String>,
    /// Replace the timing model: the first token comes after this long
    #[arg(long, value_name = "MS", value_parser = milliseconds)]
    pub ttft_ms: Option<Duration>,
    /// Replace the timing model: later tokens come this far apart; 0 is unpaced
    #[arg(long, value_name = "MS", value_parser = milliseconds)]
    pub itl_ms: Option<Duration>,
    /// Several engines behind a router, as `provenance.topology` in a summary.json
    #[arg(long, value_name = "JSON", value_parser = topology)]
    pub topology: Option<Topology>,
    /// Run the timing model this many times faster
    #[arg(long, value_name = "FACTOR", default_value_t = 1.0, value_parser = speedup)]
    pub speedup: f64,
    /// End after this long without a completion request, such as 30m
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    pub idle_exit: Option<Duration>,
    /// On SIGTERM, refuse new requests and let those in flight finish for this long; 0 aborts them, as in vLLM
    #[arg(long, value_name = "SECONDS", default_value = "0", value_parser = seconds)]
    pub shutdown_timeout: Duration,
    /// Spoil every Nth completion [default N: 1]. KIND is error (inside a 200), cut, stall, malformed, empty, an
    /// HTTP status such as 429, ignore-schema, leak (of a cancelled request), or a wrong answer to a probe: garble
    /// (under load only) or swap. Repeatable; the first that is due applies
    #[arg(long, value_name = "KIND[:N]")]
    pub fault: Vec<FaultRule>,
}

fn number_in(text: &str, range: RangeInclusive<f64>) -> Result<f64, String> {
    let number = text.parse().ok().filter(|number| range.contains(number));
    number.ok_or_else(|| format!("expected a number from {} to {}", range.start(), range.end()))
}

fn milliseconds(text: &str) -> Result<Duration, String> {
    Ok(Duration::from_secs_f64(number_in(text, 0.0..=3_600_000.0)? / 1e3))
}

fn seconds(text: &str) -> Result<Duration, String> {
    Ok(Duration::from_secs_f64(number_in(text, 0.0..=86_400.0)?))
}

fn speedup(text: &str) -> Result<f64, String> {
    number_in(text, 0.001..=1e6)
}

fn topology(text: &str) -> serde_json::Result<Topology> {
    serde_json::from_str(text)
}
