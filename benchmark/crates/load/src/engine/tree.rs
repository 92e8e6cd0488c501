//! What the chains of one session share: its times, and the cues that they give one another.

use std::collections::HashMap;

use super::state::Admission;
use crate::clock;
use crate::request::Place;
use crate::session::{Chain, Cue, Due, Moment};

pub struct Tree {
    pub name: Option<String>,
    /// `None` for a lone request.
    pub requests: Option<u32>,
    pub scheduled_ns: i64,
    pub admitted_ns: i64,
    /// The latest end of a chain so far.
    pub end_ns: i64,
    pub running_chains: usize,
    /// By chain, and empty where there is only one.
    timelines: Vec<Timeline>,
    /// The keys of the chains that wait for each moment of a chain's turn.
    waiting: HashMap<(u32, u32, Moment), Vec<usize>>,
}

struct Timeline {
    first_turn: u32,
    /// By turn and by [`Moment`].
    moments: Vec<[Option<i64>; 2]>,
}

impl Tree {
    pub fn new(admission: &Admission) -> Self {
        let (session, admitted_ns) = (&admission.session, admission.admitted_ns.unwrap_or_else(clock::now));
        let timeline =
            |chain: &Chain| Timeline { first_turn: chain.first_turn, moments: vec![[None; 2]; chain.turns.len()] };
        let is_lone = session.requests() == 1 && session.name.is_none();
        Self {
            name: session.name.clone(),
            requests: (!is_lone).then(|| session.requests()),
            scheduled_ns: admission.scheduled_ns.unwrap_or(admitted_ns),
            admitted_ns,
            end_ns: admitted_ns,
            running_chains: session.chains.len(),
            timelines: if session.chains.len() > 1 {
                session.chains.iter().map(timeline).collect()
            } else {
                Vec::new()
            },
            waiting: HashMap::new(),
        }
    }

    /// When a turn is due. While a cue is missing it gives `None`, and [`Self::mark`] will name the `waiter`.
    pub fn due_ns(&mut self, due: &Due, last_end_ns: i64, waiter: usize) -> Option<i64> {
        let (joined_ns, cued_ns) = (self.last_of(&due.joins, waiter)?, self.last_of(&due.cues, waiter)?);
        let free_ns = if joined_ns > last_end_ns { joined_ns } else { last_end_ns.saturating_add(due.think_ns) };
        Some(free_ns.max(self.scheduled_ns.saturating_add(due.at_ns)).max(cued_ns))
    }

    /// Gives the chains that waited for this moment.
    pub fn mark(&mut self, place: Place, moment: Moment, at_ns: i64) -> Vec<usize> {
        let Some(time) = self.moment(place.chain, place.turn, moment) else { return Vec::new() };
        *time = Some(at_ns);
        self.waiting.remove(&(place.chain, place.turn, moment)).unwrap_or_default()
    }

    fn last_of(&mut self, cues: &[Cue], waiter: usize) -> Option<i64> {
        let mut last_ns = i64::MIN;
        for cue in cues {
            match self.moment(cue.chain, cue.turn, cue.moment) {
                Some(Some(at_ns)) => last_ns = last_ns.max(at_ns.saturating_add(cue.delay_ns)),
                Some(None) => {
                    self.waiting.entry((cue.chain, cue.turn, cue.moment)).or_default().push(waiter);
                    return None;
                }
                None => {}
            }
        }
        Some(last_ns)
    }

    /// `None` for a turn that was over before the session was joined.
    fn moment(&mut self, chain: u32, turn: u32, moment: Moment) -> Option<&mut Option<i64>> {
        let timeline = self.timelines.get_mut(chain as usize)?;
        Some(&mut timeline.moments.get_mut(turn.checked_sub(timeline.first_turn)? as usize)?[moment as usize])
    }
}
