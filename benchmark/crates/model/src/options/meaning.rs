//! What the flags come to, once those that override or imply others are applied.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use brixbench_api::Api;
use serde_json::Value;

use super::{Backend, Dataset, LoadOptions, RangeRatio};

impl LoadOptions {
    /// The same load, with each length under its dataset's own flag and `ignore_eos` as it is sent.
    pub fn resolved(&self) -> Self {
        let mut options = self.clone();
        if let Some(tokens) = options.input_len.take() {
            options.random_input_len = tokens;
            options.agent_input_len = tokens;
        }
        if let Some(tokens) = options.output_len.take() {
            options.random_output_len = tokens;
            options.prefix_repetition_output_len = tokens;
            options.sharegpt_output_len = Some(tokens);
            options.custom_output_len = tokens.into();
            options.requests_output_len = Some(tokens);
            options.agent_output_len = tokens;
        }
        let is_synthetic = matches!(self.dataset_name, Dataset::Random | Dataset::TimedTrace | Dataset::AgentTrace);
        options.ignore_eos |= is_synthetic && self.can_force_output_len();
        options.duration = self.duration_s();
        options
    }

    pub fn api(&self) -> Api {
        match self.backend {
            Backend::Openai | Backend::Vllm => Api::Completions,
            Backend::OpenaiChat => Api::Chat,
            Backend::OpenaiResponses => Api::Responses,
            Backend::AnthropicMessages => Api::Messages,
        }
    }

    /// The path for a request in any API, under the same prefix and query as `--endpoint`.
    pub fn endpoint_for(&self, api: Api) -> String {
        match self.api() {
            own if own == api => self.endpoint.clone(),
            own if self.endpoint.contains(own.path()) => self.endpoint.replacen(own.path(), api.path(), 1),
            _ => api.path().into(),
        }
    }

    /// No server was seen to take `ignore_eos` on `/v1/messages`, and Anthropic's refuses unknown keys.
    pub fn can_force_output_len(&self) -> bool {
        self.api() != Api::Messages
    }

    /// How long arrivals go on, where that and not a count ends them.
    pub fn duration_s(&self) -> Option<f64> {
        self.duration.or(self.rate_schedule.last().map(|last| last.seconds))
    }

    /// The highest rate that the flags name; infinite where they name none.
    pub fn peak_rate(&self) -> f64 {
        let scheduled = self.rate_schedule.iter().map(|point| point.rate).reduce(f64::max);
        scheduled.or(self.ramp_up_end_rps).unwrap_or(self.request_rate.0)
    }

    /// Whether agent sessions are made up, and not read.
    pub fn generates_agents(&self) -> bool {
        self.dataset_name == Dataset::AgentTrace && self.dataset_path.is_none()
    }

    /// Whether `--num-prompts` and `--max-concurrency` count something that may be several requests.
    pub fn counts_sessions(&self) -> bool {
        self.multi_turn || self.dataset_name == Dataset::AgentTrace
    }

    /// The server's address, without the endpoint. Providers print theirs with `/v1`, or with the whole route.
    pub fn server(&self) -> String {
        match &self.base_url {
            Some(url) => {
                let (url, route) = (url.trim_end_matches('/'), self.endpoint.split('?').next().unwrap_or_default());
                let without_version = url.strip_suffix("/v1").filter(|_| route.starts_with("/v1/"));
                url.strip_suffix(route).or(without_version).filter(|rest| !rest.ends_with('/')).unwrap_or(url).into()
            }
            None if self.host.contains(':') && !self.host.starts_with('[') => {
                format!("http://[{}]:{}", self.host, self.port)
            }
            None => format!("http://{}:{}", self.host, self.port),
        }
    }

    /// The client sets `self_timed` once it finds times in a file of requests.
    pub fn follows_trace_times(&self) -> bool {
        self.self_timed || (self.dataset_name == Dataset::TimedTrace && !self.no_self_timed)
    }

    /// Whether arrivals have times of their own, instead of all waiting for a free slot.
    pub fn is_paced(&self) -> bool {
        self.peak_rate().is_finite() || self.ramp_up_strategy.is_some() || self.follows_trace_times()
    }

    /// Whether `extra-body` replaces the client's limit on a reply's length.
    pub fn overrides_output_len(&self) -> bool {
        let has = |api: Api| self.extra_body.as_ref().is_some_and(|body| body.contains_key(api.length_key()));
        has(Api::Chat) || has(Api::Completions) || has(self.api())
    }

    /// Whether a reply must run to its limit.
    pub fn forces_output_len(&self) -> bool {
        let stated = self.extra_body.as_ref().and_then(|body| body.get("ignore_eos"));
        !self.overrides_output_len() && stated.map_or(self.resolved().ignore_eos, |stated| stated == true)
    }

    /// The shortest and the longest reply that is forced, where the flags alone say.
    pub fn forced_output_lens(&self) -> Option<RangeInclusive<u32>> {
        let o = self.resolved();
        let (mean, ratio) = match o.dataset_name {
            Dataset::Random => (o.random_output_len, o.random_range_ratio.output),
            Dataset::PrefixRepetition => (o.prefix_repetition_output_len, 0.0),
            Dataset::Sharegpt => (o.sharegpt_output_len?, 0.0),
            Dataset::Custom => (o.custom_output_len.try_into().ok()?, 0.0),
            Dataset::Requests => (o.requests_output_len?, 0.0),
            Dataset::TimedTrace | Dataset::AgentTrace => return None,
        };
        self.forces_output_len().then(|| RangeRatio::around(mean, ratio, 1))
    }

    /// The requests of one arrival, where no file decides that.
    pub fn turns(&self) -> u32 {
        match self.dataset_name {
            Dataset::AgentTrace => {
                self.agent_turns.saturating_add(self.agent_children.saturating_mul(self.agent_child_turns))
            }
            _ if self.multi_turn => self.multi_turn_num_turns,
            _ => 1,
        }
    }

    /// The tokens in a typical prompt and reply. For a file, which is not read here, it is a guess.
    pub fn typical_lengths(&self) -> (u32, u32) {
        const GUESS: u32 = 256;
        let o = self.resolved();
        let (input, output) = match o.dataset_name {
            Dataset::Random => (o.random_prefix_len.saturating_add(o.random_input_len), o.random_output_len),
            Dataset::PrefixRepetition => (
                o.prefix_repetition_prefix_len.saturating_add(o.prefix_repetition_suffix_len),
                o.prefix_repetition_output_len,
            ),
            Dataset::Sharegpt => (GUESS, o.sharegpt_output_len.unwrap_or(GUESS)),
            Dataset::Custom => (GUESS, o.custom_output_len.try_into().unwrap_or(GUESS)),
            Dataset::Requests => (4 * GUESS, o.requests_output_len.unwrap_or(GUESS)),
            Dataset::TimedTrace => (32 * GUESS, GUESS),
            Dataset::AgentTrace => {
                let history = o.agent_growth_len.saturating_add(o.agent_output_len).saturating_mul(o.agent_turns / 2);
                let input = o.agent_system_len.saturating_add(o.agent_input_len).saturating_add(history);
                return (input, o.agent_output_len);
            }
        };
        let later_input = if o.per_turn_input_len > 0 { o.per_turn_input_len } else { input };
        let history = later_input.saturating_add(output).saturating_mul(o.turns().saturating_sub(1)) / 2;
        (input.saturating_add(history), output)
    }

    /// The options that decide what load is offered, by flag. Those that are unset or have no effect are left out,
    /// so that two spellings of one load, and a flag added in a later release, give the same map. It holds any
    /// secret that the options hold.
    pub fn load_shape(&self) -> BTreeMap<String, Value> {
        let mut options = self.resolved();
        if options.backend == Backend::Vllm {
            options.backend = Backend::Openai;
        }
        // The same file lies in another folder on another machine.
        options.dataset_path = options.dataset_path.and_then(|path| path.file_name().map(Into::into));
        let Ok(Value::Object(all)) = serde_json::to_value(&options) else { return BTreeMap::new() };
        all.into_iter()
            .filter(|(flag, value)| options.shapes_load(flag) && !matches!(value, Value::Null | Value::Bool(false)))
            .map(|(flag, mut value)| {
                value.sort_all_objects();
                (flag, value)
            })
            .collect()
    }

    fn shapes_load(&self, flag: &str) -> bool {
        match flag {
            "backend"
            | "dataset-name"
            | "dataset-path"
            | "seed"
            | "no-oversample"
            | "disable-shuffle"
            | "duration"
            | "request-rate"
            | "max-concurrency"
            | "num-warmups"
            | "ignore-eos"
            | "temperature"
            | "top-p"
            | "top-k"
            | "min-p"
            | "logprobs"
            | "extra-body"
            | "no-self-timed"
            | "quick-ack"
            | "connection-per-request" => true,
            "num-prompts" => self.duration.is_none(),
            "rate-schedule" => !self.rate_schedule.is_empty(),
            "session-start" => !self.session_start.is_empty(),
            "max-idle-sec" => true,
            "answer-probes" => self.answer_probes > 0.0,
            "time-scale" => self.time_scale != 1.0,

            "burstiness" => self.is_paced() && !self.follows_trace_times(),
            "per-turn-input-len" => self.multi_turn,
            _ if flag.ends_with("-penalty") || flag.starts_with("ramp-up-") => true,
            _ if flag.starts_with("multi-turn") => self.multi_turn,
            _ if flag.starts_with("lora-") => !self.lora_modules.is_empty(),
            _ => flag.starts_with(match self.dataset_name {
                Dataset::Random => "random-",
                Dataset::PrefixRepetition => "prefix-repetition-",
                Dataset::Sharegpt => "sharegpt-",
                Dataset::Custom => "custom-",
                Dataset::TimedTrace => "timed-trace-",
                Dataset::Requests => "requests-",
                Dataset::AgentTrace if self.generates_agents() => "agent-",
                Dataset::AgentTrace => return false,
            }),
        }
    }
}
