//! A scenario's `Tune`: running a study, and writing its winner in a form that can be used.

use std::path::Path;

use anyhow::Result;
use brixbench_model::{Grade, RunKey, StudyPlan};
use brixbench_scenario::{Case, Serving};
use brixbench_store::{files, redact};
use serde_json::{Value, json};

use super::Runner;
use crate::inputs;
use crate::repeat::quoted;

impl Runner<'_> {
    pub fn tune(&mut self, plan: &StudyPlan) -> Result<(Grade, String)> {
        self.drive(plan)?;
        self.release()?;
        if let Some(reason) = self.shared.stop.reason() {
            return Ok((Grade::Unfinished, reason.to_string()));
        }
        let (study, status) = self.store.lock().conclude_study(plan)?;
        for line in [&study.headline].into_iter().chain(&study.notes) {
            self.console.heading(&format!("  {line}"));
        }
        if let Some(winner) = study.winner_case.and_then(|name| self.scenario.case(&name)) {
            let folder = self.store.lock().case_dir(&RunKey::nth(&plan.name, 1));
            write_winner(winner, &folder)?;
            self.console.heading(&format!("  What to run: {}", folder.display()));
        }
        Ok((Grade::of_status(status), study.headline))
    }
}

/// Secrets are left out, as in every stored file.
fn write_winner(winner: &Case, folder: &Path) -> Result<()> {
    let mut values = json!({});
    for (key, value) in &winner.settings {
        let place = match (key.strip_prefix("variables."), key.strip_prefix("gateway.env.")) {
            (Some(name), _) => &mut values["variables"][name],
            (_, Some(name)) => &mut values["gateway"]["env"][name],
            _ => &mut values["vllmArgs"][key],
        };
        *place = value.clone();
    }
    inputs::write_redacted(vec![values], &folder.join("values.yaml"))?;
    match &winner.serving {
        Serving::Kubernetes(stack) if !stack.manifest.objects.is_empty() => {
            let objects = stack.manifest.objects.iter().map(|object| Value::clone(&object.body));
            inputs::write_redacted(objects.collect(), &folder.join("manifest.yaml"))
        }
        Serving::Process(processes) => {
            let words = processes.all.iter().map(|process| redact::copy(&process.words()));
            let line = |words: Vec<String>| words.iter().map(|word| quoted(word)).collect::<Vec<_>>().join(" ") + "\n";
            files::write(&folder.join("commands.txt"), words.map(line).collect::<String>())
        }
        _ => Ok(()),
    }
}
