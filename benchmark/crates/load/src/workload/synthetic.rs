//! Random text of chosen lengths: the `random` and `prefix_repetition` datasets.

use std::ops::RangeInclusive;

use brixbench_model::{Amount, Class, RangeRatio};
use rand::RngExt;

use super::selection::{draw, shuffle};
use crate::Control;
use crate::prose::{Pass, Prose};
use crate::seed::{self, Purpose};
use crate::session::{Lineage, Shared, Turn, prompt_key};

pub struct Synthetic {
    prefixes: u32,
    /// It holds each arrival's prefix. Arrivals past its end draw one.
    pub order: Vec<u32>,
    prefix_tokens: u32,
    input: RangeInclusive<u32>,
    output: RangeInclusive<u32>,
}

impl Synthetic {
    pub fn repeated(prefixes: u32, lengths: [u32; 3], class: &Class, control: &Control) -> Self {
        let [prefix_tokens, suffix, output] = lengths;
        let mut order = Vec::new();
        if let Amount::Count(count) = class.amount {
            order.extend(
                (0..prefixes).flat_map(|prefix| std::iter::repeat_n(prefix, (count / u64::from(prefixes)) as usize)),
            );
            shuffle(&mut order, &class.options);
            if (order.len() as u64) < count {
                control.warn(format!("sending {} prompts, so that each prefix has as many as the others", order.len()));
            }
        }
        Self { prefixes, order, prefix_tokens, input: suffix..=suffix, output: output..=output }
    }

    pub fn random(lengths: [u32; 3], ratio: RangeRatio, special: u32, control: &Control) -> Self {
        let [prefix_tokens, input, output] = lengths;
        // As in vLLM, the input length includes the special tokens that the server adds, and the prefix comes on top.
        let input = RangeRatio::around(input.saturating_sub(special), ratio.input, (prefix_tokens == 0).into());
        let output = RangeRatio::around(output, ratio.output, 1);
        let span = |lengths: &RangeInclusive<u32>, added: u32| match (lengths.start() + added, lengths.end() + added) {
            (low, high) if low == high => low.to_string(),
            (low, high) => format!("{low} to {high}"),
        };
        let added = prefix_tokens + special;
        control.note(format!("Prompts: {} tokens in, {} out", span(&input, added), span(&output, 0)));
        Self { prefixes: 1, order: Vec::new(), prefix_tokens, input, output }
    }

    pub fn turns(&self, class: &Class, prose: &Prose, pass: Pass, id: u64) -> Vec<Turn> {
        let (options, prefix_tokens) = (&class.options, self.prefix_tokens);
        let drawn = || draw(options, id, self.prefixes.into());
        let prefix = self.order.get(id as usize).map_or_else(drawn, |prefix| (*prefix).into());
        let mut rng = seed::rng(Purpose::Lengths, &[options.seed, id]);
        let make = |turn: u32| {
            let (own, max_tokens) = (rng.random_range(self.input.clone()), rng.random_range(self.output.clone()));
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
            let shares_any = prefix_tokens > 0 || class.turns() > 1;
            Turn { lineage: shares_any.then_some(lineage), ..Turn::said(None, text, shared + own, max_tokens) }
        };
        (0..class.turns()).map(make).collect()
    }
}
