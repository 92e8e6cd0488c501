//! Waiting, written once: a watch that resumes, a predicate, a deadline, and the last state seen.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use futures::StreamExt;
use futures::stream::BoxStream;
use kube::api::DynamicObject;
use kube::runtime::watcher::{self, Config, Event, watcher};
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::{Check, Cluster, Meta, ObjectRef, Outage, RETRY_PAUSE, api_error, decode, readiness, to_json};
use crate::retry::QUIET_FOR;

type Test<'a, T> = dyn Fn(&Watch) -> Result<Check<T>> + 'a;

/// The current objects of one selection.
pub struct Watch {
    events: BoxStream<'static, watcher::Result<Event<DynamicObject>>>,
    objects: BTreeMap<String, DynamicObject>,
    relisted: BTreeMap<String, DynamicObject>,
    outage: Outage,
    resume_at: Instant,
    cluster: Cluster,
    owners: Vec<ObjectRef>,
    /// A change has come, and its objects have not all been held against the owners yet.
    is_unsorted: bool,
}

impl Watch {
    pub async fn new(cluster: &Cluster, subject: &ObjectRef, config: Config, owners: &[ObjectRef]) -> Result<Self> {
        Ok(Self {
            events: watcher(cluster.api(subject).await?, config).boxed(),
            objects: BTreeMap::new(),
            relisted: BTreeMap::new(),
            outage: Outage::default(),
            resume_at: Instant::now(),
            cluster: cluster.clone(),
            owners: owners.into(),
            is_unsorted: false,
        })
    }

    /// Returns once the objects are first known, and then at each change. It is safe to cancel.
    pub async fn changed(&mut self) -> Result<()> {
        if !self.is_unsorted {
            self.next_change().await?;
            self.is_unsorted = true;
        }
        let mut strangers = Vec::new();
        for (name, object) in self.objects.iter().filter(|_| !self.owners.is_empty()) {
            if !self.cluster.descends_from(object, &self.owners).await {
                strangers.push(name.clone());
            }
        }
        self.objects.retain(|name, _| !strangers.contains(name));
        self.is_unsorted = false;
        Ok(())
    }

    async fn next_change(&mut self) -> Result<()> {
        loop {
            sleep_until(self.resume_at).await;
            match self.events.next().await.ok_or_else(|| anyhow!("a watch ended"))? {
                Ok(Event::Init) => self.relisted.clear(),
                Ok(Event::InitApply(object)) => drop(self.relisted.insert(object.name().into(), object)),
                Ok(Event::InitDone) => break self.objects = std::mem::take(&mut self.relisted),
                Ok(Event::Apply(object)) => break drop(self.objects.insert(object.name().into(), object)),
                Ok(Event::Delete(object)) => break drop(self.objects.remove(object.name())),
                Err(error) => self.survive(error)?,
            }
        }
        self.outage = Outage::default();
        Ok(())
    }

    pub fn objects<K: DeserializeOwned>(&self) -> Result<Vec<K>> {
        self.objects.values().map(|object| decode(&to_json(object))).collect()
    }

    pub(super) async fn until<T>(mut self, subject: &ObjectRef, limit: Duration, check: &Test<'_, T>) -> Result<T> {
        let (deadline, speak_at) = (Instant::now() + limit, Instant::now() + QUIET_FOR);
        let (mut state, mut said) = (String::from("no answer from the API server"), None);
        loop {
            let until = if Instant::now() < speak_at { speak_at.min(deadline) } else { deadline };
            if let Ok(changed) = timeout_at(until, self.changed()).await {
                changed?;
                match check(&self).map_err(|error| error.context(subject.clone()))? {
                    Check::Ready(value) => return Ok(value),
                    Check::Waiting(reason) => state = reason,
                }
            }
            if Instant::now() >= deadline {
                bail!("gave up on {subject} after {}: {state}", humantime::format_duration(limit));
            }
            if Instant::now() >= speak_at && said.as_ref() != Some(&state) {
                self.cluster.ui.note(&format!("waiting for {subject}: {state}"));
                said = Some(state.clone());
            }
        }
    }

    fn survive(&mut self, error: watcher::Error) -> Result<()> {
        use watcher::Error::{InitialListFailed, NoResourceVersion, WatchError, WatchFailed, WatchStartFailed};
        let error = match error {
            InitialListFailed(error) | WatchStartFailed(error) | WatchFailed(error) => error,
            WatchError(status) => kube::Error::Api(status),
            NoResourceVersion => bail!("this kind cannot be watched"),
        };
        if !self.outage.may_pass(&error, &self.cluster.ui) {
            return Err(api_error(error).context("cannot watch the cluster"));
        }
        self.resume_at = Instant::now() + RETRY_PAUSE;
        Ok(())
    }
}

impl Cluster {
    /// Waits on one object, which may be absent. An error from `check` ends the wait at once.
    pub(crate) async fn wait_for<K: DeserializeOwned, T>(
        &self,
        target: &ObjectRef,
        limit: Duration,
        check: impl Fn(Option<&K>) -> Result<Check<T>>,
    ) -> Result<T> {
        let by_name = Config::default().fields(&format!("metadata.name={}", target.name));
        let watch = Watch::new(self, target, by_name, &[]).await?;
        watch.until(target, limit, &|watch| check(watch.objects()?.first())).await
    }

    /// Waits on the objects with `labels`. Of `like`, the kind and the namespace select; its name is for messages.
    pub(crate) async fn wait_for_all<K: DeserializeOwned, T>(
        &self,
        like: &ObjectRef,
        labels: &str,
        limit: Duration,
        check: impl Fn(&[K]) -> Result<Check<T>>,
    ) -> Result<T> {
        let watch = Watch::new(self, like, Config::default().labels(labels), &[]).await?;
        watch.until(like, limit, &|watch| check(&watch.objects()?)).await
    }

    /// Waits for a rollout, or whatever else [`readiness::of`] takes as ready for the kind.
    pub async fn await_ready(&self, target: &ObjectRef, limit: Duration) -> Result<()> {
        self.wait_for(target, limit, |object| readiness::of(&target.kind, object)).await
    }
}
