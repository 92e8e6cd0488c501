//! The load to send, under the flags and defaults of `vllm bench serve`. A workload's `vllmArgs` parse into this too.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use clap::{Parser, ValueEnum};
use serde::{Deserialize, Serialize};

/// Flags that are stored in `records.arrow`, so every field must keep its name and have a default.
#[derive(Clone, Debug, PartialEq, Parser, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", default)]
pub struct LoadOptions {
    /// The API to speak
    #[arg(long, value_enum, default_value_t = Backend::Openai)]
    pub backend: Backend,
    /// The server, such as http://127.0.0.1:8000; beats --host and --port
    #[arg(long)]
    pub base_url: Option<String>,
    #[arg(long, default_value = "127.0.0.1")]
    pub host: String,
    #[arg(long, default_value_t = 8000)]
    pub port: u16,
    #[arg(long, default_value = "/v1/completions")]
    pub endpoint: String,
    /// [default: the first of /v1/models]
    #[arg(long)]
    pub model: Option<String>,
    /// The name to put in requests, where it differs from --model
    #[arg(long)]
    pub served_model_name: Option<String>,
    /// A folder, a Hugging Face name, or `builtin` [default: the model's]
    #[arg(long)]
    pub tokenizer: Option<String>,
    /// Request headers
    #[arg(long, num_args = 1.., value_name = "KEY=VALUE")]
    pub header: Vec<String>,
    /// Sent as the `routing-strategy` header
    #[arg(long)]
    pub routing_strategy: Option<String>,

    #[arg(long, value_enum, default_value_t = Dataset::Random)]
    pub dataset_name: Dataset,
    #[arg(long)]
    pub dataset_path: Option<PathBuf>,
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u64).range(1..))]
    pub num_prompts: u64,
    #[arg(long, default_value_t = 0)]
    pub seed: u64,
    #[arg(long, default_value_t = 1024)]
    pub random_input_len: u32,
    #[arg(long, default_value_t = 128)]
    pub random_output_len: u32,
    #[arg(long, default_value_t = 0)]
    pub random_prefix_len: u32,
    #[arg(long, default_value_t = 256)]
    pub prefix_repetition_prefix_len: u32,
    #[arg(long, default_value_t = 256)]
    pub prefix_repetition_suffix_len: u32,
    #[arg(long, default_value_t = 10)]
    pub prefix_repetition_num_prefixes: u32,
    #[arg(long, default_value_t = 128)]
    pub prefix_repetition_output_len: u32,
    #[arg(long)]
    pub ignore_eos: bool,

    /// Requests per second; `inf` releases all at once
    #[arg(long, default_value = "inf")]
    pub request_rate: Rate,
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    pub max_concurrency: Option<u32>,
    /// Send for this many seconds, instead of --num-prompts requests
    #[arg(long, value_name = "SECONDS")]
    pub duration: Option<f64>,
    #[arg(long, default_value_t = 0)]
    pub num_warmups: u64,
    /// Wait up to this long for a first completion; 0 skips the check
    #[arg(long, default_value_t = 0)]
    pub ready_check_timeout_sec: u64,

    #[arg(long, value_delimiter = ',', default_value = "ttft,tpot,itl")]
    pub percentile_metrics: Vec<String>,
    #[arg(long, value_delimiter = ',', default_value = "99")]
    pub metric_percentiles: Vec<f64>,
    /// Limits in milliseconds that a good request meets, such as ttft:500 tpot:50
    #[arg(long, num_args = 1.., value_name = "METRIC:MS")]
    pub goodput: Vec<Limit>,
    /// The length of a timeslice
    #[arg(long, default_value_t = 1.0, value_name = "SECONDS")]
    pub slice_duration: f64,
    /// The share of requests that may fail before the result is invalid
    #[arg(long, default_value_t = 0.01)]
    pub max_error_rate: f64,
    #[arg(long)]
    pub label: Option<String>,
    #[arg(long)]
    pub save_result: bool,
    #[arg(long)]
    pub save_detailed: bool,
    #[arg(long)]
    pub result_dir: Option<PathBuf>,
    #[arg(long)]
    pub result_filename: Option<PathBuf>,
}

/// Flags of `vllm bench serve` that the native client refuses, and `kind: vllm-bench` passes on.
pub const VLLM_ONLY_FLAGS: &[&str] = &[];

impl Default for LoadOptions {
    fn default() -> Self {
        Self::parse_from(["load"])
    }
}

impl LoadOptions {
    /// Checks what one flag's type cannot.
    pub fn validate(&self) -> Result<(), InvalidOption> {
        Ok(())
    }

    /// The tokens in a typical prompt and reply.
    pub fn typical_lengths(&self) -> (u32, u32) {
        match self.dataset_name {
            Dataset::Random => (self.random_prefix_len + self.random_input_len, self.random_output_len),
            Dataset::PrefixRepetition => (
                self.prefix_repetition_prefix_len + self.prefix_repetition_suffix_len,
                self.prefix_repetition_output_len,
            ),
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("--{flag}: {reason}")]
pub struct InvalidOption {
    pub flag: &'static str,
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Backend {
    Openai,
    Vllm,
    OpenaiChat,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[value(rename_all = "snake_case")]
pub enum Dataset {
    Random,
    PrefixRepetition,
}

/// Positive, and possibly infinite, which JSON can only hold as text.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Rate(pub f64);

impl FromStr for Rate {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.parse().ok().filter(|rate| *rate > 0.0).map(Self).ok_or_else(|| "expected a number over 0, or inf".into())
    }
}

impl TryFrom<String> for Rate {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Rate> for String {
    fn from(rate: Rate) -> Self {
        rate.0.to_string()
    }
}

/// One goodput limit.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Limit {
    pub metric: LimitedMetric,
    pub ms: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LimitedMetric {
    Ttft,
    Tpot,
    E2el,
}

impl fmt::Display for LimitedMetric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Ttft => "ttft",
            Self::Tpot => "tpot",
            Self::E2el => "e2el",
        })
    }
}

impl FromStr for Limit {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse = || {
            let (metric, ms) = text.split_once(':')?;
            let ms = ms.trim().parse().ok().filter(|ms: &f64| ms.is_finite() && *ms >= 0.0)?;
            Some(Self { metric: ValueEnum::from_str(metric.trim(), true).ok()?, ms })
        };
        parse().ok_or_else(|| "expected ttft, tpot or e2el with a limit in milliseconds, such as tpot:250".into())
    }
}
