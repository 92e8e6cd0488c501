//! Pages in a real browser, and figures in a real Pushgateway.

use std::process::Command;

use brixbench_store::RunFolder;

use crate::browser::Browser;
use crate::service::{Service, ask, free_ports};
use crate::support::{Expect, assert_contains, brixbench, run_one_simulated_case};

#[test]
#[ignore = "needs chromium; run by cargo xtask e2e"]
fn the_report_sorts_and_shows_values_without_errors_or_requests() {
    let folder = tempfile::tempdir().unwrap();
    let markup = "<img src=x onerror=alert(1)></script>";
    let rows =
        format!("testcase,status,request_throughput\nr16,passed,1000\nr8,passed,99.5\n{markup},failed,\nr9,passed,200");
    std::fs::write(folder.path().join("summary.csv"), rows).unwrap();
    brixbench(folder.path()).args(["plot", "summary.csv"]).exits(0);
    let mut browser = Browser::open(&folder.path().join("report.html"));

    let names = "#cases .table:first-of-type td:first-child";
    assert_eq!(browser.texts(names), [markup, "r8", "r9", "r16"]);
    for order in [["r8", "r9", "r16", markup], ["r16", "r9", "r8", markup]] {
        browser.click("#cases th.number button");
        assert_eq!(browser.texts(names), order);
    }
    browser.point_at(r#"figure [data-group="3"] path"#);
    assert_eq!(browser.texts("#tooltip:not([hidden])"), ["r16\nRequests: 1000 req/s"]);
    assert!(browser.complaints().is_empty(), "{:#?}", browser.complaints());

    // The check would notice.
    browser.evaluate("console.error('on purpose')");
    assert_eq!(browser.complaints().len(), 1);
}

#[test]
#[ignore = "needs chromium; run by cargo xtask e2e"]
fn the_backends_page_has_totals_and_signed_coloured_rows() {
    let folder = tempfile::tempdir().unwrap();
    let values = [("<b>slow", 120), ("close", 103), ("fast", 90)];
    let rows = values.into_iter().flat_map(|(case, nixl)| [(case, "NIXL", nixl), (case, "UCX", 100)]);
    let row = |(case, backend, value)| {
        format!("disagg_perf_{case}_ccb-{backend},{case}-{backend},SERVER_MEDIAN_TTFT,{value}\n")
    };
    let rows: String = rows.map(row).collect();
    std::fs::write(folder.path().join("in.csv"), format!("test_name,network_name,metric_type,perf_metric\n{rows}"))
        .unwrap();
    brixbench(folder.path()).args(["compare-backends", "--csv-path", "in.csv", "--html", "out.html"]).exits(1);
    let mut browser = Browser::open(&folder.path().join("out.html"));

    assert_contains(&browser.texts("#verdict")[0], "Failed: 1 of 3 pairs");
    assert_eq!(browser.texts("#totals td"), ["3", "2", "1", "0", "5%"]);
    assert_eq!(browser.texts("#pairs td.bad:first-child"), ["<b>slow-NIXL"]);
    browser.click("#pairs th:nth-child(6) button");
    assert_eq!(browser.texts("#pairs td:nth-child(6)"), ["-10.00%", "+3.00%", "+20.00%"]);
    assert_eq!(browser.texts("#pairs td.unsure:first-child"), ["close-NIXL"]);
    assert!(browser.complaints().is_empty(), "{:#?}", browser.complaints());
}

#[test]
#[ignore = "needs prometheus-pushgateway and chromium; run by cargo xtask e2e"]
fn a_run_pushes_its_figures_and_its_report_opens() {
    let folder = tempfile::tempdir().unwrap();
    let [port] = free_ports();
    let mut gateway = Command::new("prometheus-pushgateway");
    gateway.arg(format!("--web.listen-address=127.0.0.1:{port}")).arg("--persistence.file=");
    let _gateway = Service::start(&mut gateway, || ask(port, "GET /-/ready").is_some());

    run_one_simulated_case(&mut brixbench(folder.path()), r#"a "quoted" scenario"#, r"näme\with?marks")
        .env("BENCHMARK_PUSHGATEWAY_URL", format!("127.0.0.1:{port}"))
        .env("BENCHMARK_PUSHGATEWAY_JOB", "team/nightly")
        .exits(0);
    let run = RunFolder::open(&brixbench_report::newest_run(&folder.path().join("testdata/logs")).unwrap()).unwrap();
    let stored = |key| run.summary.results[0].metrics.named(key).unwrap();

    let page = ask(port, "GET /metrics").unwrap();
    let pushed = |name: &str, stat: &str| -> f64 {
        let group = r#"case="näme\\with?marks",instance="",job="team/nightly",scenario="a \"quoted\" scenario""#;
        let series = format!(r#"brixbench_{name}{{{group},{stat}target="simulated",version="v0.6.0"}} "#);
        let value = page.lines().find_map(|line| line.strip_prefix(&series));
        value.unwrap_or_else(|| panic!("no {series} in:\n{page}")).parse().unwrap()
    };
    assert_eq!(pushed("case_passed", ""), 1.0);
    assert_eq!(pushed("completed_requests", ""), stored("completed"));
    assert_eq!(pushed("output_throughput_tokens_per_second", ""), stored("output_throughput"));
    assert_eq!(pushed("ttft_seconds", r#"stat="p99","#), stored("p99_ttft_ms") / 1e3);

    let mut browser = Browser::open(&run.path.join("report.html"));
    assert_eq!(browser.texts("h1, #verdict h2"), [r#"a "quoted" scenario"#, "Passed: 1 case"]);
    browser.click(r#"details:has(svg[aria-label="Latency over time"]) summary"#);
    browser.point_at(r#"svg[aria-label="Latency over time"] circle"#);
    assert_contains(&browser.texts("#tooltip:not([hidden])")[0], " ms at ");
    assert!(browser.complaints().is_empty(), "{:#?}", browser.complaints());
}
