//! Sampling each engine's metrics during the load.

mod exporter;
mod figures;
mod page;

use std::collections::BTreeMap;

use brixbench_model::{EngineMetrics, EngineSample, EngineSeries, Metrics};
use futures::future::join_all;
use jiff::Timestamp;

pub use self::exporter::Exporter;
pub(crate) use self::exporter::Role;
pub use self::figures::{Load, Span, figures};
pub use self::page::Page;

use crate::http::TooLarge;

type Samples = Vec<(Timestamp, EngineSample)>;

/// An exporter and what it has said.
struct Watched {
    exporter: Exporter,
    /// The first page and the newest.
    pages: Option<(Page, Page)>,
    /// Why the newest try brought no page.
    missing: Option<anyhow::Error>,
    /// Why its pages are not one process's.
    contradiction: Option<String>,
    by_engine: BTreeMap<String, Samples>,
    of_frontend: Samples,
}

impl Watched {
    fn new(exporter: Exporter) -> Self {
        let (by_engine, of_frontend) = Default::default();
        Self { exporter, pages: None, missing: None, contradiction: None, by_engine, of_frontend }
    }

    async fn fetch(&mut self) {
        match self.exporter.fetch().await {
            Ok(page) => {
                let (_, newest) = self.pages.get_or_insert_with(|| (page.clone(), page.clone()));
                self.contradiction = self.contradiction.take().or_else(|| page.contradiction(newest));
                (*newest, self.missing) = (page, None);
            }
            Err(error) => self.missing = Some(error),
        }
    }

    async fn sample(&mut self) {
        self.fetch().await;
        let (Some((_, page)), None) = (&self.pages, &self.missing) else { return };
        let (at, engines) = (Timestamp::now(), page.engine_samples());
        for (engine, sample) in &engines {
            let name = match (self.exporter.name.as_str(), *engine) {
                ("", "") => "engine".into(),
                ("", engine) => engine.into(),
                (pod, engine) if engine.is_empty() || engines.len() == 1 => pod.into(),
                (pod, engine) => format!("{pod}/{engine}"),
            };
            self.by_engine.entry(name).or_default().push((at, *sample));
        }
        self.of_frontend.extend(page.frontend_sample().map(|sample| (at, sample)));
    }

    fn is_engine(&self) -> bool {
        self.pages.as_ref().is_some_and(|(first, _)| !first.engine_samples().is_empty())
    }

    /// `None` where its pages cannot be trusted.
    fn span(&self) -> Option<Span<'_>> {
        let (first, last) = self.pages.as_ref().filter(|_| self.missing.is_none() && self.contradiction.is_none())?;
        Some((first, last))
    }

    /// `None` where the count is missing or cannot be trusted.
    fn rise(&self, count: impl Fn(&Page) -> Option<f64>) -> Option<f64> {
        let (first, last) = self.span()?;
        // Some counters appear only with their first increment.
        Some(count(last)? - count(first).unwrap_or(0.0))
    }
}

/// The output tokens by the engines' own counters.
#[derive(Clone, Copy, Debug)]
pub struct Generated {
    pub tokens: f64,
    pub engines: usize,
    /// Everything that might be an engine gave its page.
    pub is_complete: bool,
    /// Each page came from a pod or a process of its own, and so not through a router.
    pub is_direct: bool,
}

pub struct Sampler {
    watched: Vec<Watched>,
    /// Something besides the known engines showed an engine's page, so it may be one itself.
    has_doubles: bool,
}

impl Sampler {
    /// Takes the first sample.
    pub async fn start(exporters: Vec<Exporter>) -> Self {
        let mut sampler = Self { watched: exporters.into_iter().map(Watched::new).collect(), has_doubles: false };
        // One slow answer must not cost an engine its counters.
        join_all(sampler.watched.iter_mut().map(Watched::fetch)).await;
        join_all(sampler.watched.iter_mut().map(Watched::sample)).await;
        // Where the engines are known, an engine's page from anything else is one of theirs, passed on.
        let surest =
            sampler.watched.iter().filter(|watched| watched.is_engine()).map(|watched| watched.exporter.role).min();
        let is_double = |watched: &mut Watched| watched.is_engine() && Some(watched.exporter.role) != surest;
        sampler.has_doubles = sampler.watched.extract_if(.., is_double).count() > 0;
        // Where no pod has a GPU, only this tells a front from the engine whose page it passes on.
        let unknown = sampler.watched.iter().filter(|it| it.exporter.role == Role::Unknown && it.is_engine());
        let mut starts: Vec<_> = unknown.filter_map(|watched| watched.pages.as_ref()?.0.started()).collect();
        starts.sort_by(f64::total_cmp);
        sampler.has_doubles |= starts.array_windows().any(|[a, b]| a == b);
        sampler
    }

    pub async fn sample(&mut self) {
        join_all(self.answering().map(Watched::sample)).await;
    }

    /// Counts from here on, so that a slow first request of the warm-up is in no mean.
    pub async fn begin_counting(&mut self) {
        join_all(self.answering().map(Watched::fetch)).await;
        self.answering().flat_map(|watched| &mut watched.pages).for_each(|(first, newest)| first.clone_from(newest));
    }

    /// Also samples those of the exporters that are new, or have not answered yet.
    pub async fn admit(&mut self, exporters: Vec<Exporter>) {
        self.watched.retain(|watched| watched.pages.is_some());
        let known = self.watched.len();
        for exporter in exporters {
            if self.watched.iter().all(|watched| watched.exporter.name != exporter.name) {
                self.watched.push(Watched::new(exporter));
            }
        }
        join_all(self.watched[known..].iter_mut().map(Watched::fetch)).await;
    }

    /// Takes the last sample. Asking twice shows a router that takes its workers in turn.
    pub async fn finish(&mut self) {
        join_all(self.answering().map(Watched::fetch)).await;
        self.sample().await;
    }

    fn answering(&mut self) -> impl Iterator<Item = &mut Watched> {
        self.watched.iter_mut().filter(|watched| watched.pages.is_some())
    }

    /// The exporters that prove nothing, each with its cause and the cure.
    pub fn warnings(&self) -> Vec<String> {
        let has_any = self.watched.iter().any(|watched| watched.pages.is_some());
        let warning = |watched: &Watched| {
            let Exporter { name, role, .. } = &watched.exporter;
            let name = if name.is_empty() { "the server" } else { name };
            if let Some(sign) = &watched.contradiction {
                return Some(format!(
                    "the metrics of {name} are left out: {sign}, so several engines answer there, or it restarted; \
                     list each engine's own page under `engine.metrics`"
                ));
            }
            let is_expected = *role == Role::Engine || watched.pages.is_some() || !has_any;
            let cause = watched.missing.as_ref().filter(|cause| is_expected || cause.is::<TooLarge>())?;
            Some(format!("there are no counters of {name}: {cause:#}; if its page is elsewhere, set `engine.metrics`"))
        };
        self.watched.iter().filter_map(warning).collect()
    }

    /// How far a counter rose over all engines; `None` where none exports it.
    pub fn rise(&self, counter: &str) -> Option<f64> {
        self.watched.iter().filter_map(|watched| watched.rise(|page| page.total(counter))).reduce(|a, b| a + b)
    }

    /// By each engine's own count, or else by its router's.
    pub fn requests_per_pod(&self) -> BTreeMap<String, u64> {
        let routed_to =
            |url: &String| self.watched.iter().find_map(|router| router.rise(|page| page.routed.get(url).copied()));
        let count = |watched: &Watched| {
            let requests = watched.rise(Page::requests).or_else(|| routed_to(watched.exporter.url.as_ref()?))?;
            Some((watched.exporter.name.clone(), requests as u64))
        };
        self.watched.iter().filter(|watched| !watched.exporter.name.is_empty()).filter_map(count).collect()
    }

    /// Empty unless every known engine's pages are sound, since some of them alone may not be typical.
    pub fn figures(&self, load: Load) -> Metrics {
        let (engines, others): (Vec<_>, Vec<_>) = self.watched.iter().partition(|watched| watched.is_engine());
        let is_silent = |watched: &&Watched| watched.exporter.role == Role::Engine && watched.pages.is_none();
        match engines.into_iter().map(Watched::span).collect::<Option<Vec<_>>>() {
            Some(engines) if engines.is_empty() || !others.iter().any(is_silent) => {
                figures(&engines, &others.into_iter().filter_map(Watched::span).collect::<Vec<_>>(), load)
            }
            _ => Metrics::default(),
        }
    }

    /// `None` unless every known engine counts them soundly.
    pub fn generated(&self) -> Option<Generated> {
        let engines: Vec<_> = self.watched.iter().filter(|watched| watched.is_engine()).collect();
        let counts = engines.iter().map(|engine| engine.rise(Page::generated_tokens));
        Some(Generated {
            tokens: counts.sum::<Option<f64>>().filter(|_| !engines.is_empty())?,
            engines: engines.len(),
            is_complete: self
                .watched
                .iter()
                .all(|watched| watched.pages.is_some() || watched.exporter.role == Role::Router),
            is_direct: !self.has_doubles
                && engines
                    .iter()
                    .all(|engine| !engine.exporter.name.is_empty() && engine.exporter.role != Role::Router),
        })
    }

    pub fn series(&self, time_zero: Timestamp, simulated: bool) -> EngineMetrics {
        let series = |name: &str, samples: &Samples| {
            let time_of = |at: Timestamp| at.duration_since(time_zero).as_secs_f64();
            let timed = samples.iter().map(|&(at, sample)| EngineSample { time_s: time_of(at), ..sample });
            EngineSeries { name: name.into(), samples: timed.collect() }
        };
        let sound = || self.watched.iter().filter(|watched| watched.contradiction.is_none());
        let mut engines: Vec<_> =
            sound().flat_map(|watched| &watched.by_engine).map(|(name, samples)| series(name, samples)).collect();
        // Beside its workers, a frontend would count each request again.
        if engines.is_empty() {
            let frontends = sound().filter(|watched| !watched.of_frontend.is_empty());
            engines.extend(frontends.map(|Watched { exporter, of_frontend, .. }| {
                series(if exporter.name.is_empty() { "frontend" } else { &exporter.name }, of_frontend)
            }));
        }
        engines.sort_by(|a, b| a.name.cmp(&b.name));
        EngineMetrics { simulated, engines }
    }
}
