//! An hour at a concurrency of about 4,096, with the long tail of a loaded engine.

use std::io::Write;
use std::path::Path;

use anyhow::Result;
use brixbench_model::{Record, RecordsHeader};
use brixbench_store::files;
use brixbench_store::records_file::Writer;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use rand_distr::{Distribution, LogNormal, Pareto};
use serde_json::json;

const RECORDS: usize = 549_835;
const VALUES: usize = 161_500_000;
const RUN_NS: usize = 3_595_500_000_000;
const SECOND_NS: i64 = 1_000_000_000;

/// Writes `records.arrow` for the hour over `divisor`, and for numpy the same gaps grouped by slice.
pub fn run(dir: &Path, divisor: usize) -> Result<()> {
    let (count, run_ns) = (RECORDS / divisor, (RUN_NS / divisor) as i64);
    let mut rng = SmallRng::seed_from_u64(1);
    let limits = json!([{"metric": "ttft", "ms": 1000.0}, {"metric": "tpot", "ms": 100.0}]);
    let header: RecordsHeader =
        serde_json::from_value(json!({"origin": "2026-01-01T00:00:00Z", "options": {"goodput": limits}}))?;
    let mut writer = Writer::create(&dir.join(files::RECORDS), &header)?;

    let (step, stall, pause) = (log_normal(72e3, 0.25)?, log_normal(350e3, 0.6)?, Pareto::new(1e6, 2.5)?);
    let ttft = log_normal(400e6, 0.7)?;
    let mut by_slice = vec![Vec::new(); (run_ns / SECOND_NS + 1) as usize];
    let mut batch = Vec::new();
    for (id, length) in lengths(count, VALUES / divisor, &mut rng)?.into_iter().enumerate() {
        let mut gap_us = || match rng.random_range(0..10_000) {
            0 => pause.sample(&mut rng),
            1..400 => stall.sample(&mut rng),
            _ => step.sample(&mut rng),
        };
        let itl_us: Vec<_> = (0..length).map(|_| gap_us() as u32).collect();
        let (ttft_ns, decode_ns) =
            (ttft.sample(&mut rng) as i64, itl_us.iter().map(|&gap| i64::from(gap) * 1000).sum::<i64>());
        // Requests finish evenly, as a client records them. Those of the first wave start together.
        let sent_ns = (run_ns / count as i64 * (id as i64 + 1) - ttft_ns - decode_ns).max(0);
        let first_token_ns = Some(sent_ns + ttft_ns);
        let end_ns = sent_ns + ttft_ns + decode_ns;
        by_slice[(sent_ns / SECOND_NS) as usize].extend(itl_us.iter().flat_map(|gap| gap.to_le_bytes()));
        batch.push(Record {
            id: id as u64,
            admitted_ns: sent_ns,
            sent_ns,
            lag_ns: rng.random_range(50_000..2_000_000),
            first_chunk_ns: first_token_ns,
            first_token_ns,
            first_answer_ns: first_token_ns,
            last_token_ns: Some(end_ns),
            end_ns,
            itl_us,
            requested_input_tokens: 1024,
            input_tokens: 1024,
            output_tokens: length as u32 + 1,
            http_status: Some(200),
            finish_reason: Some("length".into()),
            ..Record::default()
        });
        if batch.len() == 128 {
            writer.append(&std::mem::take(&mut batch))?;
        }
    }
    writer.append(&batch)?;
    writer.finish()?;

    files::write_json(&dir.join("lengths.json"), &by_slice.iter().map(|bytes| bytes.len() / 4).collect::<Vec<_>>())?;
    files::write_with(&dir.join("grouped.u32"), |file| by_slice.iter().try_for_each(|bytes| file.write_all(bytes)))
}

fn log_normal(median: f64, sigma: f64) -> Result<LogNormal<f64>> {
    Ok(LogNormal::new(median.ln(), sigma)?)
}

/// Reply lengths that sum to exactly `total`.
fn lengths(count: usize, total: usize, rng: &mut SmallRng) -> Result<Vec<usize>> {
    let weights: Vec<_> = log_normal(1.0, 0.7)?.sample_iter(rng).take(count).map(|weight| weight.min(8.0)).collect();
    let scale = total as f64 / weights.iter().sum::<f64>();
    let (mut exact, mut given) = (0.0, 0);
    let length = |weight: f64| {
        exact += weight * scale;
        let length = exact.round() as usize - given;
        given += length;
        length
    };
    Ok(weights.into_iter().map(length).collect())
}
