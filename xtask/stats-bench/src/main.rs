//! The measured side of `cargo xtask bench stats`. Each task is a process of its own, so that its memory is its own.

mod generate;

use std::hint::black_box;
use std::path::Path;
use std::time::Instant;

use anyhow::{Result, bail, ensure};
use brixbench_model::RequestPhase;
use brixbench_stats::timeslices::{Slicing, Timeslices};
use brixbench_stats::{AnalyzeOptions, Columns, Measurements};
use brixbench_store::{files, records_file};
use serde_json::{Value, json};

/// The mask path is timed on every this many slices.
const MASK_STEP: usize = 360;

fn main() -> Result<()> {
    let args: Vec<_> = std::env::args().skip(1).collect();
    match args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["generate", dir, divisor] => generate::run(Path::new(dir), divisor.parse()?)?,
        ["export", dir] => println!("{}", export(Path::new(dir))?),
        ["mask", dir] => println!("{}", mask(Path::new(dir))?),
        _ => bail!("run this through `cargo xtask bench stats`"),
    }
    Ok(())
}

fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<(T, f64)> {
    let start = Instant::now();
    Ok((work()?, start.elapsed().as_secs_f64()))
}

/// What `brixbench analyze` does, in its two steps.
fn export(dir: &Path) -> Result<Value> {
    let (measurements, read_s) = timed(|| Measurements::read(&dir.join(files::RECORDS)))?;
    let (analysis, export_s) = timed(|| {
        let analysis = measurements.analyze(&AnalyzeOptions::default())?;
        analysis.write(dir)?;
        Ok(analysis)
    })?;
    let peak_bytes = peak_bytes();
    // Afterwards, or it would spare the export its page faults.
    let again = Measurements::read(&dir.join(files::RECORDS))?;
    let lists = again.columns.itl_lists();
    let sum = || Ok(black_box(lists.iter().flat_map(|list| list.iter()).fold(0, |sum, &gap| sum + u64::from(gap))));
    let floor_s = timed(sum).and_then(|_| timed(sum))?.1;
    let Timeslices { overall, timeslices, .. } = &analysis.timeslices;
    Ok(json!({
        "records": overall.request_count,
        "values": overall.metrics.itl_ms.count,
        "slices": timeslices.len(),
        "read_s": read_s,
        "export_s": export_s,
        "floor_s": floor_s,
        "peak_bytes": peak_bytes,
    }))
}

fn peak_bytes() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kibibytes = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?.split_whitespace().next()?;
    Some(kibibytes.parse::<u64>().ok()? * 1024)
}

fn mask(dir: &Path) -> Result<Value> {
    let (header, records, _) = records_file::read(&dir.join(files::RECORDS))?;
    let columns = Columns::from_records(records)?;
    let slicing = Slicing {
        phase: Some(RequestPhase::Measured),
        slice_duration_s: header.options.slice_duration,
        limits: header.options.goodput,
        ..Slicing::default()
    };
    let (sample, seconds) = timed(|| Timeslices::sample_by_mask(&columns, &slicing, MASK_STEP))?;
    let exported: Timeslices = files::read_json(&dir.join(files::TIMESLICES_JSON))?;
    ensure!(exported.timeslices.iter().step_by(MASK_STEP).eq(&sample), "the mask path and the indexed path disagree");
    Ok(json!({"sampled_slices": sample.len(), "seconds": seconds}))
}
