//! Writes the command that runs the same tests again.

use std::path::Path;

use brixbench_scenario::settings::{Settings, TargetKind};

use crate::selection::Front;

pub struct Repeat {
    pub front: Front,
    pub filters: Vec<String>,
    pub exact: bool,
}

impl Repeat {
    pub fn of_case(name: &str) -> Self {
        Self { front: Front::Binary, filters: vec![name.into()], exact: true }
    }

    pub fn command(&self, settings: &Settings, scenario: &Path, target: TargetKind) -> String {
        let path = quoted(&scenario.strip_prefix(&settings.root).unwrap_or(scenario).to_string_lossy());
        let shaping =
            ["CLIENT", "GATEWAY_IMAGE", "GATEWAY_COMMIT", "SIMULATE_WHOLE"].map(|name| format!("BENCHMARK_{name}"));
        let mut words: Vec<_> =
            shaping.iter().filter_map(|name| Some(format!("{name}={}", quoted(&std::env::var(name).ok()?)))).collect();
        let simulated = target == TargetKind::Simulated;
        match self.front {
            // `cargo test` would hand `--set` to every other test program too.
            Front::Cargo if settings.set.is_empty() => {
                words.extend(simulated.then(|| "BENCHMARK_TARGET=simulated".into()));
                words.push(format!("BENCHMARK_SCENARIO={path} cargo test"));
                words.extend((!self.filters.is_empty()).then(|| "--".into()));
            }
            Front::Cargo | Front::Binary => {
                words.push(format!("brixbench run --scenario {path}"));
                words.extend(simulated.then(|| "--target simulated".into()));
                words.extend(settings.shown_set().iter().map(|setting| format!("--set {}", quoted(setting))));
            }
        }
        words.extend(self.exact.then(|| "--exact".into()));
        words.extend(self.filters.iter().map(|filter| quoted(filter)));
        words.join(" ")
    }
}

/// Quotes text so that a shell reads it as one word.
pub fn quoted(word: &str) -> String {
    shlex::try_quote(word).map_or_else(|_| word.into(), String::from)
}
