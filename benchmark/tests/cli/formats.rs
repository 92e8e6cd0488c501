//! What an earlier release stored must always open. The fixtures are never regenerated.

use std::path::Path;

use rstest::rstest;
use serde_json::Value;

use crate::fixture::stored_run;
use crate::support::{Expect, assert_contains};

/// Keys may be added, and none may go or change.
#[track_caller]
fn assert_kept(stored: &Value, now: &Value, place: &str) {
    match stored {
        Value::Object(entries) => {
            entries.iter().for_each(|(key, value)| assert_kept(value, &now[key], &format!("{place}.{key}")))
        }
        Value::Array(items) => {
            items.iter().enumerate().for_each(|(n, item)| assert_kept(item, &now[n], &format!("{place}[{n}]")))
        }
        _ => assert_eq!(stored, now, "{place}"),
    }
}

#[rstest]
fn a_stored_scenario_and_run_open_whole(#[values("format-1")] version: &str) {
    let project = stored_run(version);
    let json = |path: &Path| -> Value { brixbench_store::files::read_json(&project.path().join(path)).unwrap() };

    project.command("run --scenario scenario.yaml --target simulated").exits(0);
    let (stored, now) = (json("run/summary.json".as_ref()), project.result("old-r40"));
    assert_eq!(stored["results"][1]["provenance"]["workloadHash"], now["provenance"]["workloadHash"]);

    let run = brixbench_store::RunFolder::open(&project.path().join("run")).unwrap();
    assert_kept(&stored, &serde_json::to_value(&run.summary).unwrap(), "summary");
    assert_kept(&json("run/metadata.json".as_ref()), &serde_json::to_value(&run.metadata).unwrap(), "metadata");
    project.command("analyze run/old-r40/records.arrow --out again").exits(0);
    for file in ["bench_results.json", "timeslices.json"] {
        assert_kept(&json(&Path::new("run/old-r40").join(file)), &json(&Path::new("again").join(file)), file);
    }
    project.command("compare --baseline run/old-r40 --candidate run/new-r40 --threshold 90").exits(0);
    project.command("plot run").exits(0);
    let report = std::fs::read_to_string(project.path().join("run/report.html")).unwrap();
    ["verdict", "least-request", "SIMULATED"].iter().for_each(|text| assert_contains(&report, text));
}
