//! Finding kinds, and reading objects.

use anyhow::{Context, Result, anyhow};
use brixbench_scenario::manifest::Object;
use k8s_openapi::Resource;
use kube::api::{Api, DynamicObject, ListParams};
use kube::core::{GroupVersion, PartialObjectMeta};
use kube::discovery::{ApiResource, Discovery, Scope};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Cluster, ObjectRef, Pod, decode, to_json};

/// Objects in one answer, where a whole cluster's are read.
const PAGE: u32 = 500;

#[derive(Clone, Debug)]
pub struct Kind {
    pub resource: ApiResource,
    pub namespaced: bool,
}

impl Kind {
    /// An empty namespace means all of them.
    pub(super) fn api(&self, cluster: &Cluster, namespace: &str) -> Api<DynamicObject> {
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

impl Cluster {
    /// `None` where the cluster does not serve it.
    pub(crate) async fn find_kind(&self, api_version: &str, kind: &str) -> Result<Option<Kind>> {
        let key = (api_version.to_owned(), kind.to_owned());
        let kinds = || self.kinds.lock();
        if !kinds().contains_key(&key) {
            let version: GroupVersion = api_version.parse()?;
            let group = self.request_unless(404, || kube::discovery::pinned_group(&self.client, &version)).await;
            let cannot_list = || format!("cannot list the kinds of {api_version}");
            let Some(group) = group.with_context(cannot_list)? else { return Ok(None) };
            for (resource, capabilities) in group.versioned_resources(&version.version) {
                let namespaced = capabilities.scope == Scope::Namespaced;
                kinds().insert((api_version.into(), resource.kind.clone()), Kind { resource, namespaced });
            }
        }
        Ok(kinds().get(&key).cloned())
    }

    pub(super) async fn kind(&self, api_version: &str, kind: &str) -> Result<Kind> {
        let found = self.find_kind(api_version, kind).await?;
        found.ok_or_else(|| anyhow!("the cluster has no kind {kind} in {api_version}; is its CRD installed?"))
    }

    /// Every kind, in its preferred version, with Kubernetes' own first.
    pub(super) async fn all_kinds(&self) -> Result<Vec<Kind>> {
        let discovery = self.request(|| Discovery::new(self.client.clone()).run_aggregated()).await?;
        let mut groups = discovery.groups_alphabetical();
        groups.sort_by_key(|group| group.name().contains('.'));
        let resources = groups.into_iter().flat_map(|group| group.resources_by_stability());
        Ok(resources.map(|(resource, can)| Kind { resource, namespaced: can.scope == Scope::Namespaced }).collect())
    }

    /// A kind as kubectl takes it: in any case, singular or plural, with or without its group.
    pub(super) async fn kind_called(&self, text: &str) -> Result<Kind> {
        let (name, group) = text.split_once('.').map_or((text, None), |(name, group)| (name, Some(group)));
        let matches = |Kind { resource, .. }: &Kind| {
            [&resource.kind, &resource.plural].iter().any(|known| known.eq_ignore_ascii_case(name))
                && group.is_none_or(|group| group == resource.group)
        };
        self.all_kinds().await?.into_iter().find(matches).ok_or_else(|| anyhow!("the cluster has no kind `{text}`"))
    }

    /// Where an object would be, given the namespace for those that name none.
    pub(crate) async fn place(&self, object: &Object, namespace: &str) -> Result<ObjectRef> {
        let kind = self.kind(&object.api_version, &object.kind).await.with_context(|| object.cannot_apply())?;
        Ok(kind.at(object.namespace.as_deref().unwrap_or(namespace), &object.name))
    }

    pub(super) async fn api(&self, target: &ObjectRef) -> Result<Api<DynamicObject>> {
        Ok(self.kind(&target.api_version, &target.kind).await?.api(self, &target.namespace))
    }

    /// `None` where the object, or its whole kind, is absent.
    pub async fn get<K: DeserializeOwned>(&self, target: &ObjectRef) -> Result<Option<K>> {
        self.get_json(target).await?.as_ref().map(decode).transpose()
    }

    /// Fails where the object is absent.
    pub(crate) async fn get_existing<K: DeserializeOwned>(&self, target: &ObjectRef) -> Result<K> {
        self.get(target).await?.with_context(|| format!("{target} does not exist"))
    }

    /// With the fields that k8s-openapi does not know.
    pub(crate) async fn get_json(&self, target: &ObjectRef) -> Result<Option<Value>> {
        let Some(kind) = self.find_kind(&target.api_version, &target.kind).await? else { return Ok(None) };
        let api = kind.api(self, &target.namespace);
        let found = self.request_unless(404, || api.get_opt(&target.name)).await;
        Ok(found.with_context(|| format!("cannot read {target}"))?.flatten().as_ref().map(to_json))
    }

    pub(crate) async fn exists(&self, target: &ObjectRef) -> Result<bool> {
        Ok(self.get_json(target).await?.is_some())
    }

    /// An empty namespace means all of them.
    pub(crate) async fn list<K: Resource + DeserializeOwned>(&self, namespace: &str, labels: &str) -> Result<Vec<K>> {
        self.list_json(K::API_VERSION, K::KIND, namespace, labels).await?.iter().map(decode).collect()
    }

    /// For a kind that has no type here.
    pub(crate) async fn list_kind(&self, api_version: &str, kind: &str, namespace: &str) -> Result<Vec<DynamicObject>> {
        self.list_json(api_version, kind, namespace, "").await?.iter().map(decode).collect()
    }

    /// A kind that the cluster lacks has no objects.
    pub(crate) async fn list_json(&self, api: &str, kind: &str, namespace: &str, labels: &str) -> Result<Vec<Value>> {
        let Some(found) = self.find_kind(api, kind).await? else { return Ok(Vec::new()) };
        let (objects, params) = (found.api(self, namespace), ListParams::default().labels(labels));
        let list = self.request_unless(404, || objects.list(&params)).await;
        let list = list.with_context(|| format!("cannot list {}", found.resource.plural))?;
        let with_kind = |item: &DynamicObject| {
            let mut object = to_json(item);
            (object["apiVersion"], object["kind"]) = (api.into(), kind.into());
            object
        };
        Ok(list.iter().flatten().map(with_kind).collect())
    }

    /// The metadata of the objects in all namespaces that are `wanted`. `None` where this user may not list them.
    pub(crate) async fn search<K: Resource>(&self, wanted: impl Fn(&Header) -> bool) -> Result<Option<Vec<Header>>> {
        let api = self.kind(K::API_VERSION, K::KIND).await?.api(self, "");
        let (mut params, mut found) = (ListParams::default().limit(PAGE), Vec::new());
        if K::KIND == Pod::KIND {
            params = params.fields("status.phase!=Succeeded,status.phase!=Failed");
        }
        loop {
            let page = self.request_unless(403, || api.list_metadata(&params)).await;
            let Some(page) = page.with_context(|| format!("cannot list every {}", K::KIND))? else { return Ok(None) };
            found.extend(page.items.into_iter().filter(&wanted));
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(Some(found));
            }
        }
    }
}

/// An object's metadata alone.
pub type Header = PartialObjectMeta<DynamicObject>;
