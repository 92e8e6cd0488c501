//! What the readings of the GPUs and hosts say about a load.

use brixbench_model::{
    Evidence, Findings, GpuSample, GpuSeries, GpuTrouble, Hardware, Host, Metric, Metrics, NoEnergy, Telemetry, Warning,
};

use super::counters::Counters;
use super::energy;
use crate::analysis::Analysis;
use crate::spread::mean;

/// NVML's reasons for a lowered clock: a thermal slowdown by software or by hardware.
const THERMAL: u64 = 0x20 | 0x40;
/// These are a slowdown by hardware and the power brake. The first is set along with a thermal one.
const BY_HARDWARE: u64 = 0x8 | 0x80;
/// Throttling for less of the load than this is no finding.
const LEAST_THROTTLING: f64 = 0.01;

/// Adds the metrics and findings of the hardware, and gives what it was.
pub fn add(
    evidence: &Evidence,
    analysis: Option<&Analysis>,
    metrics: &mut Metrics,
    findings: &mut Findings,
) -> Hardware {
    let Some(Telemetry { simulated, gpus, hosts }) = &evidence.hardware else { return Hardware::default() };
    let worst = |share: fn(&Host) -> Option<f64>| hosts.iter().filter_map(share).reduce(f64::max);
    let mut found = vec![
        (Metric::CpuThrottledShare, worst(|host| host.throttled_share)),
        (Metric::CpuStealShare, worst(|host| host.steal_share)),
    ];

    let (expected, seen) = (evidence.gpus, gpus.len() as u32);
    let slices = gpus.iter().map(|gpu| gpu.engines.len().max(1) as u32).sum();
    let other_count =
        (![0, seen, slices].contains(&expected)).then_some(NoEnergy::OtherCount { expected, found: seen });
    // Where there are too many, nothing tells which of them are the engines'.
    let own = if other_count.is_some() && seen > expected { &[][..] } else { gpus };

    if let Some(analysis) = analysis.filter(|_| seen > 0 && evidence.interruption.is_none()) {
        let duration_s = analysis.timeslices.overall.end_s;
        let during: Vec<_> = own.iter().map(|gpu| During::of(gpu, duration_s)).collect();
        let troubles = troubles(&during);
        let utilization: Option<Vec<_>> = during.iter().map(|gpu| gpu.mean(|it| it.utilization_pct)).collect();
        found.push((Metric::AvgUtilPct, utilization.filter(|all| !all.is_empty()).map(|all| mean(&all))));
        found.push((Metric::GpuThrottledShare, during.iter().filter_map(During::throttled).reduce(f64::max)));

        let has_other_user = troubles.iter().any(|trouble| matches!(trouble, GpuTrouble::OtherUser { .. }));
        let has_other_load = |it: &Warning| matches!(it, Warning::TokensDisagree(it) if it.engines > it.client);
        let shared = (has_other_user || findings.warnings.iter().any(has_other_load)).then_some(NoEnergy::Shared);
        let stage_of = |engine: &str| Counters(evidence.engines.as_ref()?).stage_of(engine);
        // Engines that come and go change the set of GPUs.
        if evidence.replicas.is_none() && gpus.iter().all(|gpu| gpu.samples.iter().any(|it| it.energy_j.is_some())) {
            match other_count.or(shared).map_or_else(|| energy::metrics(gpus, analysis, stage_of), Err) {
                Ok(energy) => found.extend(energy.into_iter().map(|(metric, value)| (metric, Some(value)))),
                // A simulated load may be over between two readings.
                Err(_) if *simulated => {}
                Err(cause) => findings.warnings.push(Warning::NoEnergy(cause)),
            }
        }
        findings.warnings.extend(troubles.into_iter().map(Warning::Gpu));
    }
    found
        .into_iter()
        .filter_map(|(metric, value)| Some((metric, value?)))
        .for_each(|(it, value)| metrics.set(it, value));
    if *simulated { Hardware::default() } else { Hardware::of(own, hosts) }
}

/// Gives each kind of trouble once, for the GPU that had the most of it.
fn troubles(gpus: &[During]) -> Vec<GpuTrouble> {
    let worst = |share: &dyn Fn(&During) -> Option<f64>| gpus.iter().filter_map(share).reduce(f64::max);
    let is_much = |share: &f64| *share >= LEAST_THROTTLING;
    let is_by_hardware = |events: u64| events & BY_HARDWARE != 0 && events & THERMAL == 0;
    let troubles = [
        worst(&|gpu| gpu.thermal()).filter(is_much).map(|share| GpuTrouble::ThermalThrottling { share }),
        worst(&|gpu| gpu.share(|it| it.clock_events.map(is_by_hardware)))
            .filter(is_much)
            .map(|share| GpuTrouble::HardwareThrottling { share }),
        gpus.iter().find_map(During::new_xid).map(|code| GpuTrouble::XidError { code }),
        worst(&|gpu| gpu.share(|it| Some(it.other_users? > 0)))
            .filter(|share| *share > 0.0)
            .map(|share| GpuTrouble::OtherUser { share }),
    ];
    troubles.into_iter().flatten().collect()
}

/// One GPU's samples from the last one before the load to the first one after it.
struct During<'a> {
    samples: &'a [GpuSample],
    duration_s: f64,
}

impl<'a> During<'a> {
    fn of(GpuSeries { samples, .. }: &'a GpuSeries, duration_s: f64) -> Self {
        let first = samples.partition_point(|sample| sample.time_s <= 0.0).saturating_sub(1);
        let end = samples.len().min(samples.partition_point(|sample| sample.time_s < duration_s) + 1);
        Self { samples: samples.get(first..end).unwrap_or_default(), duration_s }
    }

    /// A sample stands for the time since the one before it.
    fn mean(&self, value: impl Fn(&GpuSample) -> Option<f64>) -> Option<f64> {
        let weighted = self.samples.array_windows().filter_map(|[earlier, later]| {
            let seconds = later.time_s.min(self.duration_s) - earlier.time_s.max(0.0);
            Some((seconds * value(later)?, seconds))
        });
        let (sum, seconds) = weighted.reduce(|a, b| (a.0 + b.0, a.1 + b.1))?;
        (seconds > 0.0).then(|| sum / seconds)
    }

    fn share(&self, holds: impl Fn(&GpuSample) -> Option<bool>) -> Option<f64> {
        self.mean(|sample| holds(sample).map(f64::from))
    }

    fn thermal(&self) -> Option<f64> {
        self.share(|it| Some(it.clock_events? & THERMAL != 0)).or_else(|| self.hot_cycle_share())
    }

    fn throttled(&self) -> Option<f64> {
        self.share(|it| Some(it.clock_events? & (THERMAL | BY_HARDWARE) != 0)).or_else(|| self.hot_cycle_share())
    }

    fn hot_cycle_share(&self) -> Option<f64> {
        let (first, last) = (self.samples.first()?, self.samples.last()?);
        let cycles = Some(last.cycles? - first.cycles?).filter(|cycles| *cycles > 0.0)?;
        Some(((last.hot_cycles? - first.hot_cycles?) / cycles).clamp(0.0, 1.0))
    }

    /// An exporter goes on showing the code of an error from long ago.
    fn new_xid(&self) -> Option<u32> {
        let before = self.samples.first()?.last_xid;
        self.samples.iter().filter_map(|sample| sample.last_xid).find(|code| *code != 0 && Some(*code) != before)
    }
}
