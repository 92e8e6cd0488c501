//! Each class's own metrics, and how it fared beside the others.

use anyhow::Result;
use brixbench_model::{Beside, Load, Metrics, RecordsHeader, RequestPhase};

use crate::columns::{Columns, seconds};
use crate::timeslices::ClassSlices;
use crate::{groups, probes, results, validity};

pub(crate) struct Class {
    pub metrics: Metrics,
    pub slices: ClassSlices,
}

/// Empty for a load without classes.
pub(crate) fn analyze(whole: &RecordsHeader, all: &Columns) -> Result<Vec<Class>> {
    let names = || (0..=u8::MAX).zip(whole.class_names());
    let in_flight: Vec<_> = names().map(|(position, name)| (name, InFlight::of(all, position))).collect();
    let (zero_ns, _) = all.measured_span();

    let mut classes = Vec::new();
    // The classes of a log's rows all have that log's options.
    for ((position, name), class) in names().zip(Load::of(&whole.options).classes.into_iter().cycle()) {
        let header = RecordsHeader { options: class.options, planned: None, ..whole.clone() };
        let mut columns = all.of_class(position);
        let (mut metrics, slices) = results::of(&header, &mut columns)?;
        probes::add_metrics(all, Some(position), &mut metrics);
        metrics.findings = Some(validity::check(&metrics, header.options.max_error_rate));
        let others = in_flight.iter().filter(|(other, _)| *other != name);
        metrics.beside = Some(others.map(|(other, load)| beside(&columns, other, load)).collect());

        let (mut timeslices, late_s) = (slices.timeslices, seconds(columns.measured_span().0 - zero_ns));
        for slice in &mut timeslices {
            (slice.start_s, slice.end_s) = (slice.start_s + late_s, slice.end_s + late_s);
        }
        classes.push(Class { metrics, slices: ClassSlices { name: name.into(), timeslices } });
    }
    Ok(classes)
}

/// It looks at the instant of sending alone: a slow request would meet more of the other class for being slow.
fn beside(columns: &Columns, other: &str, load: &InFlight) -> Beside {
    let quiet_up_to = load.peak() / 2;
    let successes = columns.successes(&columns.rows(None)).into_iter();
    let (quiet, busy): (Vec<_>, Vec<_>) = successes.partition(|&row| load.at(columns.sent_ns[row]) <= quiet_up_to);
    Beside {
        class: other.into(),
        quiet_up_to,
        quiet: groups::metrics(columns, &quiet),
        busy: groups::metrics(columns, &busy),
    }
}

/// One class's attempts. Both lists are sorted.
struct InFlight {
    starts: Vec<i64>,
    ends: Vec<i64>,
}

impl InFlight {
    fn of(columns: &Columns, class: u8) -> Self {
        let rows = columns.rows(Some(RequestPhase::Measured)).into_iter();
        let rows = rows.filter(|&row| columns.details[row].reported_class == Some(class));
        let (mut starts, mut ends): (Vec<_>, Vec<_>) =
            rows.map(|row| (columns.sent_ns[row], columns.end_ns[row])).unzip();
        starts.sort_unstable();
        ends.sort_unstable();
        Self { starts, ends }
    }

    fn at(&self, time_ns: i64) -> u64 {
        let until_now = |times: &[i64]| times.partition_point(|time| *time <= time_ns) as u64;
        until_now(&self.starts) - until_now(&self.ends)
    }

    fn peak(&self) -> u64 {
        self.starts.iter().map(|&start| self.at(start)).max().unwrap_or(0)
    }
}
