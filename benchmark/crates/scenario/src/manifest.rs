//! Kubernetes objects from a file, and what can be told about them offline.

mod body;
mod command_line;
pub mod dynamo_graph;
mod pod_groups;
mod topology;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use brixbench_model::text::suggestion;
use serde_json::Value;
use sha2::{Digest, Sha256};

pub use self::body::Body;
pub use self::pod_groups::{Fields, PodGroup};
pub(crate) use self::topology::{engine_settings, topology};
use crate::yaml::{self, AsWritten, Fill, Spot};

/// Helm's annotation. With the value `keep`, no teardown deletes the object.
pub const RESOURCE_POLICY: &str = "helm.sh/resource-policy";
/// AIBrix's gateway pools every pod of the cluster that has this label or annotation.
pub(crate) const MODEL_LABEL: &str = "model.aibrix.ai/name";

/// This key marks an object of a chart's `crds/` folder, between its rendering and its reading.
pub(crate) const OF_CRDS_FOLDER: &str = "brixbenchOfCrdsFolder";

/// Any value but a list has no items.
pub(crate) fn items(list: &Value) -> std::slice::Iter<'_, Value> {
    list.as_array().map(|list| list.iter()).unwrap_or_default()
}

/// Whether a CRD defines the kinds of this version, so that a controller outside Kubernetes acts on them.
pub fn is_custom(api_version: &str) -> bool {
    let group = api_version.split_once('/').map_or("", |(group, _)| group);
    group.contains('.') && (!group.ends_with(".k8s.io") || group.ends_with(".networking.k8s.io"))
}

#[derive(Clone, Debug)]
pub struct Manifest {
    pub path: PathBuf,
    /// A program made it, so `path` is no file.
    pub is_rendered: bool,
    /// A manifest that Helm has rendered keeps what it was rendered from.
    pub chart_input: Option<std::sync::Arc<crate::serving::ChartInput>>,
    pub objects: Vec<Object>,
}

#[derive(Clone, Debug)]
pub struct Object {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    pub namespace: Option<String>,
    pub body: Body,
    /// `file:line`, where it came from a file.
    pub origin: Option<String>,
    /// It is of a chart's `crds/` folder. As in Helm, it is created if it is missing, and never changed or deleted.
    pub is_only_created: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ServicePort {
    pub namespace: String,
    pub name: String,
    pub port: u16,
    pub has_tls: bool,
}

impl Object {
    pub fn new(mut body: Value) -> Result<Self> {
        let is_only_created = body.as_object_mut().and_then(|keys| keys.shift_remove(OF_CRDS_FOLDER)).is_some();
        // The journal needs an object's name before it is created, so the server cannot be left to choose one.
        if let (None, Some(prefix)) = (body["metadata"].get("name"), body["metadata"]["generateName"].as_str()) {
            let name = format!("{prefix:.58}{:.5}", hex::encode(Sha256::digest(body.to_string())));
            body["metadata"]["name"] = name.into();
        }
        let text = |pointer: &str| {
            body.pointer(pointer).and_then(Value::as_str).filter(|text| !text.is_empty()).map(String::from)
        };
        let required = |pointer: &str| {
            text(pointer)
                .with_context(|| format!("this is no Kubernetes object: it lacks `{}`", pointer[1..].replace('/', ".")))
        };
        let (api_version, kind, name) = (required("/apiVersion")?, required("/kind")?, required("/metadata/name")?);
        let namespace = text("/metadata/namespace");
        // They become parts of a request's path.
        for name in namespace.iter().chain([&name]) {
            let is_valid = !name.contains(['/', '%', '?', '#', ' ']) && !name.starts_with('.');
            ensure!(is_valid, "`{name}` is not a valid name");
        }
        Ok(Self { api_version, kind, name, namespace, body: Body::new(body), origin: None, is_only_created })
    }

    /// The object of a document, or those of a `List`.
    pub(crate) fn all_in(document: &Spot, mut body: Value) -> Result<Vec<Self>> {
        let is_list = body["kind"].as_str().is_some_and(|kind| kind.ends_with("List")) && body["items"].is_array();
        let bodies = match is_list.then(|| body["items"].take()) {
            Some(Value::Array(items)) => items,
            _ => vec![body],
        };
        let origin = Some(format!("{}:{}", document.file().display(), document.line()));
        let object =
            |body| Ok(Self { origin: origin.clone(), ..Self::new(body).map_err(|error| document.error(error))? });
        bodies.into_iter().map(object).collect()
    }

    /// Begins an error, with the object's place in its file.
    pub fn cannot_apply(&self) -> String {
        let origin = self.origin.as_ref().map(|origin| format!("{origin}: ")).unwrap_or_default();
        format!("{origin}cannot apply {} {}", self.kind, self.name)
    }

    /// Whether it makes pods that serve.
    pub fn is_workload(&self) -> bool {
        !topology::groups(self).is_empty()
    }

    /// The least number of pods that it has once it is whole.
    pub fn replicas(&self) -> u64 {
        let groups = topology::groups(self).into_iter().filter_map(|group| group.replicas);
        groups.reduce(u64::saturating_add).or(self.body["spec"]["replicas"].as_u64()).unwrap_or(1)
    }

    pub fn is_custom(&self) -> bool {
        is_custom(&self.api_version)
    }

    /// Whether it asks to outlive its case.
    pub fn is_kept(&self) -> bool {
        self.body["metadata"]["annotations"][RESOURCE_POLICY] == "keep"
    }
}

impl Manifest {
    pub fn read(path: &Path) -> Result<Self> {
        Self::filled(path, &yaml::File::read(path)?, &mut AsWritten)
    }

    pub(crate) fn filled(path: &Path, file: &yaml::File, fill: &mut dyn Fill) -> Result<Self> {
        let manifest = Self::of(path, file, fill)?;
        ensure!(!manifest.objects.is_empty(), "{}:1: the manifest holds no object", path.display());
        Ok(manifest)
    }

    /// From a program's output, which `name` stands for in errors.
    pub fn parse(name: &Path, text: &str) -> Result<Self> {
        Self::of(name, &yaml::File::parse(name, text)?, &mut AsWritten)
    }

    fn of(path: &Path, file: &yaml::File, fill: &mut dyn Fill) -> Result<Self> {
        let mut objects = Vec::new();
        for document in file.documents() {
            objects.extend(Object::all_in(&document, document.to_json_with(fill))?);
        }
        Ok(Self { path: path.into(), is_rendered: false, chart_input: None, objects })
    }

    pub fn of_kind(&self, kind: &str) -> impl Iterator<Item = &Object> {
        self.objects.iter().filter(move |object| object.kind == kind)
    }

    pub(crate) fn workload_namespace(&self) -> Option<&str> {
        let of_workload = self.objects.iter().filter(|object| object.is_workload());
        of_workload.chain(self.of_kind("Service")).find_map(|object| object.namespace.as_deref())
    }

    /// The Service to load: the one that `wanted` (`NAME` or `NAME:PORT`) names, or else the only likely one.
    pub(crate) fn service(&self, wanted: Option<&str>, default_namespace: &str) -> Result<ServicePort> {
        let (name, port) = match wanted.and_then(|wanted| wanted.split_once(':')) {
            Some((name, port)) => (Some(name), Some(port)),
            None => (wanted, None),
        };
        let mut services: Vec<_> = self.of_kind("Service").collect();
        let names: Vec<_> = services.iter().map(|service| service.name.as_str()).collect();
        let has_address = |service: &&Object| service.body["spec"]["clusterIP"] != "None";
        match name {
            Some(name) => services.retain(|service| service.name == name),
            None if services.iter().any(has_address) => services.retain(has_address),
            None => {}
        }
        let has_controller = self.objects.iter().any(Object::is_custom);
        let service = match (&services[..], name) {
            ([service], _) => service,
            ([], Some(name)) => {
                let missing = format!("the manifest has no Service `{name}`{}", suggestion(name, &names));
                ensure!(has_controller, missing);
                let Some(port) = port.and_then(|port| port.parse().ok()) else {
                    bail!("{missing}; if a controller makes it, write `{name}:PORT`");
                };
                return Ok(ServicePort {
                    namespace: default_namespace.into(),
                    name: name.into(),
                    port,
                    has_tls: false,
                });
            }
            ([], None) => {
                let hint =
                    if has_controller { "; name the one that a controller makes in `engine.service`" } else { "" };
                bail!("{} has no Service, so there is no address to send the load to{hint}", self.path.display())
            }
            _ => bail!("the manifest has several Services ({}); name one in `engine.service`", names.join(", ")),
        };
        let ports = items(&service.body["spec"]["ports"]).as_slice();
        let called = |name: &str| {
            ports.iter().find(|port| port["name"] == name || name.parse::<u64>().is_ok_and(|n| port["port"] == n))
        };
        let chosen = match (port, ports) {
            (Some(port), _) => called(port),
            (None, [only]) => Some(only),
            (None, _) => ["http", "8000", "80"].into_iter().find_map(called),
        };
        let name = service.name.clone();
        let Some(port) = chosen.and_then(|port| u16::try_from(port["port"].as_u64()?).ok()) else {
            bail!("cannot tell the port of Service {name}; write `engine.service: {name}:PORT` with one that it has");
        };
        let namespace = service.namespace.as_deref().unwrap_or(default_namespace).into();
        Ok(ServicePort { namespace, name, port, has_tls: false })
    }

    pub(crate) fn check_dynamo_graph(&self, namespace: &str) -> Result<()> {
        let Some(graph) = self.of_kind(dynamo_graph::KIND).next() else {
            bail!("{} has no DynamoGraphDeployment", self.path.display());
        };
        let (name, is_in_namespace) = (&graph.name, graph.namespace.as_deref().is_none_or(|named| named == namespace));
        ensure!(is_in_namespace, "DynamoGraphDeployment {name} must name no namespace, or {namespace}");
        ensure!(
            dynamo_graph::components(graph).iter().any(|component| !component.is_frontend()),
            "DynamoGraphDeployment {name} has no worker under `spec.components` (v1beta1) or `spec.services` (v1alpha1)"
        );
        Ok(())
    }
}
