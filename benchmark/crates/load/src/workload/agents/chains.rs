//! Finds the agents that hide in one list of requests.
//!
//! A request continues the chain whose last prompt it extends. Any other forks from the chain that it shares most
//! with. A fork from a chain that then never goes on is that chain itself, after its context was edited.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use super::weka::{EPSILON_S, Request};
use crate::blocks::shared;

/// A first request with no longer a reply, which shares nothing, only made the session's title.
const TITLE_TOKENS: u32 = 64;
/// A fork after a longer pause that also keeps under half of the context is another agent.
const LONGEST_SEAM_S: f64 = 3600.0;
/// A request is held against the main chain and this many of the latest others, so that the time stays linear.
const MOST_LIVE_CHAINS: usize = 256;

#[derive(Default)]
struct Chain {
    /// Positions in the list.
    members: Vec<usize>,
    /// The last member that has hashes.
    tail: Option<usize>,
}

/// `requests` are in order of time. Gives each chain as positions among them: the main one, then by their starts.
pub fn split(requests: &[Request]) -> Vec<Vec<usize>> {
    let has_preamble = opens_with_a_title(requests);
    let mut chains = vec![Chain::default()];
    // By request: the chains that forked from it.
    let mut forks = BTreeMap::<usize, BTreeSet<usize>>::new();
    let mut live = vec![0];
    for (position, request) in requests.iter().enumerate().skip(has_preamble.into()) {
        if request.hashes.is_empty() {
            chains[0].members.push(position);
            continue;
        }
        let tails = live.iter().filter_map(|&chain| Some((chain, chains[chain].tail?)));
        let overlaps: Vec<_> =
            tails.map(|(chain, tail)| (chain, tail, shared(&requests[tail].hashes, &request.hashes))).collect();
        // Of equals, `max_by_key` takes the last, and the earliest chain is wanted.
        let extended = overlaps
            .iter()
            .rev()
            .filter(|(_, tail, depth)| *depth == requests[*tail].hashes.len() && may_follow(&requests[*tail], request));
        let chain = match extended.max_by_key(|(_, _, depth)| *depth) {
            Some((chain, ..)) => *chain,
            None if overlaps.is_empty() => 0,
            None => {
                let sharing = overlaps.iter().rev().filter(|(_, _, depth)| *depth > 0);
                if let Some((_, tail, _)) =
                    sharing.max_by_key(|(_, tail, depth)| (*depth, requests[*tail].hashes.len()))
                {
                    forks.entry(*tail).or_default().insert(chains.len());
                }
                if live.len() > MOST_LIVE_CHAINS {
                    live.remove((1..live.len()).min_by_key(|at| chains[live[*at]].tail).unwrap_or(1));
                }
                live.push(chains.len());
                chains.push(Chain::default());
                chains.len() - 1
            }
        };
        chains[chain].members.push(position);
        chains[chain].tail = Some(position);
    }
    mend_seams(requests, &mut chains, forks);
    if has_preamble {
        chains[0].members.push(0);
    }
    let mut chains: Vec<_> = chains.into_iter().map(|chain| chain.members).filter(|it| !it.is_empty()).collect();
    chains.iter_mut().for_each(|members| members.sort_unstable());
    chains
}

fn may_follow(earlier: &Request, later: &Request) -> bool {
    earlier.model == later.model && earlier.end_s() <= later.start_s + EPSILON_S
}

/// Such a request would otherwise found the main chain, and the real one would count as hidden.
fn opens_with_a_title(requests: &[Request]) -> bool {
    let [first, rest @ ..] = requests else { return false };
    if rest.is_empty() || first.hashes.is_empty() || rest.iter().any(|it| it.hashes.first() == first.hashes.first()) {
        return false;
    }
    let is_apart = || {
        let own: HashSet<_> = first.hashes.iter().collect();
        !rest.iter().flat_map(|other| &other.hashes).any(|hash| own.contains(hash))
    };
    first.output <= TITLE_TOKENS || is_apart()
}

fn mend_seams(requests: &[Request], chains: &mut [Chain], mut forks: BTreeMap<usize, BTreeSet<usize>>) {
    let mut owners: HashMap<_, _> =
        chains.iter().enumerate().filter_map(|(chain, it)| Some((it.tail?, chain))).collect();
    while let Some((tail, mut forked)) = forks.pop_first() {
        let Some(&owner) = owners.get(&tail) else { continue };
        let last = &requests[tail];
        let depth_of = |fork: usize| {
            let first = &requests[chains[fork].members[0]];
            let depth = shared(&last.hashes, &first.hashes);
            let is_stranger = first.start_s - last.end_s() > LONGEST_SEAM_S && 2 * depth < last.hashes.len();
            (depth > 0 && may_follow(last, first) && !is_stranger).then_some((depth, fork))
        };
        let earliest: Vec<_> = forked.iter().copied().take(MOST_LIVE_CHAINS).collect();
        let Some((_, heir)) = earliest.iter().rev().filter_map(|fork| depth_of(*fork)).max_by_key(|(depth, _)| *depth)
        else {
            continue;
        };
        let Chain { members, tail: new_tail } = std::mem::take(&mut chains[heir]);
        chains[owner].members.extend(members);
        chains[owner].tail = new_tail;
        // The other forks may continue the chain from where it now ends.
        if let Some(new_tail) = new_tail {
            owners.insert(new_tail, owner);
            forked.remove(&heir);
            forked.extend(forks.remove(&new_tail).unwrap_or_default());
            forks.insert(new_tail, forked);
        }
    }
}
