//! Watching pods beside another wait, so that one that fails ends it early and with the cause.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Result, anyhow};
use brixbench_store::logs;
use k8s_openapi::api::core::v1::{ContainerStatus, Event, Pod};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::api::{Api, ListParams};
use tokio::time::{Instant, timeout};

use super::pod::{self, Trouble};
use super::watch::Watch;
use super::{Check, Cluster, Meta, ObjectRef, decode, first_cause, to_json};

/// Covers the kubelet's second try at an image, which comes after 10 s.
const RETRY_GRACE: Duration = Duration::from_secs(20);

#[derive(Clone, Debug, PartialEq)]
pub struct Pods {
    pub namespace: String,
    /// A label selector.
    pub labels: String,
    /// A field selector.
    pub fields: String,
    /// Unless it is empty, only the pods that one of these owns.
    pub owners: Vec<ObjectRef>,
}

impl Pods {
    pub fn labelled(namespace: &str, labels: impl Into<String>) -> Self {
        Self { namespace: namespace.into(), labels: labels.into(), fields: String::new(), owners: Vec::new() }
    }

    /// Those with every one of the labels, such as a workload's `matchLabels`.
    pub fn matching(namespace: &str, labels: Option<&BTreeMap<String, String>>) -> Self {
        let pairs: Vec<_> = labels.into_iter().flatten().map(|(key, value)| format!("{key}={value}")).collect();
        Self::labelled(namespace, pairs.join(","))
    }

    pub(crate) async fn watch(&self, cluster: &Cluster) -> Result<Watch> {
        let config = kube::runtime::watcher::Config::default().labels(&self.labels).fields(&self.fields);
        Watch::new(cluster, &ObjectRef::of::<Pod>(&self.namespace, ""), config, &self.owners).await
    }
}

/// Whether a pod's own failure ends the wait, or is the waiter's to judge.
#[derive(Clone, Copy, PartialEq)]
pub enum Crashes {
    Fail,
    Allow,
}

impl Cluster {
    pub(super) fn pod_api(&self, namespace: &str) -> Api<Pod> {
        Api::namespaced(self.client.clone(), namespace)
    }

    /// The pods that exist now, without those on their way out.
    pub(crate) async fn pods(&self, selections: &[Pods]) -> Result<Vec<Pod>> {
        let mut pods = Vec::<Pod>::new();
        for selection in selections {
            let api = self.api(&ObjectRef::of::<Pod>(&selection.namespace, "")).await?;
            let params = ListParams::default().labels(&selection.labels).fields(&selection.fields);
            for found in self.request(|| api.list(&params)).await? {
                let is_new = !found.is_terminating() && !pods.iter().any(|known| known.uid() == found.uid());
                if is_new && self.descends_from(&found, &selection.owners).await {
                    pods.push(decode(&to_json(&found))?);
                }
            }
        }
        Ok(pods)
    }

    /// Waits on a selection's pods, those on their way out included. `name` is for messages.
    pub(crate) async fn wait_for_pods<T>(
        &self,
        selection: &Pods,
        name: &str,
        limit: Duration,
        check: impl Fn(Vec<Pod>) -> Check<T>,
    ) -> Result<T> {
        let like = ObjectRef::of::<Pod>(&selection.namespace, name);
        selection.watch(self).await?.until(&like, limit, &|watch| watch.objects().map(&check)).await
    }

    /// Does the same up to the ready timeout, unless one of the pods fails.
    pub(crate) async fn await_pods<T>(
        &self,
        pods: &Pods,
        name: &str,
        check: impl Fn(Vec<Pod>) -> Check<T>,
    ) -> Result<T> {
        let wait = self.wait_for_pods(pods, name, self.settings.ready_timeout, check);
        self.watching(std::slice::from_ref(pods), Crashes::Fail, wait).await
    }

    /// Waits for a workload of any kind, unless one of its pods fails. Gives its pods.
    pub async fn await_rollout(&self, workload: &ObjectRef) -> Result<Pods> {
        let found: serde_json::Value = self.get_existing(workload).await?;
        let selector: LabelSelector = decode(&found["spec"]["selector"])?;
        let pods = Pods::matching(&workload.namespace, selector.match_labels.as_ref());
        let ready = self.await_ready(workload, self.settings.ready_timeout);
        self.watching(std::slice::from_ref(&pods), Crashes::Fail, ready).await?;
        Ok(pods)
    }

    /// Does `work`, unless one of the pods fails first.
    pub(crate) async fn watching<T>(
        &self,
        pods: &[Pods],
        crashes: Crashes,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        tokio::select! {
            done = work => done,
            cause = first_cause(pods.iter().map(|pods| self.await_failure(pods, crashes))) => Err(cause),
        }
    }

    /// Fails when a pod has been in trouble for longer than that trouble is given.
    async fn await_failure(&self, selection: &Pods, crashes: Crashes) -> Result<Infallible> {
        let mut watch = selection.watch(self).await?;
        let (mut trouble_since, mut events_read_at) = (HashMap::new(), Instant::now());
        let mut said = HashSet::new();
        let mut note_once = |pod: &Pod, text: &str| {
            let note = format!("pod {}: {text}", pod.name());
            if said.insert(note.clone()) {
                self.ui.note(&note);
            }
        };
        let started = jiff::Timestamp::now();
        loop {
            // Deadlines pass without any event.
            timeout(Duration::from_secs(1), watch.changed()).await.unwrap_or(Ok(()))?;
            let read_events = events_read_at.elapsed() > Duration::from_secs(10);
            if read_events {
                events_read_at = Instant::now();
            }
            for pod in watch.objects::<Pod>()?.iter().filter(|pod| !pod.is_terminating()) {
                let Some(trouble) = pod::trouble(pod, self.settings.restart_budget) else {
                    trouble_since.retain(|(uid, _), _| uid != pod.uid());
                    // A volume that cannot be mounted shows in no status.
                    if read_events && pod::phase(pod) == "Pending" {
                        for text in self.warnings_about(pod).await {
                            note_once(pod, &text);
                        }
                    }
                    continue;
                };
                // A broken pod from before the wait may be about to be replaced.
                let created = pod.metadata.creation_timestamp.as_ref();
                let is_old = created.is_some_and(|at| started.duration_since(at.0).as_secs() > 5);
                let (grace, cause, hint) = match &trouble {
                    Trouble::Unscheduled(cause) => {
                        (self.settings.pending_timeout, cause, " (BENCHMARK_PENDING_TIMEOUT sets the wait)")
                    }
                    Trouble::Retrying(cause) => (RETRY_GRACE, cause, ""),
                    Trouble::Crashed(_) if crashes == Crashes::Allow => continue,
                    Trouble::Crashed(cause) | Trouble::Hopeless(cause) => {
                        (if is_old { RETRY_GRACE } else { Duration::ZERO }, cause, "")
                    }
                };
                let key = (pod.uid().to_owned(), std::mem::discriminant(&trouble));
                let since = trouble_since.entry(key).or_insert_with(Instant::now);
                if since.elapsed() >= grace {
                    let may_recover = matches!(trouble, Trouble::Retrying(_)) && self.is_pulling(pod).await;
                    if !may_recover {
                        return Err(self.explain(pod, &format!("{cause}{hint}")).await);
                    }
                    *since = Instant::now();
                }
                note_once(pod, cause);
            }
        }
    }

    /// The cause, with the pod's warning events and the end of its log.
    pub(crate) async fn explain(&self, pod: &Pod, cause: &str) -> anyhow::Error {
        let mut text = format!("pod {}: {cause}", pod.full_name());
        text.extend(self.warnings_about(pod).await.iter().map(|event| format!("\n  event: {event}")));
        let has_failed = |container: &&ContainerStatus| {
            !container.ready && pod::exit(container).is_none_or(|exit| exit.exit_code != 0)
        };
        let restarted = pod::statuses(pod).find(|container| container.restart_count != 0);
        if let Some(container) = restarted.or_else(|| pod::statuses(pod).find(has_failed)) {
            let previous = restarted.is_some() && pod::exit(container).is_none();
            let log = self.log_tail(pod, &container.name, previous).await;
            text.push_str(&logs::last_lines(&log.unwrap_or_default()));
        }
        anyhow!(text)
    }

    /// None where they cannot be had at once.
    async fn events_about(&self, pod: &Pod) -> Vec<Event> {
        let params = ListParams::default().fields(&format!("involvedObject.uid={}", pod.uid()));
        let api = Api::<Event>::namespaced(self.client.clone(), pod.namespace());
        let Ok(Ok(events)) = timeout(Duration::from_secs(5), api.list(&params)).await else { return Vec::new() };
        events.items
    }

    async fn warnings_about(&self, pod: &Pod) -> Vec<String> {
        let mut events = self.events_about(pod).await;
        events.retain(|event| event.type_.as_deref() == Some("Warning"));
        let line = |Event { reason, message, .. }| {
            format!("{}: {}", reason.unwrap_or_default(), message.unwrap_or_default().trim())
        };
        events.into_iter().map(line).take(5).collect()
    }

    /// After one failed pull, the status keeps that error for all the minutes that the next may take.
    async fn is_pulling(&self, pod: &Pod) -> bool {
        let events = self.events_about(pod).await;
        let count = |beginning: &str| -> i32 {
            let matches = |event: &&Event| event.message.as_ref().is_some_and(|text| text.starts_with(beginning));
            events.iter().filter(matches).map(|event| event.count.unwrap_or(1)).sum()
        };
        count("Pulling image") > count("Failed to pull image") + count("Successfully pulled image")
    }
}
