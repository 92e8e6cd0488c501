//! Pages in a real browser.

use crate::browser::Browser;
use crate::support::{Expect, assert_contains, brixbench};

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

    let names = "#cases .scroll:first-of-type td:first-child";
    assert_eq!(browser.texts(names), [markup, "r8", "r9", "r16"]);
    for order in [["r8", "r9", "r16", markup], ["r16", "r9", "r8", markup]] {
        browser.click("#cases th.number button");
        assert_eq!(browser.texts(names), order);
    }
    browser.point_at(r#"figure [data-group="3"] path"#);
    assert_eq!(browser.texts("#tooltip:not([hidden])"), ["r16\nRequests: 1,000 req/s"]);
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
