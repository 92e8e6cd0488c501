//! What a run leaves for people and for other systems, and `brixbench plot`.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::thread::{self, JoinHandle};

use rstest::rstest;

use crate::support::{Expect, assert_contains, brixbench, run_one_simulated_case};

/// A stand-in that answers with these statuses in turn, and returns the requests' first lines.
fn pushgateway(statuses: &'static [u16]) -> (String, JoinHandle<Vec<String>>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://me:hunter2-password@{}", listener.local_addr().unwrap());
    let answer = move |status| {
        let mut socket = BufReader::new(listener.accept().unwrap().0);
        let head: Vec<_> = socket.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
        let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")).unwrap();
        socket.read_exact(&mut vec![0; length.parse().unwrap()]).unwrap();
        write!(socket.get_mut(), "HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: 0\r\n\r\n").unwrap();
        head[0].clone()
    };
    (url, thread::spawn(move || statuses.iter().map(answer).collect()))
}

#[rstest]
#[case::recovers(&[503, 200], None)]
#[case::stays_down(&[503, 503, 503], Some("3 tries failed: 503"))]
#[case::refuses(&[400], Some("400 Bad Request"))]
fn a_failed_push_is_retried_then_reported(#[case] statuses: &'static [u16], #[case] warning: Option<&str>) {
    let folder = tempfile::tempdir().unwrap();
    let (url, requests) = pushgateway(statuses);
    let mut run = brixbench(folder.path());
    let output = run_one_simulated_case(&mut run, "s", "c").env("BENCHMARK_PUSHGATEWAY_URL", url).exits(0);

    assert_eq!(output.contains("cannot push"), warning.is_some(), "{output}");
    assert_contains(&output, warning.unwrap_or_default());
    assert!(!output.contains("hunter2"));
    let put = "PUT /metrics/job@base64/YmVuY2htYXJrLXN1aXRl/scenario@base64/cw==/case@base64/Yw==/target@base64/c2ltdWxhdGVk HTTP/1.1";
    assert_eq!(requests.join().unwrap(), vec![put; statuses.len()]);
}

#[test]
fn plot_draws_the_newest_run_again_byte_for_byte() {
    let folder = tempfile::tempdir().unwrap();
    let logs = folder.path().join("elsewhere");
    let command = || {
        let mut command = brixbench(folder.path());
        command.env("BENCHMARK_LOG_DIR", "elsewhere").env("GITHUB_STEP_SUMMARY", "step.md");
        command
    };
    assert_contains(&command().arg("plot").exits(2), "make one with `cargo test`");
    for scenario in ["z-first", "a-second"] {
        run_one_simulated_case(&mut command(), scenario, "case").exits(0);
    }
    let step_summary = std::fs::read_to_string(folder.path().join("step.md")).unwrap();
    assert_eq!(step_summary.matches("Passed: 1 case").count(), 2);

    let newest = brixbench_report::newest_run(&logs).unwrap();
    assert!(newest.to_string_lossy().ends_with("a-second"));
    command().args(["plot", "--out", "again"]).exits(0);
    for file in ["report.html", "junit.xml", "figures/09-engines-over-time.png"] {
        let [first, again] = [&newest, &folder.path().join("again")].map(|run| std::fs::read(run.join(file)).unwrap());
        assert!(first == again, "{file}");
    }

    let runs = std::fs::read_dir(&logs).unwrap().map(|entry| entry.unwrap().path()).filter(|path| path.is_dir());
    command().arg("plot").args(runs).exits(0);
    assert!(logs.join("trend/figures/trend.png").exists());
}

#[test]
fn publishing_is_checked_before_anything_runs() {
    let folder = tempfile::tempdir().unwrap();
    let output = run_one_simulated_case(&mut brixbench(folder.path()), "s", "c").arg("--benchmark.publish").exits(2);
    assert_contains(&output, "no default bucket");
    assert!(!folder.path().join("testdata/logs").exists());
}
