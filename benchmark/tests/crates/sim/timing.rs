//! The timing model, on virtual time: nothing here sleeps.

use std::time::Duration;

use brixbench_model::{Role, Stage, Topology};
use brixbench_sim::{Cluster, Prompt, Token, service_time};
use rstest::rstest;

fn topology(roles: Vec<Role>) -> Topology {
    Topology { roles, ..Topology::default() }
}

fn engine() -> Role {
    Role::new("engine", Stage::Both, 1)
}

fn disaggregated(backend: &str) -> Topology {
    let decode = Role { kv_backend: Some(backend.into()), ..Role::new("decode", Stage::Decode, 1) };
    topology(vec![Role::new("prefill", Stage::Prefill, 1), decode])
}

/// Plays requests of (arrival in ms, the word that fills the prompt, prompt tokens, output tokens).
fn play(topology: &Topology, requests: &[(u64, &str, usize, u32)]) -> Vec<Vec<Token>> {
    let mut cluster = Cluster::new(topology, 1.0).unwrap();
    let mut replies = Vec::new();
    for &(arrival, word, input, output) in requests {
        let (now, prompt) = (Duration::from_millis(arrival), super::prompt(&format!("{word} ").repeat(input)));
        cluster.advance(now);
        let route = cluster.route(None, &prompt).unwrap();
        replies.push(cluster.submit(now, route, prompt, output));
    }
    cluster.advance(Duration::MAX);
    replies.iter_mut().map(|reply| std::iter::from_fn(|| reply.try_recv().ok()).collect()).collect()
}

fn longest_gap(tokens: &[Token]) -> Duration {
    tokens.windows(2).map(|pair| pair[1].at - pair[0].at).max().unwrap()
}

#[rstest]
#[case::prefill(topology(vec![engine()]), 1000, 1, 46.0)]
#[case::chunked_prefill(topology(vec![engine()]), 10_000, 1, 412.0)]
#[case::decode(topology(vec![engine()]), 1000, 2, 52.08)]
#[case::slowed(topology(vec![Role { simulated_slowdown: 1.5, ..engine() }]), 1000, 1, 69.0)]
#[case::tensor_parallel(topology(vec![Role { tensor_parallel: 32, ..engine() }]), 1000, 1, 2.875)]
#[case::nixl(disaggregated("NixlConnector"), 1000, 1, 56.357)]
#[case::ucx(disaggregated("UCX"), 1000, 1, 118.616)]
fn a_lone_request_costs_what_the_docs_state(
    #[case] topology: Topology,
    #[case] input: u32,
    #[case] output: u32,
    #[case] expected_ms: f64,
) {
    let found_ms = service_time(&topology, input, output).as_secs_f64() * 1e3;
    assert!((found_ms - expected_ms).abs() < 0.001, "{found_ms}");
}

#[rstest]
#[case::repeated(true, 1, 992)]
#[case::switched_off(false, 1, 0)]
#[case::evicted(true, 400_000, 0)]
fn the_prefix_cache_spares_prefill(#[case] prefix_caching: bool, #[case] between: usize, #[case] cached: u32) {
    let requests = [(0, "a", 1000, 1), (1000, "b", between, 1), (60_000, "a", 1000, 1)];
    let token = play(&topology(vec![Role { prefix_caching, ..engine() }]), &requests)[2][0];
    let expected = Duration::from_secs(60) + service_time(&topology(vec![engine()]), 1000 - cached, 1);
    assert_eq!(token, Token { at: expected, cached_tokens: cached });
}

#[rstest]
#[case::batched(None, 100, true)]
#[case::batch_is_full(Some(1), 100, false)]
#[case::memory_is_full(None, 250_000, false)]
fn a_request_joins_the_batch_if_it_fits(#[case] max_batch: Option<u32>, #[case] input: usize, #[case] joins: bool) {
    let replies =
        play(&topology(vec![Role { max_batch, ..engine() }]), &[(0, "a", input, 2000), (1, "b", input, 2000)]);
    assert_eq!((replies[0].len(), replies[1].len()), (2000, 2000));
    assert_eq!(replies[1][0].at < replies[0][1999].at, joins);
}

#[test]
fn disaggregation_shields_decoding_from_a_long_prefill() {
    let requests = [(0, "a", 100, 200), (100, "b", 8000, 1)];
    assert!(longest_gap(&play(&topology(vec![engine()]), &requests)[0]) > Duration::from_millis(300));
    assert!(longest_gap(&play(&disaggregated("NIXL"), &requests)[0]) < Duration::from_millis(10));
}

#[rstest]
fn nixl_keeps_a_wide_margin_over_ucx_at_any_rate(#[values(1, 50, 200, 2000)] gap_ms: u64) {
    let words: Vec<_> = (0..30).map(|index| (index * gap_ms, format!("w{index}"))).collect();
    let requests: Vec<_> = words.iter().map(|(arrival, word)| (*arrival, word.as_str(), 4096, 8)).collect();
    let total_ttft = |backend| -> Duration {
        let replies = play(&disaggregated(backend), &requests);
        replies.iter().zip(&requests).map(|(tokens, request)| tokens[0].at - Duration::from_millis(request.0)).sum()
    };
    assert!(total_ttft("NIXL") < total_ttft("UCX").mul_f64(0.7));
}

#[test]
fn a_dropped_request_frees_its_engine() {
    let mut cluster = Cluster::new(&topology(vec![engine()]), 1.0).unwrap();
    let route = cluster.route(None, &Prompt::default()).unwrap();
    drop(cluster.submit(Duration::ZERO, route, super::prompt("a"), 1000));
    cluster.advance(Duration::from_millis(20));
    assert_eq!(cluster.next_event(), None);
}

#[rstest]
#[case(Role { replicas: 0, ..engine() }, "0 engines")]
#[case(Role { replicas: u32::MAX, ..engine() }, "1 to 1024")]
#[case(Role { tensor_parallel: 0, ..engine() }, "tensor parallelism")]
#[case(Role { max_batch: Some(0), ..engine() }, "batch")]
#[case(Role { simulated_slowdown: f64::NAN, ..engine() }, "slowdown")]
fn refuses_an_impossible_role(#[case] role: Role, #[case] expected: &str) {
    assert!(Cluster::new(&topology(vec![role]), 1.0).err().unwrap().to_string().contains(expected));
}
