//! Random text of chosen lengths: the `random` and `prefix_repetition` datasets.

use std::ops::RangeInclusive;

use brixbench_model::{Dataset, LoadOptions, RangeRatio};
use rand::RngExt;

use super::prose::{Pass, Prose};
use crate::Control;
use crate::seed::{self, Purpose};
use crate::session::{Lineage, Shared, Turn, prompt_key};

pub enum Synthetic {
    Random {
        input: RangeInclusive<u32>,
        output: RangeInclusive<u32>,
    },
    /// Each arrival's prefix. Those past the end, under `--duration`, draw one.
    Prefixes(Vec<u32>),
}

impl Synthetic {
    pub fn new(options: &LoadOptions, special_tokens: u32, control: &Control) -> Self {
        if options.dataset_name == Dataset::PrefixRepetition {
            let prefixes = options.prefix_repetition_num_prefixes;
            let each = if options.duration.is_some() { 0 } else { options.num_prompts / u64::from(prefixes) };
            let mut order: Vec<_> =
                (0..prefixes).flat_map(|prefix| std::iter::repeat_n(prefix, each as usize)).collect();
            super::shuffle(&mut order, options);
            if options.duration.is_none() && (order.len() as u64) < options.num_prompts {
                control.warn(format!("sending {} prompts, so that each prefix has as many as the others", order.len()));
            }
            return Self::Prefixes(order);
        }
        // As in vLLM, the input length includes the tokens that the server will add, and the prefix comes on top.
        let (mean, ratio) = (options.random_input_len.saturating_sub(special_tokens), options.random_range_ratio);
        let input = RangeRatio::around(mean, ratio.input, (options.random_prefix_len == 0).into());
        let output = RangeRatio::around(options.random_output_len, ratio.output, 1);
        let span = |lengths: &RangeInclusive<u32>, added: u32| match (lengths.start() + added, lengths.end() + added) {
            (low, high) if low == high => low.to_string(),
            (low, high) => format!("{low} to {high}"),
        };
        let added = options.random_prefix_len + special_tokens;
        control.note(format!("Prompts: {} tokens in, {} out", span(&input, added), span(&output, 0)));
        Self::Random { input, output }
    }

    pub fn count(&self, options: &LoadOptions) -> u64 {
        match self {
            Self::Random { .. } => options.num_prompts,
            Self::Prefixes(order) => order.len() as u64,
        }
    }

    pub fn turns(&self, options: &LoadOptions, prose: &Prose, pass: Pass, id: u64) -> Vec<Turn> {
        let (prefix, prefix_tokens) = match self {
            Self::Random { .. } => (0, options.random_prefix_len),
            Self::Prefixes(order) => {
                let drawn = || super::draw(options, id, options.prefix_repetition_num_prefixes.into());
                (
                    order.get(id as usize).map_or_else(drawn, |prefix| (*prefix).into()),
                    options.prefix_repetition_prefix_len,
                )
            }
        };
        let mut rng = seed::rng(Purpose::Lengths, &[options.seed, id]);
        let make = |turn: u32| {
            let (own, max_tokens) = match self {
                Self::Random { input, output } => (rng.random_range(input.clone()), rng.random_range(output.clone())),
                Self::Prefixes(_) => (options.prefix_repetition_suffix_len, options.prefix_repetition_output_len),
            };
            let (shared, own) = match (turn, options.per_turn_input_len) {
                (0, _) => (prefix_tokens, own),
                (_, 0) => (0, own.max(1)),
                (_, fixed) => (0, fixed),
            };
            let mut text = String::new();
            prose.write(pass, Purpose::Prefix, [prefix, 0], shared, &mut text);
            prose.write(pass, Purpose::Words, [id, turn.into()], own, &mut text);
            let in_common = match (turn, shared) {
                (0, 0) => Shared::Nothing,
                (0, tokens) => Shared::Prefix { key: prefix, tokens },
                _ => Shared::History,
            };
            let lineage = Lineage { key: prompt_key(id, 0, turn as usize), shared: in_common };
            let shares_any = prefix_tokens > 0 || options.turns() > 1;
            Turn { lineage: shares_any.then_some(lineage), ..Turn::said(None, text, shared + own, max_tokens) }
        };
        (0..options.turns()).map(make).collect()
    }
}
