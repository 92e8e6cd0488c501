//! Copies of the files that a run was made from, without their secrets.

use std::path::{Path, PathBuf};

use anyhow::Result;
use brixbench_scenario::{Case, Provider, Scenario, yaml};
use brixbench_store::{Redactor, files, redact};

pub fn store_scenario(scenario: &Scenario, run_dir: &Path, redactor: &mut Redactor) -> Result<()> {
    copy(&scenario.path, &run_dir.join(files::INPUTS).join("scenario.yaml"), redactor)
}

pub fn store_case(case: &Case, case_dir: &Path, redactor: &mut Redactor) -> Result<()> {
    let numbered = |folder: &str, index: usize, path: &PathBuf| {
        let name = files::slug(path.file_name().unwrap_or_default().to_string_lossy());
        (format!("{folder}/{}-{name}", index + 1), path.clone())
    };
    let mut inputs = vec![("benchmark-workload.yaml".to_owned(), case.workload.path.clone())];
    if let Some(stack) = case.serving.stack() {
        inputs.push(("engine-manifest.yaml".into(), stack.manifest.path.clone()));
        match &stack.provider {
            Provider::Plain(_) => {}
            Provider::Aibrix(aibrix) => {
                let files = aibrix.gateway_resources.iter().enumerate();
                inputs.extend(files.map(|(index, file)| numbered("gateway-overrides", index, &file.path)));
            }
            Provider::Dynamo(dynamo) => {
                inputs.extend(dynamo.values.clone().map(|path| ("platform-values.yaml".into(), path)))
            }
            Provider::Llmd(llmd) => {
                inputs
                    .extend(llmd.values.iter().enumerate().map(|(index, path)| numbered("controlplane", index, path)));
            }
        }
    }
    inputs.iter().try_for_each(|(name, path)| copy(path, &case_dir.join(files::INPUTS).join(name), redactor))
}

/// A file with no secret in its values keeps its comments and layout.
fn copy(from: &Path, to: &Path, redactor: &mut Redactor) -> Result<()> {
    let text = files::read_text(from, yaml::MAX_BYTES)?;
    let original: Vec<_> = yaml::File::parse(from, &text)?.documents().map(|document| document.to_json()).collect();
    let mut redacted = original.clone();
    redacted.iter_mut().for_each(|document| redactor.value(document));
    if redacted == original {
        return files::write(to, redactor.scrub(&redact::text(&text)));
    }
    let documents = redacted.iter().map(serde_yaml::to_string).collect::<Result<Vec<_>, _>>()?;
    files::write(to, redactor.scrub(&documents.join("---\n")))
}
