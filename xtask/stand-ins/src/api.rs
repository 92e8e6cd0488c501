//! The little of Kubernetes' API that the stand-ins use, on plain JSON.

use std::time::Duration;

use anyhow::Result;
use kube::api::{Api, ApiResource, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams, PostParams};
use serde_json::{Value, json};

pub struct Cluster(kube::Client);

impl Cluster {
    pub async fn connect() -> Result<Self> {
        Ok(Self(kube::Client::try_default().await?))
    }

    fn api(&self, api_version: &str, kind: &str, namespace: Option<&str>) -> Api<DynamicObject> {
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
        match namespace {
            Some(namespace) => Api::namespaced_with(self.0.clone(), namespace, &resource),
            None => Api::all_with(self.0.clone(), &resource),
        }
    }

    fn api_of(&self, object: &Value) -> Api<DynamicObject> {
        self.api(text(&object["apiVersion"]), text(&object["kind"]), Some(namespace(object)))
    }

    pub async fn list(
        &self,
        api_version: &str,
        kind: &str,
        namespace: Option<&str>,
        labels: &str,
    ) -> Result<Vec<Value>> {
        let list = self.api(api_version, kind, namespace).list(&ListParams::default().labels(labels)).await?;
        Ok(list.into_iter().map(|object| json!(object)).collect())
    }

    /// Creates `object` beside its owner unless it exists, and returns it as the cluster has it.
    pub async fn ensure(&self, owner: &Value, mut object: Value) -> Result<Value> {
        object["metadata"]["namespace"] = namespace(owner).into();
        object["metadata"]["ownerReferences"] = json!([{
            "apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": name(owner),
            "uid": owner["metadata"]["uid"], "controller": true, "blockOwnerDeletion": true,
        }]);
        let api = self.api_of(&object);
        Ok(json!(match api.get_opt(name(&object)).await? {
            Some(existing) => existing,
            None => api.create(&PostParams::default(), &serde_json::from_value(object)?).await?,
        }))
    }

    /// Keeps `finalizer` on a living object and takes it off a deleted one. Returns whether the object lives.
    pub async fn hold(&self, object: &Value, finalizer: &str) -> Result<bool> {
        let lives = object["metadata"]["deletionTimestamp"].is_null();
        let mut finalizers = items(&object["metadata"]["finalizers"]).to_vec();
        if finalizers.contains(&finalizer.into()) != lives {
            finalizers.retain(|other| other != finalizer);
            finalizers.extend(lives.then(|| finalizer.into()));
            let version = &object["metadata"]["resourceVersion"];
            let patch = Patch::Merge(json!({"metadata": {"finalizers": finalizers, "resourceVersion": version}}));
            self.api_of(object).patch(name(object), &PatchParams::default(), &patch).await?;
        }
        Ok(lives)
    }

    pub async fn set_status(&self, object: &Value, status: Value) -> Result<()> {
        if object["status"] != status {
            let patch = Patch::Merge(json!({"status": status}));
            self.api_of(object).patch_status(name(object), &PatchParams::default(), &patch).await?;
        }
        Ok(())
    }
}

/// Runs `step` for ever. A failed step, such as one that met a conflict, is mended by the next.
pub async fn repeat<F: Future<Output = Result<()>>>(step: impl Fn() -> F) -> Result<()> {
    loop {
        if let Err(error) = step().await {
            eprintln!("{error:#}");
        }
        tokio::time::sleep(Duration::from_millis(400)).await;
    }
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

fn namespace(object: &Value) -> &str {
    text(&object["metadata"]["namespace"])
}

pub fn replicas(spec: &Value) -> u64 {
    spec["replicas"].as_u64().unwrap_or(1)
}

pub fn is_ready(pod: &Value) -> bool {
    let ready = |condition: &Value| condition["type"] == "Ready" && condition["status"] == "True";
    pod["metadata"]["deletionTimestamp"].is_null() && items(&pod["status"]["conditions"]).iter().any(ready)
}
