//! Sampling each engine's metrics during the load.

mod exporter;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use brixbench_model::{EngineMetrics, EngineSample, EngineSeries, LeftBehind, Reading, ServerRole, TimeAxis};
use brixbench_store::redact;
use futures::future::join_all;
use jiff::Timestamp;

pub use self::exporter::Exporter;
use crate::http::TooLarge;

/// An engine may make its page on the loop that makes its tokens, so it is asked for at most this share of the time.
const MOST_FETCH_SHARE: f64 = 0.005;

type Samples = Vec<(Timestamp, EngineSample)>;

/// An exporter and what it has said.
struct Watched {
    exporter: Exporter,
    reading: Reading,
    by_engine: BTreeMap<String, Samples>,
    of_frontend: Samples,
}

impl Watched {
    fn new(exporter: Exporter) -> Self {
        let (name, role, url) = (redact::scrub(&exporter.name), exporter.role, exporter.url.clone());
        let reading = Reading { name, role, url, pages: None, missing: None, is_too_large: false, contradiction: None };
        Self { exporter, reading, by_engine: BTreeMap::new(), of_frontend: Vec::new() }
    }

    async fn fetch(&mut self) {
        let Reading { pages, missing, is_too_large, contradiction, .. } = &mut self.reading;
        match self.exporter.fetch().await {
            Ok(page) => {
                let (_, newest) = pages.get_or_insert_with(|| (page.clone(), page.clone()));
                *contradiction = contradiction.take().or_else(|| page.contradiction(newest));
                (*newest, *missing) = (page, None);
            }
            Err(error) => {
                (*missing, *is_too_large) = (Some(redact::scrub(&format!("{error:#}"))), error.is::<TooLarge>())
            }
        }
    }

    async fn sample(&mut self) {
        self.fetch().await;
        let (Some((_, page)), None) = (&self.reading.pages, &self.reading.missing) else { return };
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
}

pub struct Sampler {
    watched: Vec<Watched>,
    /// Something besides the known engines showed an engine's page, so it may be one itself.
    pub has_doubles: bool,
    load_began: Instant,
    /// This adds up the slowest answer of each sample since then.
    fetching: Duration,
}

impl Sampler {
    /// Takes the first sample.
    pub async fn start(exporters: Vec<Exporter>) -> Self {
        let mut sampler = Self {
            watched: exporters.into_iter().map(Watched::new).collect(),
            has_doubles: false,
            load_began: Instant::now(),
            fetching: Duration::ZERO,
        };
        // One slow answer must not cost an engine its counters.
        join_all(sampler.watched.iter_mut().map(Watched::fetch)).await;
        join_all(sampler.watched.iter_mut().map(Watched::sample)).await;
        sampler.watched.retain(|watched| !watched.exporter.is_follower || watched.reading.is_engine());
        // Where the engines are known, an engine's page from anything else is one of theirs, passed on.
        let surest = sampler.engines().map(|watched| watched.exporter.role).min();
        let is_double = |watched: &mut Watched| watched.reading.is_engine() && Some(watched.exporter.role) != surest;
        sampler.has_doubles = sampler.watched.extract_if(.., is_double).count() > 0;
        // Where no pod has a GPU, only this tells a front from the engine whose page it passes on.
        let unknown = sampler.engines().filter(|watched| watched.exporter.role == ServerRole::Unknown);
        let mut starts: Vec<_> = unknown.filter_map(|watched| watched.reading.pages.as_ref()?.0.started()).collect();
        starts.sort_by(f64::total_cmp);
        sampler.has_doubles |= starts.array_windows().any(|[a, b]| a == b);
        sampler
    }

    pub async fn sample(&mut self) {
        join_all(self.answering().map(Watched::sample)).await;
        self.fetching += self.slowest_fetch();
    }

    /// Tells whether one more sample keeps the engines' time on their pages within its share.
    pub fn can_afford_a_sample(&self) -> bool {
        self.fetching + self.slowest_fetch() <= self.load_began.elapsed().mul_f64(MOST_FETCH_SHARE)
    }

    pub fn fetch_share(&self) -> Option<f64> {
        let has_pages = self.watched.iter().any(|watched| watched.reading.pages.is_some());
        has_pages.then(|| self.fetching.div_duration_f64(self.load_began.elapsed()))
    }

    fn slowest_fetch(&self) -> Duration {
        let answering = self.watched.iter().filter(|watched| watched.reading.pages.is_some());
        answering.map(|watched| watched.exporter.fetch_time).max().unwrap_or_default()
    }

    /// Counts from here on, so that a slow first request of the warm-up is in no mean.
    pub async fn begin_counting(&mut self) {
        join_all(self.answering().map(Watched::fetch)).await;
        self.answering()
            .flat_map(|watched| &mut watched.reading.pages)
            .for_each(|(first, newest)| first.clone_from(newest));
        (self.load_began, self.fetching) = (Instant::now(), Duration::ZERO);
    }

    /// Also samples those of the exporters that are new, or have not answered yet.
    pub async fn admit(&mut self, exporters: Vec<Exporter>) {
        self.watched.retain(|watched| watched.reading.pages.is_some());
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

    /// Reads the pages until the engines hold no more than before the load, or until `patience` is over.
    pub async fn until_idle(&mut self, patience: Duration) {
        let began = Instant::now();
        while began.elapsed() < patience && LeftBehind::on(&self.readings()).is_some() {
            tokio::time::sleep(patience / 100).await;
            join_all(self.answering().map(Watched::fetch)).await;
        }
    }

    fn engines(&self) -> impl Iterator<Item = &Watched> {
        self.watched.iter().filter(|watched| watched.reading.is_engine())
    }

    fn answering(&mut self) -> impl Iterator<Item = &mut Watched> {
        self.watched.iter_mut().filter(|watched| watched.reading.pages.is_some())
    }

    pub fn readings(&self) -> Vec<Reading> {
        self.watched.iter().map(|watched| watched.reading.clone()).collect()
    }

    pub fn series(&self, axis: TimeAxis) -> EngineMetrics {
        let series = |name: &str, samples: &Samples| {
            let timed = samples.iter().map(|&(at, sample)| EngineSample { time_s: axis.seconds(at), ..sample });
            EngineSeries { name: name.into(), samples: timed.collect() }
        };
        let sound = || self.watched.iter().filter(|watched| watched.reading.contradiction.is_none());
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
        EngineMetrics { simulated: axis.simulation.is_some(), engines }
    }
}
