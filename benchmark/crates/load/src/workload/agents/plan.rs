//! From a session's recorded times to what each turn waits for.
//!
//! Every cue names a turn that was recorded earlier, or a child that an earlier turn started, so none waits in a circle.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use brixbench_model::LoadOptions;

use super::chains;
use super::timeline::Timeline;
use super::weka::{EPSILON_S, Request, Scope, Trace};
use crate::blocks::{self, BlockPrompt, Numbers, Pen, Script};
use crate::clock;
use crate::session::{Chain, Cue, Due, Lineage, Moment, Prompt, Reuse, Shared, Turn, prompt_key};

/// How many earlier requests are searched for those that one must wait for.
const MAX_LOOK_BACK: usize = 1024;

pub struct Plan {
    pub name: Option<String>,
    /// Children that are left out, since no turn of their parent comes before them.
    pub orphans: usize,
    chains: Vec<PlannedChain>,
}

struct PlannedChain {
    script: Arc<Script>,
    turns: Vec<PlannedTurn>,
}

struct PlannedTurn {
    /// As recorded, after idle times are capped and all are scaled.
    start_s: f64,
    end_s: f64,
    input: u32,
    output: u32,
    reuse: Reuse,
    /// The chain and the turn that had the cached part before.
    source: Option<(u32, u32)>,
    due: Due,
}

/// Chains that one turn of the main agent starts together, and that a later one may wait for.
struct Branch {
    chains: Range<usize>,
    after: usize,
    start_s: f64,
    join: Option<usize>,
}

impl Plan {
    pub fn new(mut trace: Trace, options: &LoadOptions) -> Self {
        let mut plan = Self { name: trace.name.take(), orphans: 0, chains: Vec::new() };
        let (mut numbers, timeline) = (Numbers::default(), Timeline::new(&trace, options));
        let mut listed = plan.add_scope(trace.main, trace.block_tokens, &timeline, &mut numbers);
        // Each becomes the earliest place of the turns from it on, so that they can be searched.
        (1..listed.len()).rev().for_each(|turn| listed[turn - 1] = listed[turn - 1].min(listed[turn]));

        let mut branches = Vec::new();
        for chain in 1..plan.chains.len() {
            let turns = &plan.chains[chain].turns;
            let (start_s, last_start_s) = (turns[0].start_s, turns[turns.len() - 1].start_s);
            let started = |time_s: f64| plan.chains[0].turns.partition_point(|turn| turn.start_s <= time_s);
            let end_s = turns.iter().map(|turn| turn.end_s).fold(start_s, f64::max);
            let after = started(start_s).saturating_sub(1);
            let join = plan.join(started(last_start_s), end_s);
            branches.push(Branch { chains: chain..chain + 1, after, start_s, join });
        }
        for child in trace.children {
            let Some(after) = listed.partition_point(|position| *position < child.position).checked_sub(1) else {
                plan.orphans += 1;
                continue;
            };
            let first = plan.chains.len();
            plan.add_scope(child.scope, trace.block_tokens, &timeline, &mut numbers);
            let (start_s, join) = (timeline.time(child.start_s), plan.join(after + 1, timeline.time(child.end_s)));
            branches.push(Branch { chains: first..plan.chains.len(), after, start_s, join });
        }
        plan.add_branches(&branches);
        plan.count_reuse(trace.block_tokens, numbers.count);
        plan
    }

    pub fn chains(&self) -> usize {
        self.chains.len()
    }

    pub fn openings(&self) -> impl Iterator<Item = u32> {
        self.chains.iter().flat_map(|chain| chain.script.openings())
    }

    /// `share` is how far into the session it is joined.
    pub fn requests(&self, share: Option<f64>) -> usize {
        let joined_s = self.joined_s(share);
        self.chains.iter().map(|chain| chain.turns.len() - chain.past(joined_s)).sum()
    }

    pub fn replay(&self, id: u64, share: Option<f64>, pen: &Arc<Pen>) -> Vec<Chain> {
        let joined_s = self.joined_s(share);
        let is_past = |cue: &Cue| (cue.turn as usize) < self.chains[cue.chain as usize].past(joined_s);
        let replay = |(position, chain): (usize, &PlannedChain)| {
            let past = chain.past(joined_s);
            let mut turns: Vec<_> = (past..chain.turns.len()).map(|turn| chain.turn(id, position, turn, pen)).collect();
            // Its first cue is the turn that starts it. With that over, it keeps its recorded distance from the join.
            if let Some(first) =
                turns.first_mut().filter(|first| past > 0 || first.due.cues.first().is_some_and(is_past))
            {
                first.due.think_ns = clock::from_seconds(chain.turns[past].start_s - joined_s);
            }
            Chain { first_turn: past as u32, turns }
        };
        self.chains.iter().enumerate().map(replay).collect()
    }

    /// Of each chain that is under way when the session is joined, the last turn before that, for one token.
    pub fn primer(&self, id: u64, share: Option<f64>, pen: &Arc<Pen>) -> Vec<Chain> {
        let joined_s = self.joined_s(share);
        let primer = |(position, chain): (usize, &PlannedChain)| {
            let last = chain.past(joined_s).checked_sub(1).filter(|last| last + 1 < chain.turns.len());
            let turn = last.map(|last| Turn {
                max_tokens: Some(1),
                due: Due::default(),
                ..chain.turn(id, position, last, pen)
            });
            Chain { first_turn: last.unwrap_or(0) as u32, turns: turn.into_iter().collect() }
        };
        self.chains.iter().enumerate().map(primer).collect()
    }

    /// Never after the last request's start, so one is always left.
    fn joined_s(&self, share: Option<f64>) -> f64 {
        let Some(share) = share else { return f64::NEG_INFINITY };
        let starts = || self.chains.iter().flat_map(|chain| &chain.turns).map(|turn| turn.start_s);
        let (first, last) = (starts().fold(f64::INFINITY, f64::min), starts().fold(f64::NEG_INFINITY, f64::max));
        (first + share * (last - first)).min(last)
    }

    /// Gives the place in the recorded list of each turn of the scope's first chain.
    fn add_scope(&mut self, scope: Scope, block_tokens: u32, timeline: &Timeline, numbers: &mut Numbers) -> Vec<usize> {
        let mut listed: Vec<_> = scope.requests.into_iter().enumerate().collect();
        listed.sort_by(|(_, a), (_, b)| a.start_s.total_cmp(&b.start_s));
        let (places, requests): (Vec<usize>, Vec<Request>) = listed.into_iter().unzip();
        let (split, first) = (chains::split(&requests), self.chains.len());
        let system_blocks = scope.system_tokens.div_ceil(block_tokens);
        for (position, members) in split.iter().enumerate() {
            let members: Vec<_> = members.iter().map(|member| &requests[*member]).collect();
            let has_system = position == 0
                || blocks::shared(&members[0].hashes, &requests[split[0][0]].hashes) >= system_blocks as usize;
            let turns: Vec<_> = members.iter().map(|it| (&it.hashes[..], it.input, it.output)).collect();
            let script = Script::new(&turns, block_tokens, if has_system { system_blocks } else { 0 }, numbers);
            let mut last_end_s = None;
            let plan = |request: &&Request| {
                let start_s = timeline.time(request.start_s);
                let end_s = start_s + request.duration_s * timeline.scale;
                let think_s = last_end_s.replace(end_s).map_or(0.0, |last_end_s| (start_s - last_end_s).max(0.0));
                let due = Due { think_ns: clock::from_seconds(think_s), ..Due::default() };
                let reuse = Reuse::default();
                PlannedTurn { start_s, end_s, input: request.input, output: request.output, reuse, source: None, due }
            };
            self.chains.push(PlannedChain { script: Arc::new(script), turns: members.iter().map(plan).collect() });
        }
        self.keep_order(first);
        split[0].iter().map(|member| places[*member]).collect()
    }

    /// Among the chains from `first` on, a request that was recorded after another's end waits for that end.
    fn keep_order(&mut self, first: usize) {
        let chains = &self.chains[first..];
        let mut all: Vec<_> =
            (0..chains.len()).flat_map(|chain| (0..chains[chain].turns.len()).map(move |turn| (chain, turn))).collect();
        let at = |(chain, turn): (usize, usize)| &chains[chain].turns[turn];
        all.sort_by(|a, b| at(*a).start_s.total_cmp(&at(*b).start_s));
        let mut cues = Vec::new();
        for (position, &later) in all.iter().enumerate().filter(|_| chains.len() > 1) {
            let is_before =
                |a: (usize, usize), b: (usize, usize)| at(a).start_s < at(b).start_s && at(a).end_s <= at(b).start_s;
            let mut ended =
                all[..position].iter().rev().take(MAX_LOOK_BACK).copied().filter(|earlier| is_before(*earlier, later));
            // Whatever ended before the latest of them began, that one has waited for already.
            let Some(latest) = ended.next() else { continue };
            let others = ended.filter(|earlier| !is_before(*earlier, latest));
            let awaited = std::iter::once(latest).chain(others).filter(|(chain, _)| *chain != later.0);
            cues.extend(awaited.map(|(chain, turn)| (later, ended_cue(first + chain, turn))));
        }
        for ((chain, turn), cue) in cues {
            self.chains[first + chain].turns[turn].due.cues.push(cue);
        }
    }

    /// The main agent's first turn, from `from` on, that was recorded once something had ended.
    fn join(&self, from: usize, end_s: f64) -> Option<usize> {
        let turns = &self.chains[0].turns;
        Some(from.max(turns.partition_point(|turn| turn.start_s + EPSILON_S < end_s)))
            .filter(|turn| *turn < turns.len())
    }

    fn add_branches(&mut self, branches: &[Branch]) {
        let mut earliest = HashMap::new();
        for Branch { after, join, start_s, .. } in branches {
            earliest
                .entry((after, join))
                .and_modify(|time_s: &mut f64| *time_s = time_s.min(*start_s))
                .or_insert(*start_s);
        }
        for branch in branches {
            let earliest_s = earliest[&(&branch.after, &branch.join)];
            let parent = &self.chains[0].turns[branch.after];
            let (moment, origin_s) = match earliest_s + EPSILON_S < parent.end_s {
                true => (Moment::Sent, parent.start_s),
                false => (Moment::Ended, earliest_s),
            };
            for chain in branch.chains.clone() {
                let turns = &mut self.chains[chain].turns;
                let (delay_ns, last) = (clock::from_seconds((turns[0].start_s - origin_s).max(0.0)), turns.len() - 1);
                turns[0].due.cues.insert(0, Cue { chain: 0, turn: branch.after as u32, moment, delay_ns });
                if let Some(join) = branch.join {
                    self.chains[0].turns[join].due.joins.push(ended_cue(chain, last));
                }
            }
        }
    }

    /// What one endless cache would hold of each prompt: the blocks, from its first on, that the session had before.
    fn count_reuse(&mut self, block_tokens: u32, blocks: u32) {
        let mut all = Vec::new();
        for (chain, PlannedChain { script, turns }) in (0..).zip(&mut self.chains) {
            all.extend((0_u32..).map(|turn| (chain, turn)).zip(turns.iter_mut().zip(&script.steps)));
        }
        all.sort_by(|(_, (a, _)), (_, (b, _))| a.start_s.total_cmp(&b.start_s));
        let mut first_in = vec![None; blocks as usize];
        for (place @ (chain, position), (turn, step)) in all {
            let owners = step.fresh.iter().map_while(|block| first_in[*block as usize]);
            let (seen, owner) = owners.fold((0, None), |(seen, _), owner| (seen + 1, Some(owner)));
            turn.source = owner.or(position.checked_sub(1).filter(|_| step.kept > 0).map(|last| (chain, last)));
            step.fresh.iter().for_each(|block| _ = first_in[*block as usize].get_or_insert(place));
            let tokens = |fresh: usize| (step.kept + fresh as u32) * block_tokens;
            turn.reuse = Reuse { hashed_tokens: tokens(step.fresh.len()), cached_tokens: tokens(seen) };
        }
    }
}

fn ended_cue(chain: usize, turn: usize) -> Cue {
    Cue { chain: chain as u32, turn: turn as u32, moment: Moment::Ended, delay_ns: 0 }
}

impl PlannedChain {
    /// How many of its turns began before a time.
    fn past(&self, time_s: f64) -> usize {
        self.turns.partition_point(|turn| turn.start_s < time_s)
    }

    fn turn(&self, id: u64, chain: usize, turn: usize, pen: &Arc<Pen>) -> Turn {
        let planned = &self.turns[turn];
        let shared = planned.source.map_or(Shared::Nothing, |(chain, turn)| Shared::Prefix {
            key: prompt_key(id, chain as usize, turn as usize),
            tokens: planned.reuse.cached_tokens,
        });
        let lineage = Some(Lineage { key: prompt_key(id, chain, turn), shared });
        let prompt = Prompt::Blocks(BlockPrompt { script: self.script.clone(), turn, pen: pen.clone() });
        let plain = Turn::new(prompt, planned.input, Some(planned.output));
        Turn { lineage, reuse: Some(planned.reuse), due: planned.due.clone(), ..plain }
    }
}
