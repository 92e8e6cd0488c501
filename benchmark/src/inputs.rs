//! The files that a run was made from: copies without their secrets, and a hash of what they say.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use brixbench_scenario::{Action, Case, Provider, Scenario, yaml};
use brixbench_store::{files, redact};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

pub const SCENARIO: &str = "scenario.yaml";

pub fn store_scenario(scenario: &Scenario, run_dir: &Path) -> Result<()> {
    copy(&scenario.path, &run_dir.join(files::INPUTS).join(SCENARIO))
}

pub fn store_case(case: &Case, case_dir: &Path) -> Result<()> {
    let folder = case_dir.join(files::INPUTS);
    if let Some(objects) = rendered(case) {
        write_redacted(objects, &folder.join(files::ENGINE_MANIFEST))?;
    }
    of_case(case).iter().try_for_each(|(name, path)| copy(path, &folder.join(name)))
}

/// Changes with whatever the case's files say, and not with their place, their comments or their secrets.
pub fn fingerprint(case: &Case) -> Result<String> {
    let shape = case.workload.shape(&case.workload.options);
    let mut entry = Value::clone(&case.entry);
    if let Some(objects) = rendered(case) {
        entry["rendered"] = objects.into();
    }
    hash(case, &entry, of_case(case).into_iter().map(|(_, path)| path), &shape)
}

/// Of `shape` only the dataset counts, which has no copy.
pub fn hash(
    case: &Case,
    entry: &Value,
    paths: impl Iterator<Item = PathBuf>,
    shape: &BTreeMap<String, Value>,
) -> Result<String> {
    let mut entry = entry.clone();
    // The other points of its matrix are other cases.
    if let Some(keys) = entry.as_object_mut() {
        keys.retain(|key, _| !brixbench_model::text::same_key(key, "matrix"));
    }
    let documents = paths.map(|path| documents(&path)).collect::<Result<Vec<_>>>()?;
    let of_classes = shape.iter().filter(|(flag, _)| flag.ends_with(".dataset-path")).map(|(_, file)| file.clone());
    let mut parts = vec![entry, json!(case.sweep), json!(documents), json!(shape.get("dataset-path"))];
    parts.extend(of_classes);
    let mut whole = Value::Array(parts);
    redact::json(&mut whole);
    whole.sort_all_objects();
    Ok(hex::encode(&Sha256::digest(whole.to_string())[..8]))
}

/// Each file with the name of its copy.
pub fn of_case(case: &Case) -> Vec<(String, PathBuf)> {
    let numbered = |folder: &str, index: usize, path: &PathBuf| {
        let name = files::slug(path.file_name().unwrap_or_default().to_string_lossy());
        (format!("{folder}/{}-{name}", index + 1), path.clone())
    };
    let mut inputs = vec![("benchmark-workload.yaml".to_owned(), case.workload.path.clone())];
    let Some(stack) = case.serving.stack() else { return inputs };
    for (index, event) in case.events.iter().enumerate() {
        if let Action::Apply { path, .. } = &event.action {
            inputs.push(numbered("events", index, path));
        }
    }
    inputs.extend((!stack.manifest.is_rendered).then(|| (files::ENGINE_MANIFEST.into(), stack.manifest.path.clone())));
    match &stack.provider {
        Provider::Plain(_) | Provider::Service(_) => {}
        Provider::Aibrix(aibrix) => {
            let files = aibrix.gateway_resources.iter().enumerate();
            inputs.extend(files.map(|(index, file)| numbered("gateway-overrides", index, &file.path)));
        }
        Provider::Dynamo(dynamo) => {
            inputs.extend(dynamo.values.clone().map(|path| ("platform-values.yaml".into(), path)))
        }
        Provider::Llmd(llmd) => {
            inputs.extend(llmd.values.iter().enumerate().map(|(index, path)| numbered("controlplane", index, path)));
        }
    }
    inputs
}

fn documents(path: &Path) -> Result<Vec<Value>> {
    Ok(yaml::File::read(path)?.documents().map(|document| document.to_json()).collect())
}

/// A file that is not YAML by itself, such as a chart's template, is judged by its `text` alone.
pub fn has_secret(path: &Path, text: &str) -> bool {
    let original = documents(path).unwrap_or_default();
    let mut redacted = original.clone();
    redacted.iter_mut().for_each(redact::json);
    redacted != original || redact::text(text) != text
}

/// A file with no secret in its values keeps its comments and layout.
fn copy(from: &Path, to: &Path) -> Result<()> {
    let original = documents(from)?;
    let mut redacted = original.clone();
    redacted.iter_mut().for_each(redact::json);
    if redacted == original {
        return files::write(to, redact::text(&files::read_text(from, yaml::MAX_BYTES)?));
    }
    write_redacted(original, to)
}

/// What a chart or a kustomization gave.
fn rendered(case: &Case) -> Option<Vec<Value>> {
    let manifest =
        case.serving.stack().map(|stack| &stack.manifest).filter(|it| it.is_rendered && !it.objects.is_empty())?;
    Some(manifest.objects.iter().map(|object| Value::clone(&object.body)).collect())
}

pub fn write_redacted(mut documents: Vec<Value>, to: &Path) -> Result<()> {
    documents.iter_mut().for_each(redact::json);
    let documents = documents.iter().map(serde_yaml::to_string).collect::<Result<Vec<_>, _>>()?;
    files::write(to, documents.join("---\n"))
}
