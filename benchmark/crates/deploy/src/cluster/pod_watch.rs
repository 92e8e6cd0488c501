//! Watching pods beside another wait, so that a doomed one ends it early and with the cause.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use anyhow::{Result, anyhow};
use brixbench_model::finding::Warning;
use futures::future::select_all;
use k8s_openapi::api::core::v1::{Event, Pod};
use kube::Api;
use kube::api::{ListParams, LogParams};
use kube::runtime::watcher;
use serde_json::Value;
use tokio::time::{Instant, timeout};

use super::objects::to_json;
use super::readiness::{Trouble, condition, container_statuses, last_exit, restarts, trouble};
use super::watch::Watch;
use super::{Cluster, plain};

/// Covers the kubelet's second try at an image, which comes after 10 s.
const RETRY_GRACE: Duration = Duration::from_secs(20);

#[derive(Clone, Debug, PartialEq)]
pub struct Pods {
    pub namespace: String,
    /// A label selector.
    pub labels: String,
    pub name: Option<String>,
}

impl Pods {
    pub fn labelled(namespace: &str, labels: impl Into<String>) -> Self {
        Self { namespace: namespace.into(), labels: labels.into(), name: None }
    }

    /// Those with every label of a map, such as a workload's `matchLabels`.
    pub fn matching(namespace: &str, labels: &Value) -> Self {
        let pairs = labels.as_object().into_iter().flatten().filter_map(|(k, v)| Some(format!("{k}={}", v.as_str()?)));
        Self::labelled(namespace, pairs.collect::<Vec<_>>().join(","))
    }

    fn fields(&self) -> String {
        self.name.as_ref().map(|name| format!("metadata.name={name}")).unwrap_or_default()
    }

    pub(crate) fn watch(&self, cluster: &Cluster) -> Watch<Pod> {
        let config = watcher::Config::default().labels(&self.labels).fields(&self.fields());
        Watch::new(cluster, cluster.pod_api(&self.namespace), config)
    }
}

pub fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}

pub fn namespace_of(object: &Value) -> &str {
    object["metadata"]["namespace"].as_str().unwrap_or_default()
}

pub fn is_leaving(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

/// Whether a pod's own failure ends the wait, or is the waiter's to judge.
#[derive(Clone, Copy, PartialEq)]
pub enum Crashes {
    Fail,
    Allow,
}

impl Cluster {
    pub(crate) fn pod_api(&self, namespace: &str) -> Api<Pod> {
        Api::namespaced(self.client.clone(), namespace)
    }

    /// The pods that exist now, without those on their way out.
    pub(crate) async fn pods(&self, selections: &[Pods]) -> Result<Vec<Value>> {
        let mut pods = Vec::<Value>::new();
        for selection in selections {
            let api = self.pod_api(&selection.namespace);
            let params = ListParams::default().labels(&selection.labels).fields(&selection.fields());
            for pod in self.retry(|| api.list(&params)).await.map_err(plain)?.iter().map(to_json) {
                if !is_leaving(&pod) && !pods.iter().any(|known| known["metadata"]["uid"] == pod["metadata"]["uid"]) {
                    pods.push(pod);
                }
            }
        }
        Ok(pods)
    }

    /// Does `work`, unless one of the pods turns out to be doomed first.
    pub(crate) async fn watching<T>(
        &self,
        pods: &[Pods],
        crashes: Crashes,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        if pods.is_empty() {
            return work.await;
        }
        let dooms = select_all(pods.iter().map(|pods| Box::pin(self.doom(pods, crashes))));
        tokio::select! {
            done = work => done,
            (doom, ..) = dooms => Err(doom.unwrap_or_else(|error| error)),
        }
    }

    async fn doom(&self, pods: &Pods, crashes: Crashes) -> Result<anyhow::Error> {
        let mut watch = pods.watch(self);
        let (mut since, mut said, mut looked) = (HashMap::new(), HashSet::new(), Instant::now());
        let started = jiff::Timestamp::now();
        loop {
            // Deadlines pass without any event.
            timeout(Duration::from_secs(1), watch.changed()).await.unwrap_or(Ok(()))?;
            let look_at_events = looked.elapsed() > Duration::from_secs(10);
            looked = if look_at_events { Instant::now() } else { looked };
            let current: Vec<_> = watch.objects().map(to_json).filter(|pod| !is_leaving(pod)).collect();
            for pod in &current {
                let name = name_of(pod);
                let found = trouble(pod, self.settings.restart_budget);
                // A volume that cannot be mounted shows in no status.
                if look_at_events && found.is_none() && pod["status"]["phase"] == "Pending" {
                    let new =
                        self.warnings_about(pod).await.into_iter().filter(|text| said.insert(format!("{name} {text}")));
                    new.for_each(|text| self.ui.note(&format!("pod {name}: {text}")));
                }
                // A broken pod from before the wait may be about to be replaced.
                let created =
                    pod["metadata"]["creationTimestamp"].as_str().and_then(|at| at.parse::<jiff::Timestamp>().ok());
                let settled = if created.is_some_and(|at| started.duration_since(at).as_secs() > 5) {
                    RETRY_GRACE
                } else {
                    Duration::ZERO
                };
                let (patience, cause, hint) = match &found {
                    Some(Trouble::Unscheduled(cause)) => {
                        (self.settings.pending_timeout, cause, " (BENCHMARK_PENDING_TIMEOUT sets the wait)")
                    }
                    Some(Trouble::Retrying(cause)) => (RETRY_GRACE, cause, ""),
                    Some(Trouble::Hopeless(cause)) => (settled, cause, ""),
                    Some(Trouble::Crashed(cause)) if crashes == Crashes::Fail => (settled, cause, ""),
                    Some(Trouble::Crashed(_)) => continue,
                    None => {
                        since.retain(|(uid, _): &(Value, _), _| *uid != pod["metadata"]["uid"]);
                        continue;
                    }
                };
                let key = (pod["metadata"]["uid"].clone(), found.as_ref().map(std::mem::discriminant));
                let began = since.entry(key).or_insert_with(Instant::now);
                if began.elapsed() >= patience {
                    if !(matches!(found, Some(Trouble::Retrying(_))) && self.is_pulling(pod).await) {
                        return Ok(self.explain(pod, &format!("{cause}{hint}")).await);
                    }
                    *began = Instant::now();
                }
                if said.insert(format!("{name} {cause}")) {
                    self.ui.note(&format!("pod {name}: {cause}"));
                }
            }
        }
    }

    /// Returns when one of the pods in `before` is gone or has restarted. A load cannot be trusted across that.
    pub(crate) async fn disturbance(&self, selections: &[Pods], before: &[Value]) -> anyhow::Error {
        let disturbed = async |selection: &Pods| -> Result<anyhow::Error> {
            let mut watch = selection.watch(self);
            let (mut seen, mut unready) = (HashSet::new(), HashSet::new());
            loop {
                watch.changed().await?;
                let now: Vec<_> = watch.objects().map(to_json).collect();
                for old in before.iter().filter(|old| old["status"]["phase"] == "Running") {
                    let uid = old["metadata"]["uid"].to_string();
                    match now.iter().find(|pod| pod["metadata"]["uid"] == old["metadata"]["uid"]) {
                        Some(pod) if is_leaving(pod) => {
                            return Ok(self.explain(pod, "it was deleted during the load").await);
                        }
                        Some(pod) => match stopped_since(old, pod) {
                            Some(cause) => return Ok(self.explain(pod, &format!("{cause} during the load")).await),
                            None => {
                                let is_unready = condition(old, "Ready").is_some() && condition(pod, "Ready").is_none();
                                if is_unready && unready.insert(uid.clone()) {
                                    self.ui.warn(Warning::Deployment(format!(
                                        "pod {} stopped being ready during the load, so it may have got less of it",
                                        name_of(pod)
                                    )));
                                }
                                seen.insert(uid);
                            }
                        },
                        None if seen.contains(&uid) => {
                            return Ok(anyhow!("pod {}: it was deleted during the load", name_of(old)));
                        }
                        None => {}
                    }
                }
            }
        };
        if selections.is_empty() {
            return std::future::pending().await;
        }
        select_all(selections.iter().map(|selection| Box::pin(disturbed(selection))))
            .await
            .0
            .unwrap_or_else(|error| error)
    }

    /// The cause, with the pod's warning events and the end of its log.
    pub(crate) async fn explain(&self, pod: &Value, cause: &str) -> anyhow::Error {
        let mut text = format!("pod {}/{}: {cause}", namespace_of(pod), name_of(pod));
        text.extend(self.warnings_about(pod).await.iter().map(|event| format!("\n  event: {event}")));
        let failed =
            |container: &&Value| container["ready"] != true && container["state"]["terminated"]["exitCode"] != 0;
        let restarted = |container: &&Value| container["restartCount"] != 0;
        if let Some(container) =
            container_statuses(pod).find(restarted).or_else(|| container_statuses(pod).find(failed))
        {
            let previous = restarted(&container) && !container["state"]["terminated"].is_object();
            let log = self.log(pod, container["name"].as_str().unwrap_or_default(), previous).await;
            text.push_str(&crate::logs::last_lines(&log.unwrap_or_default()));
        }
        anyhow!(text)
    }

    pub(crate) async fn log(&self, pod: &Value, container: &str, previous: bool) -> Result<String> {
        use futures::AsyncReadExt;
        let api = self.pod_api(namespace_of(pod));
        let params = LogParams { container: Some(container.into()), previous, ..Default::default() };
        // As bytes, since a log need not be UTF-8.
        let read = || async {
            let mut log = Vec::new();
            Box::pin(api.log_stream(name_of(pod), &params).await?)
                .read_to_end(&mut log)
                .await
                .map_err(kube::Error::ReadEvents)?;
            Ok(log)
        };
        // A node that is gone answers with errors that look like an outage.
        let log = timeout(Duration::from_secs(60), self.retry(read)).await?.map_err(plain)?;
        Ok(crate::logs::text(&log))
    }

    async fn events_about(&self, pod: &Value) -> Vec<Event> {
        let uid = pod["metadata"]["uid"].as_str().unwrap_or_default();
        let params = ListParams::default().fields(&format!("involvedObject.uid={uid}"));
        let api = Api::<Event>::namespaced(self.client.clone(), namespace_of(pod));
        timeout(Duration::from_secs(5), api.list(&params)).await.into_iter().flatten().flatten().collect()
    }

    async fn warnings_about(&self, pod: &Value) -> Vec<String> {
        let warnings =
            self.events_about(pod).await.into_iter().filter(|event| event.type_.as_deref() == Some("Warning"));
        let line = |event: Event| {
            format!("{}: {}", event.reason.unwrap_or_default(), event.message.unwrap_or_default().trim())
        };
        warnings.map(line).take(5).collect()
    }

    /// After one failed pull, the status keeps that error for all the minutes that the next may take.
    async fn is_pulling(&self, pod: &Value) -> bool {
        let events = self.events_about(pod).await;
        let count = |beginning: &str| -> i32 {
            let matching =
                events.iter().filter(|event| event.message.as_ref().is_some_and(|text| text.starts_with(beginning)));
            matching.map(|event| event.count.unwrap_or(1)).sum()
        };
        count("Pulling image") > count("Failed to pull image") + count("Successfully pulled image")
    }
}

/// Whether the pods are the same ones, never restarted since, and ready.
pub fn are_undisturbed(before: &[Value], now: &[Value]) -> bool {
    before.iter().filter(|old| old["status"]["phase"] == "Running").all(|old| {
        let same = now.iter().find(|pod| pod["metadata"]["uid"] == old["metadata"]["uid"]);
        same.is_some_and(|pod| restarts(pod) == restarts(old) && condition(pod, "Ready").is_some())
    })
}

fn stopped_since(old: &Value, pod: &Value) -> Option<String> {
    let running_before =
        |name: &Value| container_statuses(old).any(|c| c["name"] == *name && c["state"]["running"].is_object());
    let restarted = restarts(pod) > restarts(old);
    let stopped = container_statuses(pod).find(|container| {
        let ended = container["state"]["terminated"].is_object() || (restarted && container["restartCount"] != 0);
        ended && running_before(&container["name"])
    });
    stopped.map(|container| {
        format!("container {} {}", container["name"].as_str().unwrap_or_default(), last_exit(container))
    })
}
