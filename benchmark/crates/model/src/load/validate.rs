//! Checks that one flag's type cannot make.

use brixbench_api::Api;
use serde_json::Value;
use url::Url;

use super::class::{Amount, Arrivals, Class, Prompts};
use crate::finding::joined;
use crate::options::{Dataset, LimitedMetric, LoadClass, LoadOptions, Property, When};
use crate::record::RequestKind;
use crate::text;

/// The longest prompt or reply that may be asked for.
pub const MAX_TOKENS: u32 = 1 << 24;
/// The most arrivals in one schedule.
pub const MAX_REQUESTS: u64 = 100_000_000;
/// The most timeslices of one case.
pub const MAX_SLICES: i64 = 500_000;
const MAX_SECONDS: f64 = 30.0 * 86_400.0;
pub const MAX_CLASSES: usize = 16;
const MAX_NAME_BYTES: usize = 40;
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

impl LoadClass {
    /// A name stands in metrics' names, headers and file names.
    pub fn check_name(name: &str) -> Checked {
        let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        let reason = format!("a class's name is 1 to {MAX_NAME_BYTES} letters, digits, `-` and `_`");
        require(is_plain && (1..=MAX_NAME_BYTES).contains(&name.len()), "class", reason)
    }
}

impl Class {
    /// Checks that the API, the dataset and the limits suit each other.
    fn check_kind(&self) -> Checked {
        let Self { api, options, prompts, .. } = self;
        let needed = match (options.dataset_name, api) {
            (Dataset::RandomMm, api) if *api != Api::Chat => Some("--backend openai-chat"),
            (Dataset::RandomRerank, api) if *api != Api::Rerank => Some("--backend vllm-rerank"),
            (Dataset::Random | Dataset::RandomRerank | Dataset::Requests, _) => None,
            (_, Api::Rerank) => Some("another backend, since it has no documents to rank"),
            (Dataset::AgentTrace, Api::Embeddings) => Some("a backend that generates text"),
            _ => None,
        };
        require(
            needed.is_none(),
            "dataset-name",
            format!("{} needs {}", options.dataset_name, needed.unwrap_or_default()),
        )?;
        let mut limits = options.random_mm_limit_mm_per_prompt.iter().flatten();
        let are_counts = limits.all(|(kind, most)| ["image", "video"].contains(&kind.as_str()) && most.is_u64());
        require(are_counts, "random-mm-limit-mm-per-prompt", r#"expected a count such as {"image": 3}"#)?;
        require(!self.images().is_empty(), "random-mm-limit-mm-per-prompt", "is under the fewest images of a request")?;
        let has_ttft = self.kind() == RequestKind::Streamed || matches!(prompts, Prompts::Requests { .. });
        let can_be_judged = has_ttft || options.goodput.iter().any(|limit| limit.metric == LimitedMetric::E2el);
        let reason = "these replies come in one piece, so they need a limit on e2el";
        require(can_be_judged || options.goodput.is_empty(), "goodput", reason)
    }
}

/// Says what an option lacks whose condition does not hold.
fn needs(condition: When) -> String {
    match condition {
        When::Datasets([only]) => format!("needs --dataset-name {only}"),
        When::Datasets([others @ .., last]) => {
            format!("needs --dataset-name {} or {last}", joined(others, ", "))
        }
        When::Generated => "needs --dataset-name agent_trace, without --dataset-path".into(),
        When::MultiTurn => "needs --multi-turn".into(),
        When::Pooling => "needs --backend openai-embeddings or vllm-rerank".into(),
        When::Generating => "needs a backend that generates text".into(),
        _ => "has no effect on this load".into(),
    }
}

impl LoadOptions {
    /// Checks all that the native client needs.
    pub fn validate(&self) -> Checked {
        if !self.classes.is_empty() {
            return self.check_classes();
        }
        self.check_any_load()?;
        self.check_api()?;
        self.check_dataset()?;
        self.check_native()
    }

    /// Checks what must hold for either client, whatever its backend and dataset.
    pub fn check_any_load(&self) -> Checked {
        for (flag, path) in [
            ("dataset-path", &self.dataset_path),
            ("result-dir", &self.result_dir),
            ("result-filename", &self.result_filename),
        ] {
            require(path.as_ref().is_none_or(|path| path.to_str().is_some()), flag, "must be UTF-8")?;
        }
        self.check_properties(|flag, property, value| {
            let Property::Between(low, high) = property else { return Ok(()) };
            let fits = value.as_f64().is_some_and(|number| (low..=high).contains(&number));
            require(fits, flag, format!("must be between {low} and {high}"))
        })?;
        let has_moment = self.cancel_after_ms.is_none() || self.cancel_rate > 0.0;
        require(has_moment, "cancel-after-ms", "needs --cancel-rate")?;
        let is_pair = |pair: &String| pair.split_once('=').is_some_and(|(from, to)| !from.is_empty() && !to.is_empty());
        require(self.rename_model.iter().all(is_pair), "rename-model", "expected FROM=TO")?;
        self.check_server()?;
        self.check_arrivals()?;
        self.check_results()
    }

    /// Checks what must hold for a backend that both clients have.
    pub fn check_api(&self) -> Checked {
        let api = self.backend.api();
        require(self.endpoint_type.is_none_or(|kind| kind == self.backend), "endpoint-type", "must equal --backend")?;
        if let Some(other) = Api::of_endpoint(&self.endpoint).filter(|other| *other != api) {
            let [(path, needed), (own_path, own)] = [other, api].map(|api| (api.path(), api.backend()));
            let reason = format!("{path} needs --backend {needed}, and --backend {own} needs {own_path}");
            return require(false, "endpoint", reason);
        }
        let reason = "ends in another route than --endpoint; set --backend and --endpoint to match it";
        require(Api::of_endpoint(&self.server()).is_none(), "base-url", reason)?;
        self.check_lengths()?;
        let Some(body) = &self.extra_body else { return Ok(()) };
        let agrees = body.get("stream").is_none_or(|stream| stream == true && !self.disable_stream);
        require(agrees, "extra-body", "`stream` must stay true; for replies in one piece, set only --disable-stream")?;
        let one_choice = body.get("n").is_none_or(|n| n == 1 || n.is_null());
        require(one_choice, "extra-body", "`n` must stay 1, since tokens of several choices cannot be timed as one")
    }

    /// Refuses what `vllm bench serve` can do and the native client cannot.
    pub fn check_native(&self) -> Checked {
        let class = Class::of(self);
        class.check_kind()?;
        let Class { api, prompts, .. } = class;
        if matches!(prompts, Prompts::Custom { .. }) && api == Api::Completions {
            let reason = "the native client renders no chat template; set this flag to send custom prompts as they \
                          are, or use --backend openai-chat, where the server renders it";
            require(self.skip_chat_template, "skip-chat-template", reason)?;
        }
        let takes_logprobs = self.logprobs.is_none() || !api.has_roles();
        require(takes_logprobs, "logprobs", "is for completions; for chat use --extra-body")?;
        let has = |key: &str| self.extra_body.as_ref().is_some_and(|body| body.contains_key(key));
        let has_prompt = ["prompt", "messages"].iter().chain(api.prompt_keys()).any(|key| has(key));
        require(!has_prompt, "extra-body", "cannot replace the prompt; use --dataset-name custom")
    }

    /// Checks that arrivals over this many seconds fit the limit on timeslices.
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
            let Some(name) = name else { continue };
            require(is_header_name(name), flag, "expected a header's name, such as x-session-key")?;
            let is_taken = self.header_value(name).is_some() || OWN_HEADERS.contains(&&*name.to_lowercase());
            require(!is_taken, flag, "names a header that is already sent")?;
        }
        for (flag, (name, value)) in self.implied_headers() {
            let agrees = self.header_value(name).is_some_and(|sent| sent == value.trim());
            require(agrees, flag, format!("`header` gives `{name}` another value; set only one of the two"))?;
        }
        let has_id = self.header_value("x-request-id").is_some();
        let reason = "`header` sets the whole `x-request-id`; set only one of the two";
        require(!has_id || self.request_id_prefix.is_none(), "request-id-prefix", reason)?;
        require(self.ready_check_timeout_sec as f64 <= MAX_SECONDS, "ready-check-timeout-sec", "is over 30 days")?;
        seconds("request-timeout-sec", self.request_timeout_sec)?;
        seconds("stall-timeout-sec", self.stall_timeout_sec)
    }

    /// Calls `check` for each property of each option that is not at its default.
    fn check_properties(&self, check: impl Fn(&'static str, Property, &Value) -> Checked) -> Checked {
        self.values().filter(|(option, value)| *value != option.default).try_for_each(|(option, value)| {
            option.properties.iter().try_for_each(|property| check(&option.flag, *property, &value))
        })
    }

    fn check_lengths(&self) -> Checked {
        self.check_properties(|flag, property, value| {
            let Property::Tokens(least) = property else { return Ok(()) };
            let fits = value.as_u64().is_some_and(|tokens| (least.into()..=MAX_TOKENS.into()).contains(&tokens));
            require(fits, flag, format!("must be between {least} and {MAX_TOKENS}"))
        })?;
        let fits = self.custom_output_len == -1 || (1..=MAX_TOKENS.into()).contains(&self.custom_output_len);
        require(fits, "custom-output-len", format!("must be -1, or between 1 and {MAX_TOKENS}"))?;
        let is_empty = matches!(Class::of(self).prompts, Prompts::Random { prefix: 0, input: 0, .. });
        require(!is_empty, "random-input-len", "prompts would be empty")
    }

    /// Checks what must hold for a dataset that both clients have.
    pub fn check_dataset(&self) -> Checked {
        let class = Class::of(self);
        let has_file = self.dataset_path.is_some() || !self.dataset_name.is_file();
        require(has_file, "dataset-path", "this dataset is read from a file; name it")?;
        self.check_properties(|flag, property, _| match property {
            Property::Needs(condition) => require(class.meets(condition), flag, needs(condition)),
            _ => Ok(()),
        })?;
        if let (&Prompts::PrefixRepetition { prefixes, .. }, Amount::Count(count)) = (&class.prompts, class.amount) {
            require(count >= prefixes.into(), "prefix-repetition-num-prefixes", "is more than --num-prompts")?;
        }
        require(!self.no_self_timed || self.traffic_scale == 1.0, "traffic-scale", "needs the recorded times")?;
        let has_one_unit = self.time_unit.is_none() || self.timed_trace_sec_multiplier == 1.0;
        require(has_one_unit, "time-unit", "cannot be combined with --timed-trace-sec-multiplier")?;
        let multiplier = self.timed_trace_sec_multiplier;
        require(multiplier > 0.0 && multiplier.is_finite(), "timed-trace-sec-multiplier", "must be over 0")?;
        let delay_fits = (0.0..=MAX_SECONDS).contains(&(self.multi_turn_delay_ms / 1e3));
        require(delay_fits, "multi-turn-delay-ms", "must be between 0 and 30 days")?;
        self.max_idle_sec.map_or(Ok(()), |idle| seconds("max-idle-sec", idle))?;
        if !self.session_start.is_empty() {
            let is_range = matches!(self.session_start[..], [low, high] if [0.0, low, high, 1.0].is_sorted());
            require(is_range, "session-start", "expected two shares from 0 to 1, such as 0.25,0.75")?;
            let has_slots = self.max_concurrency.is_some() && class.arrivals == Arrivals::Unpaced;
            require(has_slots, "session-start", "needs --max-concurrency, and no rate")?;
        }
        if let Prompts::RecordedAgents { .. } = class.prompts {
            require(self.input_len.is_none(), "input-len", "an agent trace has its own lengths")?;
            require(self.output_len.is_none(), "output-len", "an agent trace has its own lengths")?;
        }
        if class.prompts == Prompts::GeneratedAgents { class.options.check_generated(class.turns()) } else { Ok(()) }
    }

    fn check_generated(&self, requests: u32) -> Checked {
        let think_fits = (0.0..=MAX_SECONDS).contains(&(self.agent_think_ms / 1e3));
        require(think_fits, "agent-think-ms", "must be between 0 and 30 days")?;
        // A length is at most twice its mean.
        let each = 2 * (u64::from(self.agent_growth_len) + u64::from(self.agent_output_len));
        let first = u64::from(self.agent_system_len) + 2 * u64::from(self.agent_input_len);
        let longest = first + each * u64::from(self.agent_turns.max(self.agent_child_turns));
        require(longest <= MAX_TOKENS.into(), "agent-turns", format!("a prompt could grow past {MAX_TOKENS} tokens"))?;
        let all = u64::from(requests) * longest;
        require(all <= 1 << 33, "agent-children", "one session's prompts would add up to over 8 billion tokens")
    }

    fn check_classes(&self) -> Checked {
        require(self.classes.len() <= MAX_CLASSES, "class", format!("there may be {MAX_CLASSES} at most"))?;
        for (position, class) in self.classes.iter().enumerate() {
            let name = &class.name;
            LoadClass::check_name(name)?;
            let is_new = self.classes[..position].iter().all(|earlier| earlier.name != *name);
            require(is_new, "class", format!("`{name}` is given twice"))?;
            require(class.options.classes.is_empty(), "class", format!("`{name}` cannot have classes of its own"))?;
            let in_class =
                |invalid: InvalidOption| InvalidOption { flag: "class", reason: format!("`{name}`: {invalid}") };
            class.within(self).validate().map_err(in_class)?;
        }
        Ok(())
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
        let (Class { prompts, arrivals, amount, .. }, points) = (Class::of(self), &self.rate_schedule);
        let has_curve = !points.is_empty();
        let is_alone = !(has_curve && (has_rate || ramps));
        require(is_alone, "rate-schedule", "cannot be combined with --request-rate or --ramp-up-strategy")?;
        require(points.is_sorted_by_key(|point| point.seconds), "rate-schedule", "its times must not go back")?;
        require(arrivals.peak_rate() > 0.0, "rate-schedule", "every rate is 0")?;
        for (flag, set) in [("ramp-up-strategy", ramps), ("request-rate", has_rate), ("rate-schedule", has_curve)] {
            let reason = "the file has its own times; add --no-self-timed to ignore them";
            require(!set || arrivals != Arrivals::Recorded, flag, reason)?;
        }
        let slowest = self.ramp_up_start_rps.unwrap_or(self.request_rate.0);
        let Amount::Seconds(duration) = amount else {
            let flag = if ramps { "ramp-up-start-rps" } else { "request-rate" };
            return require(self.num_prompts as f64 / slowest <= 12.0 * MAX_SECONDS, flag, "the run would take a year");
        };
        let flag = if self.duration.is_some() { "duration" } else { "rate-schedule" };
        seconds(flag, duration)?;
        // A file of requests ends, and may yet turn out to have times.
        let bounded = arrivals != Arrivals::Unpaced
            || self.max_concurrency.is_some()
            || matches!(prompts, Prompts::Requests { .. });
        require(bounded, flag, "needs --request-rate or --max-concurrency")?;
        let fastest = Some(arrivals.peak_rate()).filter(|rate| rate.is_finite()).unwrap_or(0.0);
        require(duration * fastest <= MAX_REQUESTS as f64, flag, format!("holds over {MAX_REQUESTS} requests"))
    }

    fn check_results(&self) -> Checked {
        for metric in &self.percentile_metrics {
            let reason = format!("unknown metric `{metric}`{}", text::suggestion(metric, PERCENTILE_METRICS));
            require(PERCENTILE_METRICS.contains(&metric.as_str()), "percentile-metrics", reason)?;
        }
        let fit = self.metric_percentiles.iter().all(|percentile| (0.0..=100.0).contains(percentile));
        require(fit, "metric-percentiles", "must be between 0 and 100")?;
        for pair in &self.metadata {
            let is_pair = pair.split_once('=').is_some_and(|(key, _)| !key.trim().is_empty());
            require(is_pair, "metadata", format!("`{pair}` is not KEY=VALUE"))?;
        }
        seconds("slice-duration", self.slice_duration)?;
        let class = Class::of(self);
        self.check_span(class.duration_s().unwrap_or(self.num_prompts as f64 / class.arrivals.peak_rate()))
    }
}
