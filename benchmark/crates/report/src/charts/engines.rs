//! What the engines said about themselves, on the time axis of the timeslices.

use brixbench_model::{EngineSample, EngineSeries};

use super::over_time::{Merge, Timeline};
use crate::chart::Chart;
use crate::chart::lines::Panel;
use crate::run::{Case, Run};
use crate::span::Span;

/// An engine has gone once it has missed about this many samples.
const MISSED_SAMPLES: f64 = 3.0;

/// The engines' samples at one time.
struct Moment<'a> {
    time_s: f64,
    samples: Vec<&'a EngineSample>,
}

impl Moment<'_> {
    fn fold(&self, value: fn(&EngineSample) -> Option<f64>, combine: fn(f64, f64) -> f64) -> Option<f64> {
        self.samples.iter().filter_map(|sample| value(sample)).reduce(combine)
    }

    fn sum(&self, value: fn(&EngineSample) -> Option<f64>) -> Option<f64> {
        self.fold(value, |a, b| a + b)
    }

    fn hit_percent_since(&self, earlier: &Self) -> Option<f64> {
        let rise = |counter: fn(&EngineSample) -> Option<f64>| Some(self.sum(counter)? - earlier.sum(counter)?);
        let (hits, queries) = (rise(|sample| sample.prefix_cache_hits)?, rise(|sample| sample.prefix_cache_queries)?);
        // Counters fall when an engine restarts.
        (queries > 0.0 && (0.0..=queries).contains(&hits)).then(|| hits / queries * 100.0)
    }
}

/// Engines are not sampled at quite the same times, so each gives its nearest sample.
fn moments(case: &Case) -> Vec<Moment<'_>> {
    let engines = case.engine_metrics.as_ref().map_or(&[][..], |metrics| &metrics.engines);
    let most_sampled = engines.iter().max_by_key(|engine| engine.samples.len());
    let times = most_sampled.into_iter().flat_map(|engine| &engine.samples).map(|sample| sample.time_s);
    let mean_gap_s = Span::of(times.clone()).map_or(0.0, |span| (span.high - span.low) / times.clone().count() as f64);
    let gone_s = MISSED_SAMPLES * mean_gap_s.max(1.0);
    let samples_at = |time_s| engines.iter().filter_map(|engine| nearest(engine, time_s, gone_s)).collect();
    times.map(|time_s| Moment { time_s, samples: samples_at(time_s) }).collect()
}

fn nearest(engine: &EngineSeries, time_s: f64, gone_s: f64) -> Option<&EngineSample> {
    let next = engine.samples.partition_point(|sample| sample.time_s < time_s);
    let neighbours = engine.samples.iter().skip(next.saturating_sub(1)).take(2);
    // One that has not come yet, or has left, adds nothing.
    let is_near = |sample: &&EngineSample| (sample.time_s - time_s).abs() <= gone_s;
    neighbours.filter(is_near).min_by(|a, b| (a.time_s - time_s).abs().total_cmp(&(b.time_s - time_s).abs()))
}

pub fn chart(run: &Run) -> Option<Chart> {
    let timeline = Timeline::new(run);
    let panel = |title, unit, merge, value: fn(&Moment, &Moment) -> Option<f64>| {
        timeline.panel(title, unit, merge, |case| {
            let moments = moments(case);
            let with_earlier = moments.iter().zip(moments.first().into_iter().chain(&moments));
            let measured = with_earlier.filter(|(now, _)| now.time_s >= 0.0);
            measured.map(|(now, earlier)| (now.time_s, value(now, earlier))).collect()
        })
    };
    let mut panels = vec![
        panel("Waiting, all engines", "requests", Merge::Worst, |now, _| now.sum(|sample| sample.waiting)),
        panel("Running, all engines", "requests", Merge::Mean, |now, _| now.sum(|sample| sample.running)),
        panel("KV cache in use, fullest engine", "%", Merge::Worst, |now, _| {
            Some(now.fold(|sample| sample.kv_cache_usage, f64::max)? * 100.0)
        }),
        panel("Prefix-cache hits", "% of prompt tokens", Merge::Mean, |now, earlier| now.hit_percent_since(earlier)),
    ];
    if !panels.iter().any(Panel::has_values) {
        return None;
    }
    panels.insert(0, timeline.tail_ttft());
    timeline.chart("The engines' side", "Sampled from /metrics, under the client's TTFT.", panels)
}
