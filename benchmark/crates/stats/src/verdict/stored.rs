//! Comparisons of what is on disk: runs, folders of single cases, and result files.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use brixbench_model::{
    Accepted, CaseResult, DEFAULT_THRESHOLD_PCT, LEAST_HISTORY, Outcome, RunKey, Status, Verdicts, samples, text,
};

use super::defaults::{default_gates, with_substitutes};
use super::second_look::FirstLook;
use super::{Arm, Comparison, Gate};
use crate::history::{self, Run};
use crate::imported::Imported;
use crate::imported::load::{self, Load};
use crate::inputs::{self, Stored};

/// This is what `brixbench compare` was asked for.
#[derive(Clone, Debug)]
pub struct CompareRequest {
    pub baseline: Vec<PathBuf>,
    pub candidate: Vec<PathBuf>,
    /// These earlier runs show the baseline's noise. Without a baseline, the candidate is judged against them.
    pub history: Vec<PathBuf>,
    /// This many of the latest earlier runs count.
    pub window: usize,
    /// Without a baseline, the level from this earlier run on is taken as normal.
    pub accept: Option<Accepted>,
    /// These cases are taken from runs. An empty list takes all.
    pub cases: Vec<String>,
    /// These gates were asked for by name. An empty list means the defaults, as far as the results hold them.
    pub gates: Vec<Gate>,
    /// This threshold is for the default gates.
    pub threshold_pct: Option<f64>,
    /// The user says that one run's medians vary by this many percent.
    pub noise_pct: Option<f64>,
    pub announced: Vec<String>,
}

/// An entry is one run of a case.
struct Entry {
    /// A lone result has no name to be matched by.
    case: Option<String>,
    /// The result comes from this run's folder and case, by whichever path it was named.
    origin: Option<(PathBuf, String)>,
    result: CaseResult,
    load: Load,
    /// The result comes from a file of its own, and not from a run's summary.
    is_imported: bool,
    caveats: Vec<String>,
}

impl Entry {
    fn of(run: &Path, result: CaseResult) -> Self {
        let (origin, load) = (Some((run.into(), result.testcase.case.clone())), Load::of_case(&result.metrics));
        Self { case: None, origin, load, result, is_imported: false, caveats: Vec::new() }
    }
}

pub fn compare(request: &CompareRequest) -> Result<Verdicts> {
    let (mut baseline, mut candidate) = (request.read_all(&request.baseline)?, request.read_all(&request.candidate)?);
    let loads = name_loads(&mut baseline, &mut candidate)?;
    share_options(&mut baseline, &mut candidate);
    let known: BTreeSet<_> = baseline.iter().chain(&candidate).filter_map(|entry| entry.case.as_deref()).collect();
    if let Some(case) = request.cases.iter().find(|case| !known.contains(case.as_str())) {
        bail!("no run has a case named `{case}`{}", text::suggestion(case, &Vec::from_iter(known)));
    }
    for entries in [&mut baseline, &mut candidate] {
        entries.retain(|entry| {
            request.cases.is_empty() || entry.case.as_ref().is_none_or(|case| request.cases.contains(case))
        });
    }

    let first_look = first_look(&baseline, &candidate)?;
    let caveats =
        [("baseline", &baseline), ("candidate", &candidate)].map(|(side, entries)| caveats(side, entries)).concat();
    let origins: BTreeSet<_> = baseline.iter().chain(&candidate).map(|it| Some(it.origin.clone()?.0)).collect();
    let are_several_runs = origins.iter().flatten().count() > 1;
    let earlier = history::read(&request.history)?.runs;
    let mut arms = match_arms(baseline, candidate)?;
    arms.sort_by_key(|(name, ..)| loads.iter().position(|load| load == name));
    let comparisons = arms.into_iter().map(|arms| request.comparison(arms, &first_look, &earlier));
    let comparisons = comparisons.collect::<Result<Vec<_>>>()?;
    let all_gates: usize = comparisons.iter().map(|(comparison, _)| comparison.gates.len()).sum();
    let verdicts = comparisons.into_iter().map(|(comparison, notes)| {
        let own = caveats.iter().filter(|(key, _)| comparison.runs().any(|run| run.testcase == *key));
        let own: BTreeSet<_> = own.map(|(_, caveat)| caveat.clone()).collect();
        let apart = ran_apart(&comparison).filter(|_| are_several_runs || comparison.baseline.samples() > 1);
        let mut verdict = Comparison { family: comparison.family.max(all_gates), ..comparison }.judge();
        first_look.keep_undecided(&mut verdict);
        if verdict.outcome != Outcome::Invalid {
            verdict.notes.extend(notes.into_iter().chain(request.repeated_input()).chain(apart));
        }
        // A caveat can be the very cause of an invalid verdict.
        verdict.notes.extend(own);
        verdict
    });
    Ok(Verdicts::new(verdicts.collect()))
}

/// Gives a note where all of one arm ran before all of the other.
fn ran_apart(comparison: &Comparison) -> Option<String> {
    let times = |arm: &Arm| arm.runs.iter().map(history::time_of).collect::<Option<BTreeSet<_>>>();
    let (old, new) = (times(&comparison.baseline)?, times(&comparison.candidate)?);
    (old.last()? < new.first()? || new.last()? < old.first()?).then(|| {
        "the runs were not interleaved: all of one arm ran before the other. Whatever else changed in between, such as \
         the nodes or their neighbours, counts as a difference of the arms, and the bounds do not cover it. \
         A scenario's `Compare` takes turns, and `--history` knows how much nights differ"
            .into()
    })
}

/// Gives each caveat with the run that it is about.
fn caveats(side: &str, entries: &[Entry]) -> Vec<(RunKey, String)> {
    let all = entries.iter().flat_map(|entry| entry.caveats.iter().map(|caveat| (&entry.result.testcase, caveat)));
    all.map(|(run, caveat)| (run.clone(), format!("in the {side}, {caveat}"))).collect()
}

/// There is a first look where each side is one case, and both are of one run.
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

impl CompareRequest {
    pub(super) fn default_threshold_pct(&self) -> f64 {
        self.threshold_pct.unwrap_or(DEFAULT_THRESHOLD_PCT)
    }

    /// Also gives notes on what was left out.
    fn comparison(
        &self,
        arms: (String, Arm, Arm),
        first_look: &FirstLook,
        earlier: &[Run],
    ) -> Result<(Comparison, Vec<String>)> {
        let (name, baseline, candidate) = arms;
        let runs: Vec<_> = baseline.runs.iter().chain(&candidate.runs).collect();
        let announced = self.announced.clone();
        let (mut gates, mut notes) = (self.gates.clone(), Vec::new());
        if gates.is_empty() {
            gates = default_gates(&runs, self.default_threshold_pct())?;
            self.ask_again(first_look, &mut gates)?;
        }
        let noise = history::noise(earlier, &baseline, &gates, self.window);
        if !self.history.is_empty() && noise.is_empty() {
            notes.push(format!(
                "no noise was learned from the history: that needs {LEAST_HISTORY} valid runs with the baseline's \
                 case, workload and hardware"
            ));
        }
        let mut comparison = Comparison {
            announced,
            noise,
            stated_noise_pct: self.noise_pct,
            ..Comparison::new(&name, baseline, candidate, gates)
        };
        // A run that the plan wanted is missed, and not made up for by leaving out its partner.
        if !first_look.apply_plan(&mut comparison) {
            notes.extend(drop_surplus_repeats(&mut comparison.baseline, &mut comparison.candidate));
            comparison.looks = comparison.baseline.samples()..=comparison.baseline.samples();
        }
        Ok((comparison, notes))
    }

    fn read_all(&self, paths: &[PathBuf]) -> Result<Vec<Entry>> {
        let mut entries = Vec::<Entry>::new();
        for path in paths {
            match inputs::read(path)? {
                Stored::Run(run) => {
                    // Two searches take different steps, so only their conclusions pair.
                    let mut results = run.summary.results;
                    results.retain(|result| !result.testcase.is_step());
                    ensure!(!results.is_empty(), "the run {} has no results", run.path.display());
                    results.sort_by_key(|result| result.started_at);
                    let folder = run.path.canonicalize()?;
                    let named =
                        |it: CaseResult| Entry { case: Some(it.testcase.case.clone()), ..Entry::of(&folder, it) };
                    entries.extend(results.into_iter().map(named));
                }
                Stored::Case { run, mut results } => {
                    // A repeat comes with its case's folder, and may be named too.
                    results.retain(|it| !it.testcase.is_repeat() || !entries.iter().any(|known| known.result == *it));
                    entries.extend(results.into_iter().map(|result| Entry::of(&run.path, result)));
                }
                Stored::Files { mut results, home } => {
                    results.retain(|run| !entries.iter().any(|known| run.is_copy_of(&known.result)));
                    for Imported { result, load, caveats, unread } in results {
                        if let Some(cause) = unread.filter(|_| self.gates.is_empty()) {
                            bail!("{cause}; name the metrics to compare with --metric");
                        }
                        let origin = home.clone();
                        entries.push(Entry { case: None, origin, result, load, is_imported: true, caveats });
                    }
                }
            }
        }
        Ok(entries)
    }

    /// Adds what the arms' own run left open.
    fn ask_again(&self, first_look: &FirstLook, gates: &mut Vec<Gate>) -> Result<()> {
        // The shares are among the default gates already, and their thresholds in points are no percentages.
        let defaults = with_substitutes(gates);
        for open in first_look.undecided.iter().filter(|open| !open.in_points) {
            // A tail that had a wider threshold than the one that is asked for now gets the wider default.
            let wider = defaults.iter().find(|gate| gate.metric == open.metric).map(|gate| gate.threshold_pct);
            let asked =
                self.threshold_pct.map(|percent| wider.filter(|_| open.threshold_pct > percent).unwrap_or(percent));
            let gate = Gate::new(&open.metric, asked.unwrap_or(open.threshold_pct), None)?;
            match gates.iter_mut().find(|known| known.metric == gate.metric) {
                Some(known) => *known = gate,
                None => gates.push(gate),
            }
        }
        Ok(())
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

/// Where a side holds several loads, each becomes a case. Returns their names, in the order of the inputs.
fn name_loads(baseline: &mut [Entry], candidate: &mut [Entry]) -> Result<Vec<String>> {
    fn lone_loads(side: &[Entry]) -> Vec<&Load> {
        side.iter().filter(|entry| entry.case.is_none()).map(|entry| &entry.load).collect()
    }
    let points = load::points(&[lone_loads(baseline), lone_loads(candidate)]);
    let names: Vec<_> = points.iter().flatten().filter(|point| !point.is_empty()).map(load::name).collect();
    if let Some(first) = names.first() {
        ensure!(
            baseline.iter().chain(&*candidate).all(|entry| entry.case.is_none()),
            "the results hold several loads, such as {first}, and those match no case of a run by name; \
                 name the folders of the run's cases instead of the run"
        );
    }
    for (entry, name) in baseline.iter_mut().chain(candidate).zip(&names) {
        entry.case = Some(name.clone());
    }
    Ok(names)
}

/// Lets a verdict see all that two files of one tool say about their loads. Other results share only the few settings
/// that are among their metrics.
fn share_options(baseline: &mut [Entry], candidate: &mut [Entry]) {
    let entries = || baseline.iter().chain(&*candidate);
    if !entries().all(|entry| entry.is_imported) {
        return;
    }
    let options = |entry: &Entry| {
        let peers = || entries().filter(|peer| peer.case == entry.case);
        let is_one_tool = peers().all(|peer| peer.result.benchmark_kind == entry.result.benchmark_kind);
        is_one_tool.then(|| entry.load.options_known_to(&peers().map(|peer| &peer.load).collect::<Vec<_>>()))
    };
    let options: Vec<_> = entries().map(options).collect();
    for (entry, options) in baseline.iter_mut().chain(candidate).zip(options) {
        entry.result.provenance.workload = options.unwrap_or_default();
    }
}

/// `maxRepeat` gives two runs of a scenario different numbers of repeats. One that was named by itself is no surplus.
fn drop_surplus_repeats(a: &mut Arm, b: &mut Arm) -> Option<String> {
    let pairs = a.samples().min(b.samples());
    let longer = if a.samples() > pairs { a } else { b };
    let paired = samples(&longer.runs).take(pairs).map(<[_]>::len).sum();
    let surplus = &longer.runs[paired..];
    let may_go =
        |run: &CaseResult| (run.testcase.is_repeat() || run.repeat_of.is_some()) && run.status == Status::Passed;
    if pairs == 0 || surplus.is_empty() || !surplus.iter().all(may_go) {
        return None;
    }
    longer.runs.truncate(paired);
    Some(match pairs {
        1 => "one side has more repeats, so only the first run of each was paired".into(),
        _ => format!("one side has more repeats, so the first {pairs} of each were paired"),
    })
}

/// Arms match by case name, unless each side has just one.
fn match_arms(baseline: Vec<Entry>, candidate: Vec<Entry>) -> Result<Vec<(String, Arm, Arm)>> {
    let names = |entries: &[Entry]| entries.iter().filter_map(|entry| entry.case.clone()).collect::<BTreeSet<_>>();
    let (old_names, new_names) = (names(&baseline), names(&candidate));
    if old_names.len() <= 1 && new_names.len() <= 1 {
        let whole = |entries: Vec<Entry>| Arm {
            name: match entries.first() {
                Some(Entry { case: Some(case), .. }) => case.clone(),
                Some(Entry { is_imported: true, result: CaseResult { repeat_of: Some(file), .. }, .. }) => file.clone(),
                Some(first) => first.result.testcase.to_string(),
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
    let arm = |entries: &[Entry], name: &String| {
        let of_case = entries.iter().filter(|entry| entry.case.as_ref() == Some(name));
        Arm { name: name.clone(), runs: of_case.map(|entry| entry.result.clone()).collect() }
    };
    Ok(old_names.union(&new_names).map(|name| (name.clone(), arm(&baseline, name), arm(&candidate, name))).collect())
}
