//! A lane's sessions: which turn is due when. Nothing here waits or touches a socket.
//!
//! A send to a channel fails only when the run is ending and its receiver has gone, so those results are dropped.

use std::collections::VecDeque;

use slab::Slab;

use super::chain::{Chain, Made};
use super::exchange::Exchange;
use super::state::{Admission, Freed, LaneRun, MAKING_NS};
use super::streams::Ended;
use super::timers::Timers;
use super::tree::Tree;
use crate::clock;
use crate::request::Place;
use crate::session::Moment;

pub struct Sessions<'a> {
    run: &'a LaneRun<'a>,
    trees: Slab<Tree>,
    chains: Slab<Chain>,
    timers: Timers,
    /// The keys of the chains that may have something to do.
    ready: VecDeque<usize>,
}

enum Next {
    Send { due_ns: i64 },
    Wait { until_ns: i64 },
    End { end_ns: i64 },
}

impl<'a> Sessions<'a> {
    pub fn new(run: &'a LaneRun) -> Self {
        Self { run, trees: Slab::new(), chains: Slab::new(), timers: Timers::default(), ready: VecDeque::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.chains.is_empty()
    }

    /// When [`Self::next_request`] must be called again, once it has given `None`.
    pub fn next_ns(&self) -> i64 {
        self.timers.next_ns()
    }

    pub fn admit(&mut self, admission: Admission) {
        let tree = Tree::new(&admission);
        let (scheduled_ns, admitted_ns, tree) = (tree.scheduled_ns, tree.admitted_ns, self.trees.insert(tree));
        let Admission { id, session, opening, .. } = admission;
        let mut made = opening.map(|request| Made { request, scheduled_ns, due_ns: admitted_ns });
        let place = |chain| Place::first_of(self.run.phase.kind, id, &session, chain);
        let places: Vec<_> = (0..session.chains.len()).map(place).collect();
        for (place, chain) in places.into_iter().zip(session.chains) {
            self.ready.push_back(self.chains.insert(Chain::new(tree, place, chain.turns, made.take(), admitted_ns)));
        }
    }

    /// Gives a request that is due, with the key of its chain. Its clock is running.
    pub fn next_request(&mut self) -> Option<(usize, Exchange<'a>)> {
        while let Some(key) = self.ready.pop_front().or_else(|| self.timers.pop_due(clock::now())) {
            self.timers.clear(key);
            match self.next_of(key) {
                Some(Next::Send { due_ns }) => {
                    let chain = &mut self.chains[key];
                    let tree = &mut self.trees[chain.tree];
                    self.ready.extend(tree.mark(chain.place, Moment::Sent, due_ns));
                    return Some((key, chain.send(tree, self.run.shared)?));
                }
                Some(Next::Wait { until_ns }) => self.timers.set(key, until_ns),
                Some(Next::End { end_ns }) => self.end_chain(key, end_ns),
                None => {}
            }
        }
        None
    }

    /// Hands the request to the recorder, and lets its chain go on.
    pub fn record(&mut self, Ended { chain: key, exchange, end_ns }: Ended) {
        let chain = &mut self.chains[key];
        self.ready.push_back(key);
        self.ready.extend(self.trees[chain.tree].mark(chain.place, Moment::Ended, end_ns));
        if let Some(finished) = chain.finish_turn(exchange, end_ns) {
            self.run.shared.count_end(&finished.record);
            let _ = self.run.finished.send(finished);
        }
    }

    /// A turn's request is made just before its time, so that waiting chains hold no text.
    /// `None` for a chain that has ended, or that waits for a response.
    fn next_of(&mut self, key: usize) -> Option<Next> {
        let chain = self.chains.get_mut(key).filter(|chain| chain.in_flight.is_none())?;
        let Some(turn) = chain.turns.front() else { return Some(Next::End { end_ns: chain.end_ns }) };
        let due_ns = match &chain.made {
            Some(made) => made.due_ns,
            None => {
                let (now, cutoff_ns) = (clock::now(), self.run.phase.cutoff_ns.unwrap_or(i64::MAX));
                match self.trees[chain.tree].due_ns(&turn.due, chain.end_ns, key).filter(|due_ns| *due_ns < cutoff_ns) {
                    None if now >= cutoff_ns => return Some(Next::End { end_ns: now }),
                    None => return Some(Next::Wait { until_ns: cutoff_ns }),
                    Some(due_ns) if now < due_ns - MAKING_NS => {
                        return Some(Next::Wait { until_ns: due_ns - MAKING_NS });
                    }
                    Some(due_ns) => {
                        let request = self.run.shared.template.render(chain.place, &chain.history, turn);
                        chain.made.insert(Made { request, scheduled_ns: due_ns, due_ns }).due_ns
                    }
                }
            }
        };
        Some(if clock::now() >= due_ns { Next::Send { due_ns } } else { Next::Wait { until_ns: due_ns } })
    }

    /// A session holds its slot until its last chain has ended.
    fn end_chain(&mut self, key: usize, end_ns: i64) {
        let key = self.chains.remove(key).tree;
        let tree = &mut self.trees[key];
        (tree.end_ns, tree.running_chains) = (tree.end_ns.max(end_ns), tree.running_chains - 1);
        if tree.running_chains == 0 {
            let freed = Freed { lane: self.run.index, at_ns: self.trees.remove(key).end_ns };
            let _ = self.run.free.as_ref().map(|free| free.send(freed));
        }
    }
}
