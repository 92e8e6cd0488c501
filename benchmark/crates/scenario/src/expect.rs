//! `expect:` and `capacity:`.

use anyhow::Result;
use brixbench_model::{Arrivals, Class, Dataset, Metric, split_class, text};
use regex::Regex;

use crate::format::{CapacityKeys, ExpectKeys};
use crate::plan::{Bound, Capacity, Expectations, Searched, Serving};
use crate::workload::{ANY_CLASS, Workload, check_log};
use crate::yaml::Spot;

pub fn read(keys: Option<&ExpectKeys>, spot: &Spot, serving: &Serving, workload: &Workload) -> Result<Expectations> {
    let Some(keys) = keys else { return Ok(Expectations::default()) };
    let mut expect = Expectations { counters: keys.counters.clone(), ..Default::default() };
    for (name, bound) in &keys.metrics {
        let spot = spot.key("metrics").key(name);
        let metric = known_metric(&spot, name, &workload.reported_classes())?;
        match (bound.min, bound.max) {
            (None, None) => return Err(spot.error("give `min`, `max` or both")),
            (Some(min), Some(max)) if min > max => return Err(spot.error("`min` is over `max`")),
            (min, max) => expect.bounds.push(Bound { metric, min, max }),
        }
    }
    for (pattern, spot) in keys.logs.iter().zip(spot.key("logs").items()) {
        if matches!(serving, Serving::Endpoint(_)) {
            return Err(spot.error("the log of an endpoint cannot be read"));
        }
        expect.logs.push(regex(&spot, pattern)?);
    }
    for (name, pattern) in &keys.headers {
        let pattern = regex(&spot.key("headers").key(name), pattern.as_deref().unwrap_or(""))?;
        expect.headers.push((name.to_lowercase(), pattern));
    }
    Ok(expect)
}

pub fn capacity(keys: &CapacityKeys, spot: &Spot, expect: &Expectations, workload: &Workload) -> Result<Capacity> {
    let concurrencies = [keys.min_concurrency, keys.max_concurrency].map(|count| count.map(f64::from));
    let counts = [keys.fewest.as_ref().map(|_| keys.min.unwrap_or(1)), keys.max].map(|count| count.map(f64::from));
    let ends = [[keys.min_rate, keys.max_rate], concurrencies, [keys.min_scale, keys.max_scale], counts];
    let given: Vec<_> = Searched::ALL.into_iter().zip(ends).filter(|(_, ends)| *ends != [None; 2]).collect();
    let [(over, [Some(min), Some(max)])] = given[..] else {
        return Err(spot.error(
            "give `minRate` and `maxRate`, or `minConcurrency` and `maxConcurrency`, or `minScale` and `maxScale`, or `fewest` and `max`",
        ));
    };
    let (precision_pct, attainment_pct) =
        (keys.precision.unwrap_or(5.0), keys.attainment.unwrap_or(Capacity::DEFAULT_ATTAINMENT_PCT));
    let is_recorded = over == Searched::Replicas
        && !workload.load().classes.iter().all(|it| matches!(it.arrivals, Arrivals::Steady(_)));
    let (capacity, [min_key, max_key]) =
        (Capacity { over, min, max, precision_pct, attainment_pct, is_recorded }, over.keys());
    let options = &workload.options;
    let problem = if min <= 0.0 || max <= min {
        &format!("`{min_key}` must be over 0, and `{max_key}` over `{min_key}`")
    } else if !(0.5..=100.0).contains(&capacity.precision_pct) {
        "`precision` is a percentage from 0.5 to 100"
    } else if !(1.0..=100.0).contains(&capacity.attainment_pct) {
        "`attainment` is a percentage from 1 to 100"
    } else if !options.classes.is_empty() && over != Searched::Replicas {
        "the search sets one rate, and each class has its own; use a matrix over `classes.NAME.request-rate`"
    } else if expect.bounds.iter().all(Bound::is_on_capacity) && options.goodput.is_empty() {
        "there is no SLO to meet; give the workload `goodput` limits, or the case `expect.metrics`"
    } else if over == Searched::Replicas {
        return Ok(capacity);
    } else if over == Searched::Scale && Class::of(options).arrivals != Arrivals::Recorded {
        if let Some(log) = options.dataset_path.as_deref().filter(|_| options.dataset_name == Dataset::Requests) {
            check_log(log).map_err(|error| spot.error(format!("the log to scale cannot be read: {error:#}")))?;
        }
        "only a log or a trace with its own times can be scaled"
    } else if over != Searched::Scale && !matches!(Class::of(options).arrivals, Arrivals::Steady(_) | Arrivals::Unpaced)
    {
        "the search sets the rate, which a ramp or a trace's own times would override; for a trace, give `minScale` and `maxScale`"
    } else if over == Searched::Concurrency && options.request_rate.0.is_finite() {
        "a search over concurrency keeps every slot busy, which `request-rate` would prevent; remove that"
    } else if over == Searched::Concurrency && options.duration.is_none() && (options.num_prompts as f64) < 2.0 * max {
        "`num-prompts` must be at least twice `maxConcurrency`, or the slots never fill; raise it, or set `duration`"
    } else {
        workload.at(over, min)?.options.check_shared().map_err(|invalid| spot.key(min_key).error(invalid))?;
        if over == Searched::Scale {
            workload.at(over, max)?.options.check_shared().map_err(|invalid| spot.key(max_key).error(invalid))?;
        }
        return Ok(capacity);
    };
    Err(spot.error(problem))
}

/// It may be that of one of `classes`.
pub fn known_metric(spot: &Spot, name: &str, classes: &[&str]) -> Result<String> {
    let (class, metric) = split_class(name.trim());
    let metric = text::key(metric);
    metric.parse::<Metric>().map_err(|unknown| spot.error(unknown))?;
    match class {
        None => Ok(metric),
        Some(class) if classes.contains(&class) || classes.contains(&ANY_CLASS) => {
            Ok(format!("classes.{class}.{metric}"))
        }
        Some(class) => Err(spot.error(format!(
            "not every case that this is about has a class `{class}`{}",
            text::suggestion(class, classes)
        ))),
    }
}

fn regex(spot: &Spot, pattern: &str) -> Result<Regex> {
    Regex::new(pattern).map_err(|error| spot.error(error))
}
