//! Comparisons of what is on disk: runs, folders of single cases, and result files.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use brixbench_model::{CaseResult, DEFAULT_THRESHOLD_PCT, Metric, Outcome, RunKey, Status, Verdicts, text};
use brixbench_store::{RunFolder, files};

use super::second_look::FirstLook;
use super::{Arm, Comparison, Gate};
use crate::vllm;

#[derive(Clone, Debug)]
pub struct Request {
    pub baseline: Vec<PathBuf>,
    pub candidate: Vec<PathBuf>,
    /// The cases to take from runs; empty takes all.
    pub cases: Vec<String>,
    /// Those asked for by name. Empty means the defaults, as far as the results hold them.
    pub gates: Vec<Gate>,
    /// For the default gates.
    pub threshold_pct: Option<f64>,
    pub announced: Vec<String>,
}

/// One run of a case. A lone result has no case name to be matched by.
struct Entry {
    case: Option<String>,
    /// The run's folder and the case that it comes from, by whichever path it was named.
    origin: Option<(PathBuf, String)>,
    result: CaseResult,
}

pub fn compare(request: &Request) -> Result<Verdicts> {
    let (mut baseline, mut candidate) = (read_all(&request.baseline)?, read_all(&request.candidate)?);
    let known: Vec<_> = baseline.iter().chain(&candidate).filter_map(|entry| entry.case.as_deref()).collect();
    if let Some(case) = request.cases.iter().find(|case| !known.contains(&case.as_str())) {
        let known: Vec<_> = known.into_iter().collect::<BTreeSet<_>>().into_iter().collect();
        bail!("no run has a case named `{case}`{}", text::suggestion(case, &known));
    }
    for entries in [&mut baseline, &mut candidate] {
        entries.retain(|entry| {
            request.cases.is_empty() || entry.case.as_ref().is_none_or(|case| request.cases.contains(case))
        });
    }

    let first_look = first_look(&baseline, &candidate)?;
    let arms = match_arms(baseline, candidate)?;
    let comparisons = arms.into_iter().map(|arms| request.comparison(arms, &first_look)).collect::<Result<Vec<_>>>()?;
    let all_gates: usize = comparisons.iter().map(|(comparison, _)| comparison.gates.len()).sum();
    let verdicts = comparisons.into_iter().map(|(comparison, notes)| {
        let mut verdict = Comparison { family: comparison.family.max(all_gates), ..comparison }.judge();
        first_look.keep_undecided(&mut verdict);
        if verdict.outcome != Outcome::Invalid {
            verdict.notes.extend(notes.into_iter().chain(request.repeated_input()));
        }
        verdict
    });
    Ok(Verdicts::new(verdicts.collect()))
}

/// Where each side is one case, and both are of one run.
fn first_look(baseline: &[Entry], candidate: &[Entry]) -> Result<FirstLook> {
    fn origin(side: &[Entry]) -> Option<&(PathBuf, String)> {
        let first = &side.first()?.origin;
        first.as_ref().filter(|_| side.iter().all(|entry| entry.origin == *first))
    }
    match (origin(baseline), origin(candidate)) {
        (Some((run, baseline)), Some((other, candidate))) if run == other => FirstLook::of(run, baseline, candidate),
        _ => Ok(FirstLook::default()),
    }
}

impl Request {
    /// With notes on what was left out.
    fn comparison(&self, arms: (String, Arm, Arm), first_look: &FirstLook) -> Result<(Comparison, Vec<String>)> {
        let (name, mut baseline, mut candidate) = arms;
        let surplus = drop_surplus_repeats(&mut baseline, &mut candidate);
        let runs = || baseline.runs.iter().chain(&candidate.runs);
        let is_search = runs().any(|run| run.metric(Metric::CapacityRequestRate).is_some());
        let (mut gates, mut announced, mut notes) = (self.gates.clone(), self.announced.clone(), Vec::new());
        if is_search {
            // Each search reports the step at its own best rate.
            announced.extend(["request-rate", "num-prompts"].map(String::from));
        }
        if gates.is_empty() {
            gates = self.default_gates(is_search, first_look)?;
            let absent = gates.extract_if(.., |gate| runs().all(|run| run.metrics.named(&gate.metric).is_none()));
            notes.extend(absent.map(|gate| format!("no result holds {}, so it was not compared", gate.metric)));
        }
        notes.extend(surplus);
        let looks = baseline.runs.len()..=baseline.runs.len();
        let mut comparison = Comparison { name, baseline, candidate, family: gates.len(), gates, announced, looks };
        first_look.apply_plan(&mut comparison);
        Ok((comparison, notes))
    }

    /// A search is judged by the rate that it found. What the arms' own run left open is asked again.
    fn default_gates(&self, is_search: bool, first_look: &FirstLook) -> Result<Vec<Gate>> {
        let threshold = self.threshold_pct.unwrap_or(DEFAULT_THRESHOLD_PCT);
        if is_search {
            return Ok(vec![Gate::new(&Metric::CapacityRequestRate.to_string(), threshold, None)?]);
        }
        let mut gates = Gate::defaults(threshold)?;
        for open in &first_look.undecided {
            let gate = Gate::new(&open.metric, self.threshold_pct.unwrap_or(open.threshold_pct), None)?;
            match gates.iter_mut().find(|known| known.metric == gate.metric) {
                Some(known) => *known = gate,
                None => gates.push(gate),
            }
        }
        Ok(gates)
    }

    fn repeated_input(&self) -> Option<String> {
        let mut seen = BTreeSet::new();
        let repeated =
            self.baseline.iter().chain(&self.candidate).find(|path| !seen.insert(path.canonicalize().ok()))?;
        Some(format!(
            "{} is given more than once, so the runs are not independent and their noise is understated",
            repeated.display()
        ))
    }
}

/// `maxRepeat` gives two nights different numbers of runs.
fn drop_surplus_repeats(a: &mut Arm, b: &mut Arm) -> Option<String> {
    let pairs = a.runs.len().min(b.runs.len());
    let longer = if a.runs.len() > pairs { a } else { b };
    let surplus = &longer.runs[pairs..];
    if pairs < 2
        || surplus.is_empty()
        || surplus.iter().any(|run| !run.testcase.is_repeat() || run.status != Status::Passed)
    {
        return None;
    }
    longer.runs.truncate(pairs);
    Some(format!("one side has more repeats, so the first {pairs} of each were paired"))
}

/// Arms match by case name, unless each side has just one.
fn match_arms(baseline: Vec<Entry>, candidate: Vec<Entry>) -> Result<Vec<(String, Arm, Arm)>> {
    let names = |entries: &[Entry]| entries.iter().filter_map(|entry| entry.case.clone()).collect::<BTreeSet<_>>();
    let (old_names, new_names) = (names(&baseline), names(&candidate));
    if old_names.len() <= 1 && new_names.len() <= 1 {
        let whole = |entries: Vec<Entry>| Arm {
            name: match entries.first() {
                Some(first) => first.case.clone().unwrap_or_else(|| first.result.testcase.to_string()),
                None => "that case".into(),
            },
            runs: entries.into_iter().map(|entry| entry.result).collect(),
        };
        let name = new_names.into_iter().chain(old_names).next().unwrap_or_else(|| "comparison".into());
        return Ok(vec![(name, whole(baseline), whole(candidate))]);
    }
    if let Some(lone) = baseline.iter().chain(&candidate).find(|entry| entry.case.is_none()) {
        bail!("{} is one result, but a run beside it has several cases; choose one with --case", lone.result.testcase);
    }
    let arm = |entries: &[Entry], name: &String| Arm {
        name: name.clone(),
        runs: entries
            .iter()
            .filter(|entry| entry.case.as_ref() == Some(name))
            .map(|entry| entry.result.clone())
            .collect(),
    };
    Ok(old_names.union(&new_names).map(|name| (name.clone(), arm(&baseline, name), arm(&candidate, name))).collect())
}

fn read_all(paths: &[PathBuf]) -> Result<Vec<Entry>> {
    let mut entries = Vec::new();
    for path in paths {
        for entry in read(path)? {
            // A repeat comes with its case's folder, and may be named too.
            let is_known = |known: &Entry| entry.case.is_none() && known.result == entry.result;
            if !entry.result.testcase.is_repeat() || !entries.iter().any(is_known) {
                entries.push(entry);
            }
        }
    }
    Ok(entries)
}

fn read(path: &Path) -> Result<Vec<Entry>> {
    if path.ends_with(files::SUMMARY_JSON) {
        return read_run(path.parent().unwrap_or(path));
    }
    if path.join(files::SUMMARY_JSON).exists() {
        return read_run(path);
    }
    // Only a case's run knows whether it failed, and on what hardware it ran.
    let is_ours = path.is_dir() || path.ends_with(files::BENCH_RESULTS);
    // Any other file is a result of its own, whatever lies in the folder above.
    let home = if is_ours { home_of(path)? } else { home_of(path).unwrap_or(None) };
    let origin = home.as_ref().map(|(run, named)| (run.path.clone(), named.testcase.case.clone()));
    if let Some((run, named)) = home.filter(|_| is_ours) {
        let repeats_it = |key: &RunKey| path.is_dir() && key.is_repeat() && key.original() == named.testcase;
        let mut results = run.summary.results;
        results.retain(|result| repeats_it(&result.testcase));
        results.sort_by_key(|result| result.started_at);
        results.insert(0, named);
        return Ok(results.into_iter().map(|result| Entry { case: None, origin: origin.clone(), result }).collect());
    }
    if !path.is_dir() {
        return read_result_file(path, origin);
    }
    let results = path.join(files::BENCH_RESULTS);
    ensure!(results.exists(), "{} holds neither {} nor {}", path.display(), files::SUMMARY_JSON, files::BENCH_RESULTS);
    read_result_file(&results, origin)
}

/// The run and the result, where `path` is a case's folder or a file in it.
fn home_of(path: &Path) -> Result<Option<(RunFolder, CaseResult)>> {
    let Ok(mut folder) = path.canonicalize() else { return Ok(None) };
    if !folder.is_dir() {
        folder.pop();
    }
    let Some(run) = folder.parent().filter(|run| run.join(files::SUMMARY_JSON).exists()) else { return Ok(None) };
    let run = RunFolder::open(run)?;
    let named = run.summary.results.iter().find(|result| run.case_dir(&result.testcase) == folder).cloned();
    Ok(named.map(|named| (run, named)))
}

fn read_run(path: &Path) -> Result<Vec<Entry>> {
    let mut results = RunFolder::open(path)?.summary.results;
    // Two searches take different steps, so only their conclusions pair.
    results.retain(|result| !result.testcase.is_step());
    ensure!(!results.is_empty(), "the run {} has no results", path.display());
    results.sort_by_key(|result| result.started_at);
    let run = Path::new(".").join(path).canonicalize()?;
    let entry = |result: CaseResult| {
        let case = result.testcase.case.clone();
        Entry { case: Some(case.clone()), origin: Some((run.clone(), case)), result }
    };
    Ok(results.into_iter().map(entry).collect())
}

fn read_result_file(path: &Path, origin: Option<(PathBuf, String)>) -> Result<Vec<Entry>> {
    let entry = |file: vllm::ResultFile| {
        let metrics = file.summary;
        let result = CaseResult {
            testcase: RunKey::nth(&path.display().to_string(), 1),
            status: Status::Passed,
            simulated: metrics.is_simulated(),
            simulation: metrics.simulation(),
            metrics,
            ..CaseResult::default()
        };
        Entry { case: None, origin: origin.clone(), result }
    };
    Ok(vllm::read(path)?.into_iter().map(entry).collect())
}
