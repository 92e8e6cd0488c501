//! The objects of an `apply` event, which stay only for a while.

use std::time::Duration;

use anyhow::Result;
use brixbench_scenario::manifest::Object;
use parking_lot::Mutex;
use serde_json::Value;

use crate::Site;
use crate::cluster::{Check, ObjectRef, Undo, items, readiness, true_condition};
use crate::drill::Entry;

const CHAOS_MESH: &str = "chaos-mesh.org/";

pub struct Applied<'a> {
    site: &'a Site,
    /// These steps take back what is still applied. The journal has them too.
    steps: Mutex<Vec<Undo>>,
}

impl<'a> Applied<'a> {
    pub fn new(site: &'a Site) -> Self {
        Self { site, steps: Mutex::default() }
    }

    /// Returns once the objects are taken back. Without `lasting`, that happens only after the load.
    pub async fn hold(&self, objects: &[Object], lasting: Option<Duration>, entry: &Entry) -> Result<()> {
        let editor = &self.site.editor;
        let (targets, steps) = editor.apply_for_a_while(objects).await?;
        self.steps.lock().extend(steps.clone());
        // An object without a step was there already, just as the file has it.
        for target in targets.iter().filter(|target| steps.iter().any(|step| step.target() == Some(target))) {
            let check = |found: Option<&Value>| effect(target, found);
            let hit = self.site.cluster.wait_for(target, self.site.cluster.settings.ready_timeout, check).await?;
            hit.iter().for_each(|name| entry.hit(name));
        }
        match lasting {
            Some(time) => tokio::time::sleep(time).await,
            None if steps.is_empty() => {}
            None => std::future::pending().await,
        }
        editor.take_back(&steps).await?;
        self.steps.lock().retain(|step| !steps.contains(step));
        Ok(())
    }

    pub async fn take_back_all(&self) -> Result<()> {
        let steps = std::mem::take(&mut *self.steps.lock());
        self.site.editor.take_back(&steps).await
    }
}

/// Names what an object has hit once it is in effect: the pods of a Chaos Mesh experiment, or else the object itself.
fn effect(target: &ObjectRef, found: Option<&Value>) -> Result<Check<Vec<String>>> {
    let is_experiment = target.api_version.starts_with(CHAOS_MESH) && target.kind.ends_with("Chaos");
    let Some(experiment) = found.filter(|_| is_experiment) else {
        // A Job is in effect while it runs.
        return Ok(match readiness::of(if target.kind == "Job" { "" } else { &target.kind }, found)? {
            Check::Ready(()) => Check::Ready(vec![target.to_string()]),
            Check::Waiting(state) => Check::Waiting(state),
        });
    };
    // An id is NAMESPACE/POD, and may go on with a container.
    let pod = |record: &Value| Some(record["id"].as_str()?.split('/').nth(1)?.to_owned());
    let pods: Vec<_> = items(&experiment["status"]["experiment"]["containerRecords"]).iter().filter_map(pod).collect();
    let is_injected = true_condition(experiment, "AllInjected").is_some() && !pods.is_empty();
    Ok(Check::ready_with(is_injected.then_some(pods), "Chaos Mesh has not injected its fault"))
}
