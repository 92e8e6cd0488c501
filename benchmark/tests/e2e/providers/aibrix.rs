use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;

use rstest::rstest;
use rustix::process::Signal;
use serde_json::Value;

use super::mirrors::{CUT_RELEASE, Mirrors, establish};
use super::{User, bundled, object};
use crate::sandbox::{Applied, kubectl, try_kubectl};
use crate::support::project::Running;
use crate::support::{Expect, assert_contains};

pub const RANDOM: &str = "env: {ROUTING_ALGORITHM: random}";

impl User {
    pub fn with_aibrix() -> Self {
        let user = Self::with(Mirrors::of_aibrix());
        user.mirrors.ensure_aibrix();
        user
    }

    pub fn run_aibrix(&self, keys: &str, gateway: &str) -> Command {
        let repository = format!("{}/aibrix/gateway-plugins", self.mirrors.registry);
        let builds = keys.contains("commit:") || keys.contains("localPath:");
        let image = if builds {
            format!("{{baseImage: '{repository}:v0.6.0', outputRepository: '{repository}'}}")
        } else {
            "{}".into()
        };
        let keys =
            format!("provider: aibrix, variables: {{REPLICAS: 1}}, gateway: {{image: {image}, {gateway}}}, {keys}");
        self.run_case("aibrix/replicas.yaml", &keys)
    }
}

pub fn gateway() -> Value {
    object("deployment aibrix-gateway-plugins --namespace=aibrix-system --show-managed-fields")
}

/// Its fields' owners too, or their next server-side apply would meet a conflict.
#[track_caller]
pub fn assert_as_found(before: &Value) {
    let owners = |deployment: &Value| -> BTreeMap<_, _> {
        let entries = deployment["metadata"]["managedFields"].as_array().unwrap().iter();
        let of_spec = entries.filter(|entry| entry["subresource"].is_null());
        of_spec
            .map(|entry| (format!("{} {}", entry["manager"], entry["operation"]), entry["fieldsV1"].clone()))
            .collect()
    };
    let now = gateway();
    assert_eq!((&now["spec"], owners(&now)), (&before["spec"], owners(before)));
}

/// Kills the run once it has changed the gateway, and has `clean` put that back.
#[track_caller]
pub fn assert_restored_after_a_kill(user: &User, run: &mut Command) {
    let before = gateway();
    let mut run = Running::start(run);
    run.until(|said| said.contains("ready ..."));
    run.signal(Signal::KILL);
    run.exits(None);
    assert_ne!(gateway()["spec"], before["spec"]);

    user.brixbench("clean").exits(0);
    assert_as_found(&before);
}

/// Another team's engine, which names the bundled model in an annotation.
pub fn stranger() -> Applied {
    let pod = Applied::new(
        "{apiVersion: v1, kind: Pod, metadata: {name: stranger, annotations: {model.aibrix.ai/name: qwen3-8b}},
          spec: {containers: [{name: engine, image: 'brixbench.local/sim:dev'}]}}",
    );
    kubectl("wait --for=condition=Ready --timeout=120s pod/stranger");
    pod
}

#[test]
#[ignore = "needs a cluster; run by cargo xtask e2e"]
fn the_bundled_comparison_passes_through_the_gateway_and_restores_it() {
    let user = User::with_aibrix();
    let before = gateway();
    user.run_bundled("aibrix-batching-comparison", &[]).exits(0);
    assert_as_found(&before);

    let commit = user.mirrors.git("aibrix", &["rev-parse", "v0.6.0^{commit}"]);
    for (case, algorithm, targets) in [("nondisaggregated", "random", 2), ("disaggregated", "pd", 1)] {
        let case = format!("aibrix-v0.6.0-{case}");
        let result = user.result(&case);
        assert_eq!((result.metrics.named("completed"), result.commit.as_ref()), (Some(40.0), Some(&commit)));
        // The release's manifest names v0.5.0, as the real one's overlay does.
        assert_eq!(result.provenance.stack["gateway.image"], "aibrix/gateway-plugins:v0.6.0");
        assert_contains(&user.evidence(&case, "gateway-logs"), &format!("default algorithm: {algorithm}"));
        assert_contains(&user.evidence(&case, "resource-yaml/stormservice-qwen3-8b.yaml"), "roleStatuses");
        assert_contains(&user.evidence(&case, "cluster-snapshots"), "aibrix-controller-manager");
        assert_eq!(user.evidence(&case, "gateway-logs").matches("first request for").count(), targets);
        assert_eq!(result.provenance.pods.iter().map(|pod| pod.gpus).sum::<u32>(), 2);
    }
}

#[test]
#[ignore = "needs a cluster; run by cargo xtask e2e"]
fn every_kind_of_change_is_made_and_then_undone_after_a_failure() {
    let user = User::with_aibrix();
    let before = gateway();
    user.write(
        "changes.yaml",
        "patchTarget: {kind: deployment, name: aibrix-gateway-plugins, type: strategic}\n\
         spec: {template: {spec: {containers: [{name: gateway-plugin, env: [{name: POD_NAME, $patch: delete}]}]}}}\n---\n\
         patchTarget: {kind: Deployment, name: aibrix-gateway-plugins, namespace: aibrix-system}\n\
         spec: {replicas: 2}\n---\n\
         {apiVersion: gateway.networking.k8s.io/v1, kind: HTTPRoute, metadata: {name: qwen3-8b-router, namespace: aibrix-system}}",
    );
    // With no algorithm, only the HTTPRoute lets requests through.
    let changes =
        "resources: [changes.yaml], env: {AIBRIX_PREFIX_CACHE_BLOCK_SIZE: null, AIBRIX_NEW: 512, NEVER_SET: null}";
    let said = user.run_aibrix("version: v0.6.0, expect: {logs: [never logged]}", changes).exits(1);
    assert_contains(&said, "never logged");

    let result = user.result("case");
    assert_eq!(result.provenance.requests_per_pod.values().sum::<u64>(), 6);
    let stack = result.provenance.stack;
    assert_eq!((&stack["gateway.replicas"][..], &stack["gateway.env.AIBRIX_NEW"][..]), ("2", "512"));
    let during = user.evidence("case", "resource-yaml/gateway-deployment.yaml");
    for gone in ["POD_NAME", "AIBRIX_PREFIX_CACHE_BLOCK_SIZE", "NEVER_SET"] {
        assert!(!during.contains(&format!("name: {gone}")), "{gone} is in:\n{during}");
    }
    assert_as_found(&before);
    assert_eq!(kubectl("get httproutes --all-namespaces --output=name"), "");
}

#[test]
#[ignore = "needs a cluster; run by cargo xtask e2e"]
fn clean_restores_the_gateway_after_a_kill() {
    let user = User::with_aibrix();
    assert_restored_after_a_kill(&user, &mut user.run_aibrix("version: v0.6.0", RANDOM));
    assert_eq!(kubectl("get stormservices --all-namespaces --output=name"), "");
}

#[test]
#[ignore = "needs a cluster; run by cargo xtask e2e"]
fn a_release_is_installed_only_with_fullstack_and_then_needs_no_network() {
    let user = User::with_aibrix();
    // Fills the cache, and stops short of deploying.
    user.run_aibrix("version: v0.6.0", RANDOM).envs(wrong_commit()).exits(1);
    kubectl("delete deployment aibrix-gateway-plugins --namespace=aibrix-system");
    assert_contains(&user.run_aibrix("version: v0.6.0", RANDOM).exits(1), "the cluster has no AIBrix control plane");

    for mirror in ["web", "aibrix"] {
        fs::remove_dir_all(user.mirrors.path(mirror)).unwrap();
    }
    // Less than a namespace takes to go while Envoy's pod is in it.
    let said =
        user.run_aibrix("version: v0.6.0, fullstack: true", RANDOM).env("BENCHMARK_TEARDOWN_TIMEOUT", "150s").exits(0);
    let (_, removed) = said.split_once("`fullstack: true` now removes:").unwrap();
    for name in ["Namespace aibrix-system", "Namespace envoy-gateway-system", "ClusterRoleBinding aibrix-controller"] {
        assert_contains(removed, name);
    }
    let result = user.result("case");
    assert_eq!(result.provenance.stack["aibrix.image.aibrix-controller-manager"], "brixbench.local/stand-in:dev");
    assert!(result.resolved_commit.is_some());
}

fn wrong_commit() -> [(&'static str, String); 2] {
    [("BENCHMARK_GATEWAY_IMAGE", "aibrix/gateway-plugins:v0.6.0".into()), ("BENCHMARK_GATEWAY_COMMIT", "0".repeat(40))]
}

#[test]
#[ignore = "needs a cluster, helm and buildah; run by cargo xtask e2e"]
fn a_commit_is_built_and_installed_from_its_own_chart() {
    let user = User::with_aibrix();
    let mirrors = &user.mirrors;
    let commits = ["the wanted commit", "a later commit"].map(|greeting| {
        mirrors.write("aibrix/cmd/plugins/greeting", greeting);
        mirrors.git("aibrix", &["commit", "--quiet", "--all", "--message", greeting]);
        mirrors.git("aibrix", &["rev-parse", "HEAD"])
    });
    let short = &commits[0][..7];
    user.run_aibrix(&format!("commit: '{short}', fullstack: true"), RANDOM).exits(0);

    let result = user.result("case");
    assert_eq!((result.commit.as_ref(), result.resolved_commit.as_deref()), (Some(&commits[0]), Some(short)));
    assert_contains(&result.provenance.stack["gateway.image"], &format!("/gateway-plugins:v0.6.0-{short}-benchmark-"));
    assert_contains(&user.evidence("case", "gateway-logs"), "the wanted commit");
    assert_eq!(gateway()["metadata"]["annotations"]["meta.helm.sh/release-name"], "aibrix");
}

#[test]
#[ignore = "needs a cluster and buildah; run by cargo xtask e2e"]
fn a_local_path_runs_its_uncommitted_edits_and_stays_as_it_was() {
    let user = User::with_aibrix();
    user.mirrors.write("aibrix/cmd/plugins/greeting", "an uncommitted edit");
    let state = || [&["status", "--porcelain"][..], &["count-objects"]].map(|args| user.mirrors.git("aibrix", args));
    let before = state();
    user.run_aibrix(&format!("localPath: {}", user.mirrors.path("aibrix").display()), RANDOM).exits(0);

    let stack = user.result("case").provenance.stack;
    assert_contains(&stack["aibrix.source"], "-edited-");
    assert_contains(&stack["gateway.image"], &stack["aibrix.source"]);
    assert_contains(&user.evidence("case", "gateway-logs"), "an uncommitted edit");
    assert_eq!(state(), before);
}

#[rstest]
#[case::no_such_release("version: v9.9.9".into(), "is v9.9.9 a release?")]
#[case::cut_download(format!("version: {CUT_RELEASE}"), "the download was cut")]
#[case::no_such_revision("commit: no-such-branch".into(), "has no revision no-such-branch")]
#[ignore = "needs a cluster; run by cargo xtask e2e"]
fn a_source_that_cannot_be_had_is_named_and_nothing_is_cached(#[case] source: String, #[case] cause: &str) {
    let user = User::with_aibrix();
    assert_contains(&user.run_aibrix(&source, RANDOM).exits(1), cause);
    assert!(!user.path().join(".tmp/releases").exists());
    assert_eq!(kubectl("get namespace brixbench-adhoc --ignore-not-found"), "");
}

#[test]
#[ignore = "needs a cluster; run by cargo xtask e2e"]
fn a_prebuilt_image_must_be_of_the_cases_source() {
    let said = User::with_aibrix().run_aibrix("version: v0.6.0", RANDOM).envs(wrong_commit()).exits(1);
    assert_contains(&said, "but the case's source is at");
}

#[test]
#[ignore = "needs a cluster; run by cargo xtask e2e"]
fn a_storm_service_elsewhere_stops_the_case() {
    let user = User::with_aibrix();
    let theirs =
        user.manifest("{apiVersion: orchestration.aibrix.ai/v1alpha1, kind: StormService, metadata: {name: theirs}}");
    kubectl(&format!("apply {theirs}"));
    let said = user.run_aibrix("version: v0.6.0", RANDOM).exits(1);
    kubectl(&format!("delete {theirs}"));
    assert_contains(&said, "already has StormServices (default/theirs)");
}

#[test]
#[ignore = "needs a cluster and buildah; run by cargo xtask e2e"]
fn a_branch_is_resolved_once_and_built_for_the_nodes_processor() {
    let user = User::with_aibrix();
    let first = user.mirrors.git("aibrix", &["rev-parse", "HEAD"]);
    let mut run = user.run_aibrix("commit: main, matrix: {variables.REPLICAS: [1, 2]}", RANDOM);
    // A builder that moves the branch, and builds nothing.
    let script = format!(
        "#!/bin/sh\necho \"$@\" >>{0}/calls\n[ $1 = build ] || exit 1\n\
         git -C {1} -c user.name=t -c user.email=t@example.invalid commit --quiet --allow-empty --message=later\nexit 1",
        user.path().display(),
        user.mirrors.path("aibrix").display()
    );
    user.write("builder", &script);
    Command::new("chmod").arg("+x").arg(user.path().join("builder")).exits(0);
    // The kubelet puts the real label back, so the other processor is a second node's.
    let node = "{apiVersion: v1, kind: Node, metadata: {name: other, labels: {kubernetes.io/arch: aaa64}}, spec: {unschedulable: true}}";
    let _node = Applied::new(node);
    run.env("BENCHMARK_IMAGE_BUILDER", user.path().join("builder")).exits(1);

    assert_ne!(user.mirrors.git("aibrix", &["rev-parse", "HEAD"]), first);
    assert_eq!(Vec::from_iter(user.results().into_iter().filter_map(|result| result.commit)), [first.clone(), first]);
    let ours = object("node brixbench-node")["metadata"]["labels"]["kubernetes.io/arch"].as_str().unwrap().to_owned();
    let calls = fs::read_to_string(user.path().join("calls")).unwrap();
    assert_eq!(
        [format!("--platform=linux/{ours} "), format!("-benchmark-{ours} .")].map(|part| calls.matches(&part).count()),
        [2, 2]
    );
}

mod predecessor {
    use super::*;

    /// The API server judges them, under another group so that the stand-in's CRD can stay.
    #[test]
    #[ignore = "needs a cluster and BRIXBENCH_PREDECESSOR_DIR; run by cargo xtask e2e"]
    fn the_bundled_storm_services_fit_the_real_crd() {
        let user = User::new();
        let moved =
            |path: &Path| fs::read_to_string(path).unwrap().replace("orchestration.aibrix.ai", "real.aibrix.test");
        let folder = std::env::var_os("BRIXBENCH_PREDECESSOR_DIR").unwrap();
        let crd = user.manifest(&moved(&Path::new(&folder).join("stormservice-crd-v0.6.0.yaml")));
        establish(&crd);
        let defaults = regex::Regex::new(r"\$\{\w+\|([^}]*)\}").unwrap();
        for manifest in fs::read_dir(bundled("deployments/aibrix")).unwrap() {
            let text = moved(&manifest.unwrap().path()).replace("${REPLICAS}", "2");
            let text = defaults.replace_all(&text, "$1").into_owned();
            for (text, code) in [(text.replace("stateful:", "statefull:"), 1), (text, 0)] {
                try_kubectl(&format!("create --dry-run=server --validate=strict {}", user.manifest(&text))).exits(code);
            }
        }
        kubectl("delete crd/stormservices.real.aibrix.test");
    }
}

mod full {
    use super::*;

    #[test]
    #[ignore = "needs a cluster and buildah; run by cargo xtask e2e --full"]
    fn a_bisection_builds_each_gateway_and_finds_the_slow_commit() {
        let user = User::with_aibrix();
        let before = gateway();
        let commits = ["fast", "slow", "slow still"].map(|greeting| {
            user.mirrors.write("aibrix/cmd/plugins/greeting", greeting);
            user.mirrors.git("aibrix", &["commit", "--quiet", "--all", "--message", greeting]);
            user.mirrors.git("aibrix", &["rev-parse", "HEAD"])
        });
        // For the scenario that it writes.
        user.run_aibrix("commit: main", RANDOM);
        let words =
            "--scenario scenario.yaml --case case --good v0.6.0 --bad main --metric median_ttft_ms --threshold 300";
        let said = user.brixbench(&format!("bisect {words} --out out")).exits(0);
        assert_contains(&said, "Searching 4 commits of AIBrix");
        assert_contains(&said, &format!("The first bad one is {:.10} (slow),", commits[1]));
        assert_as_found(&before);
        assert_eq!(kubectl("get namespace brixbench-adhoc --ignore-not-found"), "");
    }

    #[test]
    #[ignore = "needs a cluster; run by cargo xtask e2e --full"]
    fn a_kept_cases_routing_is_not_inherited_even_without_a_reset() {
        let user = User::with_aibrix();
        let before = gateway();
        user.run_aibrix("version: v0.6.0", "env: {ROUTING_ALGORITHM: random, AIBRIX_KEPT: 1}")
            .arg("--benchmark.cleanup=false")
            .exits(0);
        assert_contains(&gateway()["spec"].to_string(), "AIBRIX_KEPT");

        user.run_aibrix("version: v0.6.0", RANDOM).arg("--benchmark.reset=false").exits(0);
        assert!(!user.result("case").provenance.stack.contains_key("gateway.env.AIBRIX_KEPT"));
        assert_as_found(&before);
    }

    #[test]
    #[ignore = "needs a cluster; run by cargo xtask e2e --full"]
    fn a_gateway_image_that_cannot_be_pulled_fails_the_case_and_is_taken_back() {
        let user = User::with_aibrix();
        let before = gateway();
        let image = format!("{}/no-such-gateway:v1", user.mirrors.registry);
        let said = user.run_aibrix("commit: main", RANDOM).env("BENCHMARK_GATEWAY_IMAGE", &image).exits(1);
        assert_contains(&said, "pod aibrix-system/aibrix-gateway-plugins-");
        assert_contains(&said, "Pull");
        assert_as_found(&before);
    }
}
