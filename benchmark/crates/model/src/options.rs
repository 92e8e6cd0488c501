//! The load to send, under the flags and defaults of `vllm bench serve`. A workload's `vllmArgs` parse into this too.

mod classes;
mod flags;
mod meaning;
mod validate;
mod values;

use std::path::PathBuf;

use brixbench_api::Api;
use clap::{Arg, Parser, value_parser};
use serde::{Deserialize, Serialize};

pub use self::classes::{LoadClass, displaced_by, is_shared_by_classes, split_class};
pub use self::flags::{OWN_FLAGS, VLLM_ONLY_FLAGS};

pub use self::validate::{InvalidOption, MAX_REQUESTS, MAX_SLICES, MAX_TOKENS};
pub use self::values::{
    Backend, Dataset, JsonObject, Limit, LimitedMetric, LoraAssignment, RampUp, RangeRatio, Rate, RatePoint,
    TokenizerMode,
};

// These are stored in `records.arrow`, so every field must keep its name and have a default.
#[derive(Clone, Debug, PartialEq, Parser, Serialize, Deserialize)]
#[command(mut_args(with_underscores), args_override_self = true, allow_negative_numbers = true)]
#[serde(rename_all = "kebab-case", default)]
pub struct LoadOptions {
    /// The API to speak
    #[arg(long, value_enum, default_value_t = Backend::Openai, help_heading = "Server")]
    pub backend: Backend,
    /// An older name of --backend; must equal it
    #[arg(long, value_enum, hide = true)]
    pub endpoint_type: Option<Backend>,
    /// The server, such as http://127.0.0.1:8000; beats --host and --port
    #[arg(long, help_heading = "Server")]
    pub base_url: Option<String>,
    /// The server's host
    #[arg(long, default_value = "127.0.0.1", help_heading = "Server")]
    pub host: String,
    /// The server's port
    #[arg(long, default_value_t = 8000, help_heading = "Server")]
    pub port: u16,
    /// The path to post to; each backend has its own default
    #[arg(long, default_value = Api::Completions.path(), help_heading = "Server")]
    #[arg(default_value_ifs(Api::ALL.map(|api| ("backend", api.backend(), api.path()))))]
    pub endpoint: String,
    /// The model to ask for [default: the first of /v1/models]
    #[arg(long, help_heading = "Server")]
    pub model: Option<String>,
    /// The name to put in requests, where it differs from --model
    #[arg(long, help_heading = "Server")]
    pub served_model_name: Option<String>,
    /// Request headers
    #[arg(long, num_args = 1.., value_name = "KEY=VALUE", help_heading = "Server")]
    pub header: Vec<String>,
    /// Sent as the `routing-strategy` header
    #[arg(long, help_heading = "Server")]
    pub routing_strategy: Option<String>,
    /// A header that names each conversation, or each agent of a session, to the router
    #[arg(long, value_name = "NAME", help_heading = "Server")]
    pub session_header: Option<String>,
    /// A header that names the agent that started a child agent
    #[arg(long, value_name = "NAME", help_heading = "Server")]
    pub parent_session_header: Option<String>,
    /// Begins each `x-request-id` [default: bench-<random>-]
    #[arg(long, help_heading = "Server")]
    pub request_id_prefix: Option<String>,
    /// Accept any TLS certificate
    #[arg(long, help_heading = "Server")]
    pub insecure: bool,
    /// Acknowledge each reply's packets at once, for servers that hold tokens back until then (Linux only)
    #[arg(long, help_heading = "Server")]
    pub quick_ack: bool,
    /// Open a new connection for each request, so that a Service, which picks a pod for each, spreads the load
    #[arg(long, help_heading = "Server")]
    pub connection_per_request: bool,
    /// Wait up to this long for a first completion; 0 skips the check
    #[arg(long, default_value_t = 0, value_name = "SECONDS", help_heading = "Server")]
    pub ready_check_timeout_sec: u64,
    /// Fail a request that goes this long without a token
    #[arg(long, default_value_t = 600.0, value_name = "SECONDS", help_heading = "Server")]
    pub stall_timeout_sec: f64,
    /// Fail a request that takes this long in all
    #[arg(long, default_value_t = 21600.0, value_name = "SECONDS", help_heading = "Server")]
    pub request_timeout_sec: f64,

    /// Where the prompts come from
    #[arg(long, value_enum, default_value_t = Dataset::Random, help_heading = "Prompts")]
    pub dataset_name: Dataset,
    /// The file of a sharegpt, custom, timed_trace or requests dataset; for agent_trace, a file or a folder
    #[arg(long, help_heading = "Prompts")]
    pub dataset_path: Option<PathBuf>,
    /// A folder, a tokenizer.json, a Hugging Face name, or `builtin` [default: the model's]
    #[arg(long, help_heading = "Prompts")]
    pub tokenizer: Option<String>,
    /// Has no effect: no code of a model is ever run
    #[arg(long, hide = true)]
    pub trust_remote_code: bool,
    /// Has no effect: both modes read tokenizer.json
    #[arg(long, value_enum, hide = true)]
    pub tokenizer_mode: Option<TokenizerMode>,
    /// Fixes lengths, order and arrival times
    #[arg(long, default_value_t = 0, help_heading = "Prompts")]
    pub seed: u64,
    /// Beats --random-input-len
    #[arg(long, help_heading = "Prompts")]
    pub input_len: Option<u32>,
    /// Beats the dataset's own output length flag
    #[arg(long, help_heading = "Prompts")]
    pub output_len: Option<u32>,
    /// Tokens in a random prompt
    #[arg(long, default_value_t = 1024, help_heading = "Prompts")]
    pub random_input_len: u32,
    /// Tokens in the reply to one
    #[arg(long, default_value_t = 128, help_heading = "Prompts")]
    pub random_output_len: u32,
    /// Tokens that every prompt begins with, on top of its input length
    #[arg(long, default_value_t = 0, help_heading = "Prompts")]
    pub random_prefix_len: u32,
    /// Lengths are uniform within this share of their mean; 0 fixes them
    #[arg(long, default_value = "0", help_heading = "Prompts")]
    pub random_range_ratio: RangeRatio,
    /// Tokens in each shared prefix
    #[arg(long, default_value_t = 256, help_heading = "Prompts")]
    pub prefix_repetition_prefix_len: u32,
    /// Tokens of a prompt's own, after its prefix
    #[arg(long, default_value_t = 256, help_heading = "Prompts")]
    pub prefix_repetition_suffix_len: u32,
    /// How many different prefixes there are
    #[arg(long, default_value_t = 10, help_heading = "Prompts")]
    pub prefix_repetition_num_prefixes: u32,
    /// Tokens in the reply to such a prompt
    #[arg(long, default_value_t = 128, help_heading = "Prompts")]
    pub prefix_repetition_output_len: u32,
    /// Tokens in the reply to a sharegpt prompt [default: the length of the recorded reply]
    #[arg(long, help_heading = "Prompts")]
    pub sharegpt_output_len: Option<u32>,
    /// -1 takes each line's `output_tokens`
    #[arg(long, default_value_t = 256, help_heading = "Prompts")]
    pub custom_output_len: i64,
    /// The most tokens in the reply to a recorded request [default: each recorded request's own limit]
    #[arg(long, help_heading = "Prompts")]
    pub requests_output_len: Option<u32>,
    /// Send custom prompts to a completions endpoint as they are written
    #[arg(long, help_heading = "Prompts")]
    pub skip_chat_template: bool,
    /// Send a short file once, instead of repeating it up to --num-prompts
    #[arg(long, help_heading = "Prompts")]
    pub no_oversample: bool,
    /// Keep the dataset's order
    #[arg(long, help_heading = "Prompts")]
    pub disable_shuffle: bool,

    /// The tokens that one hash id stands for; 512 in Mooncake's traces
    #[arg(long, default_value_t = 16, value_name = "TOKENS", help_heading = "Traces")]
    pub timed_trace_chunk_hash_size: u32,
    /// Seconds per unit of timestamp; 0.001 in Mooncake's traces
    #[arg(long, default_value_t = 1.0, value_name = "SECONDS", help_heading = "Traces")]
    pub timed_trace_sec_multiplier: f64,
    /// The trace's column of times
    #[arg(long, default_value = "timestamp", value_name = "KEY", help_heading = "Traces")]
    pub timed_trace_label_timestamp: String,
    /// Its column of prompt lengths
    #[arg(long, default_value = "input_length", value_name = "KEY", help_heading = "Traces")]
    pub timed_trace_label_input_length: String,
    /// Its column of reply lengths
    #[arg(long, default_value = "output_length", value_name = "KEY", help_heading = "Traces")]
    pub timed_trace_label_output_length: String,
    /// Its column of the prompts' block hashes
    #[arg(long, default_value = "hash_ids", value_name = "KEY", help_heading = "Traces")]
    pub timed_trace_label_hash_ids: String,
    /// Send at the trace's own times, which is the default
    #[arg(long, conflicts_with = "no_self_timed", help_heading = "Traces")]
    pub self_timed: bool,
    /// Send the trace's requests at --request-rate
    #[arg(long, help_heading = "Traces")]
    pub no_self_timed: bool,
    /// Multiplies the times and pauses of requests and agent_trace; 0.5 replays them twice as fast
    #[arg(long, default_value_t = 1.0, value_name = "FACTOR", help_heading = "Traces")]
    pub time_scale: f64,

    /// Shorten each longer gap between an agent session's requests to this
    #[arg(long, value_name = "SECONDS", help_heading = "Agent sessions")]
    pub max_idle_sec: Option<f64>,
    /// Start each slot's first session at a random share of its length, such as 0.25,0.75
    #[arg(long, value_delimiter = ',', value_name = "LOW,HIGH", help_heading = "Agent sessions")]
    pub session_start: Vec<f64>,
    /// The main agent's turns in a session that is generated, as they are without --dataset-path
    #[arg(long, default_value_t = 12, value_name = "TURNS", help_heading = "Agent sessions")]
    pub agent_turns: u32,
    /// The system prompt and tools, which a session's agents share
    #[arg(long, default_value_t = 2048, value_name = "TOKENS", help_heading = "Agent sessions")]
    pub agent_system_len: u32,
    /// An agent's first message, on average
    #[arg(long, default_value_t = 1024, value_name = "TOKENS", help_heading = "Agent sessions")]
    pub agent_input_len: u32,
    /// What each turn adds to the history besides the last reply, on average
    #[arg(long, default_value_t = 1024, value_name = "TOKENS", help_heading = "Agent sessions")]
    pub agent_growth_len: u32,
    /// A reply, on average
    #[arg(long, default_value_t = 256, value_name = "TOKENS", help_heading = "Agent sessions")]
    pub agent_output_len: u32,
    /// The pause after a reply, on average
    #[arg(long, default_value_t = 1000.0, value_name = "MS", help_heading = "Agent sessions")]
    pub agent_think_ms: f64,
    /// The child agents in a session
    #[arg(long, default_value_t = 2, value_name = "COUNT", help_heading = "Agent sessions")]
    pub agent_children: u32,
    /// The turns of each child agent
    #[arg(long, default_value_t = 4, value_name = "TURNS", help_heading = "Agent sessions")]
    pub agent_child_turns: u32,

    /// Make each arrival a conversation, whose every turn sends the history so far
    #[arg(long, help_heading = "Conversations")]
    pub multi_turn: bool,
    /// Turns in a conversation; for sharegpt, the most
    #[arg(long, default_value_t = 3, value_name = "TURNS", help_heading = "Conversations")]
    pub multi_turn_num_turns: u32,
    /// Think time between a reply and the next turn
    #[arg(long, default_value_t = 0.0, value_name = "MS", help_heading = "Conversations")]
    pub multi_turn_delay_ms: f64,
    /// New tokens in each later turn; 0 means as many as in the first
    #[arg(long, default_value_t = 0, value_name = "TOKENS", help_heading = "Conversations")]
    pub per_turn_input_len: u32,

    /// How many requests to send, or conversations or sessions where there are such
    #[arg(long, default_value_t = 1000, value_parser = value_parser!(u64).range(1..), help_heading = "Arrivals")]
    pub num_prompts: u64,
    /// Send for this many seconds, instead of --num-prompts requests
    #[arg(long, value_name = "SECONDS", help_heading = "Arrivals")]
    pub duration: Option<f64>,
    /// Requests per second; `inf` releases all at once
    #[arg(long, default_value = "inf", help_heading = "Arrivals")]
    pub request_rate: Rate,
    /// Rates at times, joined by straight lines, such as 0s:2,60s:20,120s:2; the load ends at the last
    #[arg(long, value_delimiter = ',', value_name = "TIME:RATE", help_heading = "Arrivals")]
    pub rate_schedule: Vec<RatePoint>,
    /// The gamma shape of the gaps: 1 is Poisson, less is burstier, `inf` is even
    #[arg(long, default_value = "1", help_heading = "Arrivals")]
    pub burstiness: Rate,
    /// The most requests in flight; the others wait their turn [default: no limit]
    #[arg(long, value_parser = value_parser!(u32).range(1..), help_heading = "Arrivals")]
    pub max_concurrency: Option<u32>,
    /// Move the rate from --ramp-up-start-rps to --ramp-up-end-rps over the run
    #[arg(long, value_enum, help_heading = "Arrivals")]
    pub ramp_up_strategy: Option<RampUp>,
    /// Requests per second at the start of a ramp
    #[arg(long, value_name = "RATE", help_heading = "Arrivals")]
    pub ramp_up_start_rps: Option<f64>,
    /// Requests per second at its end
    #[arg(long, value_name = "RATE", help_heading = "Arrivals")]
    pub ramp_up_end_rps: Option<f64>,
    /// Unmeasured requests to send first
    #[arg(long, default_value_t = 0, help_heading = "Arrivals")]
    pub num_warmups: u64,

    /// Generate the whole output length; always on for random, timed_trace and agent_trace
    #[arg(long, help_heading = "Sampling")]
    pub ignore_eos: bool,
    /// Sent with each request, as are the options below; unset, the server's default applies
    #[arg(long, help_heading = "Sampling")]
    pub temperature: Option<f64>,
    #[arg(long, help_heading = "Sampling")]
    pub top_p: Option<f64>,
    #[arg(long, help_heading = "Sampling")]
    pub top_k: Option<i64>,
    #[arg(long, help_heading = "Sampling")]
    pub min_p: Option<f64>,
    #[arg(long, help_heading = "Sampling")]
    pub frequency_penalty: Option<f64>,
    #[arg(long, help_heading = "Sampling")]
    pub presence_penalty: Option<f64>,
    #[arg(long, help_heading = "Sampling")]
    pub repetition_penalty: Option<f64>,
    /// Log probabilities per token to ask a completions endpoint for
    #[arg(long, help_heading = "Sampling")]
    pub logprobs: Option<u32>,
    /// Keys to add to each request's body; they beat the flags
    #[arg(long, value_name = "JSON", value_parser = values::json_object, help_heading = "Sampling")]
    pub extra_body: Option<JsonObject>,
    /// Arguments for the server's chat template, such as {"enable_thinking": false}
    #[arg(long, value_name = "JSON", value_parser = values::json_object, help_heading = "Sampling")]
    pub chat_template_kwargs: Option<JsonObject>,
    /// Adapters to name in requests instead of the model
    #[arg(long, num_args = 1.., value_name = "NAME", help_heading = "Sampling")]
    pub lora_modules: Vec<String>,
    /// How a request gets one of those adapters
    #[arg(long, value_enum, default_value_t = LoraAssignment::Random, help_heading = "Sampling")]
    pub lora_assignment: LoraAssignment,

    /// Further latencies to report, such as client_queue_time; TTFT, TPOT, ITL and E2EL always are
    #[arg(long, value_delimiter = ',', default_value = "ttft,tpot,itl", help_heading = "Results")]
    pub percentile_metrics: Vec<String>,
    /// The percentiles to report, such as 50,99,99.9
    #[arg(long, value_delimiter = ',', default_value = "99", help_heading = "Results")]
    pub metric_percentiles: Vec<f64>,
    /// Limits in milliseconds that a good request meets, such as ttft:500 tpot:50
    #[arg(long, num_args = 1.., value_name = "METRIC:MS", help_heading = "Results")]
    pub goodput: Vec<Limit>,
    /// The length of a timeslice
    #[arg(long, default_value_t = 1.0, value_name = "SECONDS", help_heading = "Results")]
    pub slice_duration: f64,
    /// The share of requests that may fail before the result is invalid
    #[arg(long, default_value_t = 0.01, help_heading = "Results")]
    pub max_error_rate: f64,
    /// The share of requests that carry a code word and ask for it back, to catch wrong answers
    #[arg(long, value_name = "SHARE", default_value_t = 0.0, help_heading = "Results")]
    pub answer_probes: f64,
    /// Begins the result file's name [default: the backend]
    #[arg(long, help_heading = "Results")]
    pub label: Option<String>,
    /// Keys to add to the result file
    #[arg(long, num_args = 1.., value_name = "KEY=VALUE", help_heading = "Results")]
    pub metadata: Vec<String>,
    /// Write the result file
    #[arg(long, help_heading = "Results")]
    pub save_result: bool,
    /// Put each request's lengths, times, text and error in the result file
    #[arg(long, help_heading = "Results")]
    pub save_detailed: bool,
    /// Add the result to its file as one line
    #[arg(long, help_heading = "Results")]
    pub append_result: bool,
    /// The folder of the result file
    #[arg(long, help_heading = "Results")]
    pub result_dir: Option<PathBuf>,
    /// The name of the result file
    #[arg(long, help_heading = "Results")]
    pub result_filename: Option<PathBuf>,
    /// Show no progress
    #[arg(long, help_heading = "Results")]
    pub disable_tqdm: bool,

    /// Where there are any, they are the load, and the options above only say what they share.
    #[arg(skip)]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub classes: Vec<LoadClass>,
}

/// vLLM takes `--metric_percentiles` for `--metric-percentiles`, and an argument's id is just that spelling.
fn with_underscores(arg: Arg) -> Arg {
    let id = arg.get_id().clone();
    if id.as_str().contains('_') { arg.alias(id) } else { arg }
}

impl Default for LoadOptions {
    fn default() -> Self {
        Self::parse_from(["load"])
    }
}
