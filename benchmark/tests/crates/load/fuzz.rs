//! Seeded property tests of the parser. `PROPTEST_CASES` and `PROPTEST_RNG_SEED` make a longer hunt of them.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use crate::load::mock::{CHUNKED, DONE, chunk};
use crate::load::streams::capture;
use crate::load::support::parse;

pub const FRAGMENTS: &[&str] = &[
    "\n",
    "\r",
    "\r\n",
    "\n\n",
    "data:",
    "data: [DONE]\n\n",
    "event: error\n",
    "event: x\n",
    ":",
    "\"",
    "\\",
    "{",
    "}",
    "[",
    "null",
    "\"error\":1,",
    "\u{feff}",
    "中",
    "0\r\n\r\n",
    "ffffffff",
    "\0",
    "\\ud800",
    "HTTP/1.1 100 X\r\n\r\n",
];

pub fn config() -> ProptestConfig {
    let given = ProptestConfig::default();
    let rng_seed = if given.rng_seed == RngSeed::Random { RngSeed::Fixed(1) } else { given.rng_seed };
    ProptestConfig { cases: given.cases.max(2000), rng_seed, failure_persistence: None, ..given }
}

/// Pieces of these sizes, over and over, all at one time.
pub fn split(mut rest: &[u8], sizes: Vec<usize>) -> impl Iterator<Item = (i64, &[u8])> {
    let mut sizes = sizes.into_iter().cycle();
    std::iter::from_fn(move || {
        let piece = rest.split_off(..sizes.next()?.min(rest.len()))?;
        (!piece.is_empty()).then_some((0, piece))
    })
}

/// A real response, framed in one of two ways, with a few stretches replaced.
fn damaged() -> impl Strategy<Value = Vec<u8>> {
    let names = ["llamacpp-chat-stop", "llamacpp-completions-multibyte", "transformers-chat-stop"];
    let wires = names.map(capture).into_iter().flat_map(|(head, body)| {
        let chunks: String = body.split_inclusive("\n\n").chain([""]).map(chunk).collect();
        [head + &chunks, format!("HTTP/1.1 200 OK\r\n\r\n{body}")]
    });
    let filling = prop_oneof![select(FRAGMENTS).prop_map(Vec::from), vec(any::<u8>(), 0..4)];
    (select(wires.collect::<Vec<_>>()), vec((any::<Index>(), 0..6_usize, filling), 0..4)).prop_map(|(wire, edits)| {
        let mut wire = wire.into_bytes();
        for (at, length, filling) in edits {
            let at = at.index(wire.len());
            wire.splice(at..wire.len().min(at + length), filling);
        }
        wire
    })
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn any_bytes_give_one_sound_result_wherever_they_are_split(wire in damaged(), sizes in vec(1..300_usize, 1..20)) {
        let whole = parse([(0, &wire[..])]);
        prop_assert_eq!(&parse(split(&wire, sizes)), &whole);
        let (record, _) = whole;
        prop_assert!(record.failure.is_some() || (record.http_status == Some(200) && record.first_token_ns.is_some()));
    }

    #[test]
    fn a_stream_cut_before_its_end_never_succeeds(cut: Index) {
        let body = capture("llamacpp-chat-stop").1;
        let wire = format!("{CHUNKED}{}", chunk(&body));
        let cut = cut.index(wire.find("[DONE]").unwrap());
        prop_assert!(parse([(0, &wire.as_bytes()[..cut])]).0.failure.is_some());
    }

    /// Events that differ only in their text skip the JSON parser. Numbering them makes it parse each one.
    #[test]
    fn the_shortcut_for_similar_events_changes_nothing(
        events in vec((select(&["content", "content", "reasoning"][..]), "(a|中| |\t|\\\\n|\\\\|\"|\",\"role\":\"){0,3}"), 1..9),
    ) {
        let result = |numbered: bool| {
            let events = events.iter().enumerate().map(|(number, (key, text))| {
                let id = if numbered { number } else { 0 };
                format!("data: {{\"id\":{id},\"choices\":[{{\"delta\":{{\"{key}\":\"{text}\"}}}}]}}\n\n")
            });
            let wire = format!("HTTP/1.1 200 OK\r\n\r\n{}{DONE}", events.collect::<String>());
            let (mut record, texts) = parse((0..).zip(wire.split_inclusive("\n\n").map(str::as_bytes)));
            record.failure.iter_mut().for_each(|failure| failure.message.clear());
            (record, texts)
        };
        prop_assert_eq!(result(false), result(true));
    }
}
