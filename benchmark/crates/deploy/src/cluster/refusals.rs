//! Pods that are refused never exist, so only their controller's events tell of them.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::anyhow;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Event;
use kube::Api;
use kube::api::{DynamicObject, ListParams};

use super::{Cluster, Meta, ObjectRef};

/// A quota takes a moment to notice what was just deleted, and a controller to try again.
const GRACE: Duration = Duration::from_secs(10);

impl Cluster {
    /// Returns with the cause when one of the objects, or something that they own, keeps failing to create a pod.
    pub(crate) async fn refusal(&self, namespace: &str, objects: &[ObjectRef]) -> anyhow::Error {
        let api = Api::<Event>::namespaced(self.client.clone(), namespace);
        let mut first_seen = HashMap::new();
        loop {
            tokio::time::sleep(Duration::from_secs(2)).await;
            // Without the right to read them, the ready timeout has to do.
            let Ok(events) = api.list(&ListParams::default().fields("involvedObject.kind!=Pod")).await else {
                continue;
            };
            for event in standing_refusals(&events.items) {
                let since = *first_seen.entry(event.uid().to_owned()).or_insert_with(Instant::now);
                if since.elapsed() >= GRACE
                    && let Some(subject) = self.subject_among(event, objects).await
                {
                    return anyhow!(
                        "{subject}: its pods are refused: {}",
                        event.message.as_deref().unwrap_or_default()
                    );
                }
            }
        }
    }

    async fn subject_among(&self, event: &Event, objects: &[ObjectRef]) -> Option<ObjectRef> {
        let about = &event.involved_object;
        let subject =
            ObjectRef::new(about.api_version.as_ref()?, about.kind.as_ref()?, event.namespace(), about.name.as_ref()?);
        // Events outlive their object, and an earlier case may have had a namesake.
        let found = self.get::<DynamicObject>(&subject).await.ok()?.filter(|found| found.metadata.uid == about.uid)?;
        let is_ours = objects.contains(&subject) || (!objects.is_empty() && self.descends_from(&found, objects).await);
        is_ours.then_some(subject)
    }
}

/// Those that no success has followed.
fn standing_refusals(events: &[Event]) -> impl Iterator<Item = &Event> {
    let with = move |reason: &'static str| events.iter().filter(move |event| event.reason.as_deref() == Some(reason));
    let at = |event: &Event| -> Option<Timestamp> { event.last_timestamp.as_ref().map(|time| time.0) };
    with("FailedCreate").filter(move |failure| {
        let mut successes =
            with("SuccessfulCreate").filter(|success| success.involved_object.uid == failure.involved_object.uid);
        successes.all(|success| at(success) < at(failure))
    })
}
