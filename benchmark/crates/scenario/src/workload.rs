//! A workload file: the client, its pod, and the load.

mod classes;
mod defaults;
mod flags;
mod load;
mod releases;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use brixbench_model::LoadOptions;
use brixbench_store::{files, redact, rows};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use sha2::{Digest, Sha256};

pub(crate) use self::flags::{flag_name, known_flags};
pub use self::load::{Flag, LoadFlags};
use crate::format::WorkloadFile;
use crate::settings;
use crate::yaml::{self, Spot};

const MAX_CLIENTS: u32 = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ClientKind {
    VllmBench,
    Native,
}

impl ClientKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::VllmBench => "vllm-bench",
            Self::Native => "native",
        }
    }
}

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

    pub fn routing_strategy(&self) -> Option<String> {
        let headers = self.options.header.iter().filter_map(|header| header.split_once('='));
        let mut named = headers.filter(|(name, _)| name.trim().eq_ignore_ascii_case("routing-strategy"));
        self.options.routing_strategy.clone().or_else(|| named.next().map(|(_, value)| value.trim().into()))
    }

    pub fn class_names(&self) -> Vec<&str> {
        self.options.classes.iter().map(|class| class.name.as_str()).collect()
    }

    pub fn at(&self, over: crate::Searched, load: f64) -> Result<Self> {
        let mut workload = self.clone();
        workload.options.set(over.flag(), load)?;
        Ok(workload)
    }

    /// What decides the load on the server when it is sent with `options`.
    pub fn shape(&self, options: &LoadOptions) -> BTreeMap<String, Value> {
        let mut shape = BTreeMap::new();
        for (class, load) in options.loads() {
            let prefix = class.map(|name| format!("classes.{name}.")).unwrap_or_default();
            let mut flags = load.load_shape();
            // Two files of one name may hold other prompts.
            if let Some(hash) = load.dataset_path.as_deref().and_then(|path| hash_of_dataset(path).ok()) {
                let name = flags.get("dataset-path").and_then(Value::as_str).unwrap_or_default();
                flags.insert("dataset-path".into(), format!("{name} (SHA-256 {hash})").into());
            }
            // Where classes differ in it, it decides what each meets.
            if class.is_some() && load.model != options.model {
                flags.insert("model".into(), load.model.into());
            }
            shape.extend(flags.into_iter().map(|(flag, value)| (format!("{prefix}{flag}"), value)));
        }
        // The first release had no reading of these, and its hashes must hold.
        let is_as_written = |flag: &&Flag| {
            let is_vllms_responses = self.kind == ClientKind::VllmBench && flag.values == ["openai-responses"];
            !flag.native || is_vllms_responses || ["tokenizer-mode", "chat-template-kwargs"].contains(&&*flag.name)
        };
        let vllm_only = self.options.written().iter().filter(is_as_written);
        shape.extend(vllm_only.map(|flag| (flag.name.clone(), flag.values.clone().into())));
        if !self.extra_args.is_empty() {
            shape.insert("extra-args".into(), self.extra_args.clone().into());
        }
        redact::copy(&shape)
    }
}

fn hash_of_dataset(path: &Path) -> Result<String> {
    let mut hash = Sha256::new();
    for file in rows::files_of(path)? {
        std::io::copy(&mut std::fs::File::open(file)?, &mut hash)?;
    }
    Ok(hex::encode(&hash.finalize()[..8]))
}

pub fn hash_of_shape(shape: &BTreeMap<String, Value>) -> String {
    hex::encode(&Sha256::digest(Value::from_iter(shape.clone()).to_string())[..8])
}

/// `overrides` are a case's own load options; later ones win.
pub(crate) fn read(path: &Path, overrides: &[(&str, Spot)], is_search: bool) -> Result<Workload> {
    let file = yaml::File::read(path)?;
    let root = file.only_document()?;
    redact::learn(&root.to_json());
    let keys: WorkloadFile = root.read()?;
    let (mut options, not_native) = classes::read(keys.kind, &root, overrides, is_search)?;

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
    let result_filename =
        keys.artifacts.and_then(|keys| keys.result_filename).filter(|name| name != files::BENCH_RESULTS);
    if let Some(name) = &result_filename
        && (files::slug(name) != name.to_lowercase() || files::is_case_file(name))
    {
        return Err(root
            .key("artifacts")
            .key("resultFilename")
            .expected("a plain file name that a case does not use yet"));
    }
    for key in ["modelHostPath", "rootHostPath"].map(|key| root.key(key)) {
        if key.text().is_ok_and(|path| !path.starts_with('/')) {
            return Err(key.expected("an absolute path"));
        }
    }
    if let Some(ours) = ["containers", "initContainers", "volumes", "restartPolicy"]
        .map(|key| root.key("podSpec").key(key))
        .into_iter()
        .find(Spot::is_present)
    {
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
            model_host_path: keys.model_host_path,
            root_host_path: keys.root_host_path,
        },
        result_filename,
    })
}
