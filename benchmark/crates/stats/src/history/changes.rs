//! `brixbench history`: the steps in each metric of each case, and what else changed at them.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use brixbench_model::{CaseResult, Difference, LeftOut, RunName, display, text};
use brixbench_store::files;
use jiff::Timestamp;
use rayon::prelude::*;
use serde::Serialize;
use similar::{ChangeTag, TextDiff};

use super::levels::Levels;
use super::runs::{Run, Runs, invalidity};
use crate::spread::average;
use crate::verdict::defaults::choose_gates;
use crate::verdict::{Gate, Likeness};

const MAX_MANIFEST_LINES: usize = 40;

/// This is the content of `history.json`.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Findings {
    pub simulated: bool,
    /// The oldest run comes first. Every `index` is a position in this list.
    pub runs: Vec<RunName>,
    pub changes: Vec<Change>,
    pub left_out: Vec<LeftOut>,
    pub notes: Vec<String>,
    #[serde(skip)]
    pub started: Vec<Option<Timestamp>>,
    #[serde(skip)]
    pub lines: Vec<Line>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Change {
    pub case: String,
    pub metric: String,
    /// This is the position of the first run after the step.
    pub index: usize,
    pub run: String,
    pub change_pct: f64,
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
        let (groups, invalid): (Vec<_>, Vec<_>) = wanted.par_iter().map(|case| group(case, runs, announced)).unzip();
        let groups: Vec<_> = groups.into_iter().flatten().collect();

        let mut asked = Vec::new();
        for group in &groups {
            let (gates, _) = choose_gates(gates, group.members[0].results, threshold_pct)?;
            asked.extend(gates.into_iter().map(|gate| (group, gate)));
        }
        let found: Vec<_> = asked.par_iter().map(|(group, gate)| group.follow(gate, asked.len())).collect();
        let (lines, changes): (Vec<_>, Vec<_>) = found.into_iter().unzip();
        let (lines, empty): (Vec<_>, Vec<_>) = lines.into_iter().partition(|line| !line.points.is_empty());
        let mut changes = changes.concat();
        changes.sort_by_key(|change| change.index);

        let lacking = empty.iter().map(|line| format!("{} has no value of {} above 0", line.label(), line.gate.metric));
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
        let disorder = (!started.iter().flatten().is_sorted())
            .then(|| "the runs are not in the order of their starts; they were taken in the order given".to_owned());
        Ok(Findings {
            simulated: groups.iter().any(|group| group.members[0].results[0].simulated),
            runs: runs.iter().map(|run| run.name.clone()).collect(),
            changes,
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

/// Groups the runs of a case that are alike, and gives the invalid ones apart.
fn group<'a>(case: &'a str, runs: &'a [Run], announced: &[String]) -> (Vec<Group<'a>>, Vec<LeftOut>) {
    let (mut groups, mut invalid) = (Vec::<Group>::new(), Vec::new());
    for (index, run) in runs.iter().enumerate().rev() {
        let Some(results) = run.cases.get(case) else { continue };
        if let Some(reason) = invalidity(results) {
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
    fn follow(&self, gate: &Gate, family: usize) -> (Line, Vec<Change>) {
        let latest = &self.members[0].results[0];
        let value = |member: &Member| {
            let value = average(&gate.values(member.results).ok()?);
            (value > 0.0 && gate.means_the_same_in(member.results.iter().chain([latest]))).then_some(value)
        };
        let (members, values): (Vec<Member>, Vec<_>) =
            self.members.iter().rev().filter_map(|member| Some((*member, value(member)?))).unzip();
        let logs: Vec<_> = values.iter().map(|value| value.ln()).collect();
        let levels = Levels::of(&logs, family);
        let mut points: Vec<_> = members
            .iter()
            .zip(values)
            .map(|(member, value)| Point { index: member.index, value, level: None })
            .collect();
        for stretch in &levels.stretches {
            let level = levels.level(stretch).exp();
            stretch.iter().for_each(|&position| points[position].level = Some(level));
        }
        let change = |pair: &[Vec<usize>]| {
            let (around, first) = (levels.surroundings(&pair[0], &pair[1]), members[pair[1][0]]);
            let (old, new) = (members[*around.start()], members[*around.end()]);
            let (before, after) = (levels.level(&pair[0]).exp(), levels.level(&pair[1]).exp());
            let [from, to] = [old, new].map(|member| Some(member.run.name.origin.as_ref()?.commit.clone()));
            Change {
                case: self.case.into(),
                metric: gate.metric.clone(),
                index: first.index,
                run: first.run.name.run.clone(),
                change_pct: 100.0 * (after / before - 1.0),
                is_worse: gate.loss(after / before) > 0.0,
                is_regression: gate.loss(after / before) > gate.limit(),
                before,
                after,
                runs_before: pair[0].len(),
                runs_after: pair[1].len(),
                between: [old.index, new.index],
                commits: from.zip(to).filter(|(from, to)| from != to).map(Into::into),
                differences: Likeness::of_first(old.results, new.results, &[]).differences,
                manifest_lines: old.manifest().zip(new.manifest()).map(changed_lines).unwrap_or_default(),
            }
        };
        let changes = levels.stretches.windows(2).map(change).collect();
        let (case, variant, gate) = (self.case.into(), self.variant.clone(), gate.clone());
        (Line { case, variant, gate, simulated: latest.simulated, points }, changes)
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
