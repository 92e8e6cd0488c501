//! A project that runs `sandbox-smoke` on the one-node cluster.

use std::ffi::OsString;
use std::ops::Deref;
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::support::project::{Project, Running};
use crate::support::{Expect, workspace};

pub const SCENARIO: &str = "testdata/scenarios/sandbox-smoke.yaml";
pub const WORKLOAD: &str = "testdata/benchmarks/sandbox.yaml";
pub const MANIFEST: &str = "testdata/deployments/sandbox/simulator.yaml";
pub const RECORDS: &str = "sandbox/records.arrow";
/// The bundled workload names this image, into which the harness has to upload the client.
pub const BARE_IMAGE: &str = "brixbench.local/busybox:dev";
pub const CLIENT_IMAGE: &str = "brixbench.local/client:dev";
/// Someone else's. It is never deleted, which also saves tests the seconds that a namespace takes to go.
pub const FOREIGN: &str = "their-namespace";

/// A path that `cargo xtask e2e` provides.
pub fn part(name: &str) -> OsString {
    std::env::var_os(format!("BRIXBENCH_E2E_{name}")).unwrap_or_else(|| panic!("run this by `cargo xtask e2e`"))
}

pub fn on_cluster(mut command: Command) -> Command {
    command.env("KUBECONFIG", part("KUBECONFIG")).env("BENCHMARK_CLIENT_BINARY", part("CLIENT"));
    command.env("BENCHMARK_HARNESS_BINARY", part("HARNESS"));
    command
}

pub fn try_kubectl(words: &str) -> Command {
    let mut command = on_cluster(Command::new("kubectl"));
    command.args(words.split_whitespace());
    command
}

#[track_caller]
pub fn kubectl(words: &str) -> String {
    let output = try_kubectl(words).output().unwrap();
    assert!(output.status.success(), "kubectl {words}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().into()
}

/// For what cannot be watched.
#[track_caller]
pub fn until(has_happened: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !has_happened() {
        assert!(Instant::now() < deadline, "it did not happen");
        std::thread::sleep(Duration::from_millis(250));
    }
}

/// The names of the pods in a result's provenance.
pub fn pods_of(result: &Value) -> Vec<&str> {
    result["provenance"]["pods"].as_array().unwrap().iter().map(|pod| pod["name"].as_str().unwrap()).collect()
}

/// Someone else's objects, for as long as this lives.
pub struct Applied(Project);

impl Applied {
    pub fn new(manifest: &str) -> Self {
        let applied = Self(Project::with(&[("theirs.yaml", &format!("---\n{manifest}"))]));
        kubectl(&format!("apply {}", applied.flag()));
        applied
    }

    fn flag(&self) -> String {
        format!("--filename={}", self.0.path().join("theirs.yaml").display())
    }
}

impl Drop for Applied {
    fn drop(&mut self) {
        let _ = try_kubectl(&format!("delete --ignore-not-found --cascade=foreground {}", self.flag())).output();
    }
}

pub struct Sandbox {
    project: Project,
    pub namespace: &'static str,
}

impl Sandbox {
    pub fn in_own_namespace() -> Self {
        let project = Project::with(&[]);
        for path in [SCENARIO, WORKLOAD, MANIFEST] {
            project.write(path, &std::fs::read_to_string(workspace().join(path)).unwrap());
        }
        Self { project, namespace: "brixbench-adhoc" }
    }

    /// Its client's image holds the client, which saves the upload.
    pub fn in_foreign_namespace() -> Self {
        let mut sandbox = Self::in_own_namespace();
        sandbox.edit(WORKLOAD, BARE_IMAGE, CLIENT_IMAGE);
        sandbox.namespace = FOREIGN;
        sandbox.edit(MANIFEST, "  name: simulator\n", &format!("  name: simulator\n  namespace: {FOREIGN}\n"));
        try_kubectl(&format!("create namespace {FOREIGN}")).output().unwrap();
        sandbox
    }

    /// Makes the load last this long.
    pub fn lasting(self, seconds: u32) -> Self {
        self.edit(WORKLOAD, "num-prompts: 60", &format!("num-prompts: {}", 30 * seconds));
        self
    }

    /// Gives each engine a GPU.
    pub fn with_gpus(self) -> Self {
        self.add_to_container("resources: {limits: {nvidia.com/gpu: 1}}");
        self
    }

    pub fn add_to_container(&self, key: &str) {
        self.edit(MANIFEST, "          ports:", &format!("          {key}\n          ports:"));
    }

    pub fn add_to_case(&self, key: &str) {
        self.edit(SCENARIO, "    provider:", &format!("    {key}\n    provider:"));
    }

    pub fn add_object(&self, object: &str) {
        self.write(MANIFEST, &format!("{}---\n{object}\n", self.text(MANIFEST)));
    }

    pub fn text(&self, path: &str) -> String {
        std::fs::read_to_string(self.path().join(path)).unwrap()
    }

    pub fn brixbench(&self, words: &str) -> Command {
        on_cluster(self.command(words))
    }

    pub fn run(&self) -> Command {
        self.brixbench(&format!("run --scenario {SCENARIO}"))
    }

    pub fn mid_load(&self) -> Running {
        let mut run = Running::start(&mut self.run());
        run.until_recorded(self, RECORDS);
        run
    }

    /// The first running pod with these labels. A client's image without a shell leaves a failed pod beside it.
    pub fn pod(&self, labels: &str) -> String {
        let running = format!("-n {} -l {labels} --field-selector=status.phase=Running", self.namespace);
        kubectl(&format!("get pods {running} -o jsonpath={{.items[0].metadata.name}}"))
    }

    pub fn error(&self) -> String {
        self.result("sandbox")["error"].as_str().unwrap_or_default().into()
    }

    /// A kubeconfig of the same cluster, for another user.
    pub fn kubeconfig_of(&self, user: &str) -> std::path::PathBuf {
        let mut config: Value = serde_json::from_str(&kubectl("config view --raw --flatten -o json")).unwrap();
        config["users"][0]["user"]["as"] = user.into();
        self.write("kubeconfig", &config.to_string());
        self.path().join("kubeconfig")
    }

    #[track_caller]
    pub fn assert_nothing_left(&self) {
        let own = kubectl("get namespace brixbench-adhoc --ignore-not-found -o name");
        let state = kubectl("get leases,secrets -n default -o name");
        let guests = kubectl(&format!("get deployments,services,jobs,pods -n {FOREIGN} -o name"));
        assert_eq!([own, state, guests], ["", "", ""]);
    }
}

impl Deref for Sandbox {
    type Target = Project;

    fn deref(&self) -> &Project {
        &self.project
    }
}

impl Drop for Sandbox {
    /// One failed test must not fail the rest.
    fn drop(&mut self) {
        if std::thread::panicking() {
            let _ = self.brixbench("clean").env("BENCHMARK_STRIP_FINALIZERS", "true").output();
        } else {
            self.brixbench("clean").exits(0);
            self.assert_nothing_left();
        }
    }
}
