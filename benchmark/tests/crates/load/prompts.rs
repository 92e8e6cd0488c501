//! Lengths, sharing and salt, as the server sees them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use rstest::rstest;
use serde_json::json;

use crate::load::mock::{self, Mock};
use crate::load::support::{assert_contains, error, job, prompts, run, sent};

/// Writes a tokenizer that adds a BOS, asks for truncation, and has words that are one token only in some places.
fn write_tokenizer(dir: &Path) -> tokenizers::Tokenizer {
    let letters = || ('a'..='z').map(String::from);
    let mut vocabulary: Vec<_> = ["<s>".into(), "Ġ".into(), "zz".into()].into_iter().chain(letters()).collect();
    let mut merges = vec![["z".to_owned(), "z".into()]];
    for letter in letters().take(24) {
        merges.push([letter.clone(), "zz".into()]);
    }
    for letter in letters().skip(4).take(20) {
        merges.push(["Ġ".into(), format!("{letter}zz")]);
    }
    vocabulary.extend(merges[1..].iter().map(|pair| pair.concat()));
    let level = json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true, "use_regex": true});
    let (bos, text) =
        (json!({"SpecialToken": {"id": "<s>", "type_id": 0}}), json!({"Sequence": {"id": "A", "type_id": 0}}));
    let file = json!({
        "version": "1.0",
        "truncation": {"max_length": 5, "strategy": "LongestFirst", "stride": 0},
        "pre_tokenizer": level,
        "post_processor": {
            "type": "TemplateProcessing", "single": [bos, text], "pair": [bos, text],
            "special_tokens": {"<s>": {"id": "<s>", "ids": [0], "tokens": ["<s>"]}},
        },
        "model": {"type": "BPE", "vocab": vocabulary.into_iter().zip(0..).collect::<BTreeMap<_, u32>>(), "merges": merges},
    });
    std::fs::write(dir.join("tokenizer.json"), file.to_string()).unwrap();
    let mut tokenizer: tokenizers::Tokenizer = file.to_string().parse().unwrap();
    tokenizer.with_truncation(None).unwrap();
    tokenizer
}

#[rstest]
#[case("--random-input-len 100", 100)]
#[case("--input-len 100 --random-prefix-len 20", 120)]
#[case("--dataset-name prefix_repetition", 513)]
fn a_real_tokenizer_counts_exactly_the_asked_length(#[case] flags: &str, #[case] length: usize) {
    let dir = tempfile::tempdir().unwrap();
    let tokenizer = write_tokenizer(dir.path());
    let (requests, run) = sent(&format!("--num-prompts 10 --tokenizer {} {flags}", dir.path().display()), |_| {});
    assert_eq!(requests.len(), 10);
    for (request, record) in requests.iter().zip(run.measured) {
        assert_eq!(tokenizer.encode(request.body["prompt"].as_str().unwrap(), true).unwrap().len(), length);
        assert_eq!(record.requested_input_tokens as usize, length);
    }
}

#[test]
fn a_range_ratio_spreads_lengths_on_both_sides_and_says_so() {
    let (requests, run) = sent("--num-prompts 100 --input-len 10 --output-len 4 --random-range-ratio 0.25", |_| {});
    let lengths: BTreeSet<_> = prompts(&requests).iter().map(Vec::len).collect();
    let outputs: BTreeSet<_> = requests.iter().map(|request| request.body["max_tokens"].as_u64().unwrap()).collect();
    assert_eq!((lengths, outputs), ((7..=13).collect(), (3..=5).collect()));
    assert_contains(&run.notes, "7 to 13 tokens in, 3 to 5 out");
}

#[test]
fn prefixes_are_shared_evenly_and_suffixes_never() {
    let flags = "--dataset-name prefix_repetition --prefix-repetition-num-prefixes 3 --num-prompts 13";
    let (requests, run) = sent(flags, |_| {});
    let mut suffixes = BTreeMap::<_, BTreeSet<_>>::new();
    for prompt in prompts(&requests) {
        suffixes.entry(prompt[..256].to_vec()).or_default().insert(prompt[256..260].to_vec());
    }
    assert_eq!(suffixes.values().map(BTreeSet::len).collect::<Vec<_>>(), [4, 4, 4]);
    assert_eq!(run.header.planned, Some(12));
    assert_contains(&run.notes, "sending 12 prompts");
}

#[rstest]
#[case("--input-len 30 --random-range-ratio 0.5")]
#[case("--random-prefix-len 16")]
#[case("--dataset-name prefix_repetition --prefix-repetition-num-prefixes 2")]
fn a_salt_changes_the_beginning_and_nothing_else(#[case] flags: &str) {
    let flags = format!("--num-prompts 6 --request-rate 500 {flags}");
    let [first, again, other] = [1, 1, 2].map(|salt| sent(&flags, |job| job.salt = salt));
    assert_eq!(prompts(&first.0), prompts(&again.0));
    for (one, other) in prompts(&first.0).iter().zip(prompts(&other.0)) {
        assert_ne!(one[..4], other[..4]);
        assert_eq!(one[4..], other[4..]);
    }
    assert!(first.1.measured.iter().zip(&other.1.measured).all(|(a, b)| a.scheduled_ns == b.scheduled_ns));
}

#[rstest]
fn neither_the_ready_check_nor_the_warm_up_primes_a_cache(#[values("", "--random-prefix-len 16")] flags: &str) {
    let (requests, run) =
        sent(&format!("--num-prompts 4 --num-warmups 3 --ready-check-timeout-sec 60 {flags}"), |_| {});
    let prompts = prompts(&requests);
    let (early, measured) = prompts.split_at(4);
    assert!(early.iter().all(|early| measured.iter().all(|measured| early[..4] != measured[..4])));
    assert_eq!((run.warmup.len(), run.measured.len()), (3, 4));
    assert!(run.warmup.iter().all(|record| record.end_ns < 0));
}

#[test]
fn a_missing_tokenizer_is_an_error_only_if_it_was_asked_for() {
    let mock = Mock::start(mock::reply);
    assert_contains(&error(&job(&mock, "--tokenizer /no/such/folder")), "there is no tokenizer at /no/such/folder");
    assert_contains(&error(&job(&mock, "--tokenizer src")), "src holds no tokenizer.json");
    assert_contains(&error(&job(&mock, "--tokenizer src")), "`--tokenizer builtin`");
    assert_contains(&error(&job(&mock, "--tokenizer ./Cargo.toml")), "Cargo.toml is not a tokenizer");
    let mut job = job(&mock, "");
    job.options.tokenizer = None;
    let run = run(&job);
    assert_contains(&run.notes, "warning: using the built-in tokenizer");
    assert_eq!(run.header.options.tokenizer.as_deref(), Some("builtin"));
}
