//! Frees the GPUs of a harness that has disappeared, with no program of ours on the cluster.
//!
//! A Job without pods owns what a case creates. The harness keeps putting that Job's deadline off. Once it no longer
//! does, Kubernetes fails the Job, deletes it, and collects all that it owned.

use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use brixbench_scenario::manifest::Object;
use kube::api::Patch;
use serde_json::{Value, json};
use tokio::task::JoinSet;

use super::namespace::CREATED;
use super::write::Run;
use super::{Cluster, Job, ObjectRef};

/// The deadline is put off this many times within its own length, so that most of it is always left for an outage.
const RENEWALS: u32 = 10;

pub(super) struct Deadline {
    /// This is the entry of `ownerReferences` for the objects that go at the deadline.
    pub owner: Value,
    _renewal: JoinSet<()>,
}

impl Deadline {
    /// Gives a place that no earlier Job has, since such a Job may be about to expire.
    pub fn place(namespace: &str) -> ObjectRef {
        ObjectRef::of::<Job>(namespace, &format!("brixbench-deadline-{:x}", jiff::Timestamp::now().as_microsecond()))
    }

    pub async fn start(cluster: &Cluster, place: &ObjectRef, limit: Duration) -> Result<Self> {
        // The first clock stands still while this machine sleeps, and the second can be set back.
        let began = (Instant::now(), SystemTime::now());
        let elapsed = move || began.0.elapsed().max(began.1.elapsed().unwrap_or_default());
        // No pod is ever made. These settings keep Pod Security from warning of the template.
        let pod = json!({
            "restartPolicy": "Never",
            "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
            "containers": [{
                "name": "none", "image": "busybox:1.37.0",
                "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
            }],
        });
        let job = Object::new(json!({
            "apiVersion": place.api_version, "kind": place.kind, "metadata": {"name": place.name, "labels": {CREATED: "true"}},
            "spec": {
                "parallelism": 0, "activeDeadlineSeconds": limit.as_secs(), "ttlSecondsAfterFinished": 0, "template": {"spec": pod},
            },
        }))?;
        let uid = cluster.send_apply(&job, place, Run::Real).await?["metadata"]["uid"].take();
        let owner = json!({"apiVersion": place.api_version, "kind": place.kind, "name": place.name, "uid": uid});
        let (cluster, place, mut renewal) = (cluster.clone(), place.clone(), JoinSet::new());
        renewal.spawn(async move {
            loop {
                tokio::time::sleep(limit / RENEWALS).await;
                let patch = Patch::Merge(json!({"spec": {"activeDeadlineSeconds": (elapsed() + limit).as_secs()}}));
                // The next renewal makes up for one that fails.
                let _ = cluster.patch(&place, &patch, Run::Real).await;
            }
        });
        Ok(Self { owner, _renewal: renewal })
    }
}
