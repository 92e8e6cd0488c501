//! A Lease for each namespace that a run uses, which keeps two runs apart.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use backon::Retryable;
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::{Api, DeleteParams, ObjectMeta, PostParams, Preconditions};
use tokio::task::{AbortHandle, JoinSet};

use super::write::Conflict;
use super::{Cluster, MAX_OUTAGE, Meta, tries};

pub(super) const LABEL: &str = "brixbench.aibrix.ai/lock";
pub(super) const PREFIX: &str = "brixbench-lock.";
/// Names the holder's process table, within which its pid can be checked.
const MACHINE: &str = "brixbench.aibrix.ai/machine";
const PID: &str = "brixbench.aibrix.ai/pid";
const RENEW_EVERY: Duration = Duration::from_secs(10);

/// Held until released. A killed holder's lapse, or are taken over at once from the same machine.
pub struct Locks {
    cluster: Cluster,
    holder: String,
    /// Each namespace with its renewal, which ends only where another run took the lease.
    held: Vec<(String, AbortHandle)>,
    renewals: JoinSet<()>,
}

impl Locks {
    pub fn new(cluster: &Cluster, purpose: &str) -> Self {
        let user = std::env::var("USER").unwrap_or_else(|_| "someone".into());
        // A detached run's next pod takes the locks over at once.
        let holder = match &cluster.settings.submitter {
            Some(submitter) => format!("the detached run {}", submitter.run),
            None => format!("{user}@{}, pid {} ({purpose})", hostname(), std::process::id()),
        };
        Self { cluster: cluster.clone(), holder, held: Vec::new(), renewals: JoinSet::new() }
    }

    pub async fn acquire(&mut self, namespace: &str) -> Result<()> {
        if self.held.iter().any(|(held, _)| held == namespace) {
            return Ok(());
        }
        claim(&self.cluster, namespace, &self.holder).await?;
        let (cluster, holder, name) = (self.cluster.clone(), self.holder.clone(), namespace.to_owned());
        let renewal = self.renewals.spawn(async move {
            loop {
                tokio::time::sleep(RENEW_EVERY).await;
                if claim(&cluster, &name, &holder).await.is_err_and(|error| error.is::<Held>()) {
                    return;
                }
            }
        });
        self.held.push((namespace.into(), renewal));
        Ok(())
    }

    /// Fails where a lock lapsed, as when a laptop sleeps, and another run took it. What is there is then theirs.
    pub async fn verify(&self) -> Result<()> {
        for (namespace, _) in &self.held {
            claim(&self.cluster, namespace, &self.holder).await.context("this run has lost its lock")?;
        }
        let was_lost = self.held.iter().any(|(_, renewal)| renewal.is_finished());
        anyhow::ensure!(!was_lost, "another run took this run's lock for a while");
        Ok(())
    }

    pub async fn release(mut self) {
        self.renewals.shutdown().await;
        let api = api(&self.cluster);
        for (namespace, _) in self.held {
            let name = format!("{PREFIX}{namespace}");
            let release = async {
                let lease = api.get_opt(&name).await?.filter(|lease| holder_of(lease) == self.holder);
                let Some(lease) = lease else { return Ok(()) };
                let preconditions = Preconditions { uid: lease.metadata.uid, resource_version: None };
                api.delete(&name, &DeleteParams::default().preconditions(preconditions)).await.map(drop)
            };
            if !matches!(tokio::time::timeout(Duration::from_secs(10), release).await, Ok(Ok(()))) {
                self.cluster.warn(format!("cannot release Lease {name}; it will lapse by itself"));
            }
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{0}; if that run is dead, its lock lapses within {lapse} s", lapse = MAX_OUTAGE.as_secs())]
struct Held(String);

fn api(cluster: &Cluster) -> Api<Lease> {
    Api::namespaced(cluster.client.clone(), &cluster.state_namespace)
}

/// Takes or renews the lease. The API server's conflict check decides a race.
async fn claim(cluster: &Cluster, namespace: &str, holder: &str) -> Result<()> {
    let (api, name, params) = (api(cluster), format!("{PREFIX}{namespace}"), PostParams::default());
    let cannot = || format!("cannot take Lease {}/{name}", cluster.state_namespace);
    let attempt = || async {
        let found = cluster.request(|| api.get_opt(&name)).await.with_context(cannot)?;
        let now = Timestamp::now();
        let since = match &found {
            Some(ours) if holder_of(ours) == holder => acquired(ours).unwrap_or(now),
            Some(other) if is_alive(other, now) => {
                let since = acquired(other).unwrap_or(now);
                bail!(Held(format!("namespace {namespace} is in use by {}, since {since:.0}", holder_of(other))));
            }
            _ => now,
        };
        let lease = Lease {
            metadata: ObjectMeta {
                name: Some(name.clone()),
                labels: Some([(LABEL.into(), "true".into())].into()),
                annotations: Some([(MACHINE.into(), machine()), (PID.into(), std::process::id().to_string())].into()),
                resource_version: found.as_ref().and_then(|lease| lease.metadata.resource_version.clone()),
                ..Default::default()
            },
            spec: Some(LeaseSpec {
                holder_identity: Some(holder.into()),
                acquire_time: Some(MicroTime(since)),
                renew_time: Some(MicroTime(now)),
                lease_duration_seconds: Some(MAX_OUTAGE.as_secs() as i32),
                ..Default::default()
            }),
        };
        let write = || async {
            if found.is_some() { api.replace(&name, &params, &lease).await } else { api.create(&params, &lease).await }
        };
        let written = cluster.request_unless(409, write).await.with_context(cannot)?;
        written.map(drop).ok_or(Conflict("it keeps changing")).with_context(cannot)
    };
    attempt.retry(tries(5, Duration::ZERO)).when(anyhow::Error::is::<Conflict>).await
}

fn acquired(lease: &Lease) -> Option<Timestamp> {
    Some(lease.spec.as_ref()?.acquire_time.as_ref()?.0)
}

fn holder_of(lease: &Lease) -> &str {
    lease.spec.as_ref().and_then(|spec| spec.holder_identity.as_deref()).unwrap_or_default()
}

fn is_alive(lease: &Lease, now: Timestamp) -> bool {
    let is_local = lease.annotation(MACHINE) == Some(&machine());
    let is_dead = is_local && lease.annotation(PID).and_then(|pid| pid.parse().ok()).is_some_and(crate::has_ended);
    let Some(LeaseSpec { renew_time: Some(renewed), lease_duration_seconds, .. }) = &lease.spec else { return false };
    !is_dead && now.duration_since(renewed.0).as_secs() < lease_duration_seconds.unwrap_or(0).into()
}

fn hostname() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

fn machine() -> String {
    let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    let pids = std::fs::read_link("/proc/self/ns/pid").unwrap_or_default();
    format!("{} {} {}", hostname(), boot.trim(), pids.display())
}
