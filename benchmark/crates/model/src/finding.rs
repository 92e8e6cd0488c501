//! What can be wrong with a case. Code decides by these types; their sentences are stored for people alone.

use thiserror::Error;

use crate::run::RunKey;

/// Why a case failed. A result's `error` holds one a line.
#[derive(Debug, Error)]
pub enum Fault {
    /// What the summary says from a case's start, so that it is true after a kill.
    #[error("the run ended before this case finished")]
    Unfinished,
    /// The whole load was not sent.
    #[error("{0:#}")]
    Aborted(anyhow::Error),
    #[error("invalid: {0}")]
    Invalid(Invalid),
    #[error("{0} has no value")]
    NoValue(String),
    #[error("{metric} is {value:.4}, {side} of {limit}{}", scaled_limit(*limit, *scale))]
    OutOfBounds { metric: String, value: f64, side: Side, limit: f64, scale: f64 },
    #[error("{:.1}% of the requests met the goodput limits, not {wanted_pct}%", share * 100.0)]
    LowAttainment { share: f64, wanted_pct: f64 },
    #[error("this client does not say which requests met the goodput limits")]
    NoAttainment,
    #[error("{achieved:.2} of the offered {offered:.2} requests/s were sent")]
    RateNotReached { achieved: f64, offered: f64 },
    #[error("even {rate} requests/s misses the SLO: {}", joined(misses, "; "))]
    NoCapacity { rate: f64, misses: Vec<Fault> },
    #[error("{step}: {}", joined(faults, "\n"))]
    StepFailed { step: RunKey, faults: Vec<Fault> },
    #[error("teardown failed: {0:#}")]
    Teardown(anyhow::Error),
}

#[derive(Clone, Copy, Debug, Error)]
pub enum Side {
    #[error("under its minimum")]
    Under,
    #[error("over its maximum")]
    Over,
}

/// Why the figures of a whole load cannot be trusted.
#[derive(Clone, Debug, PartialEq, Error)]
pub enum Invalid {
    #[error("the run is partial: {}", .0.join(", and "))]
    Partial(Vec<String>),
    #[error("no request was measured")]
    NoRequests,
    #[error("all {failed} requests failed{}", most_often(commonest))]
    AllFailed { failed: f64, commonest: Option<String> },
    #[error(
        "{failed} of {attempts} requests failed ({:.1}%), over the budget of {budget_pct}%{}",
        100.0 * failed / attempts,
        most_often(commonest)
    )]
    TooManyErrors { failed: f64, attempts: f64, budget_pct: f64, commonest: Option<String> },
    #[error(
        "client-limited: the client's own p99 lag of {lag_ms:.0} ms is over {limit_ms} ms and a tenth of the median \
         TTFT; give it more CPU, or use more clients"
    )]
    ClientLag { lag_ms: f64, limit_ms: f64 },
    #[error("client-limited: {0} requests failed through the client's own fault")]
    ClientFailures(u64),
    #[error("the file states {stated} completed requests, but its arrays hold {found}")]
    CountsDisagree { stated: f64, found: f64 },
    #[error("no engine's log matches `{0}`")]
    NoLogLine(String),
    #[error("no engine exports the counter {0}")]
    NoCounter(String),
    #[error("the counter {0} did not rise")]
    FlatCounter(String),
    /// `header` is a name, with the pattern that its values had to match.
    #[error("{matching} of {completed} responses had a header {header}")]
    HeaderMissing { matching: u64, completed: u64, header: String },
    /// In the provider's words: something else than the case's engines answered.
    #[error("{0}")]
    ServedByOthers(String),
}

/// What a reader of the figures should know, although they stand.
#[derive(Clone, Debug, PartialEq, Error)]
pub enum Warning {
    #[error(
        "the client's own p99 lag is {lag_ms:.0} ms, which blurs a median TTFT of {ttft_ms:.0} ms; give it more CPU"
    )]
    ClientLag { lag_ms: f64, ttft_ms: f64 },
    #[error(
        "only {achieved:.2} of the {offered:.2} requests/s on offer were sent in time, so TTFT and E2EL leave out a \
         wait; read ttft_from_schedule and e2el_from_schedule"
    )]
    SentLate { achieved: f64, offered: f64 },
    #[error("goodput is {from_schedule:.2} requests/s from the schedule, though {from_send:.2} from the send")]
    GoodputHidesWait { from_schedule: f64, from_send: f64 },
    #[error(
        "prompt lengths drift by {:+.1}% in the server's count; it adds a chat template, or has another tokenizer",
        100.0 * share
    )]
    InputLengthDrift { share: f64 },
    #[error(
        "the server sent no usage for {requests} requests, so their token counts and TPOT, and the throughputs, are \
         estimates"
    )]
    EstimatedTokens { requests: f64 },
    #[error(
        "the first tokens of {requests} requests came together, so TTFT is up to 40 ms too high and TPOT too low: the \
         server likely waits for a delayed TCP acknowledgement, as it would for any client; the native client's \
         `quick-ack` measures without that wait"
    )]
    HeldFirstTokens { requests: f64 },
    #[error("a chunk holds {tokens:.1} tokens, so ITL is the time between chunks; TPOT is per token")]
    LargeChunks { tokens: f64 },
    #[error("the file does not state its goodput limits; give --goodput for goodput by slice")]
    UnknownGoodputLimits,
    #[error("there are no timeslices: {reason}")]
    NoTimeslices { reason: String },
    #[error("misses the SLO: {0}")]
    MissesSlo(String),
    #[error("a rate that missed the SLO reached the concurrency cap of {cap}, so the cap may be the limit")]
    SearchMetCap { cap: u32 },
    #[error("`maxRate` meets the SLO, so the capacity may be higher")]
    SearchMetMaxRate,
    /// The rest are not about the figures, and come in the words of the part that noticed.
    #[error("{0}")]
    Scenario(String),
    #[error("{0}")]
    Deployment(String),
    #[error("{0}")]
    Client(String),
    #[error("{0}")]
    Export(String),
}

/// What checking a load's figures found.
#[derive(Clone, Debug, Default)]
pub struct Findings {
    pub invalid: Vec<Invalid>,
    pub warnings: Vec<Warning>,
}

pub fn joined(findings: &[impl ToString], separator: &str) -> String {
    findings.iter().map(ToString::to_string).collect::<Vec<_>>().join(separator)
}

fn most_often(message: &Option<String>) -> String {
    message.as_ref().map(|message| format!("; most often: {message}")).unwrap_or_default()
}

fn scaled_limit(limit: f64, scale: f64) -> String {
    if scale == 1.0 { String::new() } else { format!(" ({:.4} at the simulation's scale)", limit * scale) }
}
