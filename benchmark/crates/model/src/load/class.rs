//! A load, resolved from the flags that override or imply one another.

use std::ops::RangeInclusive;
use std::path::PathBuf;

use brixbench_api::Api;

use crate::options::{Dataset, LoadClass, LoadOptions, RampUp, RangeRatio, RatePoint, When};
use crate::record::RequestKind;

/// The classes run at once against one server. There is at least one.
#[derive(Clone, Debug)]
pub struct Load {
    pub classes: Vec<Class>,
}

#[derive(Clone, Debug)]
pub struct Class {
    /// The only class of a load that declares none has no name.
    pub name: Option<String>,
    pub api: Api,
    pub prompts: Prompts,
    pub arrivals: Arrivals,
    pub amount: Amount,
    /// The class's options in one canonical spelling. Those that need no interpretation are read from here.
    pub options: LoadOptions,
}

/// Lengths are in tokens. An `output` of `None` leaves the length of each reply to the file.
#[derive(Clone, Debug, PartialEq)]
pub enum Prompts {
    Random { prefix: u32, input: u32, output: u32, ratio: RangeRatio },
    PrefixRepetition { prefixes: u32, prefix: u32, suffix: u32, output: u32 },
    Sharegpt { path: PathBuf, output: Option<u32> },
    Custom { path: PathBuf, output: Option<u32> },
    Trace { path: PathBuf },
    Requests { path: PathBuf, output: Option<u32> },
    RecordedAgents { path: PathBuf },
    GeneratedAgents,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Arrivals {
    /// Each arrival waits only for a free slot.
    Unpaced,
    /// The rate is constant, in arrivals a second.
    Steady(f64),
    Ramp {
        strategy: RampUp,
        start: f64,
        end: f64,
    },
    /// The rate follows straight lines between these points.
    Curve(Vec<RatePoint>),
    /// The dataset gives the times.
    Recorded,
}

/// What ends the arrivals.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Amount {
    Count(u64),
    Seconds(f64),
}

impl Load {
    pub fn of(options: &LoadOptions) -> Self {
        let class = |class: &LoadClass| Class { name: Some(class.name.clone()), ..Class::of(&class.within(options)) };
        match &options.classes[..] {
            [] => Self { classes: vec![Class::of(options)] },
            classes => Self { classes: classes.iter().map(class).collect() },
        }
    }

    /// The longest duration of a class. There is none where counts end all of them.
    /// Gives about how long it sends, where that is known of every class.
    pub fn sending_s(&self) -> Option<f64> {
        self.classes.iter().try_fold(0.0, |longest: f64, class| Some(longest.max(class.sending_s()?)))
    }

    pub fn duration_s(&self) -> Option<f64> {
        self.classes.iter().filter_map(Class::duration_s).reduce(f64::max)
    }
}

impl LoadClass {
    /// Gives its options with what it inherits. Its own headers come last, so they beat those of the whole load.
    pub(super) fn within(&self, whole: &LoadOptions) -> LoadOptions {
        let inherited = whole.header.iter().filter(|header| !self.options.header.contains(header));
        LoadOptions { header: inherited.chain(&self.options.header).cloned().collect(), ..self.options.within(whole) }
    }
}

impl Class {
    /// Resolves one set of options, and ignores its `classes`. Only [`LoadOptions::validate`] finds contradictions.
    pub fn of(options: &LoadOptions) -> Self {
        let (mut o, api) = (options.clone(), options.backend.api());
        if let Some(tokens) = o.input_len.take() {
            (o.random_input_len, o.agent_input_len) = (tokens, tokens);
        }
        if let Some(tokens) = o.output_len.take() {
            (o.random_output_len, o.prefix_repetition_output_len, o.agent_output_len) = (tokens, tokens, tokens);
            (o.sharegpt_output_len, o.requests_output_len) = (Some(tokens), Some(tokens));
            o.custom_output_len = tokens.into();
        }
        let is_synthetic =
            matches!(o.dataset_name, Dataset::Random | Dataset::RandomMm | Dataset::TimedTrace | Dataset::AgentTrace);
        o.ignore_eos |= is_synthetic && api.takes_ignore_eos();
        o.duration = o.duration.or(o.rate_schedule.last().map(|last| last.seconds));
        let amount = o
            .duration
            .map_or(Amount::Count(o.num_prompts.div_ceil(o.random_batch_size.max(1).into())), Amount::Seconds);
        Self { name: None, api, prompts: Prompts::of(&o), arrivals: Arrivals::of(&o), amount, options: o }
    }

    pub fn meets(&self, condition: When) -> bool {
        match condition {
            When::Always => true,
            When::Datasets(datasets) => datasets.contains(&self.options.dataset_name),
            When::Generated => self.prompts == Prompts::GeneratedAgents,
            When::MultiTurn => self.options.multi_turn,
            When::Counted => self.duration_s().is_none(),
            When::AtRate => !matches!(self.arrivals, Arrivals::Unpaced | Arrivals::Recorded),
            When::Adapters => !self.options.lora_modules.is_empty(),
            When::Pooling => !self.api.generates(),
            When::Generating => self.api.generates(),
        }
    }

    /// The kind of the requests that the client writes itself.
    pub fn kind(&self) -> RequestKind {
        RequestKind::of(self.api, !self.options.disable_stream)
    }

    /// Gives the fewest and the most images of a generated request.
    pub fn images(&self) -> RangeInclusive<u32> {
        let o = &self.options;
        let base = if o.dataset_name == Dataset::RandomMm { o.random_mm_base_items_per_request } else { 0 };
        let limit = o.random_mm_limit_mm_per_prompt.as_ref().and_then(|limits| limits.get("image")?.as_u64());
        let counts = RangeRatio::around(base, o.random_mm_num_mm_items_range_ratio, 0);
        *counts.start()..=u64::from(*counts.end()).min(limit.unwrap_or(255)) as u32
    }

    pub fn duration_s(&self) -> Option<f64> {
        if let Amount::Seconds(seconds) = self.amount { Some(seconds) } else { None }
    }

    /// Gives about how long it sends, where neither the server nor a recording decides that.
    pub fn sending_s(&self) -> Option<f64> {
        let requests = self.options.num_prompts.div_ceil(self.options.random_batch_size.into()) as f64;
        match self.arrivals {
            Arrivals::Steady(rate) if !self.counts_sessions() => self.duration_s().or(Some(requests / rate)),
            _ => self.duration_s(),
        }
    }

    /// Whether one arrival may be several requests.
    pub fn counts_sessions(&self) -> bool {
        self.options.multi_turn || self.prompts.are_agents()
    }

    /// Gives the requests of one arrival, where no file decides that.
    pub fn turns(&self) -> u32 {
        let o = &self.options;
        match self.prompts {
            Prompts::GeneratedAgents => {
                o.agent_turns.saturating_add(o.agent_children.saturating_mul(o.agent_child_turns))
            }
            _ if o.multi_turn => o.multi_turn_num_turns,
            _ => 1,
        }
    }

    /// Whether `extra-body` replaces the client's limit on a reply's length.
    pub fn overrides_output_len(&self) -> bool {
        let has = |api: Api| self.options.extra_body.as_ref().is_some_and(|body| body.contains_key(api.length_key()));
        has(Api::Chat) || has(Api::Completions) || has(self.api)
    }

    /// Whether a reply must run to its limit.
    pub fn forces_output_len(&self) -> bool {
        let stated = self.options.extra_body.as_ref().and_then(|body| body.get("ignore_eos"));
        !self.overrides_output_len() && stated.map_or(self.options.ignore_eos, |stated| stated == true)
    }

    /// Gives the shortest and the longest reply that is forced, where the flags alone say.
    pub fn forced_output_lens(&self) -> Option<RangeInclusive<u32>> {
        let ratio = if let Prompts::Random { ratio, .. } = self.prompts { ratio.output } else { 0.0 };
        self.forces_output_len().then_some(RangeRatio::around(self.prompts.output()?, ratio, 1))
    }

    /// Gives the tokens in a typical prompt and reply. For a file, which is not read here, they are a guess.
    pub fn typical_lengths(&self) -> (u32, u32) {
        const GUESS: u32 = 256;
        let (o, output) = (&self.options, self.prompts.output().unwrap_or(GUESS));
        let input = match self.prompts {
            Prompts::Random { prefix, input, .. } => prefix.saturating_add(input),
            Prompts::PrefixRepetition { prefix, suffix, .. } => prefix.saturating_add(suffix),
            Prompts::Sharegpt { .. } | Prompts::Custom { .. } => GUESS,
            Prompts::Requests { .. } => 4 * GUESS,
            Prompts::Trace { .. } | Prompts::RecordedAgents { .. } => 32 * GUESS,
            Prompts::GeneratedAgents => {
                let history = o.agent_growth_len.saturating_add(o.agent_output_len).saturating_mul(o.agent_turns / 2);
                let first_input = o.agent_system_len.saturating_add(o.agent_input_len);
                return (first_input.saturating_add(history), o.agent_output_len);
            }
        };
        if !self.api.generates() {
            return (input.saturating_mul(o.random_batch_size), 1);
        }
        let later_input = if o.per_turn_input_len > 0 { o.per_turn_input_len } else { input };
        let history = later_input.saturating_add(output).saturating_mul(self.turns().saturating_sub(1)) / 2;
        (input.saturating_add(history), output)
    }
}

impl Prompts {
    fn of(o: &LoadOptions) -> Self {
        let path = o.dataset_path.clone().unwrap_or_default();
        match o.dataset_name {
            Dataset::Random | Dataset::RandomMm | Dataset::RandomRerank => Self::Random {
                prefix: o.random_prefix_len,
                input: o.random_input_len,
                output: o.random_output_len,
                ratio: o.random_range_ratio,
            },
            Dataset::PrefixRepetition => Self::PrefixRepetition {
                prefixes: o.prefix_repetition_num_prefixes,
                prefix: o.prefix_repetition_prefix_len,
                suffix: o.prefix_repetition_suffix_len,
                output: o.prefix_repetition_output_len,
            },
            Dataset::Sharegpt => Self::Sharegpt { path, output: o.sharegpt_output_len },
            Dataset::Custom => Self::Custom { path, output: o.custom_output_len.try_into().ok() },
            Dataset::TimedTrace => Self::Trace { path },
            Dataset::Requests => Self::Requests { path, output: o.requests_output_len },
            Dataset::AgentTrace if o.dataset_path.is_some() => Self::RecordedAgents { path },
            Dataset::AgentTrace => Self::GeneratedAgents,
        }
    }

    /// Gives the length of a reply, or its mean, where one flag sets it for all.
    pub fn output(&self) -> Option<u32> {
        match *self {
            Self::Random { output, .. } | Self::PrefixRepetition { output, .. } => Some(output),
            Self::Sharegpt { output, .. } | Self::Custom { output, .. } | Self::Requests { output, .. } => output,
            Self::Trace { .. } | Self::RecordedAgents { .. } | Self::GeneratedAgents => None,
        }
    }

    /// Whether a file holds their text, which the client otherwise makes up.
    pub fn are_written(&self) -> bool {
        matches!(self, Self::Sharegpt { .. } | Self::Custom { .. } | Self::Requests { .. })
    }

    pub fn are_agents(&self) -> bool {
        matches!(self, Self::RecordedAgents { .. } | Self::GeneratedAgents)
    }
}

impl Arrivals {
    /// The client sets `self_timed` once it finds times in a file of requests.
    fn of(o: &LoadOptions) -> Self {
        let [start, end] = [o.ramp_up_start_rps, o.ramp_up_end_rps].map(|rate| rate.unwrap_or(f64::INFINITY));
        match o.ramp_up_strategy {
            _ if o.self_timed || (o.dataset_name == Dataset::TimedTrace && !o.no_self_timed) => Self::Recorded,
            _ if !o.rate_schedule.is_empty() => Self::Curve(o.rate_schedule.clone()),
            Some(strategy) => Self::Ramp { strategy, start, end },
            None if o.request_rate.0.is_finite() => Self::Steady(o.request_rate.0),
            None => Self::Unpaced,
        }
    }

    /// Gives the highest rate that the flags name, or infinity where they name none.
    pub fn peak_rate(&self) -> f64 {
        match self {
            Self::Steady(rate) | Self::Ramp { end: rate, .. } => *rate,
            Self::Curve(points) => points.iter().map(|point| point.rate).fold(0.0, f64::max),
            Self::Unpaced | Self::Recorded => f64::INFINITY,
        }
    }
}
