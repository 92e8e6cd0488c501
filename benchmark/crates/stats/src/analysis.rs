//! From a file of records to all that they show by themselves.

use std::fs::OpenOptions;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result};
use brixbench_model::{HeaderCounts, Invalid, Limit, Metrics, RecordsHeader, TimeAxis, Warning};
use brixbench_store::files;
use brixbench_store::records_file::Tail;

use crate::columns::{Builder, Classes, Columns};
use crate::records::Records;
use crate::timeslices::Timeslices;
use crate::{balance, cache_misses, classes, json, model_time, probes, results, timeslices, validity};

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
    /// The header holds the options as they were applied.
    pub header: RecordsHeader,
    pub time_axis: TimeAxis,
    pub header_counts: HeaderCounts,
    pub timeslices: Timeslices,
    pub(crate) columns: Columns,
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
        let Records { mut header, batch, reader } = Records::open(input)?;
        model_time::convert_options(&mut header);
        let (classes, speedup) = (&Classes::of(&header), model_time::speedup(&header));
        let read = || {
            let (builder, tail) = match reader {
                Some(reader) => Builder::of_file(reader, classes, speedup)?,
                None => (Builder::of_records(batch.collect(), classes, speedup)?, Tail::Complete),
            };
            anyhow::Ok((builder.finish()?, tail))
        };
        let ((columns, header_counts), tail) = read().with_context(|| format!("cannot analyse {}", input.display()))?;
        Ok(Self { columns, header, tail, header_counts })
    }

    pub fn analyze(self, overrides: &AnalyzeOptions) -> Result<Analysis> {
        let Self { mut columns, mut header, tail, header_counts } = self;
        let (first_start, last_end) = columns.measured_span();
        let options = &mut header.options;
        // How long a load takes is not always known beforehand, and its results must not be lost over that.
        let shortest_s = timeslices::shortest_slice_s(last_end - first_start + 1);
        let widened =
            Some(shortest_s).filter(|least| overrides.slice_duration.is_none() && options.slice_duration < *least);
        options.slice_duration = overrides.slice_duration.or(widened).unwrap_or(options.slice_duration);
        options.change_all(|options| options.goodput = overrides.goodput.as_ref().unwrap_or(&options.goodput).clone());
        options.metric_percentiles = overrides.percentiles.as_ref().unwrap_or(&options.metric_percentiles).clone();

        balance::fail_cut_replies(&header.options, &mut columns);
        let impossible = balance::drop_impossible_cache_counts(&mut columns);
        let (mut metrics, mut timeslices) = results::of(&header, &mut columns)?;
        cache_misses::add_metrics(&columns, &mut metrics);
        probes::add_metrics(&columns, None, &mut metrics);
        let mut findings = validity::of_records(&mut metrics, &header, &tail);
        for class in classes::analyze(&header, &columns)? {
            // The budgets of a log are those of the whole, unless one kind of its requests never works.
            let mut own = class.metrics.findings().clone();
            if header.options.classes.is_empty() {
                own.warnings.clear();
                own.invalid.retain(|reason| matches!(reason, Invalid::AllFailed { .. }));
            }
            findings.add_class(&class.slices.name, own);
            metrics.classes.push((class.slices.name.clone(), class.metrics));
            timeslices.classes.push(class.slices);
        }
        findings.warnings.extend(impossible);
        findings.warnings.extend(widened.map(|seconds| Warning::WiderSlices { seconds }));
        metrics.findings = Some(findings);

        let time_axis = TimeAxis { zero: model_time::wall_clock(&header, first_start)?, simulation: header.simulation };
        Ok(Analysis { metrics, header, time_axis, header_counts, timeslices, columns })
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

    fn replace_results(&self, path: &Path) -> Result<()> {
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
