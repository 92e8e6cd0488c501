//! Events during a load, on the simulated target and on local processes.

use rstest::rstest;
use serde_json::{Value, json};

use crate::fixture::{Demo, SCENARIO};
use crate::processes;
use crate::support::project::Running;
use crate::support::{Expect, assert_contains, workspace};

const RESULTS: &str = "first/bench_results.json";
/// A reply takes 0.4 s.
const SLOW_SIMULATOR: &str = "brixbench sim --port {port} --model m --ttft-ms 10 --itl-ms 10";

/// One case on the two engines of the bundled rollout, with 40 s of load that the simulator sends in 4.
fn simulated(keys: Value) -> Demo {
    let demo = Demo::new("");
    let mut case = json!({
        "name": "first", "provider": "plain", "benchmark": "load.yaml",
        "engine": {"type": "vllm", "manifest": workspace().join("testdata/deployments/vllm/rollout.yaml")},
        "variables": {"PRE_STOP_S": 0, "DRAIN_S": 0},
        "vllmArgs": {
            "model": "qwen3-8b", "num-prompts": 400, "request-rate": 10, "random-output-len": 200, "goodput": "ttft:5000",
        },
    });
    case.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
    demo.write(SCENARIO, &json!({"Scenario": "demo", "Tests": [case]}).to_string());
    demo
}

fn local(engine: Value, events: Value) -> Demo {
    let load = json!({"num-prompts": 160, "request-rate": 40, "random-output-len": 40, "goodput": "ttft:2000"});
    processes::demo(json!({"engine": engine, "events": events, "vllmArgs": load}))
}

fn counts(metrics: &Value, keys: [&str; 3]) -> [u64; 3] {
    keys.map(|key| metrics[key].as_u64().unwrap_or_else(|| panic!("no {key} in {metrics:#}")))
}

#[test]
fn a_killed_engine_cuts_its_streams_and_the_stored_evidence_gives_the_same_result() {
    let demo = simulated(json!({"events": [{"at": "10s", "kill": "engines"}]}));
    assert_contains(&demo.command("run").exits(0), "Killing one of 2 engine pods lost ");

    let metrics = demo.json(RESULTS);
    let [lost, refused, cut] = counts(&metrics, ["requests_lost", "requests_refused", "requests_cut"]);
    assert!(cut > 0 && lost == refused + cut && metrics["failed"] == lost, "{metrics:#}");
    let event = &metrics["events"][0];
    assert_eq!((&event["hit"][0]["was_serving"], &event["started"][0]["name"]), (&json!(true), &json!("vllm-2")));
    assert!(event["at_s"].as_f64() > Some(9.0) && metrics["recovery_s"].as_f64() < Some(10.0), "{event:#}");
    let ready = demo.json("first/replicas.json")["ready"].take();
    assert_eq!(Vec::from_iter(ready.as_array().unwrap().iter().map(|it| &it["count"])), [2, 1, 2]);
    assert_contains(&demo.read("figures/14-replicas-over-time.svg"), "kill: engines");
    assert_contains(&demo.read("report.html"), "<h2>Killing one of 2 engine pods lost ");

    demo.command("analyze --out again").arg(demo.run_dir()).exits(0);
    assert_eq!(std::fs::read_to_string(demo.path().join("again").join(RESULTS)).unwrap(), demo.read(RESULTS));
}

#[rstest]
#[case::as_vllm_is_shipped(0.0, 0, [true, true])]
#[case::draining_alone_refuses_what_is_still_routed_to_it(0.0, 10, [true, false])]
#[case::a_sleep_that_is_shorter_than_a_reply_cuts_it(1.5, 0, [false, true])]
#[case::both(3.0, 10, [false, false])]
fn what_a_rollout_loses_depends_on_how_its_pods_end(
    #[case] pre_stop_s: f64,
    #[case] drain_s: u32,
    #[case] refuses_and_cuts: [bool; 2],
) {
    let variables = json!({"PRE_STOP_S": pre_stop_s, "DRAIN_S": drain_s});
    let demo = simulated(json!({"variables": variables, "events": [{"at": "6s", "restart": "vllm"}]}));
    demo.command("run").exits(0);
    let metrics = demo.json(RESULTS);
    let [refused, cut, stalled] = counts(&metrics, ["requests_refused", "requests_cut", "requests_stalled"]);
    assert_eq!(([refused > 0, cut > 0], stalled), (refuses_and_cuts, 0), "{metrics:#}");
    assert_eq!(metrics["events"][0]["hit"].as_array().unwrap().len(), 2);
}

#[test]
fn new_replicas_report_their_start_and_a_rollout_keeps_to_its_values() {
    let events =
        json!([{"at": "5s", "scale": "engines", "replicas": 3}, {"at": "16s", "set": {"variables.DRAIN_S": 9}}]);
    let demo = simulated(json!({"events": events}));
    let said = demo.command("run").exits(0);
    assert_contains(&said, "Scaling engines from 2 to 3 lost none of 400 requests");
    assert_contains(&said, "Rolling out DRAIN_S=9 lost ");
    let metrics = demo.json(RESULTS);
    let new = &metrics["events"][0]["started"][0];
    assert!(
        new["model_load_s"].as_f64() >= Some(5.0) && new["startup_s"].as_f64() > new["model_load_s"].as_f64(),
        "{new}"
    );
    assert_eq!(demo.json("first/replicas.json")["ready"].as_array().unwrap().last().unwrap()["count"], 2);
}

#[test]
fn a_service_that_never_recovers_has_no_recovery_time_and_fails_a_bound_on_it() {
    let events = json!([{"at": "20s", "scale": "engines", "replicas": 0}]);
    let demo = simulated(json!({"events": events, "expect": {"metrics": {"recovery_s": {"max": 1000}}}}));
    let said = demo.command("run").exits(1);
    assert_contains(&said, "recovery_s has no value");
    assert_contains(&said, "the service had not recovered when the load ended");
    assert_eq!(demo.json(RESULTS)["recovery_s"], Value::Null);
}

#[test]
fn a_killed_gateway_refuses_everything_until_it_is_back() {
    let demo = simulated(json!({"events": [{"at": "10s", "kill": "gateway"}]}));
    demo.edit(SCENARIO, r#""provider":"plain""#, r#""provider":"aibrix","version":"v0.6.0""#);
    assert_contains(&demo.command("run").exits(0), "Killing the gateway pod lost ");
    let metrics = demo.json(RESULTS);
    assert!(
        metrics["requests_refused"].as_u64() > Some(30) && metrics["recovery_s"].as_f64() > Some(4.0),
        "{metrics:#}"
    );
}

#[rstest]
#[case::no_change(json!({"at": "10s", "scale": "engines", "replicas": 2}), "`scale: engines` hit nothing")]
#[case::too_early(json!({"at": "100ms", "kill": "engines"}), "requests succeeded before the first event")]
#[case::too_late(json!({"at": "39s", "restart": "engines"}), "the load ended")]
#[case::only_objects(json!({"at": "10s", "apply": "engine.yaml"}), "the simulator cannot apply objects")]
fn an_event_that_shows_nothing_makes_the_case_invalid(#[case] event: Value, #[case] reason: &str) {
    let demo = simulated(json!({"events": [event]}));
    demo.command("run").exits(1);
    assert_contains(demo.result("first")["error"].as_str().unwrap(), reason);
}

#[rstest]
#[case::typo(json!({"events": [{"at": "9s", "kill": "engine"}]}), "events[0].kill: the case has no `engine`; did you mean `engines`")]
#[case::no_gateway(json!({"events": [{"at": "9s", "stop": "gateway"}]}), "no `gateway`; expected one of: engines, vllm")]
#[case::two_verbs(json!({"events": [{"at": "9s", "kill": "vllm", "stop": "vllm"}]}), "exactly one of")]
#[case::no_count(json!({"events": [{"at": "9s", "scale": "vllm"}]}), "`scale` needs `replicas`")]
#[case::stray_key(json!({"events": [{"at": "9s", "kill": "vllm", "for": "1s"}]}), "only `apply` has a use")]
#[case::after_the_end(json!({"events": [{"at": "1m", "kill": "vllm"}]}), "the load ends after about 40 s")]
#[case::same_values(json!({"events": [{"at": 9, "set": {"variables.DRAIN_S": 0}}]}), "nothing would roll out")]
#[case::unused_variable(json!({"events": [{"at": 9, "set": {"variables.TAG": "v2"}}]}), "this variable is never used")]
#[case::load_option(json!({"events": [{"at": 9, "set": {"request-rate": 1}}]}), "can set only `variables.NAME`")]
#[case::closed_loop(json!({"events": [{"at": 9, "kill": "vllm"}], "vllmArgs": {"request-rate": "inf"}}), "needs an open loop")]
#[case::no_events(json!({"expect": {"metrics": {"requests_lost": {"max": 0}}}}), "only a case with `events`")]
#[case::no_consent(
    json!({"events": [{"at": 9, "kill": "engines"}], "provider": "service", "engine": {"service": "a/b:80"}, "variables": {}}),
    "set `allowDisruption: true`"
)]
fn a_drill_that_cannot_work_is_refused_before_it_runs(#[case] keys: Value, #[case] message: &str) {
    assert_contains(&simulated(keys).command("check").exits(2), message);
}

#[rstest]
#[case::killed("kill", 5, true)]
#[case::stopped("stop", 0, true)]
#[case::drained("stop", 5, false)]
fn a_local_process_is_ended_and_started_again(#[case] verb: &str, #[case] drain_s: u32, #[case] cuts: bool) {
    let engine = json!({"command": format!("{SLOW_SIMULATOR} --shutdown-timeout {drain_s}")});
    let demo = local(engine, json!([{"at": "1.2s", verb: "server"}]));
    assert_contains(&demo.run("").exits(0), "ing the server process lost ");
    let metrics = demo.json("stack/bench_results.json");
    assert_eq!(metrics["requests_cut"].as_u64() > Some(0), cuts, "{metrics:#}");
    assert!(metrics["recovery_s"].is_number() && metrics["startup_s"].is_number(), "{metrics:#}");
    assert_contains(&demo.read("stack/engine-logs/server.left-1.log"), "listening");
    assert_eq!(demo.server_count(), 0);
}

#[test]
fn killing_a_replica_that_got_no_requests_proves_nothing() {
    let processes = json!([{"name": "spare", "command": SLOW_SIMULATOR}, {"name": "front", "command": SLOW_SIMULATOR}]);
    let demo = local(json!({"processes": processes}), json!([{"at": "1.2s", "kill": "spare"}]));
    assert_contains(&demo.run("").exits(1), "`kill: spare` hit only spare, which had served none of the load");
}

#[test]
fn a_death_that_no_event_explains_ends_the_drill() {
    let processes = json!([
        {"name": "helper", "command": ["sh", "-c", "until [ -e fail ]; do sleep 0.05; done; exit 3"]},
        {"name": "front", "command": SLOW_SIMULATOR},
    ]);
    let demo = local(json!({"processes": processes}), json!([{"at": "1s", "kill": "front"}]));
    let mut run = Running::start(&mut demo.run(""));
    run.until(|said| said.contains("event: kill front"));
    demo.write("fail", "");
    assert_contains(&run.exits(Some(1)), "process helper ended (exit status: 3)");
}

#[test]
fn errors_that_the_events_do_not_explain_still_count_against_the_budget() {
    let demo =
        local(json!({"command": format!("{SLOW_SIMULATOR} --fault 500:8")}), json!([{"at": "2s", "kill": "server"}]));
    assert_contains(&demo.run("").exits(1), "outside the aftermath of the events");
}

#[test]
fn a_harness_that_is_killed_after_an_event_leaves_no_process() {
    let demo = local(json!({"command": SLOW_SIMULATOR}), json!([{"at": "200ms", "kill": "server"}]));
    demo.edit(SCENARIO, r#""num-prompts":160"#, r#""num-prompts":16000"#);
    let mut run = Running::start(&mut demo.run(""));
    let started = || {
        demo.path().join(".tmp/servers").read_dir().unwrap().flatten().filter(|it| it.path().join("server").exists())
    };
    run.until(|said| said.contains("event: kill") && started().count() == 2);
    run.signal(rustix::process::Signal::KILL);
    run.exits(None);
    demo.command("clean --target simulated").exits(0);
    assert_eq!(demo.server_count(), 0);
}
