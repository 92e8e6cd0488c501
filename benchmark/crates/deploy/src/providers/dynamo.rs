//! `provider: dynamo`: a release's platform chart, and the manifest's DynamoGraphDeployment.

mod scope;

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use brixbench_model::Phase;
use brixbench_scenario::manifest::Object;
use brixbench_scenario::manifest::dynamo_graph::{self, Component};
use brixbench_scenario::settings::Settings;
use brixbench_scenario::{Dynamo, Stack};
use brixbench_store::files;
use serde_json::{Value, json};

use super::pod_monitors::{Monitor, labelled};
use super::{Build, Provider, check_release};
use crate::Site;
use crate::cluster::{
    Check, Meta, ObjectRef, Permissions, Pod, PortTest, Release, Route, Service, items, pod, port_of, replicas,
};
use crate::tools::git::Repository;
use crate::tools::scratch;

/// On a pod or Service: the name of its component in the graph.
const COMPONENT: &str = "nvidia.com/dynamo-component";
const CHART: &str = "deploy/helm/charts/platform";
const RELEASE: &str = "dynamo-platform";
const GRAPH_CRD: &str = "dynamographdeployments.nvidia.com";

#[async_trait(?Send)]
impl Provider for Dynamo {
    fn check(&self, stack: &Stack, _: &Settings, permissions: &mut Permissions) -> Result<()> {
        permissions.need("", "deployments.apps", &["list"]);
        check_release(stack, permissions)
    }

    async fn prepare<'a>(&'a self, site: &'a Site) -> Result<Build<'a>> {
        site.cluster.ui.phase(Phase::Source);
        let settings = &site.cluster.settings;
        let cache = settings.cache_dir().join("dynamo");
        let repository = Repository::cache(&site.commands, &cache.join("git")).await?;
        let commit = repository.fetch_tag(&settings.mirrors.dynamo_repository, &self.version).await?;
        let chart = cache.join("charts").join(&commit);
        if !chart.exists() {
            let tree = scratch(&cache)?;
            repository.export(&commit, false, tree.path()).await?;
            ensure!(tree.path().join(CHART).exists(), "Dynamo {} has no chart at {CHART}", self.version);
            site.helm().complete(&tree.path().join(CHART), &chart).await?;
        }
        site.set_resolved_commit(Some(commit));
        Ok(Box::pin(build(site, self, chart)))
    }

    fn monitors(&self, stack: &Stack) -> Vec<Monitor> {
        let frontend = frontend(stack);
        let mut names: Vec<_> = components(stack).iter().map(|component| component.name).collect();
        names.retain(|name| *name != frontend);
        let workers = json!({"matchExpressions": [{"key": COMPONENT, "operator": "In", "values": names}]});
        let mut monitors = vec![
            Monitor::new(stack, "dynamo-vllm-worker", workers.clone(), "system", "dynamo-vllm-worker"),
            Monitor::new(stack, "dynamo-frontend", labelled(COMPONENT, frontend), "http", "dynamo-vllm-frontend"),
            // Only the workers that run the block manager have this port.
            Monitor::new(stack, "dynamo-kvbm", workers, "kvbm-metrics", "dynamo-kvbm"),
        ];
        monitors.extend(["dynamo-frontend", "dynamo-worker", "dynamo-planner", "dynamo-router"].map(Monitor::OfChart));
        monitors
    }
}

async fn build(site: &Site, case: &Dynamo, chart: PathBuf) -> Result<Route> {
    let (cluster, namespace) = (&site.cluster, &site.stack.namespace);
    site.keep_snapshot("dynamo-artifacts", namespace);
    let generated = scratch(&cluster.settings.cache_dir())?;
    let values = match &case.values {
        Some(path) => path.clone(),
        None => {
            let (path, values) = (generated.path().join("values.json"), default_values(&case.version));
            files::write_json(&path, &values)?;
            site.keep_value("dynamo-runtime/dynamo-platform-values.yaml", values);
            path
        }
    };
    let other = scope::other_operator(site).await?;
    let (scope, flags) = if other.is_some() { ("namespace", scope::NAMESPACE) } else { ("cluster", scope::CLUSTER) };
    let release = Release { name: RELEASE, namespace, chart: &chart, values: &[values], flags };
    if let Some(other) = other {
        let rendered = site.helm().render(&release).await?;
        ensure!(
            !scope::may_change_crds(&rendered),
            "the cluster has another Dynamo operator ({other}), and that of {} would take over the CRDs' conversion \
             webhook and leave it broken; use a later release, or a cluster without Dynamo",
            case.version
        );
    }
    site.fact("dynamo.scope", scope);
    let installed = site.editor.install(&site.helm(), &release).await?;
    site.fact("dynamo.chart", installed.chart);
    for pods in site.await_workloads(&installed.manifest.objects, namespace).await? {
        site.include("platform", pods);
    }
    cluster.await_ready(&ObjectRef::crd(GRAPH_CRD), site.notice_limit()).await?;

    // The graph's parts outlive it by a moment, and only the operator can let them go.
    site.editor.drain_on_teardown(&graph(&site.stack)?.api_version, "DynamoComponentDeployment").await?;
    site.apply_engine().await?;
    site.await_engine(await_components(site)).await?;
    route(site).await
}

/// Kubernetes discovery needs no etcd. NATS, in the releases that install it, needs no storage class without a volume.
fn default_values(version: &str) -> Value {
    json!({
        "dynamo-operator": {
            "controllerManager": {"manager": {"image": {"tag": version.trim_start_matches('v')}}},
            "webhook": {"failurePolicy": "Ignore"},
            "discoveryBackend": "kubernetes",
        },
        "global": {"etcd": {"install": false}},
        "nats": {"config": {"jetstream": {"enabled": true, "fileStore": {"pvc": {"enabled": false}}}}},
    })
}

fn graph(stack: &Stack) -> Result<&Object> {
    stack.manifest.of_kind(dynamo_graph::KIND).next().context("the manifest has no graph")
}

fn components(stack: &Stack) -> Vec<Component<'_>> {
    graph(stack).map(dynamo_graph::components).unwrap_or_default()
}

fn frontend(stack: &Stack) -> &str {
    components(stack).iter().find(|component| component.is_frontend()).map_or("Frontend", |component| component.name)
}

async fn await_components(site: &Site) -> Result<()> {
    let (cluster, stack) = (&site.cluster, &site.stack);
    let accepted = |graph: Option<&Value>| {
        let status = graph.map_or(&Value::Null, |graph| &graph["status"]);
        let ready = items(&status["conditions"]).iter().find(|condition| condition["type"] == "Ready");
        let why = ready.and_then(|ready| ready["message"].as_str()).unwrap_or("?");
        Ok(match status["state"].as_str() {
            None => Check::Waiting("it has no status; does the operator run?".into()),
            Some(state) => Check::ready_if(state != "failed", format!("it failed: {why}")),
        })
    };
    cluster.wait_for(&cluster.place(graph(stack)?, &stack.namespace).await?, site.notice_limit(), accepted).await?;

    let all_ready = |pods: &[Pod]| {
        let short = components(stack).into_iter().filter_map(|Component { name, spec, .. }| {
            let own: Vec<_> = pods.iter().filter(|pod| pod.label(COMPONENT) == Some(name)).collect();
            let ready = own.iter().filter(|pod| pod::serves(pod)).count() as u64;
            // A replica over several nodes has several pods, and an update has old ones beside the new.
            let wanted = replicas(spec).max(own.len() as u64);
            (ready < wanted).then(|| format!("component {name} has {ready} of {wanted} ready"))
        });
        let short: Vec<_> = short.collect();
        Ok(Check::ready_if(short.is_empty(), short.join(", ")))
    };
    let like = ObjectRef::of::<Pod>(&stack.namespace, "of the graph");
    cluster.wait_for_all(&like, COMPONENT, cluster.settings.ready_timeout, all_ready).await
}

async fn route(site: &Site) -> Result<Route> {
    let frontend = frontend(&site.stack);
    let name = format!("{}-{}", graph(&site.stack)?.name, frontend.to_lowercase());
    let find = |services: &[Service]| {
        let labelled = services.iter().find(|service| service.label(COMPONENT) == Some(frontend));
        let service = labelled.or_else(|| services.iter().find(|service| service.name() == name));
        let tests: [PortTest; 2] = [|port| port.port == 8000, |port| port.name.as_deref() == Some("http")];
        let port = service.and_then(|service| port_of(service, &tests));
        Ok(Check::ready_with(port, "the operator has made none with port 8000"))
    };
    let like = ObjectRef::of::<Service>(&site.stack.namespace, &name);
    site.cluster.route_to(&site.cluster.wait_for_all(&like, "", site.notice_limit(), find).await?).await
}
