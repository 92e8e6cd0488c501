//! Publishing to a real S3 server.

use std::io::{self, Read};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use brixbench_store::files;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::service::{Service, ask, free_ports};
use crate::support::{Expect, assert_contains, brixbench, run_one_simulated_case};

const PARTS: [&str; 4] = ["s3", "filer", "master", "volume"];

struct Store {
    _server: Service,
    folder: TempDir,
    s3_port: u16,
    filer_port: u16,
    grpc_ports: [u16; 4],
}

impl Store {
    fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let keys = json!([{ "accessKey": "test-id", "secretKey": "test-secret" }]);
        let users = json!({ "identities": [{ "name": "test", "credentials": keys, "actions": ["Read", "Write"] }] });
        files::write_json(&folder.path().join("users.json"), &users).unwrap();

        let ports @ [s3_port, filer_port, master_port, _, grpc_ports @ ..] = free_ports::<8>();
        let mut weed = Command::new("weed");
        weed.current_dir(&folder).args(["server", "-ip=127.0.0.1", "-dir=.", "-s3", "-s3.config=users.json"]);
        weed.args([
            "-master.telemetry=false",
            "-master.volumeSizeLimitMB=16",
            "-volume.max=32",
            "-volume.minFreeSpace=0",
        ]);
        weed.args(["-s3.port.iceberg=0", "-s3.localSocket=s3.sock", "-filer.localSocket=filer.sock"]);
        let names = ["port", "port.grpc"].map(|kind| PARTS.map(|part| format!("{part}.{kind}")));
        weed.args(names.as_flattened().iter().zip(ports).map(|(name, port)| format!("-{name}={port}")));
        let is_ready = || {
            ask(s3_port, "GET /status").is_some()
                && ask(master_port, "GET /dir/status").is_some_and(|volume_servers| volume_servers.contains("Url"))
                && ask(filer_port, "POST /buckets/results/").is_some()
                // Once it has a volume, a master refuses writes until it is 15 s old. The second volume waits for that.
                && ask(master_port, "GET /vol/grow?collection=results&count=7").is_some()
        };
        Self { _server: Service::start(&mut weed, is_ready), folder, s3_port, filer_port, grpc_ports }
    }

    fn brixbench(&self, args: &[&str]) -> Command {
        let mut command = brixbench(self.folder.path());
        command.args(args).env("TOS_ENDPOINT", format!("http://127.0.0.1:{}", self.s3_port));
        command.envs([("TOS_ACCESS_KEY", "test-id"), ("TOS_SECRET_KEY", "test-secret")]);
        command.envs([("BENCHMARK_TOS_BUCKET", "results"), ("BENCHMARK_TOS_PREFIX", "team")]);
        command
    }

    /// Reads behind the S3 API, and so without the client under test.
    fn read(&self, object: &str) -> Option<String> {
        ask(self.filer_port, &format!("GET /buckets/results/team/{object}"))
    }

    fn lines_of(&self, run: &str) -> [usize; 2] {
        ["index/runs.jsonl", "aggregates/benchmark_metrics.csv"]
            .map(|list| self.read(list).unwrap_or_default().lines().filter(|line| line.contains(run)).count())
    }

    /// A run of one case, with twenty logs of 100 kB.
    fn make_run(&self, id: &str, ttft_ms: f64) {
        let run = self.folder.path().join(id);
        let metrics = json!({ "completed": 100, "failed": 0, "median_ttft_ms": ttft_ms });
        let summary = json!({ "results": [{ "testcase": "case", "status": "passed", "metrics": metrics }] });
        files::write_json(&run.join(files::METADATA), &json!({ "runId": id })).unwrap();
        files::write_json(&run.join(files::SUMMARY_JSON), &summary).unwrap();
        for pod in 0..20 {
            files::write(&run.join(format!("case/engine-logs/{pod:02}.log")), "\n".repeat(100_000)).unwrap();
        }
    }
}

impl Drop for Store {
    /// No flag moves these.
    fn drop(&mut self) {
        for (part, port) in PARTS.iter().zip(self.grpc_ports) {
            let _ = std::fs::remove_file(format!("/tmp/seaweedfs-{part}-grpc-{port}.sock"));
        }
    }
}

/// The address of a way to `port` that breaks for good once `bytes` have been sent along it.
fn failing_path(port: u16, bytes: usize) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let sent = Arc::new(AtomicUsize::new(0));
    let relay = move |mut client: TcpStream, sent: &AtomicUsize| -> io::Result<()> {
        let mut server = TcpStream::connect(("127.0.0.1", port))?;
        let (mut replies, mut back) = (server.try_clone()?, client.try_clone()?);
        thread::spawn(move || io::copy(&mut replies, &mut back));
        let mut piece = [0; 4096];
        loop {
            let length = client.read(&mut piece)?;
            if length == 0 || sent.fetch_add(length, Ordering::Relaxed) > bytes {
                return client.shutdown(Shutdown::Both).and(server.shutdown(Shutdown::Both));
            }
            io::Write::write_all(&mut server, &piece[..length])?;
        }
    };
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let sent = Arc::clone(&sent);
            thread::spawn(move || relay(client, &sent));
        }
    });
    format!("http://{address}")
}

fn receipt(run: &Path) -> Value {
    files::read_json(&run.join("tos_upload.json")).unwrap()
}

/// One test, since the server takes long to start.
#[test]
#[ignore = "needs seaweedfs; run by cargo xtask e2e"]
fn runs_are_published_and_compared() {
    let store = Store::start();
    publishers_at_once_lose_no_row(&store);
    a_published_run_is_a_baseline(&store);
    a_store_is_a_history(&store);
    a_cut_upload_is_reported_and_can_be_completed(&store);
    wrong_keys_are_named(&store);
    a_run_publishes_itself(&store);
}

fn publishers_at_once_lose_no_row(store: &Store) {
    let ids: Vec<_> = (0..8).map(|number| format!("night-{number}")).collect();
    ids.iter().for_each(|id| store.make_run(id, 100.0));
    thread::scope(|scope| {
        for id in &ids {
            scope.spawn(|| store.brixbench(&["publish", id]).env("BENCHMARK_PUBLISH_TIER", "minimal").exits(0));
        }
    });
    for id in &ids {
        assert_eq!(store.lines_of(id), [1, 1], "{id}");
    }
}

fn a_published_run_is_a_baseline(store: &Store) {
    store.make_run("slower", 150.0);
    let compare = |baseline, candidate| {
        store.brixbench(&["compare", "--noise", "1", "--baseline", baseline, "--candidate", candidate])
    };
    compare("tos://results/team/runs/night-0/", "night-1").exits(0);
    assert_contains(&compare("s3://results/team/runs/night-0", "slower").exits(1), "median_ttft_ms rose 50.0%");
    assert_contains(&compare("s3://results/team/runs/none", "slower").exits(2), "is not a published run");
}

fn a_store_is_a_history(store: &Store) {
    let compare = |history| store.brixbench(&["compare", "--history", history, "--candidate", "slower"]);
    assert_contains(&compare("s3://results/team").exits(1), "case against 8 earlier runs");
    assert_contains(&compare("s3://results/new-team").exits(3), "it has 0 comparable earlier runs");
    assert_contains(&store.brixbench(&["history", "s3://results/team/"]).exits(0), "the noise of 8 runs");
}

fn a_cut_upload_is_reported_and_can_be_completed(store: &Store) {
    store.make_run("cut-short", 100.0);
    let (run, last_log) = (store.folder.path().join("cut-short"), "runs/cut-short/cases/case/logs/engine/19.log");
    let mut publish = store.brixbench(&["publish", "cut-short"]);
    let output = publish.env("TOS_ENDPOINT", failing_path(store.s3_port, 1_000_000)).exits(2);
    assert_contains(&output, "`brixbench publish cut-short` completes it");
    assert_eq!((&receipt(&run)["status"], &receipt(&run)["index_updated"]), (&json!("partial"), &json!(false)));
    assert!(store.read("runs/cut-short/summary/summary.json").is_some() && store.read(last_log).is_none());
    assert_eq!(store.lines_of("cut-short"), [0, 0]);

    store.brixbench(&["publish", "cut-short"]).exits(0);
    assert_eq!((&receipt(&run)["status"], &receipt(&run)["files_failed"]), (&json!("success"), &json!(0)));
    assert_eq!(store.read(last_log).unwrap().len(), 100_000);
    assert_eq!(store.lines_of("cut-short"), [1, 1]);
}

fn wrong_keys_are_named(store: &Store) {
    let output = store.brixbench(&["publish", "slower"]).env("TOS_SECRET_KEY", "mistyped").exits(2);
    assert_contains(&output, "check the keys");
    assert_eq!(receipt(&store.folder.path().join("slower"))["status"], "failed");
}

fn a_run_publishes_itself(store: &Store) {
    let run = |bucket: &str| {
        let mut command = store.brixbench(&[]);
        run_one_simulated_case(&mut command, "own", "case").args(["--benchmark.publish", "--benchmark.publish-strict"]);
        command.envs([("BENCHMARK_PUBLISH_SIMULATED", "true"), ("BENCHMARK_TOS_BUCKET", bucket)]);
        command
    };
    let output = run("results").exits(0);
    let place = output.lines().find_map(|line| line.strip_prefix("Published: tos://results/team/")).unwrap();
    assert_contains(&store.read(&format!("{place}cases/case/manifests/engine-manifest.yaml")).unwrap(), "StormService");
    assert_contains(&store.read(&format!("{place}report.html")).unwrap(), "SIMULATED");
    assert_contains(&store.read("aggregates/benchmark_metrics.csv").unwrap(), "SIMULATED Aibrix v0.6.0 + vllm");
    assert_contains(&run("absent").exits(1), "did not complete");

    let mut next_night = run("results");
    let path = store.folder.path().join("one-case.yaml");
    let mut scenario: Value = files::read_json(&path).unwrap();
    scenario["History"] = json!({"from": "s3://results/team"});
    files::write_json(&path, &scenario).unwrap();
    assert_contains(&next_night.exits(3), "it has 1 comparable earlier run and needs 5");
}
