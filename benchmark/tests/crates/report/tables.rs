use brixbench_model::CaseResult;
use brixbench_report::{case_table, plot, summary_csv};
use rstest::rstest;
use serde_json::json;

use crate::report::fixture::{self, assert_in_order, case, failed, read, summary};
use crate::support::Merge;

#[test]
fn the_terminal_table_is_in_natural_order_and_shows_no_zeros_for_failures() {
    let mut all_failed = CaseResult { simulated: false, ..case("r100", 0.0) };
    all_failed.metrics.merge(json!({"completed": 0, "failed": 1000}));
    let results = vec![case("r16", 3.0), case("r8", 1.0), all_failed, failed("r9", "no GPU")];
    insta::assert_snapshot!(case_table(&summary(results), &Default::default(), Vec::new()));
}

#[test]
fn summary_csv_has_the_predecessors_columns_plain_numbers_and_no_formulas() {
    let metrics = json!({ "total_input_tokens": 8e6, "duration": 1e-7, "request_goodput": null, "label": "@a" });
    let passed = CaseResult { metrics: serde_json::from_value(metrics).unwrap(), ..case("a", 1.0) };
    insta::assert_snapshot!(summary_csv(&summary(vec![passed, failed("=b", "said \"no\",\ntwice")])));
}

#[rstest]
#[case::go(
    "go",
    "testcase,status,error,latencies,mean_ttft_ms,request_goodput\nr16,failed,no GPU,,,\nr8,passed,,[1 2],1.2345e+03,\n"
)]
#[case::spreadsheet(
    "sheet",
    "\u{feff}March\r\nTestcase;Status;Error;Mean TTFT ms\r\nr16;Failed;no GPU;\r\nr8;Passed;;1.234,5\r\n"
)]
fn a_lone_csv_is_drawn(#[case] name: &str, #[case] text: &str) {
    let folder = fixture::folder(name);
    std::fs::write(folder.join("summary.csv"), text).unwrap();
    plot(&[folder.join("summary.csv")], None).unwrap();
    assert_in_order(&read(&folder, "figures/02-ttft-latency.svg"), &[">r8<", ">r16<", ">1234<", ">failed<"]);
    assert_in_order(&read(&folder, "report.html"), &["r16 failed: no GPU"]);
}

#[rstest]
#[case::lone("csv-lone", false)]
#[case::in_its_run("csv-in-run", true)]
fn our_csv_stays_simulated_and_stands_for_its_run(#[case] name: &str, #[case] in_run: bool) {
    let results = vec![failed("a", "no GPU")];
    let folder = if in_run { fixture::run(name, results.clone()) } else { fixture::folder(name) };
    std::fs::write(folder.join("summary.csv"), summary_csv(&summary(results))).unwrap();
    plot(&[folder.join("summary.csv")], None).unwrap();
    let html = read(&folder, "report.html");
    assert!(html.contains("SIMULATED"));
    assert_eq!(html.contains("Repeat this run"), in_run);
}

#[rstest]
#[case("name,status\n", "missing the column testcase")]
#[case("testcase,status\na,passed\na,passed\n", ":3: the testcase `a` appears twice")]
#[case("testcase,status\na,ok\n", ":2: the status `ok`")]
#[case("testcase,status,p99_ttft_ms\na,passed,slow\n", ":2: `slow` in column p99_ttft_ms")]
fn a_bad_csv_is_refused(#[case] text: &str, #[case] expected: &str) {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("summary.csv"), text).unwrap();
    assert_in_order(&format!("{:#}", plot(&[folder.path().into()], None).unwrap_err()), &[expected]);
}
