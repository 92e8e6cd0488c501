//! Which pods are a case's engines, and waiting until all of them serve.

use anyhow::Result;
use brixbench_model::Phase;
use brixbench_scenario::manifest::Object;
use futures::future::try_join_all;
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::{Owner, Site, pod_labels};
use crate::client::common::CLIENT_LABEL;
use crate::cluster::{Check, Crashes, Leeway, ObjectRef, Pod, Pods, Roster, pod, readiness};

/// The kinds whose status says when they are whole.
const AWAITED: [&str; 7] = ["Deployment", "StatefulSet", "ReplicaSet", "DaemonSet", "LeaderWorkerSet", "Job", "Pod"];

impl Site {
    pub(crate) fn engine_pods(&self) -> Vec<Pods> {
        if let Some(selection) = self.engine_selection.get() {
            return selection.clone();
        }
        let found: Vec<_> = self.stack.manifest.objects.iter().filter_map(|object| self.pods_of(object)).collect();
        if found.is_empty() { vec![whole_namespace(&self.stack.namespace)] } else { merged(found) }
    }

    /// Waits for `custom` and for every workload of the manifest, unless an engine pod fails or is refused.
    pub(crate) async fn await_engine(&self, custom: impl Future<Output = Result<()>>) -> Result<()> {
        self.cluster.ui.phase(Phase::Ready);
        let (applied, limit) = (self.applied.get().map_or(&[][..], Vec::as_slice), self.cluster.settings.ready_timeout);
        let workloads = applied.iter().filter(|target| AWAITED.contains(&target.kind.as_str()));
        let standard = try_join_all(workloads.map(|target| self.cluster.await_ready(target, limit)));
        let all = async {
            tokio::try_join!(standard, custom)?;
            self.await_operators().await
        };
        let pods = self.engine_pods();
        tokio::select! {
            ready = self.cluster.watching(&pods, Crashes::Fail, all) => ready?,
            cause = self.cluster.refusal(&self.stack.namespace, applied) => return Err(cause),
        }
        if self.engine_pods() != [whole_namespace(&self.stack.namespace)] {
            self.engine_rosters().await?;
        }
        Ok(())
    }

    pub(super) async fn engine_rosters(&self) -> Result<&Vec<Roster>> {
        let (selections, leeway) =
            (self.engine_pods(), if self.stack.is_elastic { Leeway::Elastic } else { Leeway::None });
        let take = async |pods| match self.owner {
            Owner::Case => self.cluster.ready_roster(pods, leeway).await,
            // A spare pod of theirs may never be ready.
            Owner::Others => self.cluster.roster(pods, leeway).await,
        };
        self.engines.get_or_try_init(|| try_join_all(selections.iter().map(&take))).await
    }

    /// Equal for the very same pods.
    pub(crate) fn engines_id(&self) -> Option<String> {
        let mut uids: Vec<_> = self.engines.get()?.iter().flat_map(Roster::uids).collect();
        uids.sort_unstable();
        Some(hex::encode(&Sha256::digest(uids.concat())[..6]))
    }

    /// `None` for an object that makes no engine.
    pub(crate) fn pods_of(&self, object: &Object) -> Option<Pods> {
        let namespace = object.namespace.as_deref().unwrap_or(&self.stack.namespace);
        let named = |label: &str| Pods::labelled(namespace, format!("{label}={}", object.name));
        Some(match object.kind.as_str() {
            "Pod" => Pods { fields: format!("metadata.name={}", object.name), ..Pods::labelled(namespace, "") },
            "Job" => named("job-name"),
            "StormService" => named("storm-service-name"),
            "LeaderWorkerSet" => named("leaderworkerset.sigs.k8s.io/name"),
            "DynamoGraphDeployment" => Pods::labelled(namespace, "nvidia.com/dynamo-component"),
            "Gateway" => return None,
            _ if object.is_custom() => {
                let owner = ObjectRef::new(&object.api_version, &object.kind, namespace, &object.name);
                Pods { owners: vec![owner], ..whole_namespace(namespace) }
            }
            _ if object.is_workload() => Pods::matching(namespace, Some(&pod_labels(object).unwrap_or_default())),
            _ => return None,
        })
    }

    /// Waits for the custom resources that make pods.
    async fn await_operators(&self) -> Result<()> {
        let objects = &self.stack.manifest.objects;
        let custom = || objects.iter().filter(|object| object.is_custom() && !AWAITED.contains(&object.kind.as_str()));
        // Of a kind that we do not know, only its pods show that it makes any.
        let has_workload = objects.iter().any(Object::is_workload);
        let is_likely = |object: &&Object| {
            let has_replicas = object.body["spec"]["replicas"].as_u64() > Some(0) && object.kind != "ModelAdapter";
            !object.is_workload() && (has_replicas || !has_workload)
        };
        for pods in merged(custom().filter(is_likely).filter_map(|object| self.pods_of(object)).collect()) {
            let any = |pods: Vec<Pod>| Check::ready_if(!pods.is_empty(), "their controller has made none");
            if self.cluster.wait_for_pods(&pods, "of the custom resources", self.notice_limit(), any).await.is_err() {
                self.cluster.warn(
                    "no pod names the custom resources as its owner, so the load may start before all engines serve",
                );
                if !has_workload {
                    self.engine_selection.get_or_init(|| vec![whole_namespace(&self.stack.namespace)]);
                    return Ok(());
                }
            }
        }
        try_join_all(custom().map(|object| self.await_pods_of(object))).await.map(drop)
    }

    async fn await_pods_of(&self, object: &Object) -> Result<()> {
        let (cluster, limit) = (&self.cluster, self.cluster.settings.ready_timeout);
        let Some(selection) = self.pods_of(object) else { return Ok(()) };
        if !object.is_workload() && cluster.pods(std::slice::from_ref(&selection)).await?.is_empty() {
            return Ok(());
        }
        let wanted = if self.stack.is_elastic { object.replicas().min(1) } else { object.replicas() };
        let enough = |pods: Vec<Pod>| {
            let ready = pods.iter().filter(|pod| pod::serves(pod)).count() as u64;
            Check::ready_if(ready >= wanted, format!("{ready} of {wanted} are ready"))
        };
        cluster.wait_for_pods(&selection, &format!("of {} {}", object.kind, object.name), limit, enough).await?;
        if selection.owners.is_empty() {
            return Ok(());
        }
        let settled = |found: Option<&Value>| Ok(readiness::of_custom(found));
        cluster.wait_for(&cluster.place(object, &self.stack.namespace).await?, limit, settled).await
    }
}

/// Selections by owner in one namespace become one, and so need one watch.
fn merged(selections: Vec<Pods>) -> Vec<Pods> {
    let mut merged = Vec::<Pods>::new();
    for pods in selections {
        let is_alike = |other: &&mut Pods| {
            !other.owners.is_empty() && !pods.owners.is_empty() && other.namespace == pods.namespace
        };
        match merged.iter_mut().find(is_alike) {
            Some(other) => other.owners.extend(pods.owners),
            None => merged.push(pods),
        }
    }
    merged
}

fn whole_namespace(namespace: &str) -> Pods {
    Pods::labelled(namespace, format!("!{CLIENT_LABEL}"))
}
