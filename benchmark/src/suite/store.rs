//! A run's folder, which is brought up to date whenever a result changes.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use brixbench_model::{
    CaseResult, FORMAT_VERSION, Grade, JudgedHistory, Metadata, Noise, Origin, PhaseTime, Plan, RunKey, Status, Study,
    StudyPlan, Summary, Target, Verdict, grades,
};
use brixbench_scenario::settings::Settings;
use brixbench_scenario::{Aibrix, Provider, Scenario, Serving, Source};
use brixbench_stats::experiment::tuning;
use brixbench_stats::history::Run;
use brixbench_stats::verdict::planned;
use brixbench_store::{RunFolder, files, redact, write_studies};
use jiff::Timestamp;

use super::pool::Pool;
use super::turns;
use crate::{inputs, migration};

pub struct Store {
    run: RunFolder,
    histories: Vec<JudgedHistory>,
    verdicts: Vec<Verdict>,
    /// The runs that this invocation has tried.
    attempted: Vec<RunKey>,
    _lock: Option<File>,
}

impl Store {
    pub fn create(
        scenario: &Scenario,
        selected: Vec<String>,
        command: String,
        origin: Option<Origin>,
        settings: &Settings,
        pool: &Pool,
    ) -> Result<Self> {
        let started_at = Timestamp::now();
        let path = new_folder(settings, &scenario.name, started_at)?;
        let lock = turns::claim_folder(&path)?;
        let target = target(scenario, &selected, pool);
        let metadata = Metadata {
            format_version: FORMAT_VERSION,
            run_id: path.file_name().unwrap_or_default().to_string_lossy().into(),
            scenario: scenario.name.clone(),
            started_at,
            brixbench_version: env!("CARGO_PKG_VERSION").into(),
            simulated: target == Target::Simulated,
            target: target.to_string(),
            served_by: target,
            scenario_path: std::path::absolute(&scenario.path)?,
            origin,
            command,
            selected,
            set: settings.shown_set(),
            ..Default::default()
        };
        inputs::store_scenario(scenario, &path)?;
        let mut store = Self::new(RunFolder { path, metadata, summary: Summary::default() }, scenario, lock);
        store.save()?;
        Ok(store)
    }

    /// Refuses where the new results would not belong with the old.
    pub fn resume(mut run: RunFolder, scenario: &Scenario, settings: &Settings, pool: &Pool) -> Result<Self> {
        let lock = turns::claim_folder(&run.path)?;
        let (path, metadata) = (run.path.display(), &run.metadata);
        let is_same_scenario = metadata.scenario == scenario.name;
        ensure!(is_same_scenario, "{path} is a run of `{}`, not of `{}`", metadata.scenario, scenario.name);
        let is_same_place = metadata.served_by.is_same_place(&target(scenario, &metadata.selected, pool));
        ensure!(is_same_place, "{path} ran on {}", metadata.target);
        for stored in &metadata.studies {
            // A study that has not begun its confirmation goes on under another budget.
            let is_same = |plan: &StudyPlan| {
                StudyPlan { budget: stored.budget, status: stored.status, ..plan.clone() } == *stored
            };
            ensure!(scenario.studies.iter().any(is_same), "the study {} has changed since {path}", stored.name);
        }
        // A further load cannot be made up for, since its engines are gone. Its pair counts without it.
        run.summary.results.retain(|result| result.testcase.load() == 1 || !result.may_be_retried());
        for result in &mut run.summary.results {
            result.finished = !result.may_be_retried();
            if let Some(case) = scenario.case(&result.testcase.case).filter(|_| result.finished) {
                let now = inputs::fingerprint(case)?;
                let is_unchanged = now == result.provenance.case_hash
                    || migration::fingerprint_of_copies(case, result, &run.path).is_ok_and(|then| then == now);
                ensure!(is_unchanged, "case {} has changed since {path}", case.name);
                if let Serving::Process(processes) = &case.serving {
                    let now = redact::copy(&processes.file_hashes(&settings.root));
                    if let Some((file, _)) =
                        result.provenance.files.iter().find(|(file, hash)| now.get(*file) != Some(hash))
                    {
                        bail!(
                            "case {} has changed since {path}: its command names {file}, which was edited",
                            case.name
                        );
                    }
                }
                // The runs still to come must be of the commit that a branch was then.
                if let (Some(cluster), Some(stack), Some(commit)) =
                    (&pool.cluster, case.serving.stack(), &result.commit)
                    && let Provider::Aibrix(Aibrix { source: Source::Commit(revision), .. }) = &stack.provider
                {
                    cluster.pin_revision(revision, commit);
                }
            }
        }
        run.metadata.finished_at = None;
        Ok(Self { histories: run.histories()?, ..Self::new(run, scenario, lock) })
    }

    fn new(mut run: RunFolder, scenario: &Scenario, lock: Option<File>) -> Self {
        let (plans, metadata) = (scenario.comparisons.iter(), &mut run.metadata);
        let allowing = plans.clone().filter(|plan| plan.allow_inconclusive);
        let histories = scenario.histories.iter().filter(|plan| plan.allow_inconclusive).map(|plan| &plan.name);
        metadata.may_be_inconclusive = allowing.map(|plan| &plan.name).chain(histories).cloned().collect();
        let keeping_noise = |plan: &Plan| {
            let stored = metadata.comparisons.iter().find(|stored| stored.name == plan.name);
            Plan { noise: stored.map(|stored| stored.noise.clone()).unwrap_or_default(), ..plan.clone() }
        };
        metadata.comparisons =
            plans.filter(|plan| is_selected(scenario, &metadata.selected, &plan.name)).map(keeping_noise).collect();
        metadata.studies = scenario
            .studies
            .iter()
            .filter(|plan| is_selected(scenario, &metadata.selected, &plan.name))
            .cloned()
            .collect();
        Self { run, histories: Vec::new(), verdicts: Vec::new(), attempted: Vec::new(), _lock: lock }
    }

    pub fn path(&self) -> &Path {
        &self.run.path
    }

    pub fn summary(&self) -> &Summary {
        &self.run.summary
    }

    pub fn plans(&self) -> &[Plan] {
        &self.run.metadata.comparisons
    }

    pub fn started_at(&self) -> Timestamp {
        self.run.metadata.started_at
    }

    pub fn as_run(&self) -> Run {
        Run::of_folder(self.run.clone())
    }

    pub fn log(&self) -> Option<File> {
        File::options().create(true).append(true).open(self.run.path.join(files::RUN_LOG)).ok()
    }

    /// A result that is not to be measured again. Trying a failed run twice would hide it from an earlier verdict.
    pub fn settled(&self, key: &RunKey) -> Option<&CaseResult> {
        self.all_settled().find(|result| result.testcase == *key)
    }

    pub fn all_settled(&self) -> impl Iterator<Item = &CaseResult> {
        self.summary().results.iter().filter(|result| result.finished || self.attempted.contains(&result.testcase))
    }

    pub fn case_dir(&self, key: &RunKey) -> PathBuf {
        self.run.case_dir(key)
    }

    /// Gives an empty folder for a case. What an earlier attempt left there is moved aside, and a sentence names it.
    pub fn fresh_case_dir(&self, key: &RunKey) -> Result<(PathBuf, Option<String>)> {
        let folder = self.case_dir(key);
        let cannot = || format!("cannot create {}", folder.display());
        let asides = (1..).map(|n| PathBuf::from(format!("{}{}{n}", folder.display(), files::ATTEMPT)));
        let mut attempts = None;
        if folder.exists() {
            let count = asides.clone().take_while(|aside| aside.exists()).count() + 1;
            let all: Vec<_> = asides.take(count).collect();
            fs::rename(&folder, &all[count - 1]).with_context(cannot)?;
            let error = self.summary().result(key).and_then(|result| result.error.as_deref()?.lines().next());
            let names: Vec<_> =
                all.iter().map(|aside| aside.file_name().unwrap_or_default().to_string_lossy()).collect();
            let ending = error.map(|error| format!("; the last one ended with: {error}")).unwrap_or_default();
            attempts = Some(format!("this is attempt {}, after those in {}{ending}", count + 1, names.join(", ")));
        }
        fs::create_dir(&folder).with_context(cannot)?;
        Ok((folder, attempts))
    }

    pub fn put(&mut self, result: CaseResult) -> Result<()> {
        self.attempted.push(result.testcase.clone());
        self.run.summary.results.retain(|other| other.testcase != result.testcase);
        self.run.summary.results.push(result);
        self.save()
    }

    /// They are stored when the run is next saved.
    pub fn set_neighbours(&mut self, mut of: impl FnMut(&RunKey) -> Vec<String>) {
        self.run.summary.results.iter_mut().for_each(|result| result.provenance.ran_beside = of(&result.testcase));
    }

    /// Stored with the next result.
    pub fn set_times(&mut self, key: &RunKey, times: Vec<PhaseTime>) {
        self.run.metadata.timings.insert(key.to_string(), times);
    }

    /// The plan as it is stored from now on. A resumed run keeps the noise that it began with.
    pub fn with_noise(&mut self, plan: &Plan, noise: Vec<Noise>) -> Plan {
        let Some(stored) = self.run.metadata.comparisons.iter_mut().find(|stored| stored.name == plan.name) else {
            return plan.clone();
        };
        if stored.noise.is_empty() {
            stored.noise = noise;
        }
        stored.clone()
    }

    pub fn judge(&mut self, plan: &Plan) -> Result<()> {
        if !self.run.metadata.judged.contains(&plan.name) {
            self.run.metadata.judged.push(plan.name.clone());
        }
        self.save_with_verdicts()
    }

    pub fn conclude_study(&mut self, plan: &StudyPlan) -> Result<(Study, Status)> {
        let study = tuning::conclude(plan, &self.summary().results)?;
        let status = if study.winner.is_some() { Status::Passed } else { Status::Failed };
        self.run.metadata.studies.iter_mut().filter(|it| it.name == plan.name).for_each(|it| it.status = Some(status));
        self.save_with_verdicts()?;
        Ok((study, status))
    }

    pub fn add_history(&mut self, history: JudgedHistory) -> Result<()> {
        self.histories.retain(|other| other.plan.name != history.plan.name);
        self.run.metadata.lost_histories.retain(|case| *case != history.plan.case);
        self.run.metadata.lost_histories.extend(history.history.lost.as_ref().map(|_| history.plan.case.clone()));
        self.histories.push(history);
        files::write_json(&RunFolder::histories_file(self.path()), &self.histories)?;
        self.save_with_verdicts()
    }

    pub fn verdicts_of(&self, test: &str) -> impl Iterator<Item = (&Verdict, Grade)> {
        let own = self.verdicts.iter().filter(move |verdict| verdict.name == test);
        own.map(|verdict| (verdict, Grade::of_verdict(verdict, Some(&self.run.metadata))))
    }

    pub fn allows_doubt(&self, test: &str) -> bool {
        self.run.metadata.may_be_inconclusive.iter().any(|name| name == test)
    }

    pub fn finish(&mut self) -> Result<()> {
        self.run.metadata.finished_at = Some(Timestamp::now());
        self.save_with_verdicts()
    }

    pub fn grades(&self) -> Vec<(&str, Grade)> {
        grades(Some(&self.run.metadata), self.summary(), &self.verdicts)
    }

    pub fn tables(&self) -> String {
        let RunFolder { path, metadata, summary } = &self.run;
        let studies = self.run.studies().unwrap_or_default();
        let mut text = format!("{}\n{}\n", metadata.scenario, brixbench_report::case_table(summary, metadata, studies));
        if !self.verdicts.is_empty() {
            text += &format!("{}\n", brixbench_report::verdicts::table(&self.verdicts).trim_end());
        }
        text.extend(summary.gpu_time().map(|time| format!("Cost:    {time}\n")));
        text + &format!("Results: {}", path.display())
    }

    /// The verdicts come from what is stored alone, exactly as `brixbench analyze` makes them.
    fn save_with_verdicts(&mut self) -> Result<()> {
        self.save()?;
        self.verdicts = planned::of_run(&self.run.metadata, self.summary(), &self.histories)?;
        write_studies(tuning::of_run(&self.run.metadata, self.summary())?, self.summary().simulated, self.path())?;
        brixbench_report::verdicts::write(&self.verdicts, self.path())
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

fn is_selected(scenario: &Scenario, selected: &[String], test: &str) -> bool {
    selected.contains(&format!("{}/{test}", scenario.name))
}

fn target(scenario: &Scenario, selected: &[String], pool: &Pool) -> Target {
    let studies = scenario.studies.iter().filter(|plan| is_selected(scenario, selected, &plan.name));
    let tests = scenario.cases.iter().filter(|case| is_selected(scenario, selected, &case.name));
    pool.target(tests.chain(studies.flat_map(|plan| scenario.points_of(plan))))
}

fn new_folder(settings: &Settings, scenario: &str, now: Timestamp) -> Result<PathBuf> {
    let now = now.to_zoned(settings.timezone.clone());
    let zone = files::slug(now.strftime("%Z")).replace("utc", "UTC");
    let name = format!("{}-{zone}-{}", now.strftime("%Y%m%d-%H%M%S"), files::slug(scenario));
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
