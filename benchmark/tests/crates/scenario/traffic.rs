//! Classes, curves and the newer datasets in a workload.

use brixbench_model::{Amount, Arrivals, Class};
use brixbench_scenario::Scenario;
use rstest::rstest;

use crate::scenario::read;

const CLASSES: &str = "\
classes:
  Chat: {request-rate: 2, header: [tier=gold]}
  batch: {rate-schedule: '0s:1, 1m:4', goodput: false, concurrency: 32}
vllmArgs:
  header: [team=a]
  request-rate: 5";

fn native(args: &str, case_keys: &str) -> Result<Scenario, String> {
    let case = format!("    benchmark: load.yaml\n{case_keys}\n");
    read(&[("vllm-bench", "native"), ("vllmArgs:", args), ("    benchmark: load.yaml\n", &case)])
}

fn loads(scenario: &Scenario, case: usize) -> Vec<Class> {
    scenario.cases[case].workload.load().classes
}

#[test]
fn a_class_lays_its_flags_over_the_workloads() {
    let scenario = native(CLASSES, "").unwrap();
    let [chat, batch] = &loads(&scenario, 0)[..] else { panic!() };
    assert_eq!((chat.name.as_deref(), &chat.arrivals), (Some("Chat"), &Arrivals::Steady(2.0)));
    assert_eq!((chat.options.max_concurrency, chat.options.goodput.len(), chat.options.num_warmups), (Some(4), 2, 2));
    assert_eq!(chat.options.header, ["team=a", "tier=gold"]);
    assert_eq!((batch.arrivals.peak_rate(), batch.amount), (4.0, Amount::Seconds(60.0)));
    assert_eq!((batch.options.max_concurrency, batch.options.goodput.len()), (Some(32), 0));
}

#[rstest]
#[case("vllmArgs:\n  header: [routing-strategy=a, Routing-Strategy=b]", "", "b")]
#[case("vllmArgs:\n  header: [routing-strategy=a]", "    matrix: {routing: [a]}", "a")]
#[case("classes: {x: {routing: a}}\nvllmArgs:\n  routing: b", "", "a")]
#[case("classes: {x: {routing: a}, y: {rate: 1}}\nvllmArgs:\n  routing: b", "", "a, b")]
fn the_recorded_routing_is_what_is_sent(#[case] args: &str, #[case] case_keys: &str, #[case] routing: &str) {
    assert_eq!(native(args, case_keys).unwrap().cases[0].workload.routing_strategy().as_deref(), Some(routing));
}

#[test]
fn a_matrix_varies_one_class_or_switches_it_off() {
    let scenario = native(CLASSES, "    matrix: {classes.Chat.rate: [7], classes.batch: [true, false]}").unwrap();
    let names: Vec<_> = scenario.cases.iter().map(|case| &case.name).collect();
    assert_eq!(names, ["one-request-rate-7-batch-true", "one-request-rate-7-batch-false"]);
    assert_eq!((loads(&scenario, 0).len(), loads(&scenario, 1).len()), (2, 1));
    assert_eq!(loads(&scenario, 1)[0].arrivals, Arrivals::Steady(7.0));
}

#[test]
fn a_comparison_gates_each_class_that_its_arms_share() {
    let keys = "    matrix: {classes.batch: [false, true]}\nCompare: [{baseline: one-batch-false, candidates: [one-batch-true]}]";
    let scenario = native(CLASSES, keys).unwrap();
    let gates: Vec<_> =
        scenario.comparisons[0].thresholds.iter().map(|it| it.metric.strip_prefix("classes.Chat.")).collect();
    let usual = brixbench_model::default_thresholds(&[], 5.0);
    assert_eq!(gates, Vec::from_iter(usual.iter().map(|it| Some(it.metric.as_str()))));
}

#[rstest]
#[case(&CLASSES.replace("concurrency", "concurency"), "", "load.yaml:6: classes.batch.concurency: unknown load option")]
#[case(&CLASSES.replace("concurrency: 32", "tokenizer: t"), "", "load.yaml:6: classes.batch.tokenizer: all classes share")]
#[case(&CLASSES.replace("1m:4", "1m:-4"), "", "load.yaml:6: classes.batch.rate-schedule: invalid value")]
#[case(&CLASSES.replace("Chat", "a.b"), "", "load.yaml:5: classes.a.b: a class's name is")]
#[case(CLASSES, "    vllmArgs: {rate: 3}", "demo.yaml:11: Tests[0].vllmArgs.rate: every class sets its own")]
#[case(CLASSES, "    vllmArgs: {classes.bacth.rate: 3}", "no class `bacth`; did you mean `batch`?")]
#[case(CLASSES, "    expect: {metrics: {classes.chat.p99_ttft_ms: {max: 1}}}", "class `chat`; did you mean `Chat`?")]
#[case(CLASSES, "    capacity: {minRate: 1, maxRate: 2}", "each class has its own")]
#[case("vllmArgs:\n  rate-schedule: 9s:1,5s:2", "", "load.yaml:5: vllmArgs.rate-schedule: its times must not go back")]
#[case("vllmArgs:\n  agent-turns: 3", "", "load.yaml:5: vllmArgs.agent-turns: needs --dataset-name agent_trace")]
#[case(
    "vllmArgs:\n  header: [routing-strategy=x]",
    "    matrix: {routing: [x, y]}",
    "demo.yaml:11: Tests[0].matrix.routing[1]: `header` gives `routing-strategy` another value"
)]
#[case(
    "classes: {a: {routing: y}}\nvllmArgs:\n  header: [routing-strategy=x]",
    "",
    "load.yaml:4: classes.a.routing: `header` gives `routing-strategy` another value"
)]
#[case(
    "classes: {a: {routing: y, header: [k=v]}}\nvllmArgs:\n  header: [routing-strategy=x]",
    "",
    "load.yaml:4: classes.a: `a`: --routing-strategy: `header` gives"
)]
fn a_mistake_is_named(#[case] args: &str, #[case] case_keys: &str, #[case] message: &str) {
    let error = native(args, case_keys).unwrap_err();
    assert!(error.contains(message), "{error}");
}

#[rstest]
#[case(CLASSES)]
#[case("vllmArgs:\n  backend: anthropic-messages")]
#[case("vllmArgs:\n  dataset-name: agent_trace")]
#[case("vllmArgs:\n  rate-schedule: 0:1,5:2")]
fn what_vllms_client_lacks_needs_the_native_one(#[case] args: &str) {
    let error = read(&[("vllmArgs:", args)]).unwrap_err();
    assert!(error.contains("`kind: native`"), "{error}");
}

#[rstest]
#[case("backend: openai-responses", "/v1/responses")]
#[case("endpoint: /v1/messages", "/v1/messages")]
fn the_backend_and_the_endpoint_imply_each_other(#[case] flag: &str, #[case] path: &str) {
    let scenario = native(&format!("vllmArgs:\n  {flag}"), "").unwrap();
    let options = &scenario.cases[0].workload.options;
    assert_eq!((&*options.endpoint, options.backend.api().path()), (path, path));
}
