//! `--set KEY=VALUE`: a load option or a variable that beats what the files say.

use std::cell::Cell;
use std::path::Path;

use anyhow::{Context, Result, bail};
use brixbench_store::redact;

use crate::workload::Workload;
use crate::yaml::{self, Spot};

#[derive(Default)]
pub struct Overrides(Vec<Override>);

struct Override {
    key: String,
    file: yaml::File,
    is_used: Cell<bool>,
}

impl Overrides {
    pub fn parse(settings: &[String]) -> Result<Self> {
        let parse = |setting: &String| {
            let (key, value) = setting.split_once('=').context("--set takes KEY=VALUE, such as request-rate=8")?;
            let (key, value) = (key.trim().trim_start_matches('-'), value.trim());
            let file = yaml::File::of_flag(Path::new("--set"), 1, key, value)?;
            redact::learn(&file.only_document()?.to_json());
            Ok(Override { key: key.into(), file, is_used: Cell::new(false) })
        };
        settings.iter().map(parse).collect::<Result<_>>().map(Self)
    }

    /// In the order given, so later ones win.
    pub(crate) fn entries(&self) -> impl Iterator<Item = (&str, Spot<'_>)> {
        self.0.iter().flat_map(|it| it.file.documents().flat_map(|root| root.entries().unwrap_or_default()))
    }

    /// A variable need not be in every case, but in one.
    pub(crate) fn note_used(&self, variable: &str) {
        let same = self.0.iter().filter(|it| it.key.strip_prefix("variables.") == Some(variable));
        same.for_each(|it| it.is_used.set(true));
    }

    /// The same holds for a load option.
    pub(crate) fn note_heeded(&self, workload: &Workload) {
        let heeded = self.0.iter().filter(|it| !it.key.starts_with("variables.") && workload.heeds(&it.key));
        heeded.for_each(|it| it.is_used.set(true));
    }

    pub fn refuse_unused(&self) -> Result<()> {
        match self.0.iter().find(|it| !it.is_used.get()) {
            Some(Override { key, .. }) if key.starts_with("variables.") => {
                bail!("--set {key}: no case uses this variable")
            }
            Some(Override { key, .. }) => {
                bail!(
                    "--set {key} would change nothing: it belongs to another dataset or other arrivals than any case has"
                )
            }
            None => Ok(()),
        }
    }
}
