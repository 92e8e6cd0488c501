//! What each arrival sends. A conversation is made when it is due, from its position alone.

mod prose;
mod rows;
mod sharegpt;
mod texts;
mod trace;

use std::path::Path;

use anyhow::{Context, Result};
use brixbench_api::Api;
use brixbench_model::{Dataset, LoadOptions, RangeRatio};
use rand::RngExt;
use rand::seq::SliceRandom;

pub use self::prose::Pass;
use self::prose::Prose;
use self::trace::TracedRequest;
use crate::seed::{self, Purpose};
use crate::tokenizer::Tokenizer;
use crate::{Control, schedule};

/// One message of the user's.
#[derive(Clone)]
pub struct Turn {
    /// What stands before the first turn. `tokens` includes it.
    pub system: Option<String>,
    pub text: String,
    pub tokens: u32,
    pub max_tokens: u32,
}

pub struct Workload {
    options: LoadOptions,
    prompts: Prompts,
    prose: Prose,
    /// Arrivals of a run without `--duration`.
    count: u64,
    special_tokens: u32,
}

enum Prompts {
    Random,
    /// Each arrival's prefix. Those past the end, under `--duration`, draw one.
    Prefixes(Vec<u32>),
    /// In the order of sending. Arrivals past the end draw one.
    Texts(Vec<Vec<Turn>>),
    Trace(Vec<TracedRequest>),
}

/// Reads a dataset's whole file, so that a bad row shows before anything is deployed. It needs no tokenizer.
pub fn check_dataset(options: &LoadOptions, path: &Path) -> Result<()> {
    match options.dataset_name {
        Dataset::Random | Dataset::PrefixRepetition => Ok(()),
        Dataset::Sharegpt | Dataset::Custom => texts::check(&rows::File::read(path)?, &options.resolved()),
        Dataset::TimedTrace => trace::read(path, options, &Control::default()).map(drop),
    }
}

impl Workload {
    /// `options` must be resolved.
    pub fn new(options: &LoadOptions, salt: u64, tokenizer: &Tokenizer, control: &Control) -> Result<Self> {
        let path = || options.dataset_path.as_deref().context("--dataset-path is missing");
        let prompts = match options.dataset_name {
            Dataset::Random => Prompts::Random,
            Dataset::PrefixRepetition => Prompts::Prefixes(prefix_order(options)),
            Dataset::Sharegpt | Dataset::Custom => Prompts::Texts(texts::read(path()?, options, tokenizer, control)?),
            Dataset::TimedTrace => Prompts::Trace(trace::read(path()?, options, control)?),
        };
        let count = match &prompts {
            Prompts::Prefixes(order) => order.len() as u64,
            Prompts::Texts(texts) if options.no_oversample => texts.len() as u64,
            Prompts::Trace(requests) => requests.len() as u64,
            Prompts::Random | Prompts::Texts(_) => options.num_prompts,
        };
        // Written prompts need words only for their salt, which need not be of an exact length.
        let words = match tokenizer.words() {
            Err(_) if matches!(prompts, Prompts::Texts(_)) => crate::tokenizer::Words::builtin(),
            words => words?,
        };
        let prose = Prose::new(words, options.seed, salt);
        let workload =
            Self { options: options.clone(), prompts, prose, count, special_tokens: tokenizer.special_tokens() };
        workload.describe(control);
        Ok(workload)
    }

    /// When each arrival is due, in seconds.
    pub fn times(&self) -> Box<dyn Iterator<Item = f64> + '_> {
        let drawn = || schedule::arrivals(&self.options, self.count);
        match &self.prompts {
            Prompts::Trace(trace) if self.options.follows_trace_times() => {
                Box::new(trace.iter().map(|each| each.time_s))
            }
            _ if self.is_finite() => Box::new(drawn().take(self.count as usize)),
            _ => Box::new(drawn()),
        }
    }

    /// `None` where the server's speed decides.
    pub fn count_arrivals(&self) -> Option<u64> {
        match self.options.duration {
            None => Some(self.count),
            Some(_) => self.options.is_paced().then(|| self.times().count() as u64),
        }
    }

    /// The requests of all arrivals, and of those that `is_mine` picks.
    pub fn count_requests(&self, is_mine: impl Fn(u64) -> bool) -> Option<(u64, u64)> {
        Some((0..self.count_arrivals()?).fold((0, 0), |(all, mine), id| {
            let turns = match &self.prompts {
                Prompts::Texts(texts) => self.pick(texts, id).len() as u64,
                _ => self.options.turns().into(),
            };
            (all + turns, mine + if is_mine(id) { turns } else { 0 })
        }))
    }

    /// Never empty. Outside the measured pass it is one turn.
    pub fn conversation(&self, pass: Pass, id: u64) -> Vec<Turn> {
        let options = &self.options;
        let mut turns = match &self.prompts {
            Prompts::Random => {
                let [input, output] = self.random_lengths();
                let mut rng = seed::rng(Purpose::Lengths, &[options.seed, id]);
                let lengths = || (rng.random_range(input.clone()), rng.random_range(output.clone()));
                self.synthetic(pass, id, (0, options.random_prefix_len), lengths)
            }
            Prompts::Prefixes(order) => {
                let prefix = match order.get(id as usize) {
                    Some(prefix) => (*prefix).into(),
                    None => self.draw(id, options.prefix_repetition_num_prefixes.into()),
                };
                let lengths = || (options.prefix_repetition_suffix_len, options.prefix_repetition_output_len);
                self.synthetic(pass, id, (prefix, options.prefix_repetition_prefix_len), lengths)
            }
            Prompts::Texts(texts) => {
                let mut turns = self.pick(texts, id).clone();
                self.prose.tag(pass, &mut turns[0]);
                turns
            }
            Prompts::Trace(requests) => {
                vec![self.pick(requests, id).turn(&self.prose, pass, options.timed_trace_chunk_hash_size)]
            }
        };
        // A chat template adds tokens too, which only the server knows.
        if options.api() == Api::Completions {
            turns[0].tokens += self.special_tokens;
        }
        if pass != Pass::Measured {
            turns.truncate(1);
        }
        turns
    }

    /// Whether the dataset can run out before `--duration` does.
    fn is_finite(&self) -> bool {
        match self.prompts {
            Prompts::Trace(_) => true,
            Prompts::Texts(_) => self.options.no_oversample,
            Prompts::Random | Prompts::Prefixes(_) => false,
        }
    }

    fn draw(&self, id: u64, among: u64) -> u64 {
        seed::rng(Purpose::Order, &[self.options.seed, id]).random_range(0..among)
    }

    fn pick<'a, T>(&self, items: &'a [T], id: u64) -> &'a T {
        items.get(id as usize).unwrap_or_else(|| &items[self.draw(id, items.len() as u64) as usize])
    }

    /// `prefix` is the number and length of a shared beginning; `lengths` gives a turn's own input and output.
    fn synthetic(&self, pass: Pass, id: u64, prefix: (u64, u32), mut lengths: impl FnMut() -> (u32, u32)) -> Vec<Turn> {
        let make = |turn: u32| {
            let (own, max_tokens) = lengths();
            let (shared, own) = match (turn, self.options.per_turn_input_len) {
                (0, _) => (prefix.1, own),
                (_, 0) => (0, own.max(1)),
                (_, fixed) => (0, fixed),
            };
            let mut text = String::new();
            self.prose.write(pass, Purpose::Prefix, [prefix.0, 0], shared, &mut text);
            self.prose.write(pass, Purpose::Words, [id, turn.into()], own, &mut text);
            Turn { system: None, text, tokens: shared + own, max_tokens }
        };
        (0..self.options.turns()).map(make).collect()
    }

    /// As in vLLM, the input length includes the tokens that the server will add, and the prefix comes on top.
    fn random_lengths(&self) -> [std::ops::RangeInclusive<u32>; 2] {
        let options = &self.options;

        let input = options.random_input_len.saturating_sub(self.special_tokens);
        [
            RangeRatio::around(input, options.random_range_ratio.input, (options.random_prefix_len == 0).into()),
            RangeRatio::around(options.random_output_len, options.random_range_ratio.output, 1),
        ]
    }

    fn describe(&self, control: &Control) {
        let options = &self.options;
        let span = |low: u32, high: u32| if low == high { low.to_string() } else { format!("{low} to {high}") };
        match &self.prompts {
            Prompts::Random => {
                let [input, output] = self.random_lengths();
                let added = options.random_prefix_len + self.special_tokens;
                let input = span(input.start() + added, input.end() + added);
                control.note(format!("Prompts: {input} tokens in, {} out", span(*output.start(), *output.end())));
            }
            Prompts::Prefixes(_) if options.duration.is_none() && self.count < options.num_prompts => {
                control.warn(format!("sending {} prompts, so that each prefix has as many as the others", self.count));
            }
            _ => {}
        }
    }
}

fn prefix_order(options: &LoadOptions) -> Vec<u32> {
    let prefixes = options.prefix_repetition_num_prefixes;
    let each = if options.duration.is_some() { 0 } else { options.num_prompts / u64::from(prefixes) };
    let mut order: Vec<_> = (0..prefixes).flat_map(|prefix| std::iter::repeat_n(prefix, each as usize)).collect();
    shuffle(&mut order, options);
    order
}

fn shuffle<T>(items: &mut [T], options: &LoadOptions) {
    if !options.disable_shuffle {
        items.shuffle(&mut seed::rng(Purpose::Order, &[options.seed]));
    }
}
