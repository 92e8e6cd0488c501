//! One attempt at one request. Every statistic is computed from these.

use std::collections::BTreeMap;

use brixbench_api::Api;
use derive_more::Display;
use serde::{Deserialize, Serialize, Serializer};

use crate::options::LoadOptions;
use crate::results::Metrics;
use crate::simulation::Simulation;

/// Times are nanoseconds on one monotonic clock. Zero is the start of the measured schedule, so warm-up is negative.
///
/// It serialises under the column names of `records.arrow`.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Record {
    /// Position in the schedule, within its phase and class.
    pub id: u64,
    pub phase: RequestPhase,
    /// Which of several clients sent it.
    pub client: u32,
    /// Position in its conversation; 0 for a lone request.
    pub turn: u32,

    /// When the schedule wanted it sent.
    pub scheduled_ns: i64,
    /// When the concurrency cap let it through.
    pub admitted_ns: i64,
    /// When its latency clock started, before connecting.
    pub sent_ns: i64,
    /// Delay that is the client's own fault, apart from waiting for the cap.
    pub lag_ns: i64,
    /// The first event of any kind, such as a role with no text.
    pub first_chunk_ns: Option<i64>,
    pub first_token_ns: Option<i64>,
    /// The first token that is not reasoning.
    pub first_answer_ns: Option<i64>,
    pub last_token_ns: Option<i64>,
    /// When the response ended or the attempt failed.
    pub end_ns: i64,
    /// Gaps between token events in microseconds, which holds 71 minutes.
    pub itl_us: Vec<u32>,

    /// The prompt's length by the client's tokenizer; 0 for a recorded body, which only the server can count.
    pub requested_input_tokens: u32,
    /// The prompt's length by the server's count, where it gave one.
    pub input_tokens: u32,
    pub output_tokens: u32,
    /// The server sent no usage, so the counts are the client's.
    pub tokens_estimated: bool,
    pub cached_tokens: Option<u32>,

    pub http_status: Option<u16>,
    pub finish_reason: Option<String>,
    /// `None` is success.
    #[serde(flatten, serialize_with = "error_columns")]
    pub failure: Option<Failure>,
    /// The routing headers (`target-pod`, `prefill-target-pod`) and any that the job asked to keep; lower-case names.
    #[serde(serialize_with = "as_map")]
    pub headers: Vec<(String, String)>,
    /// The generated text, under `--save-detailed` only.
    pub text: Option<String>,
    /// The most output tokens that were asked for, where the client knows.
    pub requested_output_tokens: Option<u32>,
    /// The server's running count at the first token event, where it sends one.
    pub first_chunk_tokens: Option<u32>,
    /// Output tokens of reasoning that the server counted and did not stream.
    pub hidden_tokens: Option<u32>,
    /// Which of its client's connections carried it.
    pub connection: Option<u32>,
    pub class: Option<String>,
    /// What its file calls its session.
    pub session: Option<String>,
    /// Which agent of its session sent it; 0 is the main one.
    pub chain: Option<u32>,
    /// The requests that its session holds, where it is part of one.
    pub session_requests: Option<u32>,
    /// The part of the prompt that a trace's hashes cover.
    pub hashed_tokens: Option<u32>,
    /// How much of that an endless cache would hold.
    pub ideal_cached_tokens: Option<u32>,
    /// Names its prompt within its class, where the client knows what that shares with others.
    pub prompt_key: Option<u64>,
    /// The earlier prompt, or the common prefix, with which it shares the most.
    pub shared_key: Option<u64>,
    /// How much the two share.
    pub shared_tokens: Option<u32>,
    /// What an answer probe asked to hear back.
    pub code_word: Option<u32>,
    /// All that has the form of a code word in its reply, under `--answer-probes` only.
    pub code_words_heard: Vec<u32>,
    pub kind: RequestKind,
    /// The texts that it asked to embed, or the documents that it asked to rank.
    pub input_sequences: Option<u32>,
    /// The images in it that the client made.
    pub generated_images: Option<u32>,
    /// Whether the reply fits the JSON schema that was asked for.
    pub fits_schema: Option<bool>,
}

/// Only a streamed reply has a first token. The others have only the time of their end, as `last_token_ns`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display)]
#[serde(rename_all = "lowercase")]
#[display(rename_all = "lowercase")]
pub enum RequestKind {
    #[default]
    Streamed,
    Unstreamed,
    Embeddings,
    Rerank,
}

impl RequestKind {
    pub fn of(api: Api, streams: bool) -> Self {
        match api {
            Api::Embeddings => Self::Embeddings,
            Api::Rerank => Self::Rerank,
            _ if streams => Self::Streamed,
            _ => Self::Unstreamed,
        }
    }

    pub fn generates(self) -> bool {
        matches!(self, Self::Streamed | Self::Unstreamed)
    }
}

impl Record {
    /// Whether its finish reason, in any API, says that there was no room for more tokens.
    pub fn has_met_a_limit(&self) -> bool {
        let reasons = ["length", "max_output_tokens", "max_tokens", "model_context_window_exceeded"];
        self.finish_reason.as_deref().is_some_and(|reason| reasons.contains(&reason))
    }

    /// A request that the client itself hung up on has neither succeeded nor failed.
    pub fn has_failed(&self) -> bool {
        self.failure.as_ref().is_some_and(|failure| failure.class != FailureClass::Disconnected)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, Display)]
#[serde(rename_all = "lowercase")]
#[display(rename_all = "lowercase")]
pub enum RequestPhase {
    Warmup,
    #[default]
    Measured,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Failure {
    pub class: FailureClass,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display)]
#[serde(rename_all = "snake_case")]
#[display(rename_all = "snake_case")]
pub enum FailureClass {
    /// No connection, or no TLS session.
    Connect,
    /// A status other than 200.
    Http,
    /// An error inside a 200.
    Server,
    /// The stream ended before the server finished it.
    Cut,
    /// Not valid HTTP, SSE or JSON, or past a size limit.
    Malformed,
    /// Finished without a token.
    Empty,
    Timeout,
    /// The client's own fault, such as too few file descriptors.
    Client,
    /// In flight when the run was stopped.
    Cancelled,
    /// The client hung up, as the load asked it to. It counts as `cancelled`, and not as failed.
    Disconnected,
    /// Imported from a tool that does not class its failures.
    Unknown,
}

/// The response headers that name the pod which served a request. The first that is there names the one whose cache
/// it met.
pub const POD_HEADERS: [&str; 3] = ["prefill-target-pod", "target-pod", "x-smg-routed-worker-id"];

/// Measured requests by response header and its value.
pub type HeaderCounts = BTreeMap<String, BTreeMap<String, u64>>;

/// What a records file says about itself: all that is needed to rebuild the results from it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RecordsHeader {
    /// The wall-clock time of zero.
    pub origin: jiff::Timestamp,
    /// As the client resolved them, without secrets.
    pub options: LoadOptions,
    /// Measured attempts that the schedule holds, over all clients; fewer records mean a partial run.
    pub planned: Option<u64>,
    pub simulation: Option<Simulation>,
    /// With several clients, how far their zeros may differ.
    pub clock_skew_bound_ns: Option<i64>,
    /// Set where the records were made from a result file of `vllm bench serve`.
    pub imported: Option<Imported>,
    /// What counted the prompts: `builtin`, or a hash of the tokenizer's file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tokenizer: Option<String>,
    /// The classes that a log's rows fall into, where the options declare none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub row_classes: Vec<String>,
}

impl RecordsHeader {
    pub fn class_names(&self) -> Vec<&str> {
        self.options.classes.iter().map(|class| &class.name).chain(&self.row_classes).map(String::as_str).collect()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Imported {
    /// The file without its per-request arrays. Its `duration` stands, and so does any key that records cannot give.
    pub summary: Metrics,
    /// Without them the schedule is unknown.
    pub has_queue_times: bool,
}

fn error_columns<S: Serializer>(failure: &Option<Failure>, serializer: S) -> Result<S::Ok, S::Error> {
    let (class, message) = failure.as_ref().map(|failure| (failure.class.to_string(), failure.message.clone())).unzip();
    serializer.collect_map([("error_class", class), ("error_message", message)])
}

fn as_map<S: Serializer>(pairs: &[(String, String)], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(pairs.iter().map(|(name, value)| (name, value)))
}
