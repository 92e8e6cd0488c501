//! A workload's shape: the options that decide what load is offered, by flag. Runs are comparable where it is equal.
//!
//! Stored runs hold their shapes, so two spellings of one load, and a release with more options, must give the same.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use brixbench_model::{Class, Dataset, Declaration, Load, LoadOptions, Property, ROUTING_HEADER, properties_of};
use brixbench_store::{redact, rows};
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::load::Flag;
use crate::format::ClientKind;

/// `written` are the workload's flags, and `options` what the client is given.
pub fn of(kind: ClientKind, written: &[Flag], options: &LoadOptions) -> BTreeMap<String, Value> {
    let mut shape = BTreeMap::new();
    for mut class in Load::of(options).classes {
        let prefix = class.name.as_ref().map(|name| format!("classes.{name}.")).unwrap_or_default();
        normalize(&mut class);
        for ((option, mut value), (_, whole)) in class.options.values().zip(options.values()) {
            if counts(option, &class, &value, &whole) {
                value.sort_all_objects();
                shape.insert(format!("{prefix}{}", option.flag), if value.is_null() { "unset".into() } else { value });
            }
        }
    }
    let is_as_written = |flag: &&Flag| {
        let has = |property| properties_of(&flag.name).contains(&property);
        let is_for_vllm = has(Property::AsWrittenForVllm) || flag.values == ["openai-responses"];
        !flag.native || has(Property::AsWritten) || (kind == ClientKind::VllmBench && is_for_vllm)
    };
    shape.extend(written.iter().filter(is_as_written).map(|flag| (flag.name.clone(), flag.values.clone().into())));
    shape
}

fn counts(option: &Declaration, class: &Class, value: &Value, whole: &Value) -> bool {
    let is_changed = *value != option.default;
    let rules = option.properties.iter().filter_map(|property| match *property {
        Property::NotLoad | Property::AsWritten | Property::AsWrittenForVllm => Some(false),
        Property::IfChanged(condition) => Some(is_changed && class.meets(condition)),
        Property::Stated(condition) => Some(class.meets(condition)),
        Property::IfClassDiffers => Some(value != whole),
        _ => None,
    });
    rules.reduce(|a, b| a || b).unwrap_or(is_changed)
}

/// Removes from the options what differs between machines and spellings.
fn normalize(Class { api, options, .. }: &mut Class) {
    options.backend = (*api).into();
    // The same file lies in another folder on another machine, and two files of one name may hold other prompts.
    options.dataset_path =
        options.dataset_path.take().and_then(|path| match hash_of_dataset(&path, options.dataset_name) {
            Ok(hash) => Some(format!("{} (SHA-256 {hash})", path.file_name().unwrap_or_default().display()).into()),
            Err(_) => path.file_name().map(Into::into),
        });
    // Routing is recorded with the topology, and the host and the credentials only say how to reach the server.
    let is_load = |name: &str| ![ROUTING_HEADER, "host", "connection"].contains(&name) && !redact::names_secret(name);
    options.connection_per_request |= options.header_value("connection").is_some_and(|value| value == "close");
    let headers = options.headers().into_iter().map(|(name, value)| (name.to_lowercase(), value));
    let headers = headers.filter(|(name, _)| is_load(name));
    options.header = headers.map(|(name, value)| format!("{name}={value}")).collect();
    options.header.sort();
}

fn hash_of_dataset(path: &Path, dataset: Dataset) -> Result<String> {
    let mut hash = Sha256::new();
    for file in rows::files_of(path, dataset)? {
        std::io::copy(&mut std::fs::File::open(file)?, &mut hash)?;
    }
    Ok(hex::encode(&hash.finalize()[..8]))
}

pub fn hash_of_shape(shape: &BTreeMap<String, Value>) -> String {
    hex::encode(&Sha256::digest(Value::from_iter(shape.clone()).to_string())[..8])
}
