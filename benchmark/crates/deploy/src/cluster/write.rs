//! The requests that change a cluster. Outside `cluster`, only their dry runs can be called.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use backon::Retryable;
use brixbench_scenario::manifest::Object;
use http::header::CONTENT_TYPE;
use kube::api::{DeleteParams, DynamicObject, Patch, PatchParams, PostParams};
use serde_json::Value;

use super::objects::FIELD_MANAGER;
use super::{CRD, Cluster, ObjectRef, api_error, decode, items, to_json, tries};

#[derive(Clone, Copy, PartialEq)]
pub enum Run {
    Real,
    /// The API server says what would come of it, and stores nothing.
    Dry,
}

/// Someone else wrote between our read and our write.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Conflict(pub &'static str);

impl Cluster {
    /// Server-side apply. A CRD is awaited, since its objects are refused until it is established.
    pub(super) async fn apply(&self, object: &Object, namespace: &str) -> Result<ObjectRef> {
        let target = self.place(object, namespace).await?;
        self.send_apply(object, &target, Run::Real).await?;
        if target.kind == CRD {
            self.await_ready(&target, self.settings.ready_timeout).await?;
            self.await_served(&object.body["spec"]).await?;
        }
        Ok(target)
    }

    /// Gives the object as it would be.
    pub(crate) async fn rehearse_apply(&self, object: &Object, namespace: &str) -> Result<Value> {
        self.send_apply(object, &self.place(object, namespace).await?, Run::Dry).await
    }

    pub(super) async fn send_apply(&self, object: &Object, target: &ObjectRef, run: Run) -> Result<Value> {
        let (api, patch) = (self.api(target).await?, Patch::Apply(body_to_send(object)));
        let params = PatchParams { dry_run: run == Run::Dry, ..PatchParams::apply(FIELD_MANAGER) };
        let params = params.force().validation_strict();
        let written = self.request(|| api.patch(&target.name, &params, &patch)).await;
        Ok(to_json(&written.with_context(|| object.cannot_apply())?))
    }

    /// Whether it would be accepted once its namesake is gone. One without a live namespace cannot be judged.
    pub(crate) async fn rehearse_creation(&self, object: &Object, namespace: &str) -> Result<()> {
        let api = self.api(&self.place(object, namespace).await?).await?;
        // As strict as the real apply, which kube's own parameters for a creation cannot say.
        let url = format!("{}?dryRun=All&fieldValidation=Strict&fieldManager={FIELD_MANAGER}", api.resource_url());
        let request = http::Request::post(&url).header(CONTENT_TYPE, "application/json");
        let request = request.body(serde_json::to_vec(&body_to_send(object))?)?;
        match self.retry(|| self.client.request_text(request.clone())).await {
            Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => Ok(()),
            Err(kube::Error::Api(status)) if status.message.contains("is being terminated") => Ok(()),
            outcome => outcome.map(drop).map_err(api_error),
        }
    }

    /// Discovery follows a CRD's condition by a moment, and cannot be watched.
    async fn await_served(&self, spec: &Value) -> Result<()> {
        let [group, kind] = [&spec["group"], &spec["names"]["kind"]].map(|text| text.as_str().unwrap_or_default());
        let served = items(&spec["versions"]).iter().filter(|version| version["served"] == true);
        for version in served.filter_map(|version| version["name"].as_str()) {
            let api_version = format!("{group}/{version}");
            // If it stays unknown, applying its objects says so.
            let _ = (|| self.kind(&api_version, kind)).retry(tries(100, Duration::from_millis(100))).await;
        }
        Ok(())
    }

    /// Gives the object as it then is.
    pub(super) async fn patch(&self, target: &ObjectRef, patch: &Patch<Value>, run: Run) -> Result<Value> {
        let api = self.api(target).await?;
        let field_manager = Some(FIELD_MANAGER.into());
        let params = PatchParams { field_manager, dry_run: run == Run::Dry, ..Default::default() }.validation_strict();
        let patched = self.request(|| api.patch(&target.name, &params, patch)).await;
        Ok(to_json(&patched.with_context(|| format!("cannot patch {target}"))?))
    }

    /// Replaces an object by what `edit` makes of it, and starts again where someone else wrote in between. Says
    /// whether `edit` changed anything.
    pub(super) async fn update(&self, target: &ObjectRef, edit: impl Fn(&Value) -> Value) -> Result<bool> {
        let api = self.api(target).await?;
        let params = PostParams { field_manager: Some(FIELD_MANAGER.into()), ..Default::default() };
        let attempt = || async {
            let Some(current) = self.get_json(target).await? else { return Ok(false) };
            let edited = edit(&current);
            if edited == current {
                return Ok(false);
            }
            let edited: DynamicObject = decode(&edited)?;
            let replaced = self.request_unless(409, || api.replace(&target.name, &params, &edited)).await?;
            ensure!(replaced.is_some(), Conflict("something keeps changing it"));
            Ok(true)
        };
        attempt.retry(tries(20, Duration::ZERO)).when(anyhow::Error::is::<Conflict>).await
    }

    /// Starts a deletion, without waiting for it. An absent object is no error.
    pub(super) async fn delete(&self, target: &ObjectRef, params: &DeleteParams) -> Result<()> {
        let Some(kind) = self.find_kind(&target.api_version, &target.kind).await? else { return Ok(()) };
        let api = kind.api(self, &target.namespace);
        let deleted = self.request_unless(404, || api.delete(&target.name, params)).await;
        deleted.map(drop).with_context(|| format!("cannot delete {target}"))
    }
}

fn body_to_send(object: &Object) -> Value {
    let mut body = Value::clone(&object.body);
    if let Some(metadata) = body["metadata"].as_object_mut() {
        // A manifest saved with `kubectl get` carries these.
        metadata.retain(|key, _| !matches!(key.as_str(), "namespace" | "uid" | "resourceVersion" | "managedFields"));
    }
    body
}
