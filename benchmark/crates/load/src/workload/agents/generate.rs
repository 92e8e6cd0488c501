//! A seeded session for people who have no trace. It is made as a trace, and so is replayed by the same rules.

use brixbench_model::LoadOptions;
use rand::RngExt;
use rand::rngs::Xoshiro256PlusPlus;
use rand_distr::Exp1;

use super::weka::{Child, Request, Scope, Trace};
use crate::blocks::HashId;
use crate::seed::{self, Purpose};

const BLOCK_TOKENS: u32 = 64;
/// What a request is said to have taken. Only the pauses between requests are replayed.
const REQUEST_S: f64 = 0.001;

struct Maker<'a> {
    options: &'a LoadOptions,
    rng: Xoshiro256PlusPlus,
    next_id: u64,
}

/// One agent's context.
struct Agent {
    hashes: Vec<HashId>,
    tokens: u32,
    scope: Scope,
}

pub fn trace(options: &LoadOptions, id: u64) -> Trace {
    let system_blocks = u64::from(options.agent_system_len / BLOCK_TOKENS);
    let mut maker = Maker { options, rng: seed::rng(Purpose::Agents, &[options.seed, id]), next_id: system_blocks };
    // None starts after the last turn, unless that is the only one, so the parent waits for each.
    let spawns: Vec<u32> =
        (0..options.agent_children).map(|_| maker.rng.random_range(0..options.agent_turns.max(2) - 1)).collect();
    let (mut main, mut children, mut time_s) = (maker.agent(), Vec::new(), 0.0);
    for turn in 0..options.agent_turns {
        let start_s = maker.turn(&mut main, time_s);
        time_s = start_s;
        for _ in spawns.iter().filter(|spawn| **spawn == turn) {
            let mut child = maker.agent();
            let end_s = (0..options.agent_child_turns).fold(start_s, |free_s, _| maker.turn(&mut child, free_s));
            children.push(Child { position: turn as usize + 1, start_s, end_s, scope: child.scope });
            time_s = time_s.max(end_s);
        }
    }
    Trace { name: None, block_tokens: BLOCK_TOKENS, main: main.scope, children }
}

impl Maker<'_> {
    fn agent(&mut self) -> Agent {
        let system_blocks = self.options.agent_system_len / BLOCK_TOKENS;
        Agent {
            hashes: (0..system_blocks.into()).map(HashId).collect(),
            tokens: self.options.agent_system_len + self.length(self.options.agent_input_len),
            scope: Scope { system_tokens: system_blocks * BLOCK_TOKENS, requests: Vec::new() },
        }
    }

    /// Adds a turn once the agent is free, and gives its end.
    fn turn(&mut self, agent: &mut Agent, free_s: f64) -> f64 {
        let think_s = self.rng.sample::<f64, _>(Exp1) * self.options.agent_think_ms / 1e3;
        let start_s = free_s + if agent.scope.requests.is_empty() { 0.0 } else { think_s };
        agent.hashes.resize_with((agent.tokens / BLOCK_TOKENS) as usize, || {
            self.next_id += 1;
            HashId(self.next_id)
        });
        let (input, output) = (agent.tokens, self.length(self.options.agent_output_len));
        let hashes = agent.hashes.clone();
        agent.scope.requests.push(Request { start_s, duration_s: REQUEST_S, model: None, input, output, hashes });
        agent.tokens += output + self.length(self.options.agent_growth_len);
        start_s + REQUEST_S
    }

    /// Uniform from half the mean to one and a half times it.
    fn length(&mut self, mean: u32) -> u32 {
        self.rng.random_range(mean - mean / 2..=mean + mean / 2)
    }
}
