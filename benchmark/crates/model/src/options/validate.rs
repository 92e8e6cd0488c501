//! Checks that one flag's type cannot make.

mod traffic;

use brixbench_api::Api;
use url::Url;

use super::{Dataset, LoadOptions};
use crate::text;

/// The longest prompt or reply that may be asked for.
pub const MAX_TOKENS: u32 = 1 << 24;
/// The most arrivals in one schedule.
pub const MAX_REQUESTS: u64 = 100_000_000;
/// The most timeslices of one case.
pub const MAX_SLICES: i64 = 500_000;
const MAX_SECONDS: f64 = 30.0 * 86_400.0;
const OWN_HEADERS: [&str; 7] =
    ["host", "authorization", "connection", "content-type", "content-length", "transfer-encoding", "x-request-id"];
const PERCENTILE_METRICS: &[&str] =
    &["ttft", "tpot", "itl", "e2el", "client_queue_time", "e2el_including_client_queue"];

#[derive(Debug, thiserror::Error)]
#[error("--{flag}: {reason}")]
pub struct InvalidOption {
    pub flag: &'static str,
    pub reason: String,
}

type Checked = Result<(), InvalidOption>;

fn require(holds: bool, flag: &'static str, reason: impl Into<String>) -> Checked {
    if holds { Ok(()) } else { Err(InvalidOption { flag, reason: reason.into() }) }
}

fn seconds(flag: &'static str, value: f64) -> Checked {
    require((0.001..=MAX_SECONDS).contains(&value), flag, "must be between 0.001 seconds and 30 days")
}

fn is_header_name(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte))
}

fn is_header_value(value: &str) -> bool {
    !value.chars().any(|c| c.is_control() && c != '\t')
}

impl LoadOptions {
    /// All that the native client needs.
    pub fn validate(&self) -> Checked {
        if !self.classes.is_empty() {
            return self.check_classes();
        }
        self.check_any_load()?;
        self.check_api()?;
        self.check_dataset()?;
        self.check_native()
    }

    /// What must hold for either client, whatever its backend and dataset.
    pub fn check_any_load(&self) -> Checked {
        self.check_server()?;
        self.check_arrivals()?;
        self.check_sampling()?;
        self.check_results()
    }

    /// What must hold for a backend that both clients have.
    pub fn check_api(&self) -> Checked {
        require(self.endpoint_type.is_none_or(|kind| kind == self.backend), "endpoint-type", "must equal --backend")?;
        if let Some(other) = Api::of_endpoint(&self.endpoint).filter(|api| *api != self.api()) {
            let reason = format!(
                "{} needs --backend {}, and --backend {} needs {}",
                other.path(),
                other.backend(),
                self.api().backend(),
                self.api().path()
            );
            return require(false, "endpoint", reason);
        }
        let reason = "ends in another route than --endpoint; set --backend and --endpoint to match it";
        require(Api::of_endpoint(&self.server()).is_none(), "base-url", reason)?;
        self.check_lengths()?;
        let Some(body) = &self.extra_body else { return Ok(()) };
        require(body.get("stream").is_none_or(|stream| stream == true), "extra-body", "`stream` must stay true")?;
        let one_choice = body.get("n").is_none_or(|n| n == 1 || n.is_null());
        require(one_choice, "extra-body", "`n` must stay 1, since tokens of several choices cannot be timed as one")
    }

    /// What `vllm bench serve` can do, and the native client cannot.
    pub fn check_native(&self) -> Checked {
        if self.dataset_name == Dataset::Custom && self.api() == Api::Completions {
            let reason = "the native client renders no chat template; set this flag to send custom prompts as they \
                          are, or use --backend openai-chat, where the server renders it";
            require(self.skip_chat_template, "skip-chat-template", reason)?;
        }
        let takes_logprobs = self.logprobs.is_none() || !self.api().has_roles();
        require(takes_logprobs, "logprobs", "is for completions; for chat use --extra-body")?;
        let has = |key: &str| self.extra_body.as_ref().is_some_and(|body| body.contains_key(key));
        require(
            !["prompt", "messages"].iter().chain(self.api().prompt_keys()).any(|key| has(key)),
            "extra-body",
            "cannot replace the prompt; use --dataset-name custom",
        )
    }

    /// Whether arrivals over this many seconds fit the limit on timeslices.
    pub fn check_span(&self, span_s: f64) -> Checked {
        let fits = span_s / self.slice_duration <= MAX_SLICES as f64;
        require(fits, "slice-duration", format!("would cut a run of {span_s:.0} s into over {MAX_SLICES} slices"))
    }

    fn check_server(&self) -> Checked {
        let usable = Url::parse(&self.server())
            .is_ok_and(|url| matches!(url.scheme(), "http" | "https") && url.query().or(url.fragment()).is_none());
        match self.base_url {
            Some(_) => require(usable, "base-url", "expected an address such as http://127.0.0.1:8000, with no query")?,
            None => require(usable && !self.host.contains(['/', '@']), "host", "expected a name or an IP address")?,
        }
        require(self.endpoint.starts_with('/'), "endpoint", "must begin with /")?;
        for (position, header) in self.header.iter().enumerate() {
            // The entry may hold a secret, so it is named by position.
            let entry = position + 1;
            let (name, value) = header.split_once('=').unwrap_or_default();
            let name = name.trim().to_lowercase();
            require(is_header_name(&name), "header", format!("entry {entry} is not KEY=VALUE"))?;
            require(is_header_value(value), "header", format!("`{name}` holds a control character"))?;
            let frames_body = matches!(name.as_str(), "content-length" | "transfer-encoding");
            require(!frames_body, "header", format!("`{name}` is set by the client"))?;
        }
        for (flag, value) in
            [("routing-strategy", &self.routing_strategy), ("request-id-prefix", &self.request_id_prefix)]
        {
            require(value.as_deref().is_none_or(is_header_value), flag, "holds a control character")?;
        }
        for (flag, name) in
            [("session-header", &self.session_header), ("parent-session-header", &self.parent_session_header)]
        {
            require(
                name.as_deref().is_none_or(is_header_name),
                flag,
                "expected a header's name, such as x-session-key",
            )?;
            let is_same = |header: &str| name.as_ref().is_some_and(|name| header.trim().eq_ignore_ascii_case(name));
            let mut taken = self.header.iter().filter_map(|header| Some(header.split_once('=')?.0)).chain(OWN_HEADERS);
            require(!taken.any(is_same), flag, "names a header that is already sent")?;
        }
        require(self.ready_check_timeout_sec as f64 <= MAX_SECONDS, "ready-check-timeout-sec", "is over 30 days")?;
        seconds("request-timeout-sec", self.request_timeout_sec)?;
        seconds("stall-timeout-sec", self.stall_timeout_sec)
    }

    fn check_lengths(&self) -> Checked {
        for (flag, least, value) in [
            ("input-len", 0, self.input_len),
            ("output-len", 1, self.output_len),
            ("random-input-len", 0, Some(self.random_input_len)),
            ("random-output-len", 1, Some(self.random_output_len)),
            ("random-prefix-len", 0, Some(self.random_prefix_len)),
            ("prefix-repetition-prefix-len", 1, Some(self.prefix_repetition_prefix_len)),
            ("prefix-repetition-suffix-len", 0, Some(self.prefix_repetition_suffix_len)),
            ("prefix-repetition-num-prefixes", 1, Some(self.prefix_repetition_num_prefixes)),
            ("prefix-repetition-output-len", 1, Some(self.prefix_repetition_output_len)),
            ("sharegpt-output-len", 1, self.sharegpt_output_len),
            ("timed-trace-chunk-hash-size", 1, Some(self.timed_trace_chunk_hash_size)),
            ("per-turn-input-len", 0, Some(self.per_turn_input_len)),
            ("requests-output-len", 1, self.requests_output_len),
            ("agent-system-len", 0, Some(self.agent_system_len)),
            ("agent-input-len", 1, Some(self.agent_input_len)),
            ("agent-growth-len", 1, Some(self.agent_growth_len)),
            ("agent-output-len", 1, Some(self.agent_output_len)),
        ] {
            let fits = value.is_none_or(|value| (least..=MAX_TOKENS).contains(&value));
            require(fits, flag, format!("must be between {least} and {MAX_TOKENS}"))?;
        }
        let fits = self.custom_output_len == -1 || (1..=MAX_TOKENS.into()).contains(&self.custom_output_len);
        require(fits, "custom-output-len", format!("must be -1, or between 1 and {MAX_TOKENS}"))?;
        let tokens = self.input_len.unwrap_or(self.random_input_len) + self.random_prefix_len;
        require(tokens > 0 || self.dataset_name != Dataset::Random, "random-input-len", "prompts would be empty")
    }

    /// What must hold for a dataset that both clients have.
    pub fn check_dataset(&self) -> Checked {
        let dataset = self.dataset_name;
        if dataset.is_file() {
            require(self.dataset_path.is_some(), "dataset-path", "this dataset is read from a file; name it")?;
        } else if dataset != Dataset::AgentTrace {
            let reason =
                "needs --dataset-name sharegpt, custom, timed_trace, requests or agent_trace; the others read no file";
            require(self.dataset_path.is_none(), "dataset-path", reason)?;
        }

        if dataset == Dataset::PrefixRepetition && self.duration_s().is_none() {
            let enough = self.num_prompts >= self.prefix_repetition_num_prefixes.into();
            require(enough, "prefix-repetition-num-prefixes", "is more than --num-prompts")?;
        }
        for (flag, set) in [("self-timed", self.self_timed), ("no-self-timed", self.no_self_timed)] {
            let has_times = matches!(dataset, Dataset::TimedTrace | Dataset::Requests);
            require(!set || has_times, flag, "needs --dataset-name timed_trace or requests")?;
        }
        let multiplier = self.timed_trace_sec_multiplier;
        require(multiplier > 0.0 && multiplier.is_finite(), "timed-trace-sec-multiplier", "must be over 0")?;

        if self.multi_turn {
            let has_turns = matches!(dataset, Dataset::Random | Dataset::PrefixRepetition | Dataset::Sharegpt);
            require(has_turns, "multi-turn", "needs --dataset-name random, prefix_repetition or sharegpt")?;
        }
        for (flag, set) in [
            ("multi-turn-num-turns", self.multi_turn_num_turns != 3),
            ("multi-turn-delay-ms", self.multi_turn_delay_ms != 0.0),
            ("per-turn-input-len", self.per_turn_input_len != 0),
        ] {
            require(!set || self.multi_turn, flag, "needs --multi-turn")?;
        }
        require((1..=1000).contains(&self.multi_turn_num_turns), "multi-turn-num-turns", "must be between 1 and 1000")?;
        let delay_fits = (0.0..=MAX_SECONDS).contains(&(self.multi_turn_delay_ms / 1e3));
        require(delay_fits, "multi-turn-delay-ms", "must be between 0 and 30 days")?;
        self.check_sessions()
    }

    fn check_arrivals(&self) -> Checked {
        for (flag, count) in [("num-prompts", self.num_prompts), ("num-warmups", self.num_warmups)] {
            require(count <= MAX_REQUESTS, flag, format!("is over the limit of {MAX_REQUESTS}"))?;
        }
        require(self.burstiness.0 >= 0.001, "burstiness", "must be at least 0.001")?;
        for (flag, rate) in [("ramp-up-start-rps", self.ramp_up_start_rps), ("ramp-up-end-rps", self.ramp_up_end_rps)] {
            require(rate.is_some() == self.ramp_up_strategy.is_some(), flag, "goes together with --ramp-up-strategy")?;
            require(rate.is_none_or(|rate| rate > 0.0 && rate.is_finite()), flag, "must be a number over 0")?;
        }
        require(self.ramp_up_start_rps <= self.ramp_up_end_rps, "ramp-up-start-rps", "is over --ramp-up-end-rps")?;
        let has_rate = self.request_rate.0.is_finite();
        let ramps = self.ramp_up_strategy.is_some();
        require(!(has_rate && ramps), "request-rate", "cannot be combined with --ramp-up-strategy")?;
        self.check_rate_schedule()?;
        if self.follows_trace_times() {
            let reason = "the file has its own times; add --no-self-timed to ignore them";
            for (flag, set) in [
                ("ramp-up-strategy", ramps),
                ("request-rate", has_rate),
                ("rate-schedule", !self.rate_schedule.is_empty()),
            ] {
                require(!set, flag, reason)?;
            }
        }
        let slowest = self.ramp_up_start_rps.unwrap_or(self.request_rate.0);
        let Some(duration) = self.duration_s() else {
            let flag = if ramps { "ramp-up-start-rps" } else { "request-rate" };
            return require(self.num_prompts as f64 / slowest <= 12.0 * MAX_SECONDS, flag, "the run would take a year");
        };
        let flag = if self.duration.is_some() { "duration" } else { "rate-schedule" };
        seconds(flag, duration)?;
        // A file of requests ends, and may yet turn out to have times.
        let bounded = self.is_paced() || self.max_concurrency.is_some() || self.dataset_name == Dataset::Requests;
        require(bounded, flag, "needs --request-rate or --max-concurrency")?;
        let fastest = Some(self.peak_rate()).filter(|rate| rate.is_finite()).unwrap_or(0.0);
        require(duration * fastest <= MAX_REQUESTS as f64, flag, format!("holds over {MAX_REQUESTS} requests"))
    }

    fn check_sampling(&self) -> Checked {
        for (flag, value) in [
            ("temperature", self.temperature),
            ("top-p", self.top_p),
            ("min-p", self.min_p),
            ("frequency-penalty", self.frequency_penalty),
            ("presence-penalty", self.presence_penalty),
            ("repetition-penalty", self.repetition_penalty),
        ] {
            require(value.is_none_or(f64::is_finite), flag, "must be a finite number")?;
        }
        Ok(())
    }

    fn check_results(&self) -> Checked {
        for metric in &self.percentile_metrics {
            let reason = format!("unknown metric `{metric}`{}", text::suggestion(metric, PERCENTILE_METRICS));
            require(PERCENTILE_METRICS.contains(&metric.as_str()), "percentile-metrics", reason)?;
        }
        let fit = self.metric_percentiles.iter().all(|percentile| (0.0..=100.0).contains(percentile));
        require(fit, "metric-percentiles", "must be between 0 and 100")?;
        require((0.0..=1.0).contains(&self.max_error_rate), "max-error-rate", "must be between 0 and 1")?;
        require(
            (0.0..=1.0).contains(&self.answer_probes),
            "answer-probes",
            "is a share between 0 and 1, such as 0.05",
        )?;
        for pair in &self.metadata {
            let is_pair = pair.split_once('=').is_some_and(|(key, _)| !key.trim().is_empty());
            require(is_pair, "metadata", format!("`{pair}` is not KEY=VALUE"))?;
        }
        seconds("slice-duration", self.slice_duration)?;
        self.check_span(self.duration_s().unwrap_or(self.num_prompts as f64 / self.peak_rate()))
    }
}
