//! `provider: dynamo`: a release's platform chart, and the manifest's DynamoGraphDeployment.

mod scope;

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use brixbench_model::files;
use brixbench_scenario::manifest::Object;
use brixbench_scenario::manifest::dynamo_graph::{self, Component};
use brixbench_scenario::{Dynamo, Stack};
use serde_json::{Value, json};

use self::scope::Scope;
use super::shared::{await_workloads, check_release, crd, helm, install, items, notice_limit, port_of, replicas};
use crate::Site;
use crate::cluster::journal::Undo;
use crate::cluster::objects::ObjectRef;
use crate::cluster::permissions::Permissions;
use crate::cluster::pod_watch::{is_leaving, name_of};
use crate::cluster::readiness::{Check, condition};
use crate::cluster::route::Route;
use crate::tools::git::Repository;
use crate::tools::helm::Release;
use crate::tools::scratch;

/// On a pod or Service: the name of its component in the graph.
pub const COMPONENT: &str = "nvidia.com/dynamo-component";
const CHART: &str = "deploy/helm/charts/platform";
const RELEASE: &str = "dynamo-platform";
const GRAPH_CRD: &str = "dynamographdeployments.nvidia.com";

pub struct Prepared<'a> {
    case: &'a Dynamo,
    chart: PathBuf,
}

pub fn check(stack: &Stack, permissions: &mut Permissions) -> Result<()> {
    permissions.need("", "deployments.apps", &["list"]);
    check_release(stack, permissions)
}

pub async fn prepare<'a>(site: &Site, case: &'a Dynamo) -> Result<Prepared<'a>> {
    let settings = &site.cluster.settings;
    let cache = settings.cache_dir().join("dynamo");
    let repository = Repository::cache(&site.commands, &cache.join("git")).await?;
    let commit = repository.fetch_tag(&settings.mirrors.dynamo_repository, &case.version).await?;
    let chart = cache.join("charts").join(&commit);
    if !chart.exists() {
        let tree = scratch(&cache)?;
        repository.export(&commit, tree.path()).await?;
        ensure!(tree.path().join(CHART).exists(), "Dynamo {} has no chart at {CHART}", case.version);
        helm(site).complete(&tree.path().join(CHART), &chart).await?;
    }
    site.set_resolved_commit(commit);
    Ok(Prepared { case, chart })
}

pub async fn deploy(site: &Site, Prepared { case, chart }: Prepared<'_>) -> Result<Route> {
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
    let (scope, values) = (Scope::choose(site).await?, [values]);
    if let Scope::Beside(other) = &scope {
        let rendered = helm(site).render(Release { name: RELEASE, namespace }, &chart, &values, &scope.flags()).await?;
        ensure!(
            !scope::may_change_crds(&rendered),
            "the cluster has another Dynamo operator ({other}), and that of {} would take over the CRDs' conversion \
             webhook and leave it broken; use a later release, or a cluster without Dynamo",
            case.version
        );
    }
    site.fact("dynamo.scope", if matches!(scope, Scope::Cluster) { "cluster" } else { "namespace" });
    let installed = install(site, RELEASE, &chart, &values, &scope.flags()).await?;
    site.fact("dynamo.chart", installed.chart);
    for pods in await_workloads(site, &installed.manifest.objects, namespace).await? {
        site.include("platform", pods);
    }
    let definition = crd(GRAPH_CRD);
    cluster
        .wait_for(&definition, notice_limit(site), |found| crate::cluster::readiness::of(&definition.kind, found))
        .await?;

    // The graph's parts outlive it by a moment, and only the operator can let them go.
    let parts = ObjectRef::new(&graph(&site.stack)?.api_version, "DynamoComponentDeployment", namespace, "");
    site.on_teardown([Undo::Drain(parts)]).await?;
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

pub fn components(stack: &Stack) -> Vec<Component<'_>> {
    graph(stack).map(dynamo_graph::components).unwrap_or_default()
}

pub fn frontend(stack: &Stack) -> &str {
    components(stack).iter().find(|component| component.is_frontend()).map_or("Frontend", |component| component.name)
}

async fn await_components(site: &Site) -> Result<()> {
    let (cluster, stack) = (&site.cluster, &site.stack);
    let accepted = |graph: Option<&Value>| {
        let status = graph.map_or(&Value::Null, |graph| &graph["status"]);
        let why = items(&status["conditions"]).iter().find(|condition| condition["type"] == "Ready");
        Ok(match status["state"].as_str() {
            None => Check::Waiting("it has no status; does the operator run?".into()),
            Some("failed") => {
                Check::Waiting(format!("it failed: {}", why.and_then(|why| why["message"].as_str()).unwrap_or("?")))
            }
            Some(_) => Check::Ready(()),
        })
    };
    cluster.wait_for(&cluster.place(graph(stack)?, &stack.namespace).await?, notice_limit(site), accepted).await?;

    let all_ready = |pods: &[Value]| {
        let short = components(stack).into_iter().filter_map(|Component { name, spec, .. }| {
            let own: Vec<_> = pods.iter().filter(|pod| pod["metadata"]["labels"][COMPONENT] == name).collect();
            let ready = own.iter().filter(|pod| !is_leaving(pod) && condition(pod, "Ready").is_some()).count() as u64;
            // A replica over several nodes has several pods, and an update has old ones beside the new.
            let wanted = replicas(spec).max(own.len() as u64);
            (ready < wanted).then(|| format!("component {name} has {ready} of {wanted} ready"))
        });
        let short: Vec<_> = short.collect();
        Ok(if short.is_empty() { Check::Ready(()) } else { Check::Waiting(short.join(", ")) })
    };
    let like = ObjectRef::new("v1", "Pod", &stack.namespace, "of the graph");
    cluster.wait_for_all(&like, COMPONENT, cluster.settings.ready_timeout, all_ready).await
}

async fn route(site: &Site) -> Result<Route> {
    let frontend = frontend(&site.stack);
    let name = format!("{}-{}", graph(&site.stack)?.name, frontend.to_lowercase());
    let find = |services: &[Value]| {
        let labelled = services.iter().find(|service| service["metadata"]["labels"][COMPONENT] == frontend);
        let service = labelled.or_else(|| services.iter().find(|service| name_of(service) == name));
        let port = service.and_then(|service| port_of(service, &["8000", "http"]));
        Ok(port.map_or(Check::Waiting("the operator has made none with port 8000".into()), Check::Ready))
    };
    let like = ObjectRef::new("v1", "Service", &site.stack.namespace, &name);
    site.cluster.route_to(&site.cluster.wait_for_all(&like, "", notice_limit(site), find).await?).await
}
