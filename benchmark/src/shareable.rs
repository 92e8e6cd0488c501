//! Publishing a run. One that replayed users' data is published from a copy that holds only what is allowed.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use brixbench_model::{
    CaseResult, Evidence, FORMAT_VERSION, Invalid, JudgedHistory, LeftOut, Record, Summary, Verdict, WITHHELD,
};
use brixbench_publish::{Published, Settings, Tier};
use brixbench_stats::experiment::tuning;
use brixbench_stats::verdict::planned;
use brixbench_store::records_file::{Reader, Tail, Writer};
use brixbench_store::{RunFolder, files, write_evidence, write_studies};

/// These files of a case hold only numbers, and the names of classes and pods.
const TIME_SERIES: [&str; 4] = [files::TIMESLICES_JSON, files::TIMESLICES_CSV, files::ENGINE_METRICS, files::REPLICAS];

pub async fn publish(run_dir: &Path, settings: &Settings) -> Result<Published> {
    let run = RunFolder::open(run_dir)?;
    if !run.summary.results.iter().any(CaseResult::has_users_data) {
        return brixbench_publish::publish(run_dir, run_dir, settings).await;
    }
    let scratch = tempfile::tempdir()?;
    // The report takes its title from the folder.
    let copy = scratch.path().join(run_dir.file_name().unwrap_or("run".as_ref()));
    copy_run(&run, &copy, settings.tier)
        .with_context(|| format!("cannot prepare {} for publishing", run_dir.display()))?;
    let mut published = brixbench_publish::publish(run_dir, &copy, settings).await?;
    published
        .warnings
        .push("the load came from a file, so logs, error messages and session ids were not published".into());
    Ok(published)
}

fn copy_run(run: &RunFolder, copy: &Path, tier: Tier) -> Result<()> {
    let results = run.summary.results.iter().map(CaseResult::shareable).collect();
    let summary = Summary::new(&run.summary.scenario, results, run.summary.generated_at);
    files::write_json(&copy.join(files::METADATA), &run.metadata)?;
    files::write_json(&copy.join(files::SUMMARY_JSON), &summary)?;
    files::write(&copy.join(files::SUMMARY_CSV), brixbench_report::summary_csv(&summary))?;
    copy_inputs(&run.path, copy)?;

    let histories: Vec<_> = run.histories()?.into_iter().map(shareable_history).collect();
    if !histories.is_empty() {
        files::write_json(&RunFolder::histories_file(copy), &histories)?;
    }
    let rewritten = planned::of_run(&run.metadata, &summary, &histories)?;
    let verdicts: Vec<_> = run.verdicts()?.into_iter().map(|verdict| shareable_verdict(verdict, &rewritten)).collect();
    brixbench_report::verdicts::write(&verdicts, copy)?;
    write_studies(tuning::of_run(&run.metadata, &summary)?, summary.simulated, copy)?;

    for (original, result) in run.summary.results.iter().zip(&summary.results) {
        let (from, to) =
            (run.case_dir(&result.testcase), copy.join(files::case_folder(&result.testcase, &run.metadata)));
        copy_inputs(&from, &to)?;
        if from.join(files::BENCH_RESULTS).exists() {
            files::write_json(&to.join(files::BENCH_RESULTS), &result.metrics)?;
            write_evidence(&shareable_evidence(run.evidence(original)?), &to)?;
        }
        // An earlier format has a simulation's series in other units than the metrics that were just written.
        if run.metadata.format_version == FORMAT_VERSION || !result.simulated {
            TIME_SERIES.iter().try_for_each(|name| copy_file(&from.join(name), &to.join(name)))?;
        }
        if tier == Tier::Full && from.join(files::RECORDS).exists() {
            copy_records(&from.join(files::RECORDS), &to.join(files::RECORDS))?;
        }
    }
    brixbench_report::render(copy).map(drop)
}

/// The inputs are the scenario, the workload and the manifests, and never a dataset.
fn copy_inputs(from: &Path, to: &Path) -> Result<()> {
    let names = from.join(files::INPUTS).read_dir().into_iter().flatten().flatten().map(|entry| entry.file_name());
    let mut allowed = names.filter(|name| name != files::HISTORY_JSON).map(|name| Path::new(files::INPUTS).join(name));
    allowed.try_for_each(|path| copy_file(&from.join(&path), &to.join(&path)))
}

/// Skips links, which could lead out of the run.
fn copy_file(from: &Path, to: &Path) -> Result<()> {
    if !from.symlink_metadata().is_ok_and(|found| found.is_file()) {
        return Ok(());
    }
    files::write_with(to, |out| std::io::copy(&mut fs::File::open(from)?, out).map(drop))
}

fn copy_records(from: &Path, to: &Path) -> Result<()> {
    let mut reader = Reader::open(from)?;
    let mut header = reader.header().clone();
    header
        .imported
        .iter_mut()
        .for_each(|imported| imported.summary = std::mem::take(&mut imported.summary).shareable());
    let mut writer = Writer::create(to, &header)?;
    while let Some(batch) = reader.next_batch() {
        writer.append(&Vec::from_iter(batch.into_iter().map(Record::shareable)))?;
    }
    // A partial file has to stay partial.
    if *reader.tail() == Tail::Complete { writer.finish() } else { Ok(()) }
}

fn shareable_evidence(evidence: Evidence) -> Evidence {
    let Evidence {
        criteria,
        interruption,
        engines_changed,
        engines,
        unmatched_logs,
        audit,
        gpus,
        gpus_by_pod,
        startup,
        events,
        replicas,
        hardware,
        carried,
    } = evidence;
    let (interruption, carried) = (interruption.map(|_| WITHHELD.into()), carried.shareable());
    let audit = audit.into_iter().map(Invalid::shareable).collect();
    Evidence {
        criteria,
        interruption,
        engines_changed,
        engines,
        unmatched_logs,
        audit,
        gpus,
        gpus_by_pod,
        startup,
        events,
        replicas,
        hardware,
        carried,
    }
}

fn shareable_history(mut judged: JudgedHistory) -> JudgedHistory {
    let history = &mut judged.history;
    history.left_out.iter_mut().for_each(|LeftOut { reason, .. }| *reason = WITHHELD.into());
    history.reference_run.iter_mut().for_each(|(_, run)| *run = run.shareable());
    judged
}

/// The outcome stays as it was judged. Whatever quotes a run comes from judging the shareable runs again.
fn shareable_verdict(verdict: Verdict, rewritten: &[Verdict]) -> Verdict {
    let again = rewritten.iter().find(|it| (&it.name, &it.candidate) == (&verdict.name, &verdict.candidate));
    let reason = match again.filter(|again| again.outcome == verdict.outcome) {
        Some(again) => again.reason.clone(),
        None if verdict.metrics.is_empty() => WITHHELD.into(),
        None => verdict.reason,
    };
    let (notes, warnings, history) = again.cloned().map(|it| (it.notes, it.warnings, it.history)).unwrap_or_default();
    Verdict { reason, notes, warnings, history, ..verdict }
}
