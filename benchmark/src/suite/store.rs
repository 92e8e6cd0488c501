//! A run's folder, which is brought up to date whenever a result changes.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use brixbench_model::run::{CaseResult, FORMAT_VERSION, Metadata, PhaseTime, RunFolder, Summary};
use brixbench_model::{files, text};
use brixbench_scenario::settings::Settings;
use brixbench_scenario::{Aibrix, Provider, Scenario, Source};
use brixbench_stats::verdict::{Verdict, Verdicts};
use jiff::Timestamp;
use serde_json::Value;

use super::{Runner, SIMULATED, inputs};

pub struct Store {
    run: RunFolder,
    verdicts: Vec<Verdict>,
}

impl Store {
    pub fn create(scenario: &Scenario, selected: Vec<String>, command: String, runner: &mut Runner) -> Result<Self> {
        let started_at = Timestamp::now();
        let path = new_folder(&runner.settings, &scenario.name, started_at)?;
        let target = runner.target(scenario, &selected);
        let metadata = Metadata {
            format_version: FORMAT_VERSION,
            run_id: path.file_name().unwrap_or_default().to_string_lossy().into(),
            scenario: scenario.name.clone(),
            started_at,
            brixbench_version: env!("CARGO_PKG_VERSION").into(),
            simulated: target == SIMULATED,
            target,
            scenario_path: std::path::absolute(&scenario.path)?,
            command,
            selected,
            may_be_inconclusive: scenario
                .comparisons
                .iter()
                .filter(|plan| plan.allow_inconclusive)
                .map(|plan| plan.name.clone())
                .collect(),
            ..Default::default()
        };
        inputs::store_scenario(scenario, &path, &mut runner.redactor)?;
        let mut store = Self { run: RunFolder { path, metadata, summary: Summary::default() }, verdicts: Vec::new() };
        store.save()?;
        Ok(store)
    }

    /// Refuses where the new results would not belong with the old.
    pub fn resume(mut run: RunFolder, scenario: &Scenario, runner: &Runner) -> Result<Self> {
        let (path, metadata) = (run.path.display(), &run.metadata);
        ensure!(
            metadata.scenario == scenario.name,
            "{path} is a run of `{}`, not of `{}`",
            metadata.scenario,
            scenario.name
        );
        let context = |target: &str| target.split(" (").next().map(String::from);
        let target = runner.target(scenario, &metadata.selected);
        ensure!(context(&metadata.target) == context(&target), "{path} ran on {}", metadata.target);
        for result in &mut run.summary.results {
            // Figures that cannot be trusted are no result to keep.
            result.finished &=
                result.metrics.get("invalid_reasons").and_then(Value::as_array).is_none_or(Vec::is_empty);
            let name = result.testcase.split(files::STEP).next().unwrap_or_default();
            if let Some(case) = scenario.case(result.repeat_of.as_deref().unwrap_or(name)).filter(|_| result.finished) {
                ensure!(case.is_unchanged_since(&result.provenance), "case {} has changed since {path}", case.name);
                // The runs still to come must be of the commit that a branch was then.
                if let (Some(cluster), Some(stack), Some(commit)) =
                    (&runner.cluster, case.serving.stack(), &result.commit)
                    && let Provider::Aibrix(Aibrix { source: Source::Commit(revision), .. }) = &stack.provider
                {
                    cluster.pin_revision(revision, commit);
                }
            }
        }
        run.metadata.finished_at = None;
        Ok(Self { run, verdicts: Vec::new() })
    }

    pub fn path(&self) -> &Path {
        &self.run.path
    }

    pub fn scenario(&self) -> &str {
        &self.run.metadata.scenario
    }

    pub fn log(&self) -> Option<File> {
        File::options().create(true).append(true).open(self.run.path.join(files::RUN_LOG)).ok()
    }

    pub fn result(&self, name: &str) -> Option<&CaseResult> {
        self.run.summary.results.iter().find(|result| result.testcase == name)
    }

    pub fn case_dir(&self, name: &str) -> PathBuf {
        self.run.case_dir(name)
    }

    /// An empty folder for a case. What an unfinished attempt left there is moved aside.
    pub fn fresh_case_dir(&self, name: &str) -> Result<PathBuf> {
        let folder = self.case_dir(name);
        let make = || {
            if folder.exists() {
                let aside = (1..).map(|n| self.run.path.join(format!("{}{}{n}", text::slug(name), files::ATTEMPT)));
                aside.into_iter().find(|path| !path.exists()).map_or(Ok(()), |path| fs::rename(&folder, path))?;
            }
            fs::create_dir(&folder)
        };
        make().with_context(|| format!("cannot create {}", folder.display()))?;
        Ok(folder)
    }

    pub fn put(&mut self, result: &CaseResult) -> Result<()> {
        self.run.summary.results.retain(|other| other.testcase != result.testcase);
        self.run.summary.results.push(result.clone());
        self.save()
    }

    /// Stored with the next result.
    pub fn set_times(&mut self, name: &str, times: Vec<PhaseTime>) {
        self.run.metadata.timings.insert(name.into(), times);
    }

    pub fn add_verdicts(&mut self, verdicts: &[Verdict]) -> Result<()> {
        self.verdicts.extend_from_slice(verdicts);
        Verdicts::new(self.verdicts.clone()).write(&self.run.path)
    }

    pub fn finish(&mut self) -> Result<()> {
        self.run.metadata.finished_at = Some(Timestamp::now());
        self.save()
    }

    pub fn has_simulated_results(&self) -> bool {
        self.run.summary.simulated
    }

    pub fn tables(&self) -> String {
        let mut text = format!("{}\n{}\n", self.scenario(), brixbench_report::case_table(&self.run.summary));
        if !self.verdicts.is_empty() {
            text += &format!("{}\n", Verdicts::new(self.verdicts.clone()).table().trim_end());
        }
        text + &format!("Results: {}", self.run.path.display())
    }

    fn save(&mut self) -> Result<()> {
        let RunFolder { path, metadata, summary } = &mut self.run;
        metadata.generated_at = Timestamp::now();
        *summary = Summary::new(&metadata.scenario, std::mem::take(&mut summary.results), metadata.generated_at);
        files::write_json(&path.join(files::SUMMARY_JSON), summary)?;
        files::write_json(&path.join(files::METADATA), metadata)?;
        files::write(&path.join(files::SUMMARY_CSV), brixbench_report::summary_csv(summary))
    }
}

fn new_folder(settings: &Settings, scenario: &str, now: Timestamp) -> Result<PathBuf> {
    let now = now.to_zoned(settings.timezone.clone());
    let zone = text::slug(&now.strftime("%Z").to_string()).replace("utc", "UTC");
    let name = format!("{}-{zone}-{}", now.strftime("%Y%m%d-%H%M%S"), text::slug(scenario));
    let create = || {
        fs::create_dir_all(&settings.log_dir)?;
        let (mut path, mut count) = (settings.log_dir.join(&name), 1);
        loop {
            match fs::create_dir(&path) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => count += 1,
                created => return created.map(|()| path),
            }
            path = settings.log_dir.join(format!("{name}-{count}"));
        }
    };
    create().with_context(|| format!("cannot create a run's folder in {}", settings.log_dir.display()))
}
