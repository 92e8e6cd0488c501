//! Random text of chosen lengths: the `random` and `prefix_repetition` datasets.

use std::ops::RangeInclusive;

use brixbench_api::Api;
use brixbench_model::{Amount, Class, RangeRatio};
use rand::RngExt;
use rand::seq::IndexedRandom;

use super::selection::{draw, shuffle};
use crate::Control;
use crate::images::Image;
use crate::prose::{Pass, Prose};
use crate::seed::{self, Purpose};
use crate::session::{Lineage, Message, Prompt, Shared, Turn, prompt_key};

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

    pub fn random(lengths: [u32; 3], ratio: RangeRatio, special: u32, api: Api, control: &Control) -> Self {
        let [prefix_tokens, input, output] = lengths;
        // As in vLLM, the input length includes the special tokens that the server adds, and the prefix comes on top.
        let input = RangeRatio::around(input.saturating_sub(special), ratio.input, (prefix_tokens == 0).into());
        let output = RangeRatio::around(output, ratio.output, 1);
        let span = |lengths: &RangeInclusive<u32>, added: u32| match (lengths.start() + added, lengths.end() + added) {
            (low, high) if low == high => low.to_string(),
            (low, high) => format!("{low} to {high}"),
        };
        let added = prefix_tokens + special;
        let reply = if api.generates() { format!(", {} out", span(&output, 0)) } else { String::new() };
        control.note(format!("Prompts: {} tokens in{reply}", span(&input, added)));
        Self { prefixes: 1, order: Vec::new(), prefix_tokens, input, output }
    }

    pub fn turns(&self, class: &Class, prose: &Prose, pass: Pass, id: u64) -> Vec<Turn> {
        let (options, prefix_tokens) = (&class.options, self.prefix_tokens);
        let drawn = || draw(options, id, self.prefixes.into());
        let prefix = self.order.get(id as usize).map_or_else(drawn, |prefix| (*prefix).into());
        let mut rng = seed::rng(Purpose::Lengths, &[options.seed, id]);
        if !class.api.generates() {
            return vec![self.batch(class, prose, pass, [id, prefix])];
        }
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
            let said = Prompt::Message(Message { system: None, text, images: images(class, prose, pass, id) });
            Turn { lineage: shares_any.then_some(lineage), ..Turn::new(said, shared + own, Some(max_tokens)) }
        };
        (0..class.turns()).map(make).collect()
    }

    /// As in vLLM, the input length of a rerank is that of the query and one document together, with a separator.
    fn batch(&self, class: &Class, prose: &Prose, pass: Pass, [id, prefix]: [u64; 2]) -> Turn {
        let mut rng = seed::rng(Purpose::Lengths, &[class.options.seed, id]);
        let write = |shared: u32, own: u32, position: u64| {
            let mut text = String::new();
            prose.write(pass, Purpose::Prefix, [prefix, 0], shared, &mut text);
            prose.write(pass, Purpose::Words, [id, position], own, &mut text);
            text
        };
        let size = u64::from(class.options.random_batch_size);
        let is_counted = pass == Pass::Measured && class.duration_s().is_none();
        let size = if is_counted { size.min(class.options.num_prompts - id * size) } else { size };
        let lengths: Vec<_> = (0..size).map(|_| rng.random_range(self.input.clone())).collect();
        let tokens = lengths.iter().fold(0_u32, |all, own| all.saturating_add(self.prefix_tokens + own));
        let query_tokens = (self.input.start().midpoint(*self.input.end()) / 2).saturating_sub(1).max(1);
        let query = (class.api == Api::Rerank).then(|| write(self.prefix_tokens, query_tokens, size));
        let text = |(position, own): (u64, u32)| match query {
            Some(_) => write(0, own.saturating_sub(query_tokens + 1).max(1), position),
            None => write(self.prefix_tokens, own, position),
        };
        let texts = (0..).zip(lengths).map(text).collect();
        Turn::new(Prompt::Batch { query, texts }, tokens, None)
    }
}

/// The seed decides their number and sizes, and the salt their pixels too.
fn images(class: &Class, prose: &Prose, pass: Pass, id: u64) -> Vec<Image> {
    let (counts, sizes) = (class.images(), &class.options.random_mm_bucket_config.0);
    let mut rng = seed::rng(Purpose::Images, &[prose.seed, id]);
    let count = rng.random_range(counts);
    let image = |position: u32| {
        let (size, _) = *sizes.choose_weighted(&mut rng, |(_, weight)| *weight).ok()?;
        Some(Image {
            size,
            key: seed::number(Purpose::Images, &[prose.seed, prose.salt, pass as u64, id, position.into()]),
        })
    };
    (0..count).filter_map(image).collect()
}
