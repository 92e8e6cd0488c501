//! Records out as Parquet, each with its latencies.

use std::io;
use std::path::Path;

use anyhow::Result;
use brixbench_model::Record;
use brixbench_store::files;
use brixbench_store::records_file::parquet::{self, Derived};

use super::Records;
use crate::columns::{Builder, Classes, Clock};
use crate::model_time;

const BATCH_ROWS: usize = 256;

/// Writes every record of `input`, warm-up included.
pub fn export_parquet(input: &Path, out: &Path) -> Result<()> {
    let mut source = Records::open(input)?;
    let header = source.header.clone();
    files::write_with(out, |file| {
        let batches = std::iter::repeat_with(|| source.by_ref().take(BATCH_ROWS).collect::<Vec<_>>());
        let batches = batches.take_while(|batch| !batch.is_empty());
        let speedup = model_time::speedup(&header);
        parquet::write(&header, batches, |records| latencies(records, speedup), file).map_err(io::Error::other)
    })
}

/// These are the samples behind the metrics, so a failed attempt has none.
fn latencies(records: &[Record], speedup: f64) -> Result<Vec<Derived>> {
    let (columns, _) = Builder::of_records(records.into(), &Classes::default(), speedup)?.finish()?;
    let of_successes = |latency: &dyn Fn(usize) -> Option<f64>| {
        (0..records.len()).map(|row| latency(row).filter(|_| columns.succeeded[row])).collect()
    };
    Ok(vec![
        ("ttft_ms", of_successes(&|row| columns.ttft_ms(row, Clock::Sent))),
        ("tpot_ms", of_successes(&|row| columns.tpot_ms(row))),
        ("e2el_ms", of_successes(&|row| Some(columns.e2el_ms(row, Clock::Sent)))),
    ])
}
