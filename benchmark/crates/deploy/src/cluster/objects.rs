//! What objects of every kind have: a place, metadata and a JSON form.

use anyhow::{Context, Result};
use k8s_openapi::Resource;
pub use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition as Crd;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub const FIELD_MANAGER: &str = "brixbench";
pub const CRD: &str = "CustomResourceDefinition";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, derive_more::Display)]
#[display("{kind} {namespace}{}{name}", if namespace.is_empty() { "" } else { "/" })]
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

    pub fn of<K: Resource>(namespace: &str, name: &str) -> Self {
        Self::new(K::API_VERSION, K::KIND, namespace, name)
    }

    pub fn crd(name: &str) -> Self {
        Self::of::<Crd>("", name)
    }

    pub fn namespace(name: &str) -> Self {
        Self::new("v1", "Namespace", "", name)
    }

    /// Whether a CRD defines it, so that a controller outside Kubernetes may have to let it go.
    pub fn is_custom(&self) -> bool {
        brixbench_scenario::manifest::is_custom(&self.api_version)
    }
}

/// The metadata of any object, borrowed.
pub trait Meta: kube::Resource {
    fn name(&self) -> &str {
        self.meta().name.as_deref().unwrap_or_default()
    }

    fn namespace(&self) -> &str {
        self.meta().namespace.as_deref().unwrap_or_default()
    }

    fn full_name(&self) -> String {
        format!("{}/{}", self.namespace(), self.name())
    }

    fn uid(&self) -> &str {
        self.meta().uid.as_deref().unwrap_or_default()
    }

    fn label(&self, key: &str) -> Option<&str> {
        self.meta().labels.as_ref()?.get(key).map(String::as_str)
    }

    fn annotation(&self, key: &str) -> Option<&str> {
        self.meta().annotations.as_ref()?.get(key).map(String::as_str)
    }

    fn is_terminating(&self) -> bool {
        self.meta().deletion_timestamp.is_some()
    }
}

impl<K: kube::Resource> Meta for K {}

pub fn to_json(object: &impl Serialize) -> Value {
    serde_json::to_value(object).unwrap_or_default()
}

/// Objects travel as JSON and get their type here, so that kube's client and watcher are compiled for one type only.
pub fn decode<K: DeserializeOwned>(object: &Value) -> Result<K> {
    K::deserialize(object).context("cannot read the API server's answer")
}

/// Of a list in a manifest or a custom resource.
pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}
