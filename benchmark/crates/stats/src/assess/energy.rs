//! Energy, from the GPUs' counters and the tokens of the same span of time.

use brixbench_model::{GpuSample, GpuSeries, Metric, NoEnergy, RequestPhase, Stage};

use crate::analysis::Analysis;
use crate::columns::seconds;
use crate::spread::median;
use crate::timeslices::arrivals;

/// A counter is live if it has a new value at this share of the readings.
const LIVE_SHARE: f64 = 0.8;
/// A live counter is interpolated at an end of the load if its two readings there are within this share of the load.
const WIDEST_INTERPOLATION: f64 = 0.2;
/// A counter that is not live changed at some time between two readings. That doubt may be this share of the span.
const MOST_DOUBT: f64 = 0.05;
/// A counter is stuck if it keeps its value for this many times its usual period.
const STUCK_PERIODS: f64 = 3.0;

/// What one GPU used between two times of the load.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Consumption {
    pub start_s: f64,
    pub end_s: f64,
    pub joules: f64,
}

/// The counter took this value at about this time.
#[derive(Clone, Copy)]
struct Change {
    time_s: f64,
    doubt_s: f64,
    joules: f64,
}

impl Consumption {
    /// Covers the whole load where the counter is live, and otherwise the time from its first to its last change.
    pub fn of(samples: &[GpuSample], duration_s: f64) -> Result<Self, NoEnergy> {
        let readings: Vec<_> = samples.iter().filter_map(|it| Some((it.time_s, it.energy_j?))).collect();
        let steps = || readings.array_windows().map(|[earlier, later]| (*earlier, *later));
        if steps().any(|(earlier, later)| later.1 < earlier.1 && later.0 > 0.0 && earlier.0 < duration_s) {
            return Err(NoEnergy::Reset);
        }
        let rises = || steps().filter(|(earlier, later)| later.1 != earlier.1);
        let is_live = rises().count() as f64 >= LIVE_SHARE * steps().count() as f64;
        let change = |((earlier_s, _), (later_s, joules)): ((f64, f64), (f64, f64))| {
            let doubt_s = if is_live { 0.0 } else { (later_s - earlier_s) / 2.0 };
            Change { time_s: later_s - doubt_s, doubt_s, joules }
        };
        let first = readings.first().filter(|_| is_live).map(|reading| change((*reading, *reading)));
        let changes: Vec<_> = first.into_iter().chain(rises().map(change)).collect();

        let periods: Vec<_> = changes.array_windows().map(|[earlier, later]| later.time_s - earlier.time_s).collect();
        let pauses = readings
            .chunk_by(|a, b| a.1 == b.1)
            .map(|same| same[same.len() - 1].0.min(duration_s) - same[0].0.max(0.0));
        if !periods.is_empty() && pauses.fold(0.0, f64::max) > STUCK_PERIODS * median(&periods) {
            return Err(NoEnergy::Stuck);
        }

        let at = |time_s: f64| {
            let [earlier, later] = changes.array_windows().find(|[_, later]| later.time_s >= time_s)?;
            let gap_s = later.time_s - earlier.time_s;
            let joules = earlier.joules + (later.joules - earlier.joules) * (time_s - earlier.time_s) / gap_s;
            let is_sound = is_live && earlier.time_s <= time_s && gap_s <= WIDEST_INTERPOLATION * duration_s;
            is_sound.then_some(Change { time_s, doubt_s: 0.0, joules })
        };
        let within = || changes.iter().copied().filter(|change| (0.0..=duration_s).contains(&change.time_s));
        let (start, end) =
            at(0.0).or(within().next()).zip(at(duration_s).or(within().next_back())).ok_or(NoEnergy::TooCoarse)?;
        let span_s = end.time_s - start.time_s;
        // The few readings of a very short load could all lie in one part of it.
        let is_enough = if is_live { span_s >= duration_s / 2.0 && within().count() >= 4 } else { span_s > 0.0 };
        if !is_enough || start.doubt_s + end.doubt_s > MOST_DOUBT * span_s {
            return Err(NoEnergy::TooCoarse);
        }
        Ok(Self { start_s: start.time_s, end_s: end.time_s, joules: end.joules - start.joules })
    }

    fn watts(self) -> f64 {
        self.joules / (self.end_s - self.start_s)
    }
}

/// One GPU's part of the energy figures. Exporters refresh at different times, so each GPU has a span of its own.
struct Part {
    stage: Option<Stage>,
    used: Consumption,
    input_tokens: f64,
    output_tokens: f64,
}

/// `stage_of` tells whether an engine only prefills or only decodes.
pub fn metrics(
    gpus: &[GpuSeries],
    analysis: &Analysis,
    stage_of: impl Fn(&str) -> Option<Stage>,
) -> Result<Vec<(Metric, f64)>, NoEnergy> {
    // The samples' times count from the first request, and `duration` from the start of the schedule.
    let (first_ns, end_ns) = analysis.columns.measured_span();
    let sending_s = seconds(end_ns - first_ns);
    let duration_s = analysis.metrics.number(Metric::Duration).unwrap_or(sending_s);
    let moved = |sample: &GpuSample| GpuSample { time_s: sample.time_s + duration_s - sending_s, ..*sample };
    let mut parts = Vec::<Part>::new();
    for gpu in gpus {
        let used = Consumption::of(&Vec::from_iter(gpu.samples.iter().map(moved)), duration_s)?;
        let span = |used: Consumption| (used.start_s, used.end_s);
        let (input_tokens, output_tokens) = match parts.iter().find(|part| span(part.used) == span(used)) {
            Some(part) => (part.input_tokens, part.output_tokens),
            None => tokens_within(analysis, used, duration_s),
        };
        let stage = gpu.engines.iter().map(|engine| stage_of(engine)).reduce(|a, b| a.filter(|_| a == b)).flatten();
        parts.push(Part { stage, used, input_tokens, output_tokens });
    }

    let of_stage = |stage: Option<Stage>| parts.iter().filter(move |part| stage.is_none() || part.stage == stage);
    let count = |stage| of_stage(stage).count() as f64;
    let watts = |stage| of_stage(stage).map(|part| part.used.watts()).sum::<f64>();
    let per = |stage, tokens: fn(&Part) -> f64| of_stage(stage).map(|part| part.used.joules / tokens(part)).sum();
    let coverage = parts.iter().map(|part| (part.used.end_s - part.used.start_s) / duration_s).fold(1.0, f64::min);
    let mut metrics = vec![
        (Metric::TotalGpuEnergyJ, watts(None) * duration_s),
        (Metric::AvgPowerW, watts(None) / count(None)),
        (Metric::AvgTotalGpuPowerW, watts(None)),
        (Metric::JoulesPerOutputToken, per(None, |part| part.output_tokens)),
        (Metric::JoulesPerTotalToken, per(None, |part| part.input_tokens + part.output_tokens)),
        (Metric::EnergyCoverage, coverage),
    ];
    let (prefill, decode) = (Some(Stage::Prefill), Some(Stage::Decode));
    if count(prefill) > 0.0 && count(decode) > 0.0 && count(prefill) + count(decode) == count(None) {
        metrics.extend([
            (Metric::PrefillGpuEnergyJ, watts(prefill) * duration_s),
            (Metric::DecodeGpuEnergyJ, watts(decode) * duration_s),
            (Metric::PrefillAvgPowerW, watts(prefill) / count(prefill)),
            (Metric::DecodeAvgPowerW, watts(decode) / count(decode)),
            (Metric::PrefillJoulesPerInputToken, per(prefill, |part| part.input_tokens)),
            (Metric::DecodeJoulesPerOutputToken, per(decode, |part| part.output_tokens)),
        ]);
    }
    // A span without tokens has no energy for each.
    metrics.retain(|(_, value)| value.is_finite());
    Ok(metrics)
}

/// Gives the input and output tokens of the successes. A prompt counts when its first token arrives.
fn tokens_within(analysis: &Analysis, used: Consumption, duration_s: f64) -> (f64, f64) {
    let columns = &analysis.columns;
    let (_, end_ns) = columns.measured_span();
    let [start, end] = [used.start_s, used.end_s].map(|time_s| end_ns - ((duration_s - time_s) * 1e9).round() as i64);
    let successes = columns.successes(&columns.rows(Some(RequestPhase::Measured)));
    let prefilled = successes.iter().filter(|&&row| (start..=end).contains(&columns.first_token_ns[row]));
    let input: u64 = prefilled.map(|&row| u64::from(columns.details[row].input_tokens)).sum();
    (input as f64, arrivals(columns, &successes, &[start, end + 1], end_ns)[0].tokens as f64)
}
