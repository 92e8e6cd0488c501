//! The reader of a stored run. Whatever its format, it gives the current one.

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use brixbench_model::{
    CaseResult, Evidence, FORMAT_VERSION, Grade, JudgedHistory, Metadata, Metrics, RunKey, Simulation, Studies, Study,
    Summary, Verdict, Verdicts, grades,
};
use serde::de::DeserializeOwned;

use crate::{files, migrate};

#[derive(Clone, Debug)]
pub struct RunFolder {
    pub path: PathBuf,
    pub metadata: Metadata,
    pub summary: Summary,
}

impl RunFolder {
    pub fn open(path: &Path) -> Result<Self> {
        let mut metadata: Metadata = files::read_json(&path.join(files::METADATA))?;
        ensure!(
            metadata.format_version <= FORMAT_VERSION,
            "{} has format version {}, and this brixbench reads up to {FORMAT_VERSION}; upgrade it",
            path.display(),
            metadata.format_version
        );
        let mut summary = files::read_json(&path.join(files::SUMMARY_JSON))?;
        migrate::summary(&mut summary);
        // Verdicts that cannot be read are reported when they are asked for.
        migrate::metadata(&mut metadata, || verdicts(path, &summary).unwrap_or_default());
        Ok(Self { path: path.into(), metadata, summary })
    }

    /// Whether a process is still adding to it. That process holds a lock on the folder, which a kill releases.
    pub fn is_running(&self) -> bool {
        let is_locked = |folder: File| matches!(folder.try_lock_shared(), Err(TryLockError::WouldBlock));
        self.metadata.finished_at.is_none() && File::open(&self.path).is_ok_and(is_locked)
    }

    /// Found by name and not by `resultPath`, so that a run can be moved.
    pub fn case_dir(&self, key: &RunKey) -> PathBuf {
        self.path.join(files::case_folder(key, &self.metadata))
    }

    /// A verdict that cannot be read must not turn into a pass, so the file is not optional once it exists.
    pub fn verdicts(&self) -> Result<Vec<Verdict>> {
        verdicts(&self.path, &self.summary)
    }

    pub fn studies(&self) -> Result<Vec<Study>> {
        Ok(read_if_present::<Studies>(&self.path.join(files::TUNE_JSON))?.map(|file| file.studies).unwrap_or_default())
    }

    /// What the run's `History` tests were judged against.
    pub fn histories(&self) -> Result<Vec<JudgedHistory>> {
        let mut histories: Vec<_> = read_if_present(&Self::histories_file(&self.path))?.unwrap_or_default();
        histories.iter_mut().for_each(|history| migrate::history(history, &self.summary));
        Ok(histories)
    }

    pub fn evidence(&self, result: &CaseResult) -> Result<Evidence> {
        let stored = read_evidence(&self.case_dir(&result.testcase))?;
        Ok(stored.unwrap_or_else(|| migrate::evidence(result, self.result_file(result))))
    }

    /// A resumed run may hold cases of several formats, so a case's own file says which one it has.
    fn result_file(&self, result: &CaseResult) -> Option<Metrics> {
        files::read_json(&self.case_dir(&result.testcase).join(files::BENCH_RESULTS)).ok()
    }

    /// Reads a case's timeslices, its engines' samples or its replicas, if it has that file.
    pub fn time_series<T: DeserializeOwned>(&self, result: &CaseResult, name: &str) -> Result<Option<T>> {
        let (path, speedup) = (self.case_dir(&result.testcase).join(name), Simulation::speedup_of(result.simulation));
        if speedup == 1.0 || self.result_file(result).is_some_and(|file| file.findings.is_some()) {
            return read_if_present(&path);
        }
        let Some(mut file) = read_if_present(&path)? else { return Ok(None) };
        migrate::time_series(&mut file, speedup);
        serde_json::from_value(file).with_context(|| format!("cannot read {}", path.display()))
    }

    pub fn histories_file(run: &Path) -> PathBuf {
        run.join(files::INPUTS).join(files::HISTORY_JSON)
    }

    /// Whether every test that the run set out to do has passed, comparisons included.
    pub fn has_passed(&self) -> Result<bool> {
        let verdicts = self.verdicts()?;
        let worst = grades(Some(&self.metadata), &self.summary, &verdicts).into_iter().map(|(_, grade)| grade).max();
        Ok(worst.is_some_and(Grade::is_pass))
    }
}

/// The evidence in a case's folder, with its pod events and its hardware's readings.
pub fn read_evidence(folder: &Path) -> Result<Option<Evidence>> {
    let Some(evidence) = read_if_present(&folder.join(files::EVIDENCE))? else { return Ok(None) };
    let replicas = read_if_present(&folder.join(files::REPLICAS))?;
    Ok(Some(Evidence { replicas, hardware: read_if_present(&folder.join(files::HARDWARE))?, ..evidence }))
}

/// A run without a study gets no `tune.json`.
pub fn write_studies(studies: Vec<Study>, simulated: bool, run: &Path) -> Result<()> {
    if studies.is_empty() {
        return Ok(());
    }
    files::write_json(&run.join(files::TUNE_JSON), &Studies { format_version: FORMAT_VERSION, simulated, studies })
}

pub fn write_evidence(evidence: &Evidence, folder: &Path) -> Result<()> {
    files::write_json(&folder.join(files::EVIDENCE), evidence)?;
    evidence.hardware.iter().try_for_each(|hardware| files::write_json(&folder.join(files::HARDWARE), hardware))?;
    evidence.replicas.iter().try_for_each(|replicas| files::write_json(&folder.join(files::REPLICAS), replicas))
}

fn verdicts(run: &Path, summary: &Summary) -> Result<Vec<Verdict>> {
    let Some(mut file) = read_if_present::<Verdicts>(&run.join(files::COMPARISON_JSON))? else { return Ok(Vec::new()) };
    migrate::verdicts(&mut file, summary);
    Ok(file.comparisons)
}

fn read_if_present<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    path.exists().then(|| files::read_json(path)).transpose()
}
