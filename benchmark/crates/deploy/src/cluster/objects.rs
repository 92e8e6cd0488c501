//! Objects of any kind, as JSON. Nothing here is written to the journal; a `Site` does that.

use std::fmt;

use anyhow::{Context, Result, anyhow, bail};
use brixbench_scenario::manifest::Object;
use http::header::CONTENT_TYPE;
use kube::api::{Api, DeleteParams, DynamicObject, ListParams, Patch, PatchParams, PostParams};
use kube::core::GroupVersion;
use kube::discovery::{ApiResource, Discovery, Scope};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Cluster, has_code, plain};

pub const FIELD_MANAGER: &str = "brixbench";
/// Objects in one answer, where a whole cluster's are read.
const PAGE: u32 = 500;

#[derive(Clone, Copy, PartialEq)]
pub enum Run {
    Real,
    /// The API server says what would come of it, and stores nothing.
    Dry,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ObjectRef {
    pub api_version: String,
    pub kind: String,
    /// Empty for a kind that has none.
    pub namespace: String,
    pub name: String,
}

impl ObjectRef {
    pub fn new(api_version: &str, kind: &str, namespace: &str, name: &str) -> Self {
        Self { api_version: api_version.into(), kind: kind.into(), namespace: namespace.into(), name: name.into() }
    }

    pub fn namespace(name: &str) -> Self {
        Self::new("v1", "Namespace", "", name)
    }

    /// Whether a CRD defines it, so that a controller outside Kubernetes may have to let it go.
    pub fn is_custom(&self) -> bool {
        let group = self.api_version.split_once('/').map_or("", |(group, _)| group);
        group.contains('.') && (!group.ends_with(".k8s.io") || group.ends_with(".networking.k8s.io"))
    }
}

impl fmt::Display for ObjectRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let separator = if self.namespace.is_empty() { "" } else { "/" };
        write!(f, "{} {}{separator}{}", self.kind, self.namespace, self.name)
    }
}

#[derive(Clone, Debug)]
pub struct Kind {
    pub resource: ApiResource,
    pub namespaced: bool,
}

impl Kind {
    /// An empty namespace means all of them.
    pub fn api(&self, cluster: &Cluster, namespace: &str) -> Api<DynamicObject> {
        if self.namespaced && !namespace.is_empty() {
            Api::namespaced_with(cluster.client.clone(), namespace, &self.resource)
        } else {
            Api::all_with(cluster.client.clone(), &self.resource)
        }
    }

    pub fn at(&self, namespace: &str, name: &str) -> ObjectRef {
        let namespace = if self.namespaced { namespace } else { "" };
        ObjectRef::new(&self.resource.api_version, &self.resource.kind, namespace, name)
    }
}

pub fn to_json(object: &impl Serialize) -> Value {
    serde_json::to_value(object).unwrap_or_default()
}

impl Cluster {
    /// `None` where the cluster does not serve it.
    pub(crate) async fn find_kind(&self, api_version: &str, kind: &str) -> Result<Option<Kind>> {
        let key = (api_version.to_owned(), kind.to_owned());
        let known = || self.kinds.lock().ok().and_then(|kinds| kinds.get(&key).cloned());
        if known().is_none() {
            let version: GroupVersion = api_version.parse()?;
            let group = match self.retry(|| kube::discovery::pinned_group(&self.client, &version)).await {
                Err(error) if has_code(&error, 404) => return Ok(None),
                group => group.map_err(plain).with_context(|| format!("cannot list the kinds of {api_version}"))?,
            };
            if let Ok(mut kinds) = self.kinds.lock() {
                for (resource, capabilities) in group.versioned_resources(&version.version) {
                    let namespaced = capabilities.scope == Scope::Namespaced;
                    kinds.insert((api_version.into(), resource.kind.clone()), Kind { resource, namespaced });
                }
            }
        }
        Ok(known())
    }

    pub(crate) async fn kind(&self, api_version: &str, kind: &str) -> Result<Kind> {
        let found = self.find_kind(api_version, kind).await?;
        found.ok_or_else(|| anyhow!("the cluster has no kind {kind} in {api_version}; is its CRD installed?"))
    }

    /// Every kind, in its preferred version, with Kubernetes' own first.
    pub(crate) async fn all_kinds(&self) -> Result<Vec<Kind>> {
        let discovery = self.retry(|| Discovery::new(self.client.clone()).run_aggregated()).await.map_err(plain)?;
        let mut groups = discovery.groups_alphabetical();
        groups.sort_by_key(|group| group.name().contains('.'));
        let resources = groups.into_iter().flat_map(|group| group.resources_by_stability());
        Ok(resources.map(|(resource, can)| Kind { resource, namespaced: can.scope == Scope::Namespaced }).collect())
    }

    /// A kind as kubectl takes it: in any case, singular or plural, with or without its group.
    pub(crate) async fn kind_called(&self, typed: &str) -> Result<Kind> {
        let (name, group) = typed.split_once('.').map_or((typed, None), |(name, group)| (name, Some(group)));
        let matches = |Kind { resource, .. }: &Kind| {
            [&resource.kind, &resource.plural].iter().any(|known| known.eq_ignore_ascii_case(name))
                && group.is_none_or(|group| group == resource.group)
        };
        self.all_kinds().await?.into_iter().find(matches).ok_or_else(|| anyhow!("the cluster has no kind `{typed}`"))
    }

    /// Where an object would be, given the namespace for those that name none.
    pub(crate) async fn place(&self, object: &Object, namespace: &str) -> Result<ObjectRef> {
        let kind = self.kind(&object.api_version, &object.kind).await.with_context(|| object.cannot_apply())?;
        Ok(kind.at(object.namespace.as_deref().unwrap_or(namespace), &object.name))
    }

    pub(crate) async fn api(&self, target: &ObjectRef) -> Result<Api<DynamicObject>> {
        Ok(self.kind(&target.api_version, &target.kind).await?.api(self, &target.namespace))
    }

    /// `None` where the object, or its whole kind, is absent.
    pub(crate) async fn get(&self, target: &ObjectRef) -> Result<Option<Value>> {
        let Some(kind) = self.find_kind(&target.api_version, &target.kind).await? else { return Ok(None) };
        let api = kind.api(self, &target.namespace);
        match self.retry(|| api.get_opt(&target.name)).await {
            Err(error) if has_code(&error, 404) => Ok(None),
            found => Ok(found.map_err(plain).with_context(|| format!("cannot read {target}"))?.as_ref().map(to_json)),
        }
    }

    /// An empty namespace means all of them. A kind that the cluster lacks has no objects.
    pub(crate) async fn list(
        &self,
        api_version: &str,
        kind: &str,
        namespace: &str,
        labels: &str,
    ) -> Result<Vec<Value>> {
        let Some(found) = self.find_kind(api_version, kind).await? else { return Ok(Vec::new()) };
        let (api, params) = (found.api(self, namespace), ListParams::default().labels(labels));
        let items = match self.retry(|| api.list(&params)).await {
            Err(error) if has_code(&error, 404) => return Ok(Vec::new()),
            list => list.map_err(plain).with_context(|| format!("cannot list {}", found.resource.plural))?.items,
        };
        let typed = |item: &DynamicObject| {
            let mut object = to_json(item);
            (object["apiVersion"], object["kind"]) = (api_version.into(), kind.into());
            object
        };
        Ok(items.iter().map(typed).collect())
    }

    /// The metadata of the objects in all namespaces that are `wanted`. `None` where this user may not list them.
    pub(crate) async fn search(
        &self,
        api_version: &str,
        kind: &str,
        wanted: impl Fn(&Value) -> bool,
    ) -> Result<Option<Vec<Value>>> {
        let api = self.kind(api_version, kind).await?.api(self, "");
        let (mut params, mut found) = (ListParams::default().limit(PAGE), Vec::new());
        if kind == "Pod" {
            params = params.fields("status.phase!=Succeeded,status.phase!=Failed");
        }
        loop {
            let page = match self.retry(|| api.list_metadata(&params)).await {
                Err(error) if has_code(&error, 403) => return Ok(None),
                page => page.map_err(plain).with_context(|| format!("cannot list every {kind}"))?,
            };
            found.extend(page.items.iter().map(to_json).filter(&wanted));
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(Some(found));
            }
        }
    }

    /// Server-side apply. A CRD is awaited, since its objects are refused until it is established.
    pub(crate) async fn apply(&self, object: &Object, namespace: &str) -> Result<ObjectRef> {
        let target = self.place(object, namespace).await?;
        self.write(object, namespace, Run::Real).await?;
        if target.kind == "CustomResourceDefinition" {
            self.await_ready(&target).await?;
            self.await_served(&object.body["spec"]).await?;
        }
        Ok(target)
    }

    /// Server-side apply, which gives the object as it then is.
    pub(crate) async fn write(&self, object: &Object, namespace: &str, run: Run) -> Result<Value> {
        let target = self.place(object, namespace).await?;
        let (api, patch) = (self.api(&target).await?, Patch::Apply(body_to_send(object)));
        let params =
            PatchParams { dry_run: run == Run::Dry, ..PatchParams::apply(FIELD_MANAGER) }.force().validation_strict();
        let written = self.retry(|| api.patch(&target.name, &params, &patch)).await;
        Ok(to_json(&written.map_err(plain).with_context(|| object.cannot_apply())?))
    }

    /// Whether it would be accepted once its namesake is gone. One without a live namespace cannot be judged.
    pub(crate) async fn rehearse_creation(&self, object: &Object, namespace: &str) -> Result<()> {
        let api = self.api(&self.place(object, namespace).await?).await?;
        // As strict as the real apply, which kube's own parameters for a creation cannot say.
        let url = format!("{}?dryRun=All&fieldValidation=Strict&fieldManager={FIELD_MANAGER}", api.resource_url());
        let create = || async {
            let request = http::Request::post(&url).header(CONTENT_TYPE, "application/json");
            let request =
                request.body(body_to_send(object).to_string().into_bytes()).map_err(kube::Error::HttpError)?;
            self.client.request_text(request).await
        };
        match self.retry(create).await {
            Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => Ok(()),
            Err(kube::Error::Api(status)) if status.message.contains("is being terminated") => Ok(()),
            outcome => outcome.map(drop).map_err(plain),
        }
    }

    /// Discovery follows a CRD's condition by a moment, and cannot be watched.
    async fn await_served(&self, crd: &Value) -> Result<()> {
        let versions = crd["versions"].as_array().into_iter().flatten().filter(|version| version["served"] == true);
        for version in versions.filter_map(|version| version["name"].as_str()) {
            let api_version = format!("{}/{version}", crd["group"].as_str().unwrap_or_default());
            for _ in 0..100 {
                if self.find_kind(&api_version, crd["names"]["kind"].as_str().unwrap_or_default()).await?.is_some() {
                    break;
                }
                tokio::time::sleep(std::time::Duration::from_millis(100)).await;
            }
        }
        Ok(())
    }

    /// Gives the object as it then is.
    pub(crate) async fn patch(&self, target: &ObjectRef, patch: &Patch<Value>, run: Run) -> Result<Value> {
        let api = self.api(target).await?;
        let field_manager = Some(FIELD_MANAGER.into());
        let params = PatchParams { field_manager, dry_run: run == Run::Dry, ..Default::default() }.validation_strict();
        let patched = self.retry(|| api.patch(&target.name, &params, patch)).await;
        Ok(to_json(&patched.map_err(plain).with_context(|| format!("cannot patch {target}"))?))
    }

    /// Replaces an object by what `edit` makes of it, and starts again where someone else wrote in between. Says
    /// whether `edit` changed anything.
    pub(crate) async fn update(&self, target: &ObjectRef, mut edit: impl FnMut(&Value) -> Value) -> Result<bool> {
        let api = self.api(target).await?;
        let params = PostParams { field_manager: Some(FIELD_MANAGER.into()), ..Default::default() };
        for _ in 0..20 {
            let Some(current) = self.get(target).await? else { return Ok(false) };
            let edited = edit(&current);
            if edited == current {
                return Ok(false);
            }
            let edited: DynamicObject = serde_json::from_value(edited)?;
            match self.retry(|| api.replace(&target.name, &params, &edited)).await {
                Err(error) if has_code(&error, 409) => {}
                replaced => return replaced.map(|_| true).map_err(plain),
            }
        }
        bail!("something keeps changing it")
    }

    /// Starts a deletion, without waiting for it. An absent object is no error.
    pub(crate) async fn delete(&self, target: &ObjectRef, params: &DeleteParams) -> Result<()> {
        let Some(kind) = self.find_kind(&target.api_version, &target.kind).await? else { return Ok(()) };
        let api = kind.api(self, &target.namespace);
        match self.retry(|| api.delete(&target.name, params)).await {
            Err(error) if !has_code(&error, 404) => Err(plain(error).context(format!("cannot delete {target}"))),
            _ => Ok(()),
        }
    }
}

fn body_to_send(object: &Object) -> Value {
    let mut body = object.body.clone();
    if let Some(metadata) = body["metadata"].as_object_mut() {
        // A manifest saved with `kubectl get` carries these.
        metadata.retain(|key, _| !matches!(key.as_str(), "namespace" | "uid" | "resourceVersion" | "managedFields"));
    }
    body
}
