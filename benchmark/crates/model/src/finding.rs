//! What can be wrong with a case. Code decides by these types, and their sentences are for people alone.
//! The comments on [`Invalid`] and [`Warning`] become `docs/reference/warnings.md`.
//!
//! Findings are stored under the names of their variants and fields, so those names are part of the file format.

use std::mem::discriminant;

use derive_more::Display;
use serde::{Deserialize, Serialize};

use crate::drill::DrillFlaw;
use crate::hardware::{GpuTrouble, NoEnergy};
use crate::names::RunKey;

/// Why a case failed, apart from what its assessment found.
#[derive(Clone, Debug, PartialEq, Display, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fault {
    /// The summary says this from the start of a case, so that it is true after a kill.
    #[display("the run ended before this case finished")]
    Unfinished,
    /// An error left the case without an assessment, or without its files.
    Aborted(String),
    #[display("even {load} misses the SLO: {}", misses.join("; "))]
    NoCapacity { load: String, misses: Vec<String> },
    #[display("{step}: {error}")]
    StepFailed { step: RunKey, error: String },
    #[display("teardown failed: {_0}")]
    Teardown(String),
    /// An earlier format stored only the sentence.
    Recorded(String),
}

/// An expectation of the scenario that a valid measurement does not meet.
#[derive(Clone, Debug, PartialEq, Display, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Unmet {
    #[display("{_0} has no value")]
    NoValue(String),
    #[display("{metric} is {}, {side} of {limit}{}", (value * 1e4).round() / 1e4, scaled_limit(*limit, *scale))]
    OutOfBounds { metric: String, value: f64, side: Side, limit: f64, scale: f64 },
    #[display("{:.1}% of the requests met the goodput limits, not {wanted_pct}%", share * 100.0)]
    LowAttainment { share: f64, wanted_pct: f64 },
    #[display("only {achieved:.2} of the planned {offered:.2} requests/s were sent")]
    RateNotReached { achieved: f64, offered: f64 },
    #[display("the queue kept growing")]
    GrowingQueue,
    #[display("so many requests missed that the step was ended early")]
    GivenUp,
}

#[derive(Clone, Copy, Debug, PartialEq, Display, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Side {
    #[display("under its minimum")]
    Under,
    #[display("over its maximum")]
    Over,
}

/// Why the metrics of a load cannot be trusted.
#[derive(Clone, Debug, PartialEq, Display, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Invalid {
    /// A signal or an error of the client cut the measurement short.
    Interrupted(String),
    /// An engine pod or process was deleted, restarted, turned unready or joined, and no event explains it. The load
    /// stops at once. Under an autoscaler, set `elastic`.
    EnginesChanged(String),
    /// There are fewer records than planned, or the records file is cut short or damaged.
    #[display("the run is partial: {}", _0.join(", and "))]
    Partial(Vec<String>),
    /// The load has no measured request.
    #[display("no request was measured")]
    NoRequests,
    /// No request succeeded.
    #[display("all {failed} requests failed{}", most_often(commonest))]
    AllFailed { failed: f64, commonest: Option<String> },
    /// `error_rate` is over `max-error-rate`.
    #[display(
        "{failed} of {attempts} requests failed ({:.1}%), over the budget of {budget_pct}%{}",
        100.0 * failed / attempts,
        most_often(commonest)
    )]
    TooManyErrors { failed: f64, attempts: f64, budget_pct: f64, commonest: Option<String> },
    /// `p99_client_lag_ms` is over both 100 ms and a tenth of the median TTFT. In a simulated case this is only a
    /// warning.
    #[display(
        "client-limited: the client's own p99 lag of {lag_ms:.0} ms is over {limit_ms} ms and a tenth of the median \
         TTFT; give it more CPU, or use more clients"
    )]
    ClientLag { lag_ms: f64, limit_ms: f64 },
    /// The client ran out of files, ports or memory.
    #[display("client-limited: {_0} requests failed through the client's own fault")]
    ClientFailures(u64),
    /// A reply, to a probe or not, holds the code word of another request.
    #[display("wrong answers: {_0} of the replies held the code word of another request")]
    ProbeLeaks(f64),
    /// `probe_accuracy` is under `idle_probe_accuracy`, by Fisher's exact test at 0.5%.
    #[display(
        "wrong answers: {:.0}% of {probes} probes got their code word back, against {:.0}% on the idle server",
        100.0 * accuracy,
        100.0 * idle
    )]
    ProbesFail { probes: f64, accuracy: f64, idle: f64 },
    /// Under half of the probes to the idle server were answered rightly.
    #[display(
        "even the idle server returned only {:.0}% of the probes' code words, so they cannot show wrong answers; its \
         output is broken, or the model is too small for `answer-probes`",
        100.0 * idle
    )]
    ProbesUnanswered { idle: f64 },
    /// Under 5 probes were answered.
    #[display("only {_0} probes were answered, too few to show wrong answers; raise `answer-probes`")]
    FewProbes(f64),
    /// `invalid_reply_share` is over `max-error-rate`.
    #[display(
        "wrong answers: {:.1}% of {replies} replies do not fit the JSON schema that was asked for, over the budget of \
         `max-error-rate`",
        100.0 * share
    )]
    InvalidReplies { replies: f64, share: f64 },
    /// After cancellations, the case's own engines hold more requests than before the load, or 0.2% more of their KV
    /// cache.
    LeftBehind(LeftBehind),
    /// The case's own engines found over 5% of the generated images in their cache.
    #[display(
        "the engines found {:.0}% of the images in their cache, although each was generated to be new",
        100.0 * share
    )]
    ImagesCached { share: f64 },
    /// A result file contradicts itself.
    #[display("the file states {stated} completed requests, but its arrays hold {found}")]
    CountsDisagree { stated: f64, found: f64 },
    /// An entry of `expect.logs` does not hold.
    #[display("no engine's log matches `{_0}`")]
    NoLogLine(String),
    /// An entry of `expect.counters` names no counter of the engines.
    #[display("no engine exports the counter {_0}")]
    NoCounter(String),
    /// An entry of `expect.counters` did not rise while the client ran.
    #[display("the counter {_0} did not rise")]
    FlatCounter(String),
    /// An entry of `expect.headers` does not hold.
    #[display("{matching} of {completed} responses had a header {header}")]
    HeaderMissing { matching: u64, completed: u64, header: String },
    /// The provider saw that something other than the case's engines answered.
    ServedByOthers(String),
    /// The output tokens that the case's own engines counted are over 5% off the client's total, after an allowance for
    /// the warm-up, failures, prefill engines and health checks.
    TokensDisagree(TokensDisagree),
    /// One class has a finding.
    #[display("class {_0}: {_1}")]
    OfClass(String, Box<Invalid>),
    /// A capacity search needs the SLO attainment, and the client gives none.
    #[display("this client does not say which requests met the goodput limits")]
    NoAttainment,
    /// A drill does not prove its events.
    Drill(DrillFlaw),
    /// In a drill, too many requests failed at times that no event explains.
    #[display("outside the aftermath of the events, {_0}")]
    OutsideAftermath(Box<Invalid>),
    /// An earlier format stored only the sentence.
    Recorded(String),
}

/// What the engines still held once every request had ended, beyond what they held before the load.
#[derive(Clone, Copy, Debug, PartialEq, Display, Serialize, Deserialize)]
#[display(
    "after the cancellations the engines did not return to idle: {requests} requests stayed behind, and {:.1}% of an \
     engine's KV cache",
    100.0 * kv_cache_share
)]
pub struct LeftBehind {
    pub requests: f64,
    pub kv_cache_share: f64,
}

/// What a reader of the metrics should know, although they are valid.
#[derive(Clone, Debug, PartialEq, Display, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Warning {
    /// `p99_client_lag_ms` is over both 20 ms and a tenth of the median TTFT.
    #[display(
        "the client's own p99 lag is {lag_ms:.0} ms, which blurs a median TTFT of {ttft_ms:.0} ms; give it more CPU"
    )]
    ClientLag { lag_ms: f64, ttft_ms: f64 },
    /// The achieved request rate is over 5% below the plan.
    #[display(
        "only {achieved:.2} of the {offered:.2} requests/s that were planned went out in time, and TTFT and E2EL do not \
         count the wait before sending; read ttft_from_schedule and e2el_from_schedule, and raise `concurrency` or give the client more CPU"
    )]
    SentLate { achieved: f64, offered: f64 },
    /// Goodput falls by over 5% when requests are timed from when they were due.
    #[display(
        "goodput is overstated, since requests waited in the client: {from_send:.2} requests/s met the limits when \
         timed from their sending, but only {from_schedule:.2} when timed from when they were due, as a user would; \
         read request_goodput_from_schedule, or raise `concurrency`"
    )]
    GoodputHidesWait { from_schedule: f64, from_send: f64 },
    /// The server's count of prompt tokens is over 5% off the client's. A chat template may add 100 tokens.
    #[display(
        "prompt lengths drift by {:+.1}% from the client's count to the server's; the server adds text, or its \
         tokenizer is not the one that `tokenizer` names",
        100.0 * share
    )]
    InputLengthDrift { share: f64 },
    /// The server sent no token counts.
    #[display(
        "the server sent no usage (its token counts) for {requests} requests, so their lengths and TPOT, and the throughputs, are \
         estimates"
    )]
    EstimatedTokens { requests: f64 },
    /// At least five requests, and a fifth of all, have a TTFT from 38 to 140 ms, first tokens that came together, and
    /// later ones that came one by one.
    #[display(
        "the first tokens of {requests} requests came together, so TTFT is up to 40 ms too high and TPOT too low: the \
         server likely waits for a delayed TCP acknowledgement, as it would for any client; the native client \
         measures without that wait, unless `quick-ack` is false"
    )]
    HeldFirstTokens { requests: f64 },
    /// A chunk holds 1.5 tokens or more.
    #[display("a chunk holds {tokens:.1} tokens, so ITL is the time between chunks{}", understated(*tpot_error))]
    LargeChunks {
        tokens: f64,
        /// How far TPOT may be too low, where the server does not count the first chunk's tokens.
        tpot_error: Option<f64>,
    },
    /// A chunk holds under 0.95 tokens.
    #[display(
        "a chunk holds only {tokens:.2} tokens by the server's count, so ITL is left out; a gateway splits the stream, or \
         the server sends empty chunks or counts too few tokens"
    )]
    SplitTokens { tokens: f64 },
    /// A reply reports more cached tokens than its prompt has.
    #[display("the server reported more cached tokens than a prompt has, so its counts of cached tokens are left out")]
    CachedExceedsPrompt,
    /// The engines timed over 5% more or fewer requests than the client sent.
    #[display(
        "the engines timed {engines} requests and the client sent {client}, so the engines' own times and cached share \
         are left out"
    )]
    RequestsDisagree { engines: f64, client: f64 },
    /// Replies are over 5% longer than their limit, or shorter than a length that `ignore_eos` forces.
    #[display(
        "replies are {:+.1}% off the output length that was asked for, which moves E2EL and the throughputs; {}",
        100.0 * share,
        if *share < 0.0 { SHORT_REPLIES } else { LONG_REPLIES }
    )]
    OutputLengthDrift { share: f64 },
    /// A fifth of the replies of 4 tokens or more came at under 0.1 ms a token, and within a tenth of their TTFT.
    /// Simulated cases are not checked, since a busy machine bunches their tokens.
    #[display(
        "{requests} replies arrived all at once, so their TTFT is their E2EL, and TPOT and ITL are {}; a gateway \
         likely buffers the stream, so turn its buffering or compression off",
        if *is_most { "left out" } else { "too low" }
    )]
    Buffered { requests: f64, is_most: bool },
    /// The server's usage counts reasoning that the stream does not hold.
    #[display(
        "the server counted {tokens} tokens of reasoning that it did not stream, so TTFT includes them and TPOT \
         leaves them out; have it stream its reasoning, or turn reasoning off"
    )]
    HiddenReasoning { tokens: f64 },
    /// In a result of `vllm bench serve`, the first event came long before the tokens.
    #[display(
        "{requests} replies began with an event long before their tokens, so TTFT may be too low and TPOT too high: \
         older releases of vLLM's client take a bare role for a token; use a newer one, or `kind: native`"
    )]
    EarlyRole { requests: f64 },
    /// Over 5% of the requests waited in the client for over a tenth of their TTFT.
    #[display(
        "the concurrency cap held {requests} requests back, so the server got a smoother load than was planned, and \
         TTFT leaves out their wait; raise `concurrency`, or set it to false"
    )]
    HeldByCap { requests: f64 },
    /// The load would have had over 500,000 timeslices.
    #[display("the timeslices are {seconds} s long, since the run would have had too many")]
    WiderSlices { seconds: f64 },
    /// An engine served under a tenth of an even share, where that share is 10 requests or more.
    #[display(
        "{} served next to none of the load, so the metrics are those of fewer engines; behind a plain Service, which \
         picks a pod for each connection, set `connection-per-request`, and otherwise look at the router",
        _0.join(", ")
    )]
    IdleEngines(Vec<String>),
    /// The engines' count of output tokens is over 5% off the client's, and others may use those engines or their list
    /// may be incomplete.
    TokensDisagree(TokensDisagree),
    /// A result of `vllm bench serve` is analysed without `--goodput`.
    #[display("the file does not state its goodput limits; give --goodput for goodput by slice")]
    UnknownGoodputLimits,
    /// A result file lacks the times of its requests.
    #[display("there are no timeslices: {reason}")]
    NoTimeslices { reason: String },
    /// An engine's metrics page is missing, is over 32 MiB, or has no metric of a known engine.
    #[display("there are no counters of {server}: {cause}; if its page is elsewhere, set `engine.metrics`")]
    NoCounters { server: String, cause: String },
    /// A counter on a metrics page fell, or the start time of its process changed. This happens behind a router that
    /// passes `/metrics` to its workers in turn.
    #[display(
        "the metrics of {server} are left out: {sign}, so several engines answer there, or it restarted; list each \
         engine's own page under `engine.metrics`"
    )]
    MixedCounters { server: String, sign: String },
    /// Under a steady rate, median TTFT rose in each quarter of the load: by half in all, and by 20 ms or more for each
    /// second.
    #[display(
        "the queue kept growing, by {:.0} ms for each second of load: the server cannot sustain this rate, and its \
         latencies depend on how long the load lasts",
        1e3 * growth
    )]
    GrowingQueue { growth: f64 },
    /// The steps of a search could not confirm its capacity, as when a dataset is too short.
    #[display(
        "the steps do not show that this load meets the SLO for long, since they were too short, too few, too near \
         the limits or run under other limits; the capacity may be lower"
    )]
    CapacityUnconfirmed,
    /// A search is analysed again under looser limits.
    #[display("the search did not run under these limits, so the capacity may be higher")]
    SearchUnfinished,
    /// A step that missed the SLO was held back by `max-concurrency`.
    #[display("a rate that missed the SLO reached the concurrency cap of {cap}, so the cap may be the limit")]
    SearchMetCap { cap: f64 },
    /// The highest load of a search meets the SLO.
    #[display("`{key}` meets the SLO, so the capacity may be higher")]
    SearchMetTop { key: String },
    /// The fewest replicas of a search meet the SLO.
    #[display("`min` meets the SLO, so fewer replicas may do")]
    SearchMetFewest,
    /// The case has a price, but its GPUs or their type are unknown.
    #[display("there is no cost, since {_0}")]
    NoCost(String),
    /// A drill had not recovered when its load ended.
    #[display("errors or latency were still raised when the load ended, so there is no recovery time")]
    NoRecovery,
    /// A simulated drill has an `apply` event.
    #[display("the simulator cannot apply objects, so `{_0}` was left out")]
    EventSkipped(String),
    /// An energy counter was reset, stood still or changed too seldom; the readings show other GPUs than the engines
    /// have; or the GPUs also worked for others.
    #[display("there are no energy metrics, since {_0}")]
    NoEnergy(NoEnergy),
    /// After cancellations, engines that others may use too hold more work than before the load.
    LeftBehind(LeftBehind),
    /// A GPU was slowed by heat or its hardware for 1% of the load or more, had an XID error, or had another user. A
    /// power cap is normal, and does not count.
    Gpu(GpuTrouble),
    /// One class has a warning.
    #[display("class {_0}: {_1}")]
    OfClass(String, Box<Warning>),
    /// Only the sentence of this warning was stored.
    Recorded(String),
    /// Something in the scenario may not do what was meant.
    Scenario(String),
    /// A provider noticed something about the deployment.
    Deployment(String),
    /// The load client noticed something.
    Client(String),
    /// A result could not be pushed or published.
    Export(String),
}

const SHORT_REPLIES: &str = "the server ignores `ignore_eos`, or its context is too short for these lengths";
const LONG_REPLIES: &str = "the server ignores the limit; if it knows only `max_tokens`, give that in `extra-body`";

/// The engines' own counters against the client's total.
#[derive(Clone, Copy, Debug, PartialEq, Display, Serialize, Deserialize)]
#[display(
    "the engines generated {engines} tokens and the client received {client}: {}",
    if engines > client { "something else loads them too; give the case its own" } else { NOT_ALL_COUNTED }
)]
pub struct TokensDisagree {
    pub engines: f64,
    pub client: f64,
}

const NOT_ALL_COUNTED: &str = "a cache or other engines answered too, or `engine.metrics` should list more pages";

impl Invalid {
    pub fn too_many_errors(failed: f64, attempts: f64, max_error_rate: f64, commonest: Option<String>) -> Self {
        Self::TooManyErrors { failed, attempts, budget_pct: (1e6 * max_error_rate).round() / 1e4, commonest }
    }

    fn without_class(&self) -> &Self {
        if let Self::OfClass(_, reason) = self { reason } else { self }
    }

    /// The measurement went wrong on our side, and says nothing about the server.
    pub fn is_the_clients_fault(&self) -> bool {
        matches!(
            self.without_class(),
            Self::Interrupted(_) | Self::Partial(_) | Self::ClientLag { .. } | Self::ClientFailures(_)
        )
    }

    pub fn is_about_failed_requests(&self) -> bool {
        matches!(self.without_class(), Self::TooManyErrors { .. } | Self::AllFailed { .. } | Self::OutsideAftermath(_))
    }

    pub fn is_about_wrong_answers(&self) -> bool {
        matches!(
            self.without_class(),
            Self::ProbeLeaks(_) | Self::ProbesFail { .. } | Self::ProbesUnanswered { .. } | Self::InvalidReplies { .. }
        )
    }

    /// It counts against the server, even in a load that was cut short.
    pub fn is_lasting(&self) -> bool {
        matches!(
            self.without_class(),
            Self::ProbeLeaks(_)
                | Self::ProbesFail { .. }
                | Self::InvalidReplies { .. }
                | Self::LeftBehind(_)
                | Self::EnginesChanged(_)
        )
    }
}

impl Warning {
    /// Whether the two warn of the same thing, whatever their numbers.
    pub fn is_like(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::OfClass(class, own), Self::OfClass(other_class, other)) => {
                class == other_class && own.is_like(other)
            }
            (Self::Gpu(own), Self::Gpu(other)) => discriminant(own) == discriminant(other),
            (Self::Recorded(_), _) => self == other,
            _ => discriminant(self) == discriminant(other),
        }
    }
}

/// What the assessment of a load found.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Findings {
    pub invalid: Vec<Invalid>,
    pub unmet: Vec<Unmet>,
    pub warnings: Vec<Warning>,
}

impl Findings {
    pub fn add_class(&mut self, name: &str, Self { invalid, warnings, .. }: Self) {
        self.invalid.extend(invalid.into_iter().map(|reason| Invalid::OfClass(name.into(), reason.into())));
        self.warnings.extend(warnings.into_iter().map(|warning| Warning::OfClass(name.into(), warning.into())));
    }

    /// An interruption explains all other findings, so it is the only one to report.
    pub fn interruption(&self) -> Option<&Invalid> {
        self.invalid.iter().find(|reason| matches!(reason, Invalid::Interrupted(_) | Invalid::EnginesChanged(_)))
    }
}

pub fn joined(findings: &[impl ToString], separator: &str) -> String {
    findings.iter().map(ToString::to_string).collect::<Vec<_>>().join(separator)
}

fn understated(share: Option<f64>) -> String {
    let say = |share: f64| {
        format!(
            ", and TPOT is understated by up to {:.1}% if the first chunk is as large; a server that sends usage in \
             each chunk shows the true value",
            100.0 * share
        )
    };
    share.map(say).unwrap_or_default()
}

fn most_often(message: &Option<String>) -> String {
    message.as_ref().map(|message| format!("; most often: {message}")).unwrap_or_default()
}

fn scaled_limit(limit: f64, scale: f64) -> String {
    if scale == 1.0 { String::new() } else { format!(" ({:.4} at the simulation's scale)", limit * scale) }
}
