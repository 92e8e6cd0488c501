//! `brixbench bisect` on the simulator. The steps are so large that a busy machine cannot hide them.

use std::fs;
use std::process::Command;

use rstest::rstest;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::fixture::{Demo, SCENARIO};
use crate::history::backdate;
use crate::support::project::Running;
use crate::support::{Expect, assert_contains};

fn bisect(demo: &Demo, words: &str) -> Command {
    let common = "--case first --metric median_e2el_ms --threshold 150 --target simulated --out out";
    let mut command = demo.command(&format!("bisect --scenario {SCENARIO} {common} {words}"));
    command.env("BENCHMARK_SIMULATE_WHOLE", "true");
    command
}

fn state(demo: &Demo) -> Value {
    serde_json::from_str(&fs::read_to_string(demo.path().join("out/bisect.json")).unwrap()).unwrap()
}

/// The hashes of `count` commits after the present one. That at `slow` slows the engine.
fn commits(demo: &Demo, count: usize, slow: usize, broken: &[usize]) -> Vec<String> {
    let commit = |number: usize| {
        if number == slow {
            demo.edit(SCENARIO, "SLOWDOWN: 1}", "SLOWDOWN: 8}");
        }
        let is_broken = |number: usize| broken.contains(&number);
        match (is_broken(number.wrapping_sub(1)), is_broken(number)) {
            (false, true) => demo.edit("engine.yaml", "kind: Service", "kind: [Service"),
            (true, false) => demo.edit("engine.yaml", "kind: [Service", "kind: Service"),
            _ => {}
        }
        demo.commit(&format!("change-{number}"))
    };
    (0..count).map(commit).collect()
}

#[test]
fn a_red_night_leads_to_its_commit() {
    let demo = Demo::new("History: {cases: first, metrics: median_e2el_ms, threshold: 150}");
    demo.commit("start");
    demo.run("history").exits(3);
    backdate(&demo, 5);
    let commits = commits(&demo, 15, 10, &[6, 7]);
    demo.edit("load.yaml", "kind", "# An edit that is not committed\nkind");

    let red = demo.run("history").exits(1);
    let words = red.lines().find_map(|line| line.trim().strip_prefix("To find the commit: brixbench ")).expect(&red);
    let said =
        demo.command(&words.replace("--out bisect", "--out out")).env("BENCHMARK_SIMULATE_WHOLE", "true").exits(0);
    assert_contains(&said, &format!("The first bad one is {:.10} (change-10), with a probability of 9", commits[10]));
    assert_contains(&said, "after `SLOWDOWN` went from 1 to 8");
    assert_contains(&said, "SIMULATED");
    let state = state(&demo);
    assert_eq!(state["culprit"], commits[10]);
    assert_eq!(state["runs"], state["measurements"].as_array().unwrap().len());

    assert_eq!(demo.git("status --porcelain"), "M load.yaml");
    assert_eq!(demo.git("worktree list").lines().count(), 1);
    let left: Vec<_> = demo.path().join(".tmp").read_dir().unwrap().map(|it| it.unwrap().file_name()).collect();
    assert!(!left.iter().any(|name| name.to_string_lossy().starts_with("scratch")), "{left:?}");
    assert_eq!(demo.server_count(), 0);
}

#[test]
fn a_commit_that_cannot_run_hides_which_of_two_it_was() {
    let demo = Demo::new("");
    let commits = commits(&demo, 5, 2, &[2]);
    assert_contains(&bisect(&demo, "--good HEAD~4 --bad HEAD").exits(3), "which could not be told apart");
    assert_eq!((&state(&demo)["culprit"], &state(&demo)["suspects"]), (&Value::Null, &json!(commits[2..4])));
}

#[test]
fn a_search_over_values_continues_after_its_budget_and_after_ctrl_c() {
    let (demo, values) = (Demo::new(""), "--variable SLOWDOWN --values 1 1.01 8 8.01");
    assert_contains(&bisect(&demo, &format!("{values} --budget 2")).exits(3), "The budget is spent after 2 runs");
    let first = state(&demo)["measurements"].take();
    assert_contains(&bisect(&demo, "--variable SLOWDOWN --values 1 9").exits(2), "is of another search");

    let mut search = Running::start(&mut bisect(&demo, values));
    search.until(|output| output.contains("Run 4 of"));
    search.signal(Signal::INT);
    assert_contains(&search.exits(Some(130)), "The same command continues it");
    assert_eq!((demo.server_count(), &state(&demo)["culprit"]), (0, &Value::Null));

    bisect(&demo, values).exits(0);
    let found = state(&demo);
    assert_eq!(found["culprit"], "8");
    assert_eq!(found["measurements"].as_array().unwrap()[..2], first.as_array().unwrap()[..]);
    assert!(!bisect(&demo, values).exits(0).contains("Run "));
}

#[test]
fn ends_that_do_not_differ_name_nobody() {
    let demo = Demo::new("");
    assert_contains(&bisect(&demo, "--variable SLOWDOWN --values 4 2 1").exits(3), "1 is not clearly worse than 4");
    assert_eq!((&state(&demo)["culprit"], &state(&demo)["probability"]), (&Value::Null, &json!(0.0)));
}

#[test]
fn an_end_that_fails_stops_the_search_until_it_is_mended() {
    let demo = Demo::new("");
    demo.edit(SCENARIO, "    benchmark", "    expect: {logs: never}\n    benchmark");
    let values = "--variable SLOWDOWN --values 1 8 --budget 1";
    assert_contains(&bisect(&demo, values).exits(2), "the good end, 1, cannot be measured: it failed");
    demo.edit(SCENARIO, "{logs: never}", "{metrics: {median_e2el_ms: {max: 1}}}");
    bisect(&demo, values).exits(3);
    assert_eq!(state(&demo)["measurements"][0]["error"], Value::Null);
}

#[rstest]
#[case("--good HEAD --bad HEAD~1", "does not come after")]
#[case("--good HEAD --bad HEAD", "does not come after")]
#[case("--good v9 --bad HEAD", "has no revision v9")]
#[case("--good=--all --bad HEAD", "has no revision --all")]
#[case("--good HEAD~1 --bad HEAD --aibrix", "needs a case with `provider: aibrix`")]
#[case("--good HEAD~1 --bad HEAD --skip fffffff", "does not name exactly one of the commits")]
#[case("--variable SLOWDOWN --values 1,8", "with spaces between them")]
#[case("--variable SLOWDOWN --values 1 8 1", "has 1 twice")]
#[case("--variable SLOWDOWN --values 1 2 8 --skip 8", "cannot be skipped")]
#[case("--variable TAG --values 1 8", "no case uses this variable")]
#[case("", "--good")]
fn a_slip_is_refused_before_any_run(#[case] words: &str, #[case] said: &str) {
    let demo = Demo::new("");
    commits(&demo, 2, 1, &[]);
    assert_contains(&bisect(&demo, words).exits(2), said);
    assert!(!demo.path().join("out/runs").exists());
}

#[test]
fn values_that_are_secrets_are_not_stored() {
    let demo = crate::fixture::Demo::new("");
    demo.edit("engine.yaml", "serve, m]", "serve, m, '--api-key=${LOGIN|none}']");
    let words = "--case first --variable LOGIN --values sesame-one sesame-two --budget 1 --out found";
    let said = demo
        .command(&format!("bisect --scenario {} {words}", crate::fixture::SCENARIO))
        .env("BENCHMARK_TARGET", "simulated")
        .exits(3);
    let stored = std::fs::read_to_string(demo.path().join("found/bisect.json")).unwrap();
    assert!(!said.contains("sesame") && !stored.contains("sesame"), "{said}{stored}");
}
