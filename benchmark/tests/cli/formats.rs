//! What an earlier release stored must always open. The fixtures are never regenerated.

use std::fs;

use brixbench_store::{RunFolder, files};
use rstest::rstest;
use serde_json::{Value, json};

use crate::fixture::stored_run;
use crate::support::project::Project;
use crate::support::{Expect, assert_contains};

/// This run has a comparison, a capacity search and a history, and was simulated at ten times the speed.
const SPED_UP: &str = "format-1-9b96212";

fn json(project: &Project, path: &str) -> Value {
    files::read_json(&project.path().join(path)).unwrap()
}

/// Keys may be added, and none may go or change. A number may differ by one of the `factors`, or by rounding.
#[track_caller]
fn assert_kept(stored: &Value, now: &Value, factors: &[f64], place: &str) {
    match (stored, stored.as_f64().zip(now.as_f64())) {
        (Value::Object(entries), _) => {
            entries.iter().for_each(|(key, value)| assert_kept(value, &now[key], factors, &format!("{place}.{key}")))
        }
        (Value::Array(items), _) => {
            items.iter().enumerate().for_each(|(n, item)| assert_kept(item, &now[n], factors, &format!("{place}[{n}]")))
        }
        (_, Some((then, now))) => {
            let is_kept = factors.iter().any(|factor| (then * factor - now).abs() <= 1e-6 * now.abs());
            assert!(is_kept, "{place} was {then}, and is {now}");
        }
        _ => assert_eq!(stored, now, "{place}"),
    }
}

#[rstest]
#[case("format-1", "old-r40", &[1.0], "least-request")]
#[case(SPED_UP, "old", &[1.0, 10.0, 0.1], "no engine&#39;s log matches")]
fn a_stored_scenario_and_run_open_whole(
    #[case] version: &str,
    #[case] case: &str,
    #[case] factors: &[f64],
    #[case] shown: &str,
) {
    let project = stored_run(version);
    let stored = json(&project, "run/summary.json");
    let position = stored["results"].as_array().unwrap().iter().position(|it| it["testcase"] == case).unwrap();
    project.command(&format!("run --scenario scenario.yaml --target simulated {case} --skip history")).exits(0);
    let hash = |result: &Value| result["provenance"]["workloadHash"].clone();
    assert_eq!(hash(&stored["results"][position]), hash(&project.result(case)));

    let run = RunFolder::open(&project.path().join("run")).unwrap();
    assert_kept(&stored, &json!(run.summary), factors, "summary");
    let mut metadata = json(&project, "run/metadata.json");
    metadata["formatVersion"] = brixbench_model::FORMAT_VERSION.into();
    assert_kept(&metadata, &json!(run.metadata), &[1.0], "metadata");

    project.command(&format!("analyze run/{case}/records.arrow --out again")).exits(0);
    for file in [files::BENCH_RESULTS, files::TIMESLICES_JSON] {
        let mut then = json(&project, &format!("run/{case}/{file}"));
        // The peak is over one second, which was ten seconds of the model.
        then.as_object_mut().unwrap().retain(|key, _| factors.len() == 1 || key != "max_output_tokens_per_s");
        assert_kept(&then, &json(&project, &format!("again/{file}")), factors, file);
    }
    project.command("plot run").exits(0);
    let report = fs::read_to_string(project.path().join("run/report.html")).unwrap();
    ["verdict", shown, "SIMULATED"].iter().for_each(|text| assert_contains(&report, text));
}

/// The migration scales stored numbers, and `analyze` computes them from converted records. Each checks the other.
#[test]
fn a_migrated_run_equals_its_records_analysed_again() {
    let project = stored_run(SPED_UP);
    assert_contains(&project.command("analyze run --out again").exits(1), "no engine's log matches `never`");
    let [migrated, again] = ["run", "again"].map(|name| RunFolder::open(&project.path().join(name)).unwrap());
    assert_eq!(migrated.summary.results.len(), 10);
    for (then, now) in migrated.summary.results.iter().zip(&again.summary.results) {
        assert_eq!((&then.testcase, then.status, &then.error), (&now.testcase, now.status, &now.error));
        let mut metrics = then.metrics.to_json();
        metrics.retain(|key, _| !["max_output_tokens_per_s", "findings"].contains(&key.as_str()));
        assert_kept(&metrics.into(), &json!(now.metrics), &[1.0], &then.testcase.to_string());
        for file in [files::TIMESLICES_JSON, files::ENGINE_METRICS] {
            let read = |run: &RunFolder| run.time_series(then, file).unwrap().unwrap_or(Value::Null);
            assert_kept(&read(&migrated), &read(&again), &[1.0], &format!("{}/{file}", then.testcase));
        }
    }

    for run in [migrated, again] {
        let metric = |case: &str, key: &str| run.summary.result(&case.into()).unwrap().metrics.named(key).unwrap();
        assert_eq!(metric("search", "capacity_request_rate"), 6.0);
        assert_eq!(metric("old", "server_mean_prefill_ms").round(), 86.0);
        assert_eq!(metric("old", "max_concurrent_requests"), 1.0);
        let verdicts = run.verdicts().unwrap();
        let shown =
            verdicts.iter().map(|it| format!("{} {} {:.1}", it.name, it.outcome, it.metrics[0].baseline.unwrap()));
        assert_eq!(Vec::from_iter(shown), ["verdict regression 166.6", "history-old pass 163.7"]);
    }
}

#[test]
fn runs_of_both_formats_share_a_history() {
    let project = stored_run(SPED_UP);
    project.command("run --scenario scenario.yaml --target simulated --exact stored/old").exits(0);
    let mut history =
        project.command("history --case old --metric request_throughput --threshold 50 --out out earlier run");
    history.arg(project.run_dir()).exits(0);
    let history = json(&project, "out/history.json");
    // Runs that were not converted would show as a step, or stand on a line of their own.
    assert_eq!(history["runs"].as_array().unwrap().len(), 7);
    assert_eq!([&history["changes"], &history["leftOut"], &history["notes"]], [&json!([]); 3]);

    let mut compare = project
        .command("compare --case old --metric request_throughput --threshold 50 --out judged --history earlier run");
    compare.arg("--candidate").arg(project.run_dir()).exits(0);
    let gate = json(&project, "judged/comparison.json")["comparisons"][0]["metrics"][0].take();
    assert_eq!(["baseline", "candidate"].map(|side| gate[side].as_f64().unwrap().round()), [1.0, 1.0]);
}

#[test]
fn a_stored_run_is_resumed_without_measuring_its_finished_cases_again() {
    let project = stored_run(SPED_UP);
    let before = RunFolder::open(&project.path().join("run")).unwrap();
    project.command("run --scenario scenario.yaml --target simulated --resume run").exits(1);
    let after = RunFolder::open(&project.path().join("run")).unwrap();
    let changed =
        before.summary.results.iter().zip(&after.summary.results).filter(|(then, now)| json!(then) != json!(now));
    assert_eq!(changed.count(), 0);
    assert_eq!(after.verdicts().unwrap()[0].metrics[0].baseline.unwrap().round(), 167.0);
}

#[test]
fn a_stored_bisection_gives_its_answer_without_another_run() {
    let project = stored_run(SPED_UP);
    let question = "--case old --variable SLOWDOWN --values 1 1.01 3 3.01 --metric median_e2el_ms --threshold 50";
    project.command(&format!("bisect --scenario scenario.yaml {question} --target simulated --out bisect")).exits(0);
    let state = json(&project, "bisect/bisect.json");
    assert_eq!((&state["culprit"], &state["runs"]), (&json!("3"), &json!(8)));
    assert_eq!(project.path().join("bisect/runs").read_dir().unwrap().count(), 8);
}
