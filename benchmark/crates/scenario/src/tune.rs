//! One entry of `Tune`.

use anyhow::Result;
use brixbench_model::text::{same_key, suggestion};
use brixbench_model::{
    Amount, Arrivals, Budget, Class, Extent, Metric, STEPS_OF_A_SHORT_SEARCH, Searched, Source, StudyAxis, StudyPlan,
    StudyPoint, Unit,
};

use crate::expect::known_metric;
use crate::format::{BudgetKeys, ClientKind, TuneKeys};
use crate::matrix;
use crate::plan::{Case, Serving};
use crate::settings;
use crate::yaml::Spot;

/// The baseline, one other point and two pairs take this many samples.
const LEAST_SAMPLES: u32 = 6;
const USUAL_LEAST_SAMPLES: u32 = 16;
const MOST_RUNS: u32 = 2000;

/// `points` are the cases of the matrix that the entry names, in its order.
pub fn read(keys: &TuneKeys, spot: &Spot, points: &[&Case]) -> Result<StudyPlan> {
    let [first, _, ..] = points[..] else {
        return Err(spot
            .key("case")
            .error("this case has no `matrix` of at least two points, so there is nothing to search"));
    };
    if first.capacity.is_some_and(|search| search.over == Searched::Replicas) {
        return Err(spot
            .key("case")
            .error("a study cannot size each point; put the replicas in the matrix, with a fixed load"));
    }
    let axes = axes(points);
    let point = |case: &&Case| StudyPoint {
        case: case.name.clone(),
        levels: axes
            .iter()
            .filter_map(|axis| axis.values.iter().position(|it| Some(it) == value(case, &axis.key)))
            .collect(),
        engines: points.iter().position(|other| other.engines_key == case.engines_key).unwrap_or(0),
        gpus: gpus(case),
    };
    let goal = goal(keys, spot, points)?;
    let is_total = |key: &String| Metric::of_key(key).is_ok_and(|metric| metric.row().extent == Extent::Total);
    let has_totals = is_total(&goal) || first.expect.bounds.iter().any(|bound| is_total(&bound.metric));
    Ok(StudyPlan {
        name: keys.name.clone().unwrap_or_else(|| format!("tune-{}", keys.case)),
        case: keys.case.clone(),
        budget: budget(keys.budget.as_ref(), &spot.key("budget"), points)?,
        baseline: baseline(&spot.key("baseline"), points, &axes)?,
        points: points.iter().map(point).collect(),
        has_slo: first.has_slo(),
        bounds: first.expect.bounds.clone(),
        capacity: first.capacity,
        can_shorten: !has_totals && points.iter().all(|case| can_shorten(case)),
        goal,
        axes,
        status: None,
    })
}

fn value<'a>(case: &'a Case, key: &str) -> Option<&'a String> {
    case.sweep.as_ref()?.values.get(key)
}

fn gpus(case: &Case) -> u32 {
    let own = case.serving.stack().filter(|_| case.serving.starts_engines()).map(|stack| stack.topology.gpus());
    case.gpus.or(own).unwrap_or(0)
}

/// Numbers are ordered, also where all have the same unit, as `8Gi` and `16Gi` do.
fn axes(points: &[&Case]) -> Vec<StudyAxis> {
    let axis = |key: &String| {
        let mut values = Vec::<String>::new();
        for value in points.iter().filter_map(|case| value(case, key)) {
            values.extend((!values.contains(value)).then(|| value.clone()));
        }
        let unit = values[0].trim_start_matches(|c: char| c.is_ascii_digit() || c == '.').to_owned();
        let number = |text: &String| text.parse::<f64>().ok().or_else(|| text.strip_suffix(&unit)?.parse().ok());
        let is_ordered = values.iter().all(|value| number(value).is_some());
        if is_ordered {
            values.sort_by(|a, b| number(a).unwrap_or(0.0).total_cmp(&number(b).unwrap_or(0.0)));
        }
        StudyAxis { key: key.clone(), values, is_ordered }
    };
    points[0].sweep.iter().flat_map(|point| point.values.keys()).map(axis).collect()
}

fn goal(keys: &TuneKeys, spot: &Spot, points: &[&Case]) -> Result<String> {
    let (spot, first) = (spot.key("goal"), points[0]);
    let name = keys.goal.clone().unwrap_or_else(|| Metric::CostPerMillionOutputTokens.to_string());
    let name = known_metric(&spot, &name, &first.workload.reported_classes())?;
    let metric = Metric::of_key(&name)?;
    let row = metric.row();
    let is_local = matches!(first.serving, Serving::Process(_));
    let problem = match (row.source, first.capacity) {
        _ if row.direction.is_none() => "is neither better when higher nor when lower",
        _ if row.unit == Unit::Dollars && first.price.is_none() => {
            "needs a `Price`; give one, or choose another `goal`"
        }
        _ if row.unit == Unit::Dollars && gpus(first) == 0 && !is_local && first.serving.stack().is_none() => {
            "needs `gpus`"
        }
        (Source::Search, search) if search.is_none_or(|search| search.over.metric() != metric) => {
            "needs the `capacity` that finds it"
        }
        (Source::Events, _) if first.events.is_empty() => "needs `events`",
        (Source::Limits, _) if first.workload.options.goodput.is_empty() => "needs the workload's `goodput` limits",
        (_, Some(_)) if row.unit == Unit::Milliseconds => {
            "is at the SLO's limit at every point's capacity; remove `capacity`"
        }
        _ => return Ok(name),
    };
    Err(spot.error(format!("the goal {name} {problem}")))
}

/// A key that the baseline leaves out has its first value, as in the first point.
fn baseline(spot: &Spot, points: &[&Case], axes: &[StudyAxis]) -> Result<usize> {
    let mut wanted = points[0].sweep.clone().unwrap_or_default().values;
    for (key, value) in spot.entries()? {
        let (key, shown) = matrix::as_shown(key, &value)?;
        let keys: Vec<_> = axes.iter().map(|axis| axis.key.as_str()).collect();
        let axis = axes.iter().find(|axis| same_key(&axis.key, &key));
        let axis = axis.ok_or_else(|| value.error(format!("the matrix has no such key{}", suggestion(&key, &keys))))?;
        let is_same =
            |known: &&String| **known == shown || known.parse::<f64>().is_ok_and(|it| Ok(it) == shown.parse());
        let found = axis.values.iter().find(is_same);
        let found =
            found.ok_or_else(|| value.expected(&format!("one of the matrix's values, {}", axis.values.join(", "))))?;
        wanted.insert(axis.key.clone(), found.clone());
    }
    Ok(points.iter().position(|case| case.sweep.as_ref().is_some_and(|point| point.values == wanted)).unwrap_or(0))
}

fn budget(keys: Option<&BudgetKeys>, spot: &Spot, points: &[&Case]) -> Result<Budget> {
    let per_sample = if points[0].capacity.is_some() { STEPS_OF_A_SHORT_SEARCH } else { 1 };
    let Some(keys) = keys else {
        return Ok(Budget::Runs(per_sample * USUAL_LEAST_SAMPLES.max(points.len() as u32 / 5)));
    };
    let least = per_sample * LEAST_SAMPLES;
    let budget = match (keys.runs, keys.gpu_hours, &keys.duration) {
        (Some(runs), None, None) if (least..=MOST_RUNS).contains(&runs) => return Ok(Budget::Runs(runs)),
        (Some(_), None, None) => {
            return Err(spot
                .key("runs")
                .expected(&format!("{least} to {MOST_RUNS}, since fewer cannot confirm a winner")));
        }
        (None, Some(_), None) if points.iter().any(|case| gpus(case) == 0) => {
            return Err(spot
                .key("gpuHours")
                .error("the case does not show its GPUs; give it `gpus`, or use `duration`"));
        }
        (None, Some(hours), None) => (Budget::GpuHours(hours), 3600.0 * hours / f64::from(gpus(points[0]))),
        (None, None, Some(text)) => {
            let seconds = settings::duration(text).map_err(|error| spot.key("duration").error(error))?.as_secs_f64();
            (Budget::Seconds(seconds), seconds)
        }
        _ => return Err(spot.error("give one of `runs`, `gpuHours` and `duration`")),
    };
    // Two pairs of whole loads are the least that can confirm a winner.
    let needed_s = 4.0 * points[0].workload.load().sending_s().filter(|_| per_sample == 1).unwrap_or(0.0);
    match budget {
        (budget, seconds) if seconds > needed_s && seconds.is_finite() => Ok(budget),
        _ => Err(spot.error(format!("this is too little: the confirmation alone sends load for {needed_s:.0} s"))),
    }
}

/// A search has its own lengths, and events and recordings their own times. A part of a closed loop has to fill its
/// slots several times.
fn can_shorten(case: &Case) -> bool {
    const LEAST_ROUNDS: u64 = 10;
    const LEAST_ARRIVALS: u64 = 100;
    let is_long = |class: &Class| match (&class.arrivals, class.amount) {
        (Arrivals::Steady(_) | Arrivals::Unpaced, Amount::Seconds(_)) => true,
        (Arrivals::Steady(_), Amount::Count(count)) => count >= LEAST_ARRIVALS,
        (Arrivals::Unpaced, Amount::Count(count)) => {
            class.options.max_concurrency.is_some_and(|cap| count >= LEAST_ARRIVALS.max(LEAST_ROUNDS * u64::from(cap)))
        }
        _ => false,
    };
    let is_native = case.workload.kind == ClientKind::Native;
    is_native && case.capacity.is_none() && case.events.is_empty() && case.workload.load().classes.iter().all(is_long)
}
