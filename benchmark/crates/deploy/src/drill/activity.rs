//! How much of the load each replica has served, by its own metrics.

use std::collections::BTreeMap;

use anyhow::Result;
use brixbench_model::{LoadJob, Page};
use brixbench_scenario::process::Processes;
use futures::future::join_all;
use parking_lot::Mutex;

use crate::Deployment;
use crate::metrics::Exporter;

/// Activities are ordered from the idlest to the busiest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Activity {
    in_flight: u64,
    /// This counts tokens, or requests where the engine counts no tokens.
    work: u64,
}

impl Activity {
    pub fn has_served(self) -> bool {
        self.in_flight > 0 || self.work > 0
    }
}

pub struct Activities<'a> {
    deployment: &'a Deployment,
    job: LoadJob,
    /// The simulator has all its engines on one page.
    is_simulated: bool,
    at_start: Mutex<BTreeMap<String, Page>>,
}

impl<'a> Activities<'a> {
    pub fn new(deployment: &'a Deployment, job: LoadJob, is_simulated: bool) -> Self {
        Self { deployment, job, is_simulated, at_start: Mutex::default() }
    }

    pub async fn note_start(&self) -> Result<()> {
        let pages = self.pages(|_| true).await?;
        *self.at_start.lock() = pages;
        Ok(())
    }

    pub async fn since_start(&self) -> Result<BTreeMap<String, Activity>> {
        let (pages, at_start) = (self.pages(|_| true).await?, self.at_start.lock());
        let activity = |(name, page): (String, Page)| {
            let samples = page.engine_samples().into_iter().map(|(_, sample)| sample);
            let in_flight: f64 = samples.flat_map(|sample| [sample.running, sample.waiting]).flatten().sum();
            // A replica that was started again counts from 0.
            let earlier = at_start.get(&name).filter(|earlier| page.contradiction(earlier).is_none()).and_then(work);
            Some((name, Activity { in_flight: in_flight as u64, work: (work(&page)? - earlier.unwrap_or(0.0)) as u64 }))
        };
        Ok(pages.into_iter().filter_map(activity).collect())
    }

    /// Gives those of these new replicas that have completed a request.
    pub async fn having_completed(&self, names: &[String]) -> Result<Vec<String>> {
        let pages = self.pages(|name| names.iter().any(|wanted| wanted == name)).await?;
        let has_completed = |page: &Page| page.requests().or_else(|| page.generated_tokens()) > Some(0.0);
        Ok(pages.into_iter().filter(|(_, page)| has_completed(page)).map(|(name, _)| name).collect())
    }

    async fn pages(&self, is_wanted: impl Fn(&str) -> bool) -> Result<BTreeMap<String, Page>> {
        let name =
            |exporter: &Exporter| if exporter.name.is_empty() { Processes::LONE.into() } else { exporter.name.clone() };
        let mut exporters = self.deployment.metrics_sources(&self.job, &[]).await?;
        exporters.retain(|exporter| self.is_simulated || is_wanted(&name(exporter)));
        let fetched = join_all(exporters.iter_mut().map(Exporter::fetch)).await;
        let mut pages = BTreeMap::new();
        for (exporter, page) in
            exporters.iter().zip(fetched).filter_map(|(exporter, page)| Some((exporter, page.ok()?)))
        {
            if self.is_simulated {
                let engines = page.engines.keys().filter(|engine| is_wanted(engine));
                pages.extend(engines.map(|engine| (engine.clone(), page.of_engines(|other| other == engine))));
            } else {
                pages.insert(name(exporter), page);
            }
        }
        Ok(pages)
    }
}

fn work(page: &Page) -> Option<f64> {
    page.generated_tokens().or_else(|| page.requests())
}
