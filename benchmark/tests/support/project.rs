//! A user's folder with a scenario in it, and a run that is still going on.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use brixbench_model::Record;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

pub struct Project(TempDir);

impl Project {
    pub fn with(files: &[(&str, &str)]) -> Self {
        let project = Self(tempfile::tempdir().unwrap());
        files.iter().for_each(|(path, text)| project.write(path, text));
        project
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn write(&self, path: &str, text: &str) {
        brixbench_store::files::write(&self.path().join(path), text).unwrap();
    }

    #[track_caller]
    pub fn edit(&self, path: &str, from: &str, to: &str) {
        let text = fs::read_to_string(self.path().join(path)).unwrap();
        super::assert_contains(&text, from);
        self.write(path, &text.replacen(from, to, 1));
    }

    /// The binary with these words.
    pub fn command(&self, words: &str) -> Command {
        let mut command = super::brixbench(self.path());
        command.args(words.split_whitespace());
        command
    }

    /// The newest.
    pub fn run_dir(&self) -> PathBuf {
        let runs = self.path().join("testdata/logs").read_dir().unwrap().map(|entry| entry.unwrap().path());
        runs.filter(|path| path.is_dir()).max().unwrap()
    }

    #[track_caller]
    pub fn read(&self, in_run: &str) -> String {
        fs::read_to_string(self.run_dir().join(in_run)).unwrap_or_else(|error| panic!("{in_run}: {error}"))
    }

    #[track_caller]
    pub fn json(&self, in_run: &str) -> Value {
        serde_json::from_str(&self.read(in_run)).unwrap()
    }

    #[track_caller]
    pub fn result(&self, case: &str) -> Value {
        let summary = self.json("summary.json");
        let found = summary["results"].as_array().unwrap().iter().find(|result| result["testcase"] == case);
        found.unwrap_or_else(|| panic!("no {case} in {summary:#}")).clone()
    }

    /// Those that have reached the run's folder and succeeded.
    pub fn good_records(&self, file: &str) -> Vec<Record> {
        let records = brixbench_store::records_file::read(&self.run_dir().join(file)).map(|(_, records, _)| records);
        records.unwrap_or_default().into_iter().filter(|record| record.failure.is_none()).collect()
    }
}

pub struct Running {
    child: Child,
    output: tempfile::NamedTempFile,
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        let output = tempfile::NamedTempFile::new().unwrap();
        let append = || File::options().append(true).open(output.path()).unwrap();
        Self { child: command.stdout(append()).stderr(append()).spawn().unwrap(), output }
    }

    pub fn output(&self) -> String {
        fs::read_to_string(self.output.path()).unwrap()
    }

    #[track_caller]
    pub fn until(&mut self, has_happened: impl Fn(&str) -> bool) {
        let deadline = Instant::now() + Duration::from_secs(240);
        loop {
            let has_ended = self.child.try_wait().unwrap().is_some();
            if has_happened(&self.output()) {
                return;
            }
            assert!(!has_ended && Instant::now() < deadline, "it did not happen:\n{}", self.output());
            std::thread::sleep(Duration::from_millis(5));
        }
    }

    /// Until some requests have been measured.
    #[track_caller]
    pub fn until_recorded(&mut self, project: &Project, file: &str) {
        self.until(|output| output.contains("load ...") && !project.good_records(file).is_empty());
    }

    /// Cases that run at once print a phase only when it has ended.
    #[track_caller]
    pub fn until_all_recorded(&mut self, project: &Project, cases: [&str; 2]) {
        let has_begun = |output: &str, case: &str| {
            output.contains(&format!("[{case}]  client ..."))
                && !project.good_records(&format!("{case}/records.arrow")).is_empty()
        };
        self.until(|output| cases.iter().all(|case| has_begun(output, case)));
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// `None` is death by a signal.
    #[track_caller]
    pub fn exits(mut self, code: Option<i32>) -> String {
        let status = self.child.wait().unwrap();
        assert_eq!(status.code(), code, "{}", self.output());
        self.output()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
