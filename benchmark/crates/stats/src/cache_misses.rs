//! Which prompt tokens no cache could have held, and which only another pod's could.
//!
//! Each prompt names the earlier one with which it shares the most, so all form a tree. It is replayed, in the order of
//! sending, against one endless cache for all pods and against an endless cache on each pod.

use std::collections::HashMap;

use brixbench_model::{Metric, Metrics, RequestPhase};

use crate::columns::{Columns, Prompt, quotient};

/// vLLM's, for a server whose replies do not show their own.
const USUAL_BLOCK_TOKENS: u32 = 16;
const LARGEST_BLOCK_TOKENS: u32 = 256;
/// No session has more turns, and a damaged file may hold a circle.
const MAX_ANCESTORS: usize = 10_000;

/// A key within its class.
type Node = (Option<u8>, u64);

struct Caches {
    parents: HashMap<Node, (u64, u32)>,
    /// How far into each prompt a pod has seen. `None` stands for all pods together.
    seen: HashMap<(Option<u64>, Node), u32>,
}

impl Caches {
    /// Takes a prompt in, and gives how much of it was there already.
    fn look_up(&mut self, pod: Option<u64>, (class, mut key): Node, mut tokens: u32) -> u32 {
        for _ in 0..MAX_ANCESTORS {
            let parent = self.parents.get(&(class, key)).copied();
            let inherited = parent.map_or(0, |(_, shared)| shared);
            if tokens > inherited {
                let seen = self.seen.entry((pod, (class, key))).or_default();
                let found = tokens.min(*seen);
                *seen = tokens.max(*seen);
                if found > 0 {
                    return found;
                }
            }
            let Some((parent, _)) = parent else { break };
            (key, tokens) = (parent, tokens.min(inherited));
        }
        0
    }
}

/// Adds nothing where the client did not know what its prompts share.
pub(crate) fn add_metrics(columns: &Columns, metrics: &mut Metrics) {
    let node = |row: usize, prompt: &Prompt| (columns.details[row].class, prompt.key);
    let parents = columns.prompts.iter().filter_map(|(row, prompt)| Some((node(*row, prompt), prompt.shared?)));
    let mut caches = Caches { parents: parents.collect(), seen: HashMap::new() };
    if caches.parents.is_empty() {
        return;
    }
    let mut served: Vec<_> = columns.prompts.iter().filter(|(row, _)| columns.succeeded[**row]).collect();
    served.sort_by_key(|(row, _)| columns.sent_ns[**row]);
    let (block, knows_pods) = (block_tokens(columns), served.iter().all(|(_, prompt)| prompt.pod.is_some()));

    let (mut anywhere, mut on_its_pod) = (0.0, 0.0);
    for (&row, prompt) in served {
        let tokens = columns.details[row].input_tokens;
        // Caches keep whole blocks, and the last token is always computed.
        let mut usable =
            |pod| caches.look_up(pod, node(row, prompt), tokens).min(tokens.saturating_sub(1)) / block * block;
        let found = (usable(None), prompt.pod.map_or(0, |pod| usable(Some(pod))));
        if columns.phase[row] == RequestPhase::Measured {
            (anywhere, on_its_pod) = (anywhere + f64::from(found.0), on_its_pod + f64::from(found.1));
        }
    }
    let all = metrics.number(Metric::TotalInputTokens).unwrap_or(0.0);
    metrics.set(Metric::CacheMissUnavoidableShare, quotient(all - anywhere, all));
    if knows_pods {
        metrics.set(Metric::CacheMissWrongPodShare, quotient(anywhere - on_its_pod, all));
    }
}

/// The largest power of two that divides every count of cached tokens.
fn block_tokens(columns: &Columns) -> u32 {
    let counts = columns.details.iter().filter_map(|details| details.cached_tokens).filter(|tokens| *tokens > 0);
    counts.map(|tokens| LARGEST_BLOCK_TOKENS.min(1 << tokens.trailing_zeros())).min().unwrap_or(USUAL_BLOCK_TOKENS)
}
