//! A workload file: the client, its pod, and the load.

mod classes;
mod defaults;
mod flags;
mod load;
mod releases;
mod shape;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::Result;
use brixbench_model::{Dataset, Load, LoadOptions, Property, ROUTING_HEADER};
use brixbench_store::{files, redact};
use serde_json::Value;

pub(crate) use self::defaults::check_log;
pub(crate) use self::flags::{flag_name, known_flags};
pub use self::load::{Flag, LoadFlags};
pub use self::shape::hash_of_shape;
use crate::format::{ClientKind, WorkloadFile};
use crate::settings;
use crate::yaml::{self, Spot};

const MAX_CLIENTS: u32 = 64;
pub(crate) const ANY_CLASS: &str = "*";

#[derive(Clone, Debug)]
pub struct Workload {
    pub path: PathBuf,
    pub kind: ClientKind,
    pub options: LoadFlags,
    pub extra_args: Vec<String>,
    /// Why the native client cannot send this load.
    pub not_native: Option<String>,
    pub clients: u32,
    pub pod: ClientPod,
    pub result_filename: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub struct ClientPod {
    pub image: Option<String>,
    pub resources: Option<Value>,
    pub env: Vec<Value>,
    pub spec: BTreeMap<String, Value>,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub model_host_path: Option<String>,
    pub root_host_path: Option<String>,
}

impl ClientPod {
    /// The entry of `podEnv` that gives the client its key, as a value or from a Secret.
    pub fn key_entry(&self) -> Option<&Value> {
        self.env.iter().rfind(|entry| entry["name"] == "OPENAI_API_KEY")
    }
}

impl Workload {
    /// The name that requests give.
    pub fn model(&self) -> Option<&str> {
        self.options.served_model_name.as_deref().or(self.options.model.as_deref())
    }

    pub fn load(&self) -> Load {
        Load::of(&self.options)
    }

    /// Gives the strategy that requests name, or a list of them where the classes differ.
    pub fn routing_strategy(&self) -> Option<String> {
        let classes = self.load().classes;
        let sent: BTreeSet<_> = classes.iter().filter_map(|class| class.options.header_value(ROUTING_HEADER)).collect();
        sent.into_iter().reduce(|list, next| format!("{list}, {next}"))
    }

    pub fn class_names(&self) -> Vec<&str> {
        self.options.classes.iter().map(|class| class.name.as_str()).collect()
    }

    /// Gives the classes that its metrics may name. Those of a log are known only once it has been sent.
    pub(crate) fn reported_classes(&self) -> Vec<&str> {
        let is_a_log = self.options.classes.is_empty() && self.options.dataset_name == Dataset::Requests;
        if is_a_log { vec![ANY_CLASS] } else { self.class_names() }
    }

    pub fn at(&self, over: crate::Searched, load: f64) -> Result<Self> {
        let mut workload = self.clone();
        workload.options.set(over.flag(), load)?;
        Ok(workload)
    }

    /// vLLM's client has no salt, and another seed does not change the prompts of a file.
    pub fn repeats_its_prompts(&self, client: ClientKind) -> bool {
        client == ClientKind::VllmBench && (self.options.dataset_name.is_file() || self.not_native.is_some())
    }

    /// Tells whether an option can change this load. Many belong to one dataset or one kind of arrivals.
    pub(crate) fn heeds(&self, key: &str) -> bool {
        let name = flag_name(key);
        let (class, flag) = brixbench_model::split_class(&name);
        let conditions = brixbench_model::properties_of(flag).iter().filter_map(|property| match property {
            Property::Stated(condition) | Property::IfChanged(condition) => Some(*condition),
            _ => None,
        });
        let (conditions, classes) = (Vec::from_iter(conditions), self.load().classes);
        let mut meant = classes.iter().filter(|it| class.is_none() || it.name.as_deref() == class);
        // A switch of a whole class, or what only vLLM's client knows, cannot be judged here.
        conditions.is_empty()
            || self.not_native.is_some()
            || meant.any(|it| conditions.iter().any(|when| it.meets(*when)))
    }

    /// Checks a load that `vllm bench serve` is to send.
    pub fn check_for_vllm(&self) -> Result<()> {
        releases::check(&self.path, self.pod.image.as_deref().unwrap_or_default(), self.options.written())
    }

    /// Gives what decides the load on the server when it is sent with `options`.
    pub fn shape(&self, options: &LoadOptions) -> BTreeMap<String, Value> {
        let mut shape = shape::of(self.kind, self.options.written(), options);
        if !self.extra_args.is_empty() {
            shape.insert("extra-args".into(), self.extra_args.clone().into());
        }
        redact::copy(&shape)
    }
}

/// `overrides` are a case's own load options; later ones win.
pub(crate) fn read(path: &Path, overrides: &[(&str, Spot)], is_open_loop: bool) -> Result<Workload> {
    let file = yaml::File::read(path)?;
    let root = file.only_document()?;
    redact::learn(&root.to_json());
    let keys: WorkloadFile = root.read()?;
    let (mut options, not_native) = classes::read(keys.kind, &root, overrides, is_open_loop)?;

    redact::options(&options);
    if keys.slice_duration.is_some() {
        let spot = root.key("sliceDuration");
        let duration = settings::duration(spot.text()?).map_err(|error| spot.error(error))?;
        options.refine("slice-duration", duration.as_secs_f64())?;
        options.check_shared().map_err(|invalid| spot.error(invalid.reason))?;
    }
    if let Some(count) = keys.warmup_requests.filter(|count| *count > 0) {
        options.refine_warmups(count)?;
    }
    let clients = keys.clients.unwrap_or(1);
    if !(1..=MAX_CLIENTS).contains(&clients) {
        return Err(root.key("clients").error(format!("expected 1 to {MAX_CLIENTS}")));
    }
    match keys.kind {
        ClientKind::VllmBench if clients > 1 => return Err(root.key("clients").error("this needs `kind: native`")),
        ClientKind::Native if !keys.extra_args.is_empty() => {
            return Err(root.key("extraArgs").error("this needs `kind: vllm-bench`"));
        }
        _ => {}
    }
    // In `vllm bench serve`, the last `--header` replaces all earlier ones.
    let sets_header = |word: &String| matches!(word.split('=').next(), Some("--header" | "--routing-strategy"));
    if keys.extra_args.iter().any(sets_header) && !options.headers().is_empty() {
        return Err(root.key("extraArgs").error("this would replace the load's headers; set them all in `vllmArgs`"));
    }
    let result_filename =
        keys.artifacts.and_then(|keys| keys.result_filename).filter(|name| name != files::BENCH_RESULTS);
    if let Some(name) = &result_filename
        && (files::slug(name) != name.to_lowercase() || files::is_case_file(name))
    {
        let spot = root.key("artifacts").key("resultFilename");
        return Err(spot.expected("a plain file name that a case does not use yet"));
    }
    for key in ["modelHostPath", "rootHostPath"].map(|key| root.key(key)) {
        if key.text().is_ok_and(|path| !path.starts_with('/')) {
            return Err(key.expected("an absolute path"));
        }
    }
    let ours = ["containers", "initContainers", "volumes", "restartPolicy"].map(|key| root.key("podSpec").key(key));
    if let Some(ours) = ours.into_iter().find(Spot::is_present) {
        return Err(ours.error("the harness sets this itself"));
    }
    let extra = (!keys.extra_args.is_empty()).then(|| root.key("extraArgs").say("only `vllm bench serve` takes these"));
    Ok(Workload {
        path: path.into(),
        kind: keys.kind,
        options,
        extra_args: keys.extra_args,
        not_native: not_native.or(extra),
        clients,
        pod: ClientPod {
            image: keys.image,
            resources: keys.pod_resources,
            env: keys.pod_env,
            spec: keys.pod_spec,
            labels: keys.pod_labels,
            annotations: keys.pod_annotations,
            model_host_path: keys.model_host_path,
            root_host_path: keys.root_host_path,
        },
        result_filename,
    })
}
