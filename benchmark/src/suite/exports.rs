//! Where results go besides the run's folder. None of it can lose what is stored there.

use std::path::Path;

use anyhow::{Context, Result};
use brixbench_deploy::Reporter;
use brixbench_model::{CaseResult, Phase, Warning};
use brixbench_report::pushgateway::Pushgateway;
use brixbench_scenario::settings::Settings;

use super::store::Store;
use crate::console::Console;
use crate::log::Log;
use crate::stop::{Reason, Stop};

pub struct Exports {
    pushgateway: Option<Pushgateway>,
    publishing: Option<brixbench_publish::Settings>,
}

impl Exports {
    /// Checks the settings, so that a slip shows before the GPU hours and not after them.
    pub fn new(settings: &Settings) -> Result<Self> {
        let pushgateway = settings.pushgateway_url.as_ref().map(|url| Pushgateway::new(url, &settings.pushgateway_job));
        let mut publishing = None;
        if settings.publish {
            let store = publishing.insert(brixbench_publish::Settings::from_env(|name| std::env::var(name).ok())?);
            (store.strict, store.timezone) = (settings.publish_strict, settings.timezone.clone());
        }
        Ok(Self { pushgateway: pushgateway.transpose().context("BENCHMARK_PUSHGATEWAY_URL")?, publishing })
    }

    pub fn publishes_to(&self, store: &str) -> bool {
        self.publishing.as_ref().is_some_and(|settings| settings.is_store(store))
    }

    pub async fn push(&self, scenario: &str, result: &CaseResult, log: &Log) {
        let Some(pushgateway) = &self.pushgateway else { return };
        log.phase(Phase::Push);
        if let Err(error) = pushgateway.push(scenario, result).await {
            log.warn(Warning::Export(format!("{error:#}")));
        }
    }

    /// Draws the report, and hands the run on. Each step is tried, whatever became of the others.
    pub async fn finish(&self, store: &Store, console: &Console, stop: &Stop) -> Vec<anyhow::Error> {
        let report =
            brixbench_report::render(store.path()).map(|path| console.say(&format!("Report:  {}", path.display())));
        let summary_file = std::env::var_os("GITHUB_STEP_SUMMARY").filter(|file| !file.is_empty());
        let summary =
            summary_file.map_or(Ok(()), |file| brixbench_report::append_step_summary(store.path(), Path::new(&file)));
        let published = self.publish(store, console, stop).await;
        [report, summary, published].into_iter().filter_map(Result::err).collect()
    }

    async fn publish(&self, store: &Store, console: &Console, stop: &Stop) -> Result<()> {
        let Some(settings) = &self.publishing else { return Ok(()) };
        if store.summary().simulated && !settings.publishes_simulated {
            console.say("Not published: the run is simulated, and BENCHMARK_PUBLISH_SIMULATED is not set");
        } else if let Some(Reason::Signal(_)) = stop.reason() {
            console.say("Not published: the run was interrupted; `brixbench publish` can still do it");
        } else {
            match crate::shareable::publish(store.path(), settings).await {
                Ok(published) => {
                    for warning in &published.warnings {
                        console.say(&format!("warning: {warning}"));
                    }
                    console.say(&format!("Published: {}", published.uri));
                }
                Err(error) if settings.strict => return Err(error),
                Err(error) => console.say(&format!("warning: {error:#}")),
            }
        }
        Ok(())
    }
}
