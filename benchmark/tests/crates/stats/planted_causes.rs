//! Causes planted in the simulator, on virtual time, through the product's own analysis, counters and judge.

use std::sync::LazyLock;
use std::time::Duration;

use brixbench_model::{CaseResult, Cause, Page, Part, Record, Role, Stage, Status, Topology};
use brixbench_sim::{Cluster, Prompt};
use brixbench_stats::assess::{ClientLoad, engine_metrics};
use brixbench_stats::verdict::defaults::default_gates;
use brixbench_stats::verdict::{Arm, Comparison};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rstest::rstest;
use serde_json::json;

use super::support::analyze;

static TRIALS: LazyLock<u64> = LazyLock::new(|| std::env::var("TRIALS").map_or(20, |count| count.parse().unwrap()));
const PAIRS: u64 = 3;
const REQUESTS: usize = 192;
const RATE: f64 = 24.0;
const PREFIXES: usize = 24;
const PREFIX_TOKENS: u32 = 1024;
const OWN_TOKENS: u32 = 128;
const OUTPUT_TOKENS: u32 = 24;
/// Of each run's speed, either way.
const NOISE: f64 = 0.03;

/// By request, then by prefix.
static PROMPTS: LazyLock<Vec<Vec<Prompt>>> = LazyLock::new(|| {
    let prompt = |request: usize, prefix: usize| {
        let text =
            format!("p{prefix} ").repeat(PREFIX_TOKENS as usize) + &format!("r{request} ").repeat(OWN_TOKENS as usize);
        super::super::sim::prompt(&text)
    };
    (0..REQUESTS).map(|request| (0..PREFIXES).map(|prefix| prompt(request, prefix)).collect()).collect()
});

#[derive(Clone)]
struct Setup {
    topology: Topology,
    gateway_ms: f64,
}

fn setup(routing: &str, roles: &[(&str, Stage, u32)]) -> Setup {
    let roles = roles.iter().map(|(name, stage, replicas)| Role::new(*name, *stage, *replicas)).collect();
    Setup { topology: Topology { model: None, roles, routing: Some(routing.into()) }, gateway_ms: 1.0 }
}

fn replicas() -> Setup {
    setup("prefix-cache", &[("engine", Stage::Both, 4)])
}

fn disaggregated() -> Setup {
    setup("pd", &[("prefill", Stage::Prefill, 2), ("decode", Stage::Decode, 2)])
}

/// The arms of a pair share `load`, and each run has its own `luck`.
fn run(setup: &Setup, mut load: StdRng, luck: &mut StdRng) -> CaseResult {
    let mut cluster = Cluster::new(&setup.topology, 1.0 + luck.random_range(-NOISE..NOISE)).unwrap();
    let (before, mut now, mut sent) = (Page::parse(&cluster.metrics_page()), Duration::ZERO, Vec::new());
    for prompts in PROMPTS.iter() {
        now += Duration::from_secs_f64(-(1.0 - load.random::<f64>()).ln() / RATE);
        let prefix = load.random_range(0..PREFIXES);
        cluster.advance(now);
        let route = cluster.route(None, &prompts[prefix]).unwrap();
        let tokens = cluster.submit(now, route, prompts[prefix].clone(), OUTPUT_TOKENS);
        sent.push((now, prefix, route, tokens));
    }
    cluster.advance(Duration::MAX);

    let mut records = Vec::new();
    for (id, (arrived, prefix, route, mut stream)) in (0..).zip(sent) {
        let tokens: Vec<_> = std::iter::from_fn(|| stream.try_recv().ok()).collect();
        let gateway_ns = (1e6 * setup.gateway_ms * luck.random_range(0.5..1.5)) as i64;
        let at = |time: Duration| time.as_nanos() as i64 + gateway_ns;
        let (sent_ns, end_ns) = (arrived.as_nanos() as i64, at(tokens.last().unwrap().at));
        records.push(Record {
            id,
            scheduled_ns: sent_ns,
            admitted_ns: sent_ns,
            sent_ns,
            first_token_ns: Some(at(tokens[0].at)),
            last_token_ns: Some(end_ns),
            end_ns,
            itl_us: tokens.array_windows().map(|[a, b]| (b.at - a.at).as_micros() as u32).collect(),
            input_tokens: PREFIX_TOKENS + OWN_TOKENS,
            output_tokens: OUTPUT_TOKENS,
            cached_tokens: Some(tokens[0].cached_tokens),
            headers: vec![("target-pod".into(), route.prefill.unwrap_or(route.target).to_string())],
            prompt_key: Some(1000 + id),
            shared_key: Some(prefix as u64),
            shared_tokens: Some(PREFIX_TOKENS),
            ..Record::default()
        });
    }
    let mut metrics = analyze(json!({}), &records).metrics;
    let after = Page::parse(&cluster.metrics_page());
    let load = ClientLoad { requests: REQUESTS as f64, doubtful_requests: 0.0, is_alone: true };
    for (metric, value) in engine_metrics(&[(&before, &after)], &[], load).metrics {
        metrics.set(metric, value);
    }
    CaseResult { status: Status::Passed, metrics, ..CaseResult::default() }
}

fn cause(baseline: &Setup, candidate: &Setup, trial: u64) -> Option<Cause> {
    let mut luck = StdRng::seed_from_u64(!trial);
    let mut arm = |setup: &Setup| {
        let runs = (0..PAIRS).map(|pair| run(setup, StdRng::seed_from_u64(trial * PAIRS + pair), &mut luck));
        Arm { name: String::new(), runs: runs.collect() }
    };
    let comparison = Comparison::new("", arm(baseline), arm(candidate), default_gates(&[], 5.0).unwrap());
    comparison.judge().explanation.unwrap().cause
}

#[rstest]
#[case::smaller_batch(replicas(), |it: &mut Setup| it.topology.roles[0].max_batch = Some(1), Some(Cause::Time(Part::Queue)))]
#[case::worse_routing(replicas(), |it: &mut Setup| it.topology.routing = Some("round-robin".into()), Some(Cause::Routing))]
#[case::smaller_cache(replicas(), |it: &mut Setup| it.topology.roles[0].kv_cache_tokens = Some(3600), Some(Cause::Eviction))]
#[case::slower_link(disaggregated(), |it: &mut Setup| it.topology.roles[0].kv_backend = Some("UCX".into()), Some(Cause::Time(Part::KvTransfer)))]
#[case::slower_decode(disaggregated(), |it: &mut Setup| it.topology.roles[1].simulated_slowdown = 1.3, Some(Cause::Time(Part::Decode)))]
#[case::slow_gateway(replicas(), |it: &mut Setup| it.gateway_ms = 6.0, Some(Cause::Time(Part::Outside)))]
#[case::equal_replicas(replicas(), |_: &mut Setup| (), None)]
#[case::equal_disaggregated(disaggregated(), |_: &mut Setup| (), None)]
fn the_leading_cause_is_the_planted_one_in_95_percent_of_trials(
    #[case] baseline: Setup,
    #[case] plant: fn(&mut Setup),
    #[case] planted: Option<Cause>,
) {
    let mut candidate = baseline.clone();
    plant(&mut candidate);
    let wrong: Vec<_> =
        (0..*TRIALS).map(|trial| cause(&baseline, &candidate, trial)).filter(|it| *it != planted).collect();
    println!("{planted:?}: {} of {} wrong: {wrong:?}", wrong.len(), *TRIALS);
    assert!(wrong.len() as u64 * 20 <= *TRIALS);
}
