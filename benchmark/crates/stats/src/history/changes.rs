//! `brixbench history`: the steps in each metric of each case, and what else changed at them.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use brixbench_model::{
    CaseResult, DEFAULT_HISTORY, Difference, LEAST_HISTORY, LeftOut, Outcome, RunName, display, text,
};
use brixbench_store::files;
use jiff::Timestamp;
use rayon::prelude::*;
use serde::Serialize;
use similar::{ChangeTag, TextDiff};

use super::levels::{Levels, Stretch};
use super::mainline::Mainline;
use super::runs::{Run, Runs, invalidity};
use super::series::{Baseline, Series};
use crate::spread::average;
use crate::verdict::defaults::{Fitted, named_or_default};
use crate::verdict::{Gate, Likeness};

const MAX_MANIFEST_LINES: usize = 40;
/// Beside a drift, the level must jump by this many deviations to be called a step.
const JUMP_DEVIATIONS: f64 = 3.0;

/// This is the content of `history.json`.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Findings {
    pub simulated: bool,
    /// The oldest run comes first. Every `index` is a position in this list.
    pub runs: Vec<RunName>,
    pub changes: Vec<Change>,
    /// The nightly gate would fail the latest run for these.
    pub regressions: Vec<Regression>,
    pub left_out: Vec<LeftOut>,
    pub notes: Vec<String>,
    #[serde(skip)]
    pub started: Vec<Option<Timestamp>>,
    #[serde(skip)]
    pub lines: Vec<Line>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Regression {
    pub case: String,
    pub metric: String,
    /// This is the position of the first run that is past the threshold.
    pub since: usize,
    /// This is the rest of a sentence that begins with the metric's name.
    pub reason: String,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Change {
    pub case: String,
    pub metric: String,
    /// This is the position of the first run after the step.
    pub index: usize,
    pub run: String,
    /// A change from 0 has no percentage.
    pub change_pct: Option<f64>,
    /// The level moved steadily from the first run of `between` to the second, and not in one step.
    pub is_drift: bool,
    pub is_worse: bool,
    /// The metric got worse by more than the threshold.
    pub is_regression: bool,
    /// The levels are geometric means.
    pub before: f64,
    pub after: f64,
    pub runs_before: usize,
    pub runs_after: usize,
    /// Noise blurs the place of a step. It lies after the first of these two runs, and at the second at the latest.
    pub between: [usize; 2],
    /// The commits of those two runs are given where they are known and differ.
    pub commits: Option<[String; 2]>,
    /// The two runs may differ in images, versions, flags and all else that a result records.
    pub differences: Vec<Difference>,
    /// These lines of the engines' manifest went or came. Each begins with `-` or `+`.
    pub manifest_lines: Vec<String>,
}

/// A line follows one metric of one case, over the runs that are like each other.
#[derive(Debug)]
pub struct Line {
    pub case: String,
    /// This tells it from other lines of the case, such as those under another load. It is empty for the latest.
    pub variant: String,
    pub gate: Gate,
    pub simulated: bool,
    pub points: Vec<Point>,
}

#[derive(Debug)]
pub struct Point {
    pub index: usize,
    pub value: f64,
    /// This is the level of the point's stretch. An outlier has none.
    pub level: Option<f64>,
    pub begins_stretch: bool,
}

/// A group holds the runs of one case that can stand in one line, newest first.
struct Group<'a> {
    case: &'a str,
    variant: String,
    members: Vec<Member<'a>>,
}

#[derive(Clone, Copy)]
struct Member<'a> {
    index: usize,
    run: &'a Run,
    results: &'a [CaseResult],
}

pub struct Search<'a> {
    /// An empty list takes all cases.
    pub cases: &'a [String],
    /// An empty list means the default gates, under `threshold_pct`.
    pub gates: &'a [Gate],
    pub threshold_pct: f64,
    /// Runs may differ in these aspects and still share a line.
    pub announced: &'a [String],
}

impl Search<'_> {
    pub fn run(&self, history: &Runs) -> Result<Findings> {
        let Self { cases, gates, threshold_pct, announced } = *self;
        let runs = &history.runs;
        let known: BTreeSet<_> = runs.iter().flat_map(|run| run.cases.keys()).map(String::as_str).collect();
        if let Some(case) = cases.iter().find(|case| !known.contains(case.as_str())) {
            bail!("no run has a case named `{case}`{}", text::suggestion(case, &Vec::from_iter(known)));
        }
        let wanted: Vec<_> =
            known.into_iter().filter(|case| cases.is_empty() || cases.iter().any(|it| it == case)).collect();
        let mainline = Mainline::of(runs.last().unwrap_or(&Run::default()), runs, announced);
        let (groups, invalid): (Vec<_>, Vec<_>) =
            wanted.par_iter().map(|case| group(case, runs, &mainline, announced)).unzip();
        let groups: Vec<_> = groups.into_iter().flatten().collect();

        let (mut asked, mut family) = (Vec::new(), 0);
        for group in &groups {
            let latest = Vec::from_iter(group.members[0].results);
            let gates = named_or_default(gates, &latest, threshold_pct)?;
            family += if group.variant.is_empty() { gates.len() } else { 0 };
            let is_on_record = |gate: &Gate| {
                let holders = group.members.iter().filter(|member| gate.value(&member.results[0]).is_some());
                holders.count() >= group.members.len().min(1 + LEAST_HISTORY)
            };
            asked.extend(Fitted::to(&latest, &gates, is_on_record).gates.into_iter().map(|gate| (group, gate)));
        }
        let found: Vec<_> = asked.par_iter().map(|(group, gate)| group.follow(gate, family)).collect();
        let (mut lines, changes, regressions): (Vec<_>, Vec<_>, Vec<_>) = found.into_iter().collect();
        // A share that never moved, such as an error rate of 0, is not worth a chart.
        lines.retain(|line| {
            !line.gate.is_default_share() || line.points.array_windows().any(|[a, b]| a.value != b.value)
        });
        let (lines, empty): (Vec<_>, Vec<_>) = lines.into_iter().partition(|line| !line.points.is_empty());
        let mut changes = changes.concat();
        changes.sort_by_key(|change| change.index);

        let lacking = empty.iter().map(|line| format!("{} has no value of {}", line.label(), line.gate.metric));
        if lines.is_empty() {
            let invalid = invalid.iter().flatten().map(|it| format!("{}: {}", it.run, it.reason));
            bail!(
                "no run has a valid result to follow: {}",
                display::some_of(&lacking.chain(invalid).collect::<Vec<_>>())
            );
        }
        let started: Vec<_> = runs.iter().map(|run| Some(run.metadata()?.started_at)).collect();
        let apart = groups.iter().filter(|group| !group.variant.is_empty()).map(|group| {
            let runs = display::count(group.members.len(), "run");
            format!("{} has a line of its own for {runs}, since {}", shown(group.case), group.variant)
        });
        let disorder = (!started.iter().flatten().is_sorted()).then(|| {
            "some results have no date, so all were taken in the order given, which is not that of their starts"
                .to_owned()
        });
        Ok(Findings {
            simulated: groups.iter().any(|group| group.members[0].results[0].simulated),
            runs: runs.iter().map(|run| run.name.clone()).collect(),
            changes,
            regressions: regressions.into_iter().flatten().collect(),
            left_out: [history.unreadable.clone(), invalid.concat()].concat(),
            notes: disorder.into_iter().chain(apart).chain(lacking).collect(),
            started,
            lines,
        })
    }
}

/// A result file has no case's name.
fn shown(case: &str) -> &str {
    if case.is_empty() { "the result" } else { case }
}

impl Line {
    pub fn has_steps(&self) -> bool {
        let mut levels = self.points.iter().filter_map(|point| point.level);
        levels.next().is_some_and(|first| levels.any(|level| level != first))
    }

    pub fn label(&self) -> String {
        match self.variant.is_empty() {
            true => shown(&self.case).into(),
            false => format!("{}, where {}", shown(&self.case), self.variant),
        }
    }
}

/// Groups the runs of a case that are alike, and gives those that do not count apart.
fn group<'a>(
    case: &'a str,
    runs: &'a [Run],
    mainline: &Mainline,
    announced: &[String],
) -> (Vec<Group<'a>>, Vec<LeftOut>) {
    let (mut groups, mut invalid) = (Vec::<Group>::new(), Vec::new());
    for (index, run) in runs.iter().enumerate().rev() {
        let Some(results) = run.cases.get(case) else { continue };
        if let Some(reason) = invalidity(results).or_else(|| Some(mainline.excludes(run)?.to_string())) {
            invalid.push(LeftOut { run: run.name.run.clone(), reason: format!("{}: {reason}", shown(case)) });
            continue;
        }
        let member = Member { index, run, results };
        match groups.iter().position(|group| member.unlike(group.members[0], announced).is_none()) {
            Some(position) => groups[position].members.push(member),
            None => {
                let variant = groups.first().and_then(|latest| member.unlike(latest.members[0], announced));
                groups.push(Group { case, variant: variant.unwrap_or_default(), members: vec![member] });
            }
        }
    }
    (groups, invalid)
}

impl Member<'_> {
    fn unlike(self, other: Self, announced: &[String]) -> Option<String> {
        let unlikeness = || Likeness::of_first(self.results, other.results, announced).why_left_out();
        self.run.elsewhere_than(other.run, announced).or_else(unlikeness)
    }

    fn manifest(self) -> Option<String> {
        let (path, metadata) = self.run.folder.as_ref()?;
        let folder = path.join(files::case_folder(&self.results[0].testcase, metadata));
        files::read_text(&folder.join(files::INPUTS).join(files::ENGINE_MANIFEST), 16 * files::MIB).ok()
    }
}

impl Group<'_> {
    fn follow(&self, gate: &Gate, family: usize) -> (Line, Vec<Change>, Option<Regression>) {
        let latest = self.members[0];
        let value = |member: &Member| {
            let means_the_same = gate.means_the_same_in(member.results.iter().chain(latest.results));
            means_the_same.then_some(average(&gate.values(member.results).ok()?))
        };
        let (members, values): (Vec<Member>, Vec<_>) =
            self.members.iter().rev().filter_map(|member| Some((*member, value(member)?))).unzip();
        let series = Series::of(gate, &values, gate.requests(latest.results));
        let (scale, levels) = (series.scale, Levels::of(&series.losses));

        let point = |(member, value): (&Member, &f64)| Point {
            index: member.index,
            value: *value,
            level: None,
            begins_stretch: false,
        };
        let mut points: Vec<_> = members.iter().zip(&values).map(point).collect();
        for Stretch { runs, levels, .. } in &levels.stretches {
            runs.iter()
                .zip(levels)
                .for_each(|(&position, level)| points[position].level = Some(scale.value_of(*level)));
            points[runs[0]].begins_stretch = true;
        }

        let change = |[from, to]: [f64; 2], first: usize, between: [usize; 2], runs: [usize; 2], is_drift: bool| {
            let ([old, new], first) = (between.map(|position| members[position]), members[first]);
            let [before, after] = [from, to].map(|level| scale.value_of(level));
            let commits = [old, new].map(|member| Some(member.run.name.origin.as_ref()?.commit.clone()));
            Change {
                case: self.case.into(),
                metric: gate.metric.clone(),
                index: first.index,
                run: first.run.name.run.clone(),
                change_pct: (before > 0.0).then(|| 100.0 * (after / before - 1.0)),
                is_drift,
                is_worse: to > from,
                is_regression: to - from > scale.limit,
                before,
                after,
                runs_before: runs[0],
                runs_after: runs[1],
                between: [old.index, new.index],
                commits: commits[0].clone().zip(commits[1].clone()).filter(|(from, to)| from != to).map(Into::into),
                differences: Likeness::of_first(old.results, new.results, &[]).differences,
                manifest_lines: old.manifest().zip(new.manifest()).map(changed_lines).unwrap_or_default(),
            }
        };
        // Where a drift begins or ends, the level need not jump.
        let least_jump = JUMP_DEVIATIONS * levels.spread(values.len(), values.len()).deviation;
        let steps = levels.stretches.array_windows().filter_map(|[old, new]| {
            let (ends, around) = ([old.last_level(), new.levels[0]], levels.surroundings(old, new).into_inner());
            let is_step = !(old.drifts || new.drifts) || (ends[1] - ends[0]).abs() > least_jump;
            is_step.then(|| change(ends, new.runs[0], around.into(), [old.runs.len(), new.runs.len()], false))
        });
        let drifts = levels.stretches.iter().filter(|stretch| stretch.drifts).map(|it| {
            change([it.levels[0], it.last_level()], it.runs[0], [it.runs[0], it.last_run()], [0, it.runs.len()], true)
        });
        let changes = steps.chain(drifts).collect();

        let is_judged = self.variant.is_empty() && values.len() > LEAST_HISTORY && value(&latest).is_some();
        let placed =
            is_judged.then(|| series.place(&levels, Baseline { accepted: 0, window: DEFAULT_HISTORY, family }));
        let regression =
            placed.filter(|placed| placed.verdict.outcome == Outcome::Regression).map(|placed| Regression {
                case: self.case.into(),
                metric: gate.metric.clone(),
                since: members[placed.first_bad].index,
                reason: placed.verdict.reason,
            });
        let (case, variant, gate) = (self.case.into(), self.variant.clone(), gate.clone());
        (Line { case, variant, gate, simulated: latest.results[0].simulated, points }, changes, regression)
    }
}

fn changed_lines((old, new): (String, String)) -> Vec<String> {
    let diff = TextDiff::from_lines(&old, &new);
    let changed = diff.iter_all_changes().filter(|line| line.tag() != ChangeTag::Equal);
    let mut lines: Vec<_> = changed.map(|line| format!("{}{}", line.tag(), line.value().trim_end())).collect();
    if let Some(more) = lines.len().checked_sub(MAX_MANIFEST_LINES).filter(|more| *more > 0) {
        lines.truncate(MAX_MANIFEST_LINES);
        lines.push(format!("and {more} more"));
    }
    lines
}
