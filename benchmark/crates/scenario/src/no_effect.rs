//! Settings that are meant to tell two cases apart, and change nothing. A verdict on such cases would be about nothing.

use anyhow::Result;
use brixbench_model::Plan;

use crate::plan::Case;
use crate::serving::ChartInput;
use crate::yaml::Spot;

/// Checks the points of one matrix.
pub fn check_matrix(points: &[Case], matrix: &Spot) -> Result<()> {
    for (key, spot) in matrix.entries()? {
        if !points.iter().any(|point| point.workload.heeds(key)) {
            return Err(spot.error("this would change nothing: it belongs to another dataset or other arrivals"));
        }
    }
    // Rendering each point again for each key would take long, so only points that come out equal are looked at.
    let equal = points.iter().enumerate().filter_map(|(position, point)| {
        Some((points[..position].iter().find(|earlier| earlier.engines_key == point.engines_key)?, point))
    });
    equal.into_iter().try_for_each(|(a, b)| check_charts(a, b, matrix))
}

pub fn check_arms(plan: &Plan, cases: &[Case], spot: &Spot) -> Result<()> {
    let mut arms = plan.arms().filter_map(|arm| cases.iter().find(|case| case.name == arm));
    let Some(baseline) = arms.next() else { return Ok(()) };
    arms.try_for_each(|candidate| check_charts(baseline, candidate, spot))
}

fn check_charts(a: &Case, b: &Case, spot: &Spot) -> Result<()> {
    fn input(case: &Case) -> Option<&ChartInput> {
        case.serving.stack()?.manifest.chart_input.as_deref()
    }
    let Some((own, other)) = input(a).zip(input(b)) else { return Ok(()) };
    match own.idle_difference(other) {
        Some(setting) => Err(spot.error(format!(
            "`{}` and `{}` differ in {setting}, but the chart renders the same either way; check the spelling against \
             its values.yaml",
            a.name, b.name
        ))),
        None => Ok(()),
    }
}
