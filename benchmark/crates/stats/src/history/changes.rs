//! `brixbench history`: the steps in each metric of each case, and what else changed at them.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use brixbench_model::{CaseResult, Difference, LeftOut, RunName, display, text};
use brixbench_store::files;
use jiff::Timestamp;
use rayon::prelude::*;
use serde::Serialize;
use similar::{ChangeTag, TextDiff};

use super::nights::invalidity;
use super::{Levels, Night, Nights};
use crate::spread::average;
use crate::verdict::defaults::{default_gates, drop_absent};
use crate::verdict::{Gate, Likeness};

const MAX_MANIFEST_LINES: usize = 40;

/// `history.json`.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Findings {
    pub simulated: bool,
    /// Oldest first. An `index` counts in here.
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
    /// Of the first run after the step.
    pub index: usize,
    pub run: String,
    pub change_pct: f64,
    pub is_worse: bool,
    /// Worse by more than the threshold.
    pub is_regression: bool,
    /// The levels, as geometric means, and the number of runs at each.
    pub before: f64,
    pub after: f64,
    pub runs_before: usize,
    pub runs_after: usize,
    /// Noise blurs the place of a step. It lies after the first of these two runs, and at the second at the latest.
    pub between: [usize; 2],
    /// The commits of those two runs, where they are known and differ.
    pub commits: Option<[String; 2]>,
    /// In images, versions, flags and all else that a result records.
    pub differences: Vec<Difference>,
    /// The lines of the engines' manifest that went or came, after `-` and `+`.
    pub manifest_lines: Vec<String>,
}

/// One metric of one case, over the runs that are like each other.
#[derive(Debug)]
pub struct Line {
    pub case: String,
    /// Tells it from other lines of the case, such as those under another load. It is empty for the latest.
    pub variant: String,
    pub gate: Gate,
    pub simulated: bool,
    pub points: Vec<Point>,
}

#[derive(Debug)]
pub struct Point {
    pub index: usize,
    pub value: f64,
    /// That of its stretch; `None` for an outlier.
    pub level: Option<f64>,
}

/// The runs of one case that can stand in one line, newest first.
struct Group<'a> {
    case: &'a str,
    variant: String,
    members: Vec<Member<'a>>,
}

#[derive(Clone, Copy)]
struct Member<'a> {
    index: usize,
    night: &'a Night,
    runs: &'a [CaseResult],
}

pub struct Search<'a> {
    /// Empty takes all.
    pub cases: &'a [String],
    /// Empty means the defaults, under `threshold_pct`.
    pub gates: &'a [Gate],
    pub threshold_pct: f64,
    /// What runs may differ in and still share a line.
    pub announced: &'a [String],
}

impl Search<'_> {
    pub fn run(&self, history: &Nights) -> Result<Findings> {
        let Self { cases, gates, threshold_pct, announced } = *self;
        let nights = &history.nights;
        let known: BTreeSet<_> = nights.iter().flat_map(|night| night.cases.keys()).map(String::as_str).collect();
        if let Some(case) = cases.iter().find(|case| !known.contains(case.as_str())) {
            bail!("no run has a case named `{case}`{}", text::suggestion(case, &Vec::from_iter(known)));
        }
        let wanted: Vec<_> =
            known.into_iter().filter(|case| cases.is_empty() || cases.iter().any(|it| it == case)).collect();
        let (groups, invalid): (Vec<_>, Vec<_>) = wanted.par_iter().map(|case| group(case, nights, announced)).unzip();
        let groups: Vec<_> = groups.into_iter().flatten().collect();

        let mut asked = Vec::new();
        for group in &groups {
            let (mut gates, latest) = (gates.to_vec(), Vec::from_iter(group.members[0].runs));
            if gates.is_empty() {
                gates = default_gates(&latest, threshold_pct)?;
                drop_absent(&mut gates, &latest);
            }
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
        let started: Vec<_> = nights.iter().map(|night| Some(night.metadata()?.started_at)).collect();
        let apart = groups.iter().filter(|group| !group.variant.is_empty()).map(|group| {
            let runs = display::count(group.members.len(), "run");
            format!("{} has a line of its own for {runs}, since {}", shown(group.case), group.variant)
        });
        let disorder = (!started.iter().flatten().is_sorted())
            .then(|| "the runs are not in the order of their starts; they were taken in the order given".to_owned());
        Ok(Findings {
            simulated: groups.iter().any(|group| group.members[0].runs[0].simulated),
            runs: nights.iter().map(|night| night.name.clone()).collect(),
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

/// Also gives the runs that are in no group.
fn group<'a>(case: &'a str, nights: &'a [Night], announced: &[String]) -> (Vec<Group<'a>>, Vec<LeftOut>) {
    let (mut groups, mut invalid) = (Vec::<Group>::new(), Vec::new());
    for (index, night) in nights.iter().enumerate().rev() {
        let Some(runs) = night.cases.get(case) else { continue };
        if let Some(reason) = invalidity(runs) {
            invalid.push(LeftOut { run: night.name.run.clone(), reason: format!("{}: {reason}", shown(case)) });
            continue;
        }
        let member = Member { index, night, runs };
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
        let unlikeness = || Likeness::of_first(self.runs, other.runs, announced).why_left_out();
        self.night.elsewhere_than(other.night, announced).or_else(unlikeness)
    }

    fn manifest(self) -> Option<String> {
        let (run, metadata) = self.night.run.as_ref()?;
        let folder = run.join(files::case_folder(&self.runs[0].testcase, metadata));
        files::read_text(&folder.join(files::INPUTS).join(files::ENGINE_MANIFEST), 16 * files::MIB).ok()
    }
}

impl Group<'_> {
    fn follow(&self, gate: &Gate, family: usize) -> (Line, Vec<Change>) {
        let latest = &self.members[0].runs[0];
        let value = |member: &Member| {
            let value = average(&gate.values(member.runs).ok()?);
            (value > 0.0 && gate.means_the_same_in(member.runs.iter().chain([latest]))).then_some(value)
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
            let [from, to] = [old, new].map(|member| Some(member.night.name.origin.as_ref()?.commit.clone()));
            Change {
                case: self.case.into(),
                metric: gate.metric.clone(),
                index: first.index,
                run: first.night.name.run.clone(),
                change_pct: 100.0 * (after / before - 1.0),
                is_worse: gate.loss(after / before) > 0.0,
                is_regression: gate.loss(after / before) > gate.limit(),
                before,
                after,
                runs_before: pair[0].len(),
                runs_after: pair[1].len(),
                between: [old.index, new.index],
                commits: from.zip(to).filter(|(from, to)| from != to).map(Into::into),
                differences: Likeness::of_first(old.runs, new.runs, &[]).differences,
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
