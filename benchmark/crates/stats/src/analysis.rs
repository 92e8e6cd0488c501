//! From a file of records to everything that is reported about one case.

use brixbench_model::LoadOptions;
use std::fs::OpenOptions;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result};
use brixbench_model::{Findings, HeaderCounts, Limit, Metric, Metrics, RecordsHeader, RequestPhase, Warning};
use brixbench_store::files;
use brixbench_store::records_file::Tail;
use jiff::{SignedDuration, Timestamp};

use crate::columns::{Builder, Columns};
use crate::records::Records;
use crate::timeslices::{Method, Slicing, Timeslices};
use crate::{cache_misses, classes, json, probes, results, timeslices, timing, validity};

/// Each setting that is given beats the one stored with the records.
#[derive(Clone, Debug, Default)]
pub struct AnalyzeOptions {
    pub slice_duration: Option<f64>,
    pub goodput: Option<Vec<Limit>>,
    pub percentiles: Option<Vec<f64>>,
}

#[derive(Debug)]
pub struct Analysis {
    pub metrics: Metrics,
    pub findings: Findings,
    /// With the options as they were applied.
    pub header: RecordsHeader,
    /// The wall-clock time at which the timeslices begin.
    pub time_zero: Timestamp,
    pub header_counts: HeaderCounts,
    pub timeslices: Timeslices,
    columns: Columns,
}

/// A file of records, read into memory.
#[derive(Debug)]
pub struct Measurements {
    pub columns: Columns,
    header: RecordsHeader,
    tail: Tail,
    header_counts: HeaderCounts,
}

/// Reads `records.arrow`, or a result file of `vllm bench serve --save-detailed`.
pub fn analyze(input: &Path, options: &AnalyzeOptions) -> Result<Analysis> {
    Measurements::read(input)?.analyze(options).with_context(|| format!("cannot analyse {}", input.display()))
}

impl Measurements {
    pub fn read(input: &Path) -> Result<Self> {
        let Records { header, batch, reader } = Records::open(input)?;
        let read = || {
            let (builder, tail) = match reader {
                Some(reader) => Builder::of_file(reader, &header.options.classes)?,
                None => (Builder::of_records(batch.collect(), &header.options.classes)?, Tail::Complete),
            };
            anyhow::Ok((builder.finish()?, tail))
        };
        let ((columns, header_counts), tail) = read().with_context(|| format!("cannot analyse {}", input.display()))?;
        Ok(Self { columns, header, tail, header_counts })
    }

    pub fn analyze(self, overrides: &AnalyzeOptions) -> Result<Analysis> {
        let Self { mut columns, mut header, tail, header_counts } = self;
        let (first_start, last_end) = measured_span(&columns);
        let options = &mut header.options;
        // How long a load takes is not always known beforehand, and its figures must not be lost over that.
        let shortest_s = timeslices::shortest_slice_s(last_end - first_start + 1);
        let widened =
            Some(shortest_s).filter(|least| overrides.slice_duration.is_none() && options.slice_duration < *least);
        options.slice_duration = overrides.slice_duration.or(widened).unwrap_or(options.slice_duration);
        options.change_all(|options| options.goodput = overrides.goodput.as_ref().unwrap_or(&options.goodput).clone());
        options.metric_percentiles = overrides.percentiles.as_ref().unwrap_or(&options.metric_percentiles).clone();

        let (mut metrics, mut timeslices) = figures(&header, &mut columns)?;
        cache_misses::add_figures(&columns, &mut metrics);
        probes::add_figures(&columns, None, &mut metrics);
        let mut findings = validity::of_records(&mut metrics, &header, &tail);
        for class in classes::analyze(&header, &columns)? {
            findings.add_class(&class.slices.name, class.findings);
            metrics.set_class(&class.slices.name, class.metrics);
            timeslices.classes.push(class.slices);
        }
        findings.warnings.extend(widened.map(|seconds| Warning::WiderSlices { seconds }));
        metrics.set_findings(&findings);

        let time_zero = header.origin.checked_add(SignedDuration::from_nanos(first_start))?;
        Ok(Analysis { metrics, findings, header, time_zero, header_counts, timeslices, columns })
    }
}

/// The first start and the last end.
pub(crate) fn measured_span(columns: &Columns) -> (i64, i64) {
    let rows = columns.rows(Some(RequestPhase::Measured));
    let first_start = rows.iter().map(|&row| columns.sent_ns[row]).min().unwrap_or(0);
    (first_start, rows.iter().map(|&row| columns.end_ns[row]).fold(first_start, i64::max))
}

/// Of a whole load, or of one class.
pub(crate) fn figures(header: &RecordsHeader, columns: &mut Columns) -> Result<(Metrics, Timeslices)> {
    let successes = columns.successes(&columns.rows(Some(RequestPhase::Measured)));
    // A simulator's tokens come together whenever the machine is busy.
    let buffered = timing::buffered(columns, &successes).filter(|_| header.simulation.is_none());
    columns.is_buffered = buffered.is_some_and(|count| 2 * count > successes.len());

    let slicing = slicing(header, &header.options);
    let timeslices = Timeslices::new(columns, &slicing, Method::Indexed)?;
    let mut metrics = results::metrics(header, columns, &slicing, &timeslices);
    if let Some(count) = buffered {
        metrics.set(Metric::RequestsBuffered, count);
    }
    Ok((metrics, timeslices))
}

fn slicing(header: &RecordsHeader, options: &LoadOptions) -> Slicing {
    let has_times = header.imported.as_ref().is_none_or(|imported| imported.has_queue_times);
    Slicing {
        phase: Some(RequestPhase::Measured),
        slice_duration_s: options.slice_duration,
        percentiles: options.metric_percentiles.clone(),
        limits: options.goodput.clone(),
        paced: has_times && options.loads().iter().all(|(_, load)| load.is_paced()),
        simulated: header.simulation.is_some(),
        classes: options.classes.iter().map(|class| slicing(header, &class.options)).collect(),
    }
}

impl Analysis {
    /// Writes `bench_results.json` and the timeslices into a case's folder.
    pub fn write(&self, dir: &Path) -> Result<()> {
        let timeslices = || {
            files::write_with(&dir.join(files::TIMESLICES_JSON), |file| self.timeslices.write_json(file))?;
            files::write_with(&dir.join(files::TIMESLICES_CSV), |file| self.timeslices.write_csv(file))
        };
        let (results, timeslices) = rayon::join(|| self.replace_results(&dir.join(files::BENCH_RESULTS)), timeslices);
        results.and(timeslices)
    }

    /// Writes the result file of `vllm bench serve`, as one more line under `--append-result`.
    pub fn write_results(&self, path: &Path) -> Result<()> {
        if !self.header.options.append_result {
            return self.replace_results(path);
        }
        let append = || -> io::Result<()> {
            path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
            let mut file = BufWriter::new(OpenOptions::new().create(true).append(true).open(path)?);
            // vLLM ends no line, and begins each later one itself. Doing the same lets the two share a file.
            if file.get_ref().metadata()?.len() > 0 {
                file.write_all(b"\n")?;
            }
            serde_json::to_writer(&mut file, &self.result_file())?;
            file.flush()
        };
        append().with_context(|| format!("cannot write {}", path.display()))
    }

    pub fn replace_results(&self, path: &Path) -> Result<()> {
        files::write_with(path, |file| json::write(file, &self.result_file(), 1))
    }

    fn result_file(&self) -> results::ResultFile<'_> {
        results::ResultFile {
            metrics: &self.metrics,
            columns: &self.columns,
            detailed: self.header.options.save_detailed,
            classes: &self.header.options.classes,
        }
    }
}
