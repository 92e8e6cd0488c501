//! The bundled scenarios on the simulator, which is an honest server.

use brixbench_store::files;
use serde_json::Value;

use crate::support::{Expect, brixbench, warnings_of, workspace};

#[test]
#[ignore = "runs a bundled scenario a second time; run by cargo xtask e2e"]
fn the_batching_comparison_raises_no_warning() {
    assert_no_warning(
        &["--target", "simulated", "--scenario", "testdata/scenarios/aibrix-batching-comparison.yaml"],
        1,
    );
}

fn assert_no_warning(flags: &[&str], scenarios: usize) {
    let logs = tempfile::tempdir().unwrap();
    brixbench(&workspace()).arg("run").args(flags).env("BENCHMARK_LOG_DIR", logs.path()).exits(0);
    let runs: Vec<_> = logs.path().read_dir().unwrap().map(|run| run.unwrap().path()).collect();
    assert_eq!(runs.len(), scenarios);
    for run in runs {
        let summary: Value = files::read_json(&run.join(files::SUMMARY_JSON)).unwrap();
        for result in summary["results"].as_array().unwrap() {
            // A drill may lose requests on purpose, and the client names the first of each kind.
            let is_of_a_drill =
                |warning: &&str| result["metrics"]["requests_lost"].as_u64() > Some(0) && warning.contains(" failed: ");
            let warnings: Vec<_> = warnings_of(result).into_iter().filter(|it| !is_of_a_drill(it)).collect();
            assert_eq!(warnings, [""; 0], "{}", result["testcase"]);
        }
    }
}

mod full {
    use super::*;

    #[test]
    #[ignore = "runs every bundled scenario a second time; run by cargo xtask e2e --full"]
    fn no_bundled_case_raises_a_warning() {
        assert_no_warning(&[], workspace().join("testdata/scenarios").read_dir().unwrap().count());
    }
}
