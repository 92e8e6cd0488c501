//! Agent sessions, read from a corpus in the Weka format or generated. They are replayed by AIPerf 0.13's rules.

mod chains;
mod generate;
mod plan;
mod timeline;
mod weka;

use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use brixbench_model::{Class, LoadOptions, Prompts, display};
use brixbench_store::loose::AnyCase;
use brixbench_store::rows;
use rand::RngExt;

use self::plan::Plan;
use super::selection::warn_of_default_count;
use super::skipped::{self, SkippedRows};
use crate::Control;
use crate::blocks::{Pen, Sheet};
use crate::prose::{Pass, Prose};
use crate::seed::{self, Purpose};
use crate::session::Chain;

pub struct Agents {
    /// Empty where sessions are generated.
    corpus: Vec<Arc<Plan>>,
    sheet: Arc<Sheet>,
}

/// A session's name and its chains.
type Replay = (Option<String>, Vec<Chain>);

/// How many of the first arrivals begin in the middle of their sessions: one for each slot.
pub fn joined_midway(options: &LoadOptions) -> u64 {
    options.max_concurrency.filter(|_| !options.session_start.is_empty()).map_or(0, u64::from)
}

/// Holds one session's hash ids at a time, and keeps only those that each turn adds.
pub fn read(path: &Path, options: &LoadOptions, control: &Control) -> Result<Vec<Arc<Plan>>> {
    let (mut corpus, mut skips, mut orphans, mut unanswered) = (Vec::new(), SkippedRows::default(), 0, 0);
    for file in rows::files_of(path, options.dataset_name)? {
        let name = file.strip_prefix(path).unwrap_or(&file).display().to_string();
        rows::stream(&file, |AnyCase(session): AnyCase<weka::Session>, line| {
            anyhow::ensure!(!control.is_stopped(), "stopped");
            let place = || if name.is_empty() { format!("line {line}") } else { format!("{name}:{line}") };
            unanswered += session.unanswered();
            if let Some(plan) = skips.filter(session.checked().map(|trace| Plan::new(trace, options)), place)? {
                orphans += plan.orphans;
                corpus.push(Arc::new(plan));
            }
            Ok(ControlFlow::Continue(()))
        })?;
    }
    skips.report(path, "session", options, control)?;
    skipped::warn_of_unanswered(unanswered, path, control);
    if orphans > 0 {
        let children = display::count(orphans, "child agent");
        control.warn(format!("{}: left out {children} with no turn of the parent before it", path.display()));
    }
    Ok(corpus)
}

impl Agents {
    pub fn new(class: &Class, prose: &Prose, control: &Control) -> Result<Self> {
        let mut corpus = Vec::new();
        if let Prompts::RecordedAgents { path } = &class.prompts {
            corpus = read(path, &class.options, control)?;
            let total = |count: fn(&Plan) -> usize| corpus.iter().map(|plan| count(plan)).sum::<usize>();
            let (chains, requests) = (total(Plan::chains), total(|plan| plan.requests(None)));
            let (chains, requests) = (display::count(chains, "chain"), display::count(requests, "request"));
            control.note(format!("Sessions: {}, with {chains} and {requests}", corpus.len()));
            warn_of_default_count(class, corpus.len(), "sessions", control);
        } else {
            control.note(format!("Sessions: generated, of {} each", display::count(class.turns() as usize, "request")));
        }
        Ok(Self { corpus, sheet: Arc::new(Sheet::new(prose)) })
    }

    pub fn count(&self, options: &LoadOptions) -> u64 {
        match self.corpus.len() as u64 {
            held @ 1.. if options.no_oversample && options.duration.is_some() => held,
            held @ 1.. if options.no_oversample => held.min(options.num_prompts),
            _ => options.num_prompts,
        }
    }

    pub fn requests(&self, class: &Class, id: u64) -> u64 {
        match start_share(&class.options, id) {
            None if self.corpus.is_empty() => class.turns().into(),
            share => self.plan(&class.options, id).requests(share) as u64,
        }
    }

    pub fn session(&self, options: &LoadOptions, prose: &Prose, pass: Pass, id: u64) -> Replay {
        let plan = self.plan(options, id);
        let share = start_share(options, id).filter(|_| pass == Pass::Measured);
        (plan.name.clone(), plan.replay(id, share, &self.pen(&plan, prose, pass, id)))
    }

    pub fn primer(&self, options: &LoadOptions, prose: &Prose, id: u64) -> Replay {
        let plan = self.plan(options, id);
        (plan.name.clone(), plan.primer(id, start_share(options, id), &self.pen(&plan, prose, Pass::Measured, id)))
    }

    fn pen(&self, plan: &Plan, prose: &Prose, pass: Pass, id: u64) -> Arc<Pen> {
        Arc::new(Pen::new(self.sheet.clone(), prose, pass, id, plan.openings()))
    }

    /// Past the corpus's end it begins again, with other text.
    fn plan(&self, options: &LoadOptions, id: u64) -> Arc<Plan> {
        match id.checked_rem(self.corpus.len() as u64) {
            Some(position) => self.corpus[position as usize].clone(),
            None => Arc::new(Plan::new(generate::trace(options, id), options)),
        }
    }
}

/// How far into its session an arrival begins.
fn start_share(options: &LoadOptions, id: u64) -> Option<f64> {
    let [low, high] = options.session_start[..] else { return None };
    (id < joined_midway(options)).then(|| seed::rng(Purpose::Start, &[options.seed, id]).random_range(low..=high))
}
