//! A stored run.

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use brixbench_model::{FORMAT_VERSION, Grade, JudgedHistory, Metadata, RunKey, Summary, Verdict, Verdicts, grades};

use crate::files;

#[derive(Clone, Debug)]
pub struct RunFolder {
    pub path: PathBuf,
    pub metadata: Metadata,
    pub summary: Summary,
}

impl RunFolder {
    pub fn open(path: &Path) -> Result<Self> {
        let metadata: Metadata = files::read_json(&path.join(files::METADATA))?;
        if metadata.format_version > FORMAT_VERSION {
            bail!(
                "{} has format version {}, and this brixbench reads up to {FORMAT_VERSION}; upgrade it",
                path.display(),
                metadata.format_version
            );
        }
        Ok(Self { path: path.into(), metadata, summary: files::read_json(&path.join(files::SUMMARY_JSON))? })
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
        let path = self.path.join(files::COMPARISON_JSON);
        Ok(if path.exists() { files::read_json::<Verdicts>(&path)?.comparisons } else { Vec::new() })
    }

    /// What its `History` tests were judged against.
    pub fn histories(&self) -> Result<Vec<JudgedHistory>> {
        let path = Self::histories_file(&self.path);
        if path.exists() { files::read_json(&path) } else { Ok(Vec::new()) }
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
