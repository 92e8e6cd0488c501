//! Each comparison's interval against its threshold.

use brixbench_model::{Direction, MetricVerdict, Verdict, in_words};

use crate::chart::rows::{Mark, Row, RowChart};
use crate::chart::{Chart, Figure, Style};
use crate::format;
use crate::run::Run;

pub fn figure(run: &Run) -> Option<Figure> {
    let verdicts = run.verdicts.iter();
    let rows: Vec<_> =
        verdicts.flat_map(|verdict| verdict.metrics.iter().map(|metric| row(run, verdict, metric))).collect();
    (!rows.is_empty()).then(|| Figure {
        title: "Comparisons against their thresholds".into(),
        note: "The dot is the estimate, in the candidate's colour. The line joins the bounds that decide the outcome; one \
               pair of runs has none. Red is worse than the threshold."
            .into(),
        chart: Chart::Rows(RowChart {
            panels: vec![("Change from the baseline".into(), "%")],
            panels_share_a_scale: false,
            rows,
        }),
    })
}

fn row(run: &Run, verdict: &Verdict, metric: &MetricVerdict) -> Row {
    let higher_is_worse = metric.direction == Direction::LowerIsBetter;
    let mark = metric.change_pct.map(|estimate| Mark::Change {
        estimate,
        bounds: metric.lower_pct.zip(metric.upper_pct),
        threshold: if higher_is_worse { metric.threshold_pct } else { -metric.threshold_pct },
        higher_is_worse,
    });
    let change = metric.change_pct.map(|change| format!(", {}", format::signed_percent(change)));
    Row {
        label: run.row_label(verdict, &in_words(&metric.metric)),
        style: run.case(&verdict.candidate).map_or(Style::NEUTRAL, |case| case.style),
        has_failed: false,
        marks: vec![mark],
        remark: format!("{}{}", metric.outcome, change.unwrap_or_default()),
    }
}
