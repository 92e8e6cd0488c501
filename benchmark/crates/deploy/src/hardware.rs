//! Reading the engines' GPUs and CPUs during a load. A source that is missing or unreadable never fails a run.

mod cpu;
mod exporter;
pub mod nvml;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use brixbench_model::{Gpu, GpuSample, GpuSeries, Host, Simulation, Telemetry, TimeAxis, Unit};
use futures::future::{join, join_all};
use jiff::Timestamp;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

pub(crate) use self::cpu::Cpu;
pub use self::cpu::CpuReading;
pub(crate) use self::exporter::GpuExporter;
use self::nvml::{LocalGpus, Nvml};

const TIMEOUT: Duration = Duration::from_secs(3);
/// An engine holds at least this much of each of its GPUs' memory.
const HOLDS_A_MODEL_MIB: f64 = 256.0;
/// These reads cost the engines nothing. They are frequent so that they catch the moment of an exporter's refresh.
const PERIOD: Duration = Duration::from_millis(250);
const SIMULATED_PERIOD: Duration = Duration::from_millis(50);
/// In a long load, the period grows to this share of the time so far. A day then has about 7,000 samples.
const PERIOD_SHARE: f64 = 0.001;

pub(crate) enum Source {
    Exporter(GpuExporter),
    /// The servers' names are by the process ids of their supervisors.
    Nvml {
        nvml: Box<Nvml>,
        gpus: LocalGpus,
        supervisors: BTreeMap<u32, String>,
    },
}

/// One reading of a GPU that the engines use.
struct Observation {
    gpu: Gpu,
    engines: Vec<String>,
    sample: GpuSample,
}

/// A source, and its GPUs with their readings so far.
struct Watched {
    source: Source,
    gpus: BTreeMap<String, (GpuSeries, Vec<Timestamp>)>,
}

impl Watched {
    /// A reading that fails is a gap in the series.
    async fn read(&mut self) -> Result<()> {
        let asked = Timestamp::now();
        let observations = match &mut self.source {
            Source::Exporter(exporter) => exporter.read().await?,
            Source::Nvml { nvml, gpus, supervisors } => {
                let devices = timeout(TIMEOUT, nvml.read(&Vec::from_iter(gpus.0.keys().map(String::as_str)))).await??;
                devices.into_iter().filter_map(|it| gpus.observe(it, |pid| nvml::server_of(pid, supervisors))).collect()
            }
        };
        let at = asked + Timestamp::now().duration_since(asked) / 2;
        for Observation { gpu, engines, sample } in observations {
            let (series, times) = self.gpus.entry(gpu.id.clone()).or_default();
            (series.gpu, series.engines) = (gpu, engines);
            series.samples.push(sample);
            times.push(at);
        }
        Ok(())
    }

    async fn read_until(&mut self, end: &CancellationToken, shortest: Duration) {
        let began = Instant::now();
        while !end.is_cancelled() {
            let _ = timeout(shortest.max(began.elapsed().mul_f64(PERIOD_SHARE)), end.cancelled()).await;
            let _ = self.read().await;
        }
    }
}

#[derive(Default)]
pub struct Monitor {
    is_simulated: bool,
    watched: Vec<Watched>,
    cpus: Vec<(Cpu, CpuReading)>,
    hosts: Vec<Host>,
}

impl Monitor {
    /// Takes the first readings. Also says why each source that was dropped could not be read.
    pub(crate) async fn start(sources: Vec<Source>, cpus: Vec<Cpu>, is_simulated: bool) -> (Self, Vec<anyhow::Error>) {
        let first = async |source| {
            let mut watched = Watched { source, gpus: BTreeMap::new() };
            // One slow answer must not cost a load its energy.
            if watched.read().await.is_err() {
                watched.read().await?;
            }
            Ok(watched)
        };
        let (sources, readings) =
            join(join_all(sources.into_iter().map(&first)), join_all(cpus.iter().map(Cpu::read))).await;
        let cpus = cpus.into_iter().zip(readings).filter(|(_, reading)| !reading.0.is_empty()).collect();
        let (mut monitor, mut errors) = (Self { is_simulated, cpus, ..Self::default() }, Vec::new());
        for source in sources {
            source.map(|watched| monitor.watched.push(watched)).unwrap_or_else(|error| errors.push(error));
        }
        (monitor, errors)
    }

    pub(crate) fn without_gpus(self) -> Self {
        Self { watched: Vec::new(), ..self }
    }

    /// Reads the hardware until the load ends, and once more after it.
    pub async fn during<T>(&mut self, load: impl Future<Output = T>) -> T {
        let (end, period) = (CancellationToken::new(), if self.is_simulated { SIMULATED_PERIOD } else { PERIOD });
        let load = async {
            let _ends_the_readings = end.drop_guard_ref();
            load.await
        };
        let (outcome, _) = join(load, join_all(self.watched.iter_mut().map(|it| it.read_until(&end, period)))).await;
        let host = async |(cpu, first): &(Cpu, CpuReading)| cpu.read().await.since(first, cpu.name());
        self.hosts = join_all(self.cpus.iter().map(&host)).await;
        outcome
    }

    /// There is none where nothing could be read.
    pub fn telemetry(self, axis: TimeAxis) -> Option<Telemetry> {
        let speedup = Simulation::speedup_of(axis.simulation);
        let mut gpus = BTreeMap::new();
        for (id, (mut series, times)) in self.watched.into_iter().flat_map(|watched| watched.gpus) {
            for (sample, at) in series.samples.iter_mut().zip(times) {
                sample.time_s = axis.seconds(at);
                sample.energy_j = sample.energy_j.map(|joules| Unit::Joules.to_model_time(joules, speedup));
            }
            // Two exporters on one node show the same GPUs.
            gpus.entry(id).or_insert(series);
        }
        let telemetry =
            Telemetry { simulated: self.is_simulated, gpus: gpus.into_values().collect(), hosts: self.hosts };
        (!telemetry.gpus.is_empty() || !telemetry.hosts.is_empty()).then_some(telemetry)
    }
}
