use brixbench_model::{Metric, Record, RequestPhase};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rstest::rstest;
use serde_json::json;

use super::support::{analyze, assert_near, request};

/// Of 100 tokens, from a server that caches single tokens.
fn served(id: u64, pod: Option<&str>, shared: Option<(u64, u32)>) -> Record {
    let (shared_key, shared_tokens) = shared.unzip();
    let headers = pod.map(|pod| ("target-pod".into(), pod.into())).into_iter().collect();
    Record {
        id,
        prompt_key: Some(id),
        shared_key,
        shared_tokens,
        headers,
        cached_tokens: Some(1),
        ..request(id as i64, 5, &[])
    }
}

fn misses(records: &[Record]) -> [Option<f64>; 2] {
    let metrics = analyze(json!({}), records).metrics;
    let tokens = |share| Some((metrics.number(share)? * metrics.number(Metric::TotalInputTokens)?).round());
    [Metric::CacheMissUnavoidableShare, Metric::CacheMissWrongPodShare].map(tokens)
}

const PREFIX: Option<(u64, u32)> = Some((99, 60));

#[rstest]
#[case::same_pod(vec![served(0, Some("a"), PREFIX), served(1, Some("a"), PREFIX)], [Some(140.0), Some(0.0)])]
#[case::other_pod(vec![served(0, Some("a"), PREFIX), served(1, Some("b"), PREFIX)], [Some(140.0), Some(60.0)])]
#[case::unknown_pod(vec![served(0, None, PREFIX), served(1, None, PREFIX)], [Some(140.0), None])]
#[case::nothing_shared(vec![served(0, Some("a"), None), served(1, Some("b"), None)], [None, None])]
#[case::back_to_an_earlier_pod(
    vec![served(0, Some("a"), None), served(1, Some("b"), Some((0, 40))), served(2, Some("a"), Some((1, 90)))],
    [Some(170.0), Some(90.0)],
)]
#[case::primed_in_the_warm_up(
    vec![Record { phase: RequestPhase::Warmup, ..served(0, Some("a"), None) }, served(1, Some("a"), Some((0, 40)))],
    [Some(60.0), Some(0.0)],
)]
#[case::whole_blocks_only(
    vec![Record { cached_tokens: Some(0), ..served(0, Some("a"), PREFIX) }, Record { cached_tokens: Some(48), ..served(1, Some("a"), PREFIX) }],
    [Some(152.0), Some(0.0)],
)]
#[case::a_circle(vec![served(0, Some("a"), Some((1, 100))), served(1, Some("a"), Some((0, 100)))], [Some(200.0), Some(0.0)])]
fn a_miss_is_unavoidable_or_on_the_wrong_pod(#[case] records: Vec<Record>, #[case] tokens: [Option<f64>; 2]) {
    assert_eq!(misses(&records), tokens);
}

#[test]
fn the_tree_gives_what_comparing_all_prompts_does_in_any_order_of_sending() {
    for seed in 0..40 {
        let mut rng = StdRng::seed_from_u64(seed);
        let common = |a: &[u32], b: &[u32]| a.iter().zip(b).take_while(|(a, b)| a == b).count() as u32;
        let (mut prompts, mut records) = (Vec::<Vec<u32>>::new(), Vec::new());
        for id in 0..30 {
            let kept =
                prompts.get(rng.random_range(0..=prompts.len())).map(|it| it[..rng.random_range(1..100)].to_vec());
            let mut prompt = kept.unwrap_or_default();
            prompt.resize(100, id);
            let shared = (0..).zip(&prompts).map(|(key, other)| (key, common(&prompt, other))).max_by_key(|it| it.1);
            let record = served(id.into(), Some(["a", "b", "c"][rng.random_range(0..3)]), shared.filter(|it| it.1 > 0));
            let timed = request(rng.random_range(0..1000) * 30 + i64::from(id), 5, &[]);
            records.push(Record {
                sent_ns: timed.sent_ns,
                first_token_ns: timed.first_token_ns,
                last_token_ns: None,
                ..record
            });
            prompts.push(prompt);
        }
        let found = |on_pod: bool| {
            let best = |(record, prompt): (&Record, &Vec<u32>)| {
                let is_source =
                    |other: &Record| other.sent_ns < record.sent_ns && (!on_pod || other.headers == record.headers);
                let earlier = records.iter().zip(&prompts).filter(|(other, _)| is_source(other));
                f64::from(earlier.map(|(_, other)| common(prompt, other)).max().unwrap_or(0))
            };
            records.iter().zip(&prompts).map(best).sum::<f64>()
        };
        let [unavoidable, wrong_pod] = misses(&records);
        assert_near(unavoidable, 3000.0 - found(false), 0.0);
        assert_near(wrong_pod, found(false) - found(true), 0.0);
    }
}
