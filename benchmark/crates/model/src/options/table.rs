//! Every load option, under the flag and default of `vllm bench serve`. A workload's `vllmArgs` parse into these too.

use std::path::PathBuf;
use std::sync::LazyLock;

use brixbench_api::Api;
use clap::{Arg, Parser, value_parser};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::property::{Property, Property::*, When, When::*};
use super::recording::{Field, FieldPath, TimeUnit, Window};
use super::values::{Dataset::*, *};

/// A row gives an option's help, field, type and default, any further arguments to clap, and its properties.
macro_rules! load_options {
    ($($heading:literal { $(
        $(#[$($doc:tt)*])* $field:ident: $type:ty $(= $default:expr)?, $(($($arg:tt)*),)? [$($property:expr),*];
    )* })*) => {
        // These are stored in `records.arrow`, so every field must keep its name and have a default.
        #[derive(Clone, Debug, PartialEq, Parser, Serialize, Deserialize)]
        #[command(mut_args(with_underscores), args_override_self = true, allow_negative_numbers = true)]
        #[serde(rename_all = "kebab-case", default)]
        pub struct LoadOptions {
            $($($(#[$($doc)*])* #[arg(long, help_heading = $heading, $(default_value_t = $default,)? $($($arg)*)?)]
            pub $field: $type,)*)*
            /// Where there are any, they are the load, and the other options only say what they share.
            #[arg(skip)]
            #[serde(skip_serializing_if = "Vec::is_empty")]
            pub classes: Vec<LoadClass>,
        }

        const ROWS: &[(&str, &[Property])] = &[$($((stringify!($field), &[$($property),*]),)*)*];

        impl LoadOptions {
            /// Gives a class's options, with those that are [`Shared`] taken from the whole load.
            pub(crate) fn within(&self, whole: &Self) -> Self {
                let source = |properties: &[Property]| if properties.contains(&Shared) { whole } else { self };
                Self { $($($field: Clone::clone(&source(&[$($property),*]).$field),)*)* classes: Vec::new() }
            }
        }
    };
}

const RANDOM: When = Datasets(&[Random, RandomMm, RandomRerank]);
const IMAGES: When = Datasets(&[RandomMm]);
const RECORDINGS: When = Datasets(&[TimedTrace, Requests]);
const PREFIXES: When = Datasets(&[PrefixRepetition]);
const TRACE: When = Datasets(&[TimedTrace]);
const REQUESTS: When = Datasets(&[Requests]);
const AGENTS: When = Datasets(&[AgentTrace]);

load_options! {
    "Server" {
        /// The API to speak
        backend: Backend = Backend::Openai, (value_enum), [Stated(Always), Replaces(&["endpoint", "endpoint-type"])];
        /// An older name of --backend; must equal it
        endpoint_type: Option<Backend>, (value_enum, hide = true),
            [NotLoad, Emulated, Replaces(&["backend", "endpoint"])];
        /// The server, such as http://127.0.0.1:8000. It overrides --host and --port
        base_url: Option<String>, [NotLoad, SetByHarness, Shared, Secret];
        /// The server's host
        host: String, (default_value = "127.0.0.1"), [NotLoad, SetByHarness, Shared];
        /// The server's port
        port: u16 = 8000, [NotLoad, SetByHarness, Shared];
        /// The path to post to; each backend has its own default
        endpoint: String, (default_value = Api::Completions.path(),
            default_value_ifs(Api::ALL.map(|api| ("backend", api.backend(), api.path())))), [NotLoad, Secret];
        /// The model to ask for [default: the first of /v1/models]
        model: Option<String>, [IfClassDiffers];
        /// The name to put in requests, where it differs from --model
        served_model_name: Option<String>, [IfClassDiffers];
        /// Request headers
        header: Vec<String>, (num_args = 1.., value_name = "KEY=VALUE"), [Secret, SamePrompts];
        /// Sent as the `routing-strategy` header
        routing_strategy: Option<String>, [NotLoad, Emulated];
        /// A header that names each conversation, or each agent of a session, to the router
        session_header: Option<String>, (value_name = "NAME"), [NotLoad, NativeOnly];
        /// A header that names the agent that started a child agent
        parent_session_header: Option<String>, (value_name = "NAME"), [NotLoad, NativeOnly, Needs(AGENTS)];
        /// The start of each `x-request-id` header [default: bench-<random>-]
        request_id_prefix: Option<String>, [NotLoad, Secret];
        /// Accept any TLS certificate
        insecure: bool, [NotLoad, Shared];
        /// Acknowledge each reply's packets at once, since some servers hold tokens back until then [default: true on
        /// Linux, which it needs]
        quick_ack: Option<bool>, (num_args = 0..=1, default_missing_value = "true", value_name = "BOOL"), [NativeOnly];
        /// Open a new connection for each request, so that a Service, which picks a pod for each, spreads the load
        connection_per_request: bool, [Emulated];
        /// Ask for each reply in one piece. It then has no TTFT, TPOT or ITL
        disable_stream: bool, [NativeOnly];
        /// The share of requests that disconnect before their reply has ended
        cancel_rate: f64 = 0.0, (value_name = "SHARE"), [NativeOnly, SamePrompts, Between(0.0, 1.0)];
        /// How long after it was sent such a request disconnects [default: half of them within 20 ms, and the others
        /// after a random number of tokens]
        cancel_after_ms: Option<f64>, (value_name = "MS"), [NativeOnly, SamePrompts, Between(0.0, 1e9)];
        /// Wait up to this long for a first completion; 0 skips the check
        ready_check_timeout_sec: u64 = 0, (value_name = "SECONDS"), [NotLoad, Shared];
        /// Fail a request that goes this long without a token
        stall_timeout_sec: f64 = 600.0, (value_name = "SECONDS"), [NativeOnly, SamePrompts];
        /// Fail a request that takes this long in all
        request_timeout_sec: f64 = 21600.0, (value_name = "SECONDS"), [NativeOnly, SamePrompts];
    }
    "Prompts" {
        /// Where the prompts come from
        dataset_name: Dataset = Dataset::Random, (value_enum), [Stated(Always), Replaces(&["dataset-path"])];
        /// The file of a dataset, which may be compressed; for timed_trace, requests and agent_trace also a folder
        dataset_path: Option<PathBuf>, [Needs(Datasets(&[Sharegpt, Custom, TimedTrace, Requests, AgentTrace]))];
        /// A folder, a tokenizer.json, a Hugging Face name, or `builtin` [default: the model's]
        tokenizer: Option<String>, [NotLoad, Shared];
        /// Has no effect: no code of a model is ever run
        trust_remote_code: bool, (hide = true), [NotLoad];
        /// Has no effect: both modes read tokenizer.json
        tokenizer_mode: Option<TokenizerMode>, (value_enum, hide = true), [AsWritten];
        /// Fixes lengths, order and arrival times
        seed: u64 = 0, [Stated(Always), SetByHarness, Volume];
        /// Overrides --random-input-len
        input_len: Option<u32>, [Tokens(0)];
        /// Overrides the dataset's own output length flag
        output_len: Option<u32>, [Tokens(1)];
        /// Tokens in a random prompt
        random_input_len: u32 = 1024, [Stated(RANDOM), Tokens(0)];
        /// Tokens in the reply to a random prompt
        random_output_len: u32 = 128, [Stated(RANDOM), Tokens(1)];
        /// Tokens that every prompt begins with, on top of its input length
        random_prefix_len: u32 = 0, [Stated(RANDOM), Tokens(0)];
        /// Lengths are uniform within this share of their mean; 0 fixes them
        random_range_ratio: RangeRatio, (default_value = "0"), [Stated(RANDOM)];
        /// The texts to embed, or the documents to rank, in one request. --num-prompts counts those
        random_batch_size: u32 = 1, (value_name = "COUNT"), [PassedOn, Needs(Pooling), Needs(RANDOM), Between(1.0, 1e4)];
        /// The images in a request of random-mm
        random_mm_base_items_per_request: u32 = 1, (value_name = "COUNT"), [PassedOn, Needs(IMAGES), Between(0.0, 255.0)];
        /// The number of images is uniform within this share of its mean
        random_mm_num_mm_items_range_ratio: f64 = 0.0, (value_name = "SHARE"), [PassedOn, Needs(IMAGES), Between(0.0, 1.0)];
        /// The most images in a request, such as {"image": 3}
        random_mm_limit_mm_per_prompt: Option<JsonObject>, (value_name = "JSON", value_parser = json_object),
            [PassedOn, Needs(IMAGES)];
        /// The weight of each size of image, by (height, width, 1)
        random_mm_bucket_config: ImageSizes,
            (default_value = "{(256, 256, 1): 0.5, (720, 1280, 1): 0.5}", value_name = "SIZES"), [PassedOn, Needs(IMAGES)];
        /// Tokens in each shared prefix
        prefix_repetition_prefix_len: u32 = 256, [Stated(PREFIXES), Tokens(1)];
        /// Tokens of a prompt's own, after its prefix
        prefix_repetition_suffix_len: u32 = 256, [Stated(PREFIXES), Tokens(0)];
        /// How many different prefixes there are
        prefix_repetition_num_prefixes: u32 = 10, [Stated(PREFIXES), Tokens(1)];
        /// Tokens in the reply to a prefix_repetition prompt
        prefix_repetition_output_len: u32 = 128, [Stated(PREFIXES), Tokens(1)];
        /// Tokens in the reply to a sharegpt prompt [default: the length of the recorded reply]
        sharegpt_output_len: Option<u32>, [IfChanged(Datasets(&[Sharegpt])), Tokens(1)];
        /// Tokens in the reply to a custom prompt; -1 takes each line's `output_tokens`
        custom_output_len: i64 = 256, [Stated(Datasets(&[Custom]))];
        /// The most tokens in the reply to a recorded request [default: each recorded request's own limit]
        requests_output_len: Option<u32>, [IfChanged(REQUESTS), NativeOnly, Tokens(1)];
        /// Send custom prompts to a completions endpoint as they are written
        skip_chat_template: bool, [AsWrittenForVllm];
        /// Send a short file once, instead of repeating it up to --num-prompts
        no_oversample: bool, [];
        /// Keep the dataset's order
        disable_shuffle: bool, [];
    }
    "Logs and traces" {
        /// The tokens that one hash id stands for; 512 in Mooncake's traces
        timed_trace_chunk_hash_size: u32 = 16, (value_name = "TOKENS"), [Stated(TRACE), IfChanged(REQUESTS), Tokens(1)];
        /// Seconds per unit of timestamp; 0.001 in Mooncake's traces
        timed_trace_sec_multiplier: f64 = 1.0, (value_name = "SECONDS"), [Stated(TRACE)];
        /// The trace's column of times
        timed_trace_label_timestamp: String, (default_value = "timestamp", value_name = "KEY"), [Stated(TRACE)];
        /// The trace's column of prompt lengths
        timed_trace_label_input_length: String, (default_value = "input_length", value_name = "KEY"), [Stated(TRACE)];
        /// The trace's column of reply lengths
        timed_trace_label_output_length: String, (default_value = "output_length", value_name = "KEY"), [Stated(TRACE)];
        /// The trace's column of the prompts' block hashes
        timed_trace_label_hash_ids: String, (default_value = "hash_ids", value_name = "KEY"),
            [Stated(TRACE), IfChanged(REQUESTS)];
        /// Send at the trace's own times, which is the default
        self_timed: bool, (conflicts_with = "no_self_timed"), [NotLoad, Needs(RECORDINGS)];
        /// Send the trace's requests at --request-rate
        no_self_timed: bool, [Needs(RECORDINGS)];
        /// Multiplies a recording's times and pauses; 0.5 replays them twice as fast
        time_scale: f64 = 1.0, (value_name = "FACTOR"),
            [NativeOnly, Needs(Datasets(&[TimedTrace, Requests, AgentTrace])), Between(0.0, 1e6)];
        /// The unit of times that are numbers [default: that in which they count from 1970; or else ms for requests,
        /// and s for timed_trace]
        time_unit: Option<TimeUnit>, (value_enum), [NativeOnly, Needs(RECORDINGS)];
        /// The part to send: times of day such as 09:00..10:00, offsets such as 2h..3h, or the busiest stretch, such as
        /// peak:15m
        window: Option<Window>, [NativeOnly, Needs(RECORDINGS)];
        /// Send this many times the recorded arrivals, with the same bursts and think times
        traffic_scale: f64 = 1.0, (value_name = "FACTOR"),
            [NativeOnly, SamePrompts, Volume, Needs(RECORDINGS), Between(0.001, 1e4)];
        /// Where a log keeps its time, body, route, session, class, output-length or cancel-after, such as
        /// time=request.received
        field: Vec<FieldPath>, (num_args = 1.., value_name = "NAME=PATH"), [NativeOnly, Needs(REQUESTS)];
        /// Ask for another model than a log names; * stands for all its names
        rename_model: Vec<String>, (num_args = 1.., value_name = "FROM=TO"), [NativeOnly, SamePrompts, Needs(REQUESTS)];
        /// The share of a file's rows that may be left out because they cannot be sent
        max_left_out: f64 = 0.01, (value_name = "SHARE"), [NotLoad, Emulated, Between(0.0, 1.0)];
    }
    "Agent sessions" {
        /// Shorten each longer gap between an agent session's requests to this
        max_idle_sec: Option<f64>, (value_name = "SECONDS"), [NativeOnly, Needs(AGENTS)];
        /// Start each slot's first session at a random share of its length, such as 0.25,0.75
        session_start: Vec<f64>, (value_delimiter = ',', value_name = "LOW,HIGH"), [NativeOnly, Needs(AGENTS)];
        /// The main agent's turns in a session that is generated, as they are without --dataset-path
        agent_turns: u32 = 12, (value_name = "TURNS"),
            [Stated(Generated), NativeOnly, Needs(Generated), Between(1.0, 1e3)];
        /// Tokens of system prompt and tools, which a session's agents share
        agent_system_len: u32 = 2048, (value_name = "TOKENS"),
            [Stated(Generated), NativeOnly, Tokens(0), Needs(Generated)];
        /// Tokens in an agent's first message, on average
        agent_input_len: u32 = 1024, (value_name = "TOKENS"), [Stated(Generated), NativeOnly, Tokens(1)];
        /// Tokens that each turn adds to the history besides the last reply, on average
        agent_growth_len: u32 = 1024, (value_name = "TOKENS"),
            [Stated(Generated), NativeOnly, Tokens(1), Needs(Generated)];
        /// Tokens in an agent's reply, on average
        agent_output_len: u32 = 256, (value_name = "TOKENS"), [Stated(Generated), NativeOnly, Tokens(1)];
        /// The pause after a reply, on average
        agent_think_ms: f64 = 1000.0, (value_name = "MS"), [Stated(Generated), NativeOnly, Needs(Generated)];
        /// The child agents in a session
        agent_children: u32 = 2, (value_name = "COUNT"),
            [Stated(Generated), NativeOnly, Needs(Generated), Between(0.0, 1e3)];
        /// The turns of each child agent
        agent_child_turns: u32 = 4, (value_name = "TURNS"),
            [Stated(Generated), NativeOnly, Needs(Generated), Between(1.0, 1e3)];
    }
    "Conversations" {
        /// Make each arrival a conversation, whose every turn sends the history so far
        multi_turn: bool, [NativeOnly, Needs(Generating), Needs(Datasets(&[Random, PrefixRepetition, Sharegpt]))];
        /// Turns in a conversation; for sharegpt, the most
        multi_turn_num_turns: u32 = 3, (value_name = "TURNS"),
            [Stated(MultiTurn), NativeOnly, Needs(MultiTurn), Between(1.0, 1e3)];
        /// Think time between a reply and the next turn
        multi_turn_delay_ms: f64 = 0.0, (value_name = "MS"), [Stated(MultiTurn), NativeOnly, Needs(MultiTurn)];
        /// New tokens in each later turn; 0 means as many as in the first
        per_turn_input_len: u32 = 0, (value_name = "TOKENS"),
            [Stated(MultiTurn), NativeOnly, Tokens(0), Needs(MultiTurn)];
    }
    "Arrivals" {
        /// How many requests to send, or conversations or sessions where there are such
        num_prompts: u64 = 1000, (value_parser = value_parser!(u64).range(1..)),
            [Stated(Counted), Volume, InResult, Replaces(&["duration"])];
        /// Send for this many seconds, instead of --num-prompts requests
        duration: Option<f64>, (value_name = "SECONDS"), [NativeOnly, Volume];
        /// Requests per second; `inf` releases all at once
        request_rate: Rate, (default_value = "inf"), [Stated(Always), SamePrompts, Volume, InResult,
            Replaces(&["rate-schedule", "ramp-up-strategy", "ramp-up-start-rps", "ramp-up-end-rps"])];
        /// Rates at times, joined by straight lines, such as 0s:2,60s:20,120s:2; the load ends at the last
        rate_schedule: Vec<RatePoint>, (value_delimiter = ',', value_name = "TIME:RATE"), [NativeOnly, SamePrompts,
            Replaces(&["request-rate", "ramp-up-strategy", "ramp-up-start-rps", "ramp-up-end-rps"])];
        /// The gamma shape of the gaps: 1 is Poisson, less is burstier, `inf` is even
        burstiness: Rate, (default_value = "1"), [Stated(AtRate), SamePrompts, Volume, InResult];
        /// The most requests in flight; the others wait their turn [default: no limit]
        max_concurrency: Option<u32>, (value_parser = value_parser!(u32).range(1..)), [SamePrompts, Volume, InResult];
        /// Move the rate from --ramp-up-start-rps to --ramp-up-end-rps over the run
        ramp_up_strategy: Option<RampUp>, (value_enum),
            [SamePrompts, InResult, Replaces(&["request-rate", "rate-schedule"])];
        /// Requests per second at the start of a ramp
        ramp_up_start_rps: Option<f64>, (value_name = "RATE"), [SamePrompts, InResult];
        /// Requests per second at the end of a ramp
        ramp_up_end_rps: Option<f64>, (value_name = "RATE"), [SamePrompts, InResult];
        /// Unmeasured requests to send first
        num_warmups: u64 = 0, [Stated(Always), SetByHarness, Volume];
    }
    "Sampling" {
        /// Generate the whole output length; always on for random, timed_trace and agent_trace
        ignore_eos: bool, [];
        /// The sampling temperature. Like every sampling option, it is left to the server unless it is set
        temperature: Option<f64>, (value_parser = finite), [];
        /// Sample from the likeliest tokens that together have this probability
        top_p: Option<f64>, (value_parser = finite), [];
        /// Sample from this many of the likeliest tokens
        top_k: Option<i64>, [];
        /// Leave out tokens under this share of the likeliest token's probability
        min_p: Option<f64>, (value_parser = finite), [];
        /// The penalty for each time that a token has been generated
        frequency_penalty: Option<f64>, (value_parser = finite), [];
        /// The penalty for a token that has been generated at all
        presence_penalty: Option<f64>, (value_parser = finite), [];
        /// The penalty factor for a token that is in the prompt or the reply so far
        repetition_penalty: Option<f64>, (value_parser = finite), [];
        /// Log probabilities per token to ask a completions endpoint for
        logprobs: Option<u32>, [];
        /// Keys to add to each request's body; they override the flags, and null removes a key
        extra_body: Option<JsonObject>, (value_name = "JSON", value_parser = json_object), [Secret];
        /// Arguments for the server's chat template, such as {"enable_thinking": false}
        chat_template_kwargs: Option<JsonObject>, (value_name = "JSON", value_parser = json_object),
            [AsWritten, IfClassDiffers, Secret];
        /// Adapters to name in requests instead of the model
        lora_modules: Vec<String>, (num_args = 1.., value_name = "NAME"), [];
        /// How a request gets one of the adapters of --lora-modules
        lora_assignment: LoraAssignment = LoraAssignment::Random, (value_enum), [Stated(Adapters)];
    }
    "Results" {
        /// Further latencies to report, such as client_queue_time; TTFT, TPOT, ITL and E2EL always are
        percentile_metrics: Vec<String>, (value_delimiter = ',', default_value = "ttft,tpot,itl"), [NotLoad, Shared];
        /// The percentiles to report, such as 50,99,99.9
        metric_percentiles: Vec<f64>, (value_delimiter = ',', default_value = "99"), [NotLoad, Shared];
        /// Limits in milliseconds that a good request meets, such as ttft:500 tpot:50
        goodput: Vec<Limit>, (num_args = 1.., value_name = "METRIC:MS"), [NotLoad];
        /// The length of a timeslice
        slice_duration: f64 = 1.0, (value_name = "SECONDS"), [NotLoad, Emulated, Shared];
        /// The share of requests that may fail before the result is invalid
        max_error_rate: f64 = 0.01, [NotLoad, Emulated, Between(0.0, 1.0)];
        /// The share of requests that carry a code word and ask for it back, to catch wrong answers
        answer_probes: f64 = 0.0, (value_name = "SHARE"), [NativeOnly, Needs(Generating), Between(0.0, 1.0)];
        /// The start of the result file's name [default: the backend]
        label: Option<String>, [NotLoad, Shared, Secret];
        /// Keys to add to the result file
        metadata: Vec<String>, (num_args = 1.., value_name = "KEY=VALUE"), [NotLoad, Shared, Secret];
        /// Write the result file
        save_result: bool, [NotLoad, SetByHarness, Shared];
        /// Put each request's lengths, times, text and error in the result file
        save_detailed: bool, [NotLoad, SetByHarness, Shared];
        /// Add the result to its file as one line
        append_result: bool, [NotLoad, SetByHarness, Shared];
        /// The folder of the result file
        result_dir: Option<PathBuf>, [NotLoad, SetByHarness, Shared];
        /// The name of the result file
        result_filename: Option<PathBuf>, [NotLoad, SetByHarness, Shared];
        /// Show no progress
        disable_tqdm: bool, [NotLoad, Shared];
    }
}

/// The options of one of several loads that run at once against one server.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LoadClass {
    pub name: String,
    pub options: LoadOptions,
}

/// What the table declares about one option.
pub struct Declaration {
    pub flag: String,
    pub properties: &'static [Property],
    pub default: Value,
}

pub static OPTIONS: LazyLock<Vec<Declaration>> = LazyLock::new(|| {
    let defaults = serde_json::to_value(LoadOptions::default()).unwrap_or_default();
    let flags = ROWS.iter().map(|(field, properties)| (field.replace('_', "-"), properties));
    flags.map(|(flag, properties)| Declaration { default: defaults[&flag].clone(), flag, properties }).collect()
});

/// A flag that is not in the table has no properties.
pub fn properties_of(flag: &str) -> &'static [Property] {
    OPTIONS.iter().find(|option| option.flag == flag).map_or(&[], |option| option.properties)
}

/// Whether a class that sets `own` no longer inherits `flag`. Headers add up instead.
pub fn replaces(own: &str, flag: &str) -> bool {
    let names_it = |property: &Property| matches!(property, Replaces(flags) if flags.contains(&flag));
    (own == flag && flag != "header") || properties_of(own).iter().any(names_it)
}

impl LoadOptions {
    /// Gives each option with its value as it is stored.
    pub fn values(&self) -> impl Iterator<Item = (&'static Declaration, Value)> + use<> {
        let values = serde_json::to_value(self).unwrap_or_default();
        OPTIONS.iter().map(move |option| (option, values[&option.flag].clone()))
    }

    pub fn acknowledges_at_once(&self) -> bool {
        self.quick_ack.unwrap_or(cfg!(target_os = "linux"))
    }

    /// Gives the paths at which a log's rows may keep a field.
    pub fn paths_of(&self, field: Field) -> Vec<&str> {
        let stated = self.field.iter().rfind(|stated| stated.field == field);
        stated.map_or_else(|| field.usual_keys().into(), |stated| vec![&*stated.path])
    }

    /// Changes the whole load and each class alike.
    pub fn change_all(&mut self, mut change: impl FnMut(&mut Self)) {
        change(self);
        self.classes.iter_mut().for_each(|class| change(&mut class.options));
    }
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
