//! The choice of a pod for a request. It does no I/O, so that a stand-in gateway can use it too.

use std::collections::HashMap;
use std::str::FromStr;

use anyhow::{Result, anyhow};
use brixbench_model::{Stage, text};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::costs::KV_TOKENS_PER_GPU;
use crate::prefix_cache::PrefixCache;
use crate::prompt::Prompt;

/// A pod with this many more requests than the idlest one is passed over, whatever it has cached.
const MAX_IMBALANCE: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Algorithm {
    Random,
    RoundRobin,
    LeastRequest,
    PrefixCache,
}

/// The first four are modelled; the rest are AIBrix's and Dynamo's other names, each with the nearest of those.
const ALGORITHMS: [(&str, Algorithm); 21] = [
    ("random", Algorithm::Random),
    ("round-robin", Algorithm::RoundRobin),
    ("least-request", Algorithm::LeastRequest),
    ("prefix-cache", Algorithm::PrefixCache),
    ("prefix-cache-preble", Algorithm::PrefixCache),
    ("session-affinity", Algorithm::PrefixCache),
    ("kv", Algorithm::PrefixCache),
    ("least-loaded", Algorithm::LeastRequest),
    ("device-aware-weighted", Algorithm::LeastRequest),
    ("least-latency", Algorithm::LeastRequest),
    ("least-kv-cache", Algorithm::LeastRequest),
    ("least-gpu-cache", Algorithm::LeastRequest),
    ("least-busy-time", Algorithm::LeastRequest),
    ("least-utilization", Algorithm::LeastRequest),
    ("power-of-two", Algorithm::LeastRequest),
    ("throughput", Algorithm::LeastRequest),
    ("vtc-basic", Algorithm::LeastRequest),
    ("slo", Algorithm::LeastRequest),
    ("slo-pack-load", Algorithm::LeastRequest),
    ("slo-least-load", Algorithm::LeastRequest),
    ("slo-least-load-pulling", Algorithm::LeastRequest),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Strategy {
    /// One pod, whatever its role, does all the work.
    Whole(Algorithm),
    /// The algorithm picks a prefill pod, and the least busy decode pod takes over.
    Disaggregated(Algorithm),
}

impl Strategy {
    pub const PD: Self = Self::Disaggregated(Algorithm::PrefixCache);
}

impl FromStr for Strategy {
    type Err = anyhow::Error;

    /// Reads an algorithm's name, `pd`, or `pd+NAME`.
    fn from_str(name: &str) -> Result<Self> {
        let algorithm = |name: &str| match ALGORITHMS.iter().find(|(known, _)| *known == name) {
            Some((_, algorithm)) => Ok(*algorithm),
            None => {
                let known: Vec<_> = ALGORITHMS.iter().map(|(known, _)| *known).chain(["pd"]).collect();
                Err(anyhow!("unknown routing strategy `{name}`{}", text::suggestion(name, &known)))
            }
        };
        match name.strip_prefix("pd+") {
            Some(name) => algorithm(name).map(Self::Disaggregated),
            None if name == "pd" => Ok(Self::PD),
            None => algorithm(name).map(Self::Whole),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Pod<'a> {
    pub name: &'a str,
    pub stage: Stage,
    pub in_flight: usize,
}

/// Positions in the list of pods.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Route {
    pub target: usize,
    pub prefill: Option<usize>,
}

#[derive(Debug)]
pub struct Router {
    random: StdRng,
    turn: usize,
    /// What each pod was sent. Like a real gateway, the router cannot see the pods' own caches.
    sent: HashMap<String, PrefixCache>,
}

impl Default for Router {
    /// Seeded, so that equal requests take equal routes in every run.
    fn default() -> Self {
        Self { random: StdRng::seed_from_u64(0), turn: 0, sent: HashMap::new() }
    }
}

impl Router {
    pub fn route(&mut self, strategy: Strategy, pods: &[Pod], prompt: &Prompt) -> Result<Route> {
        let mut choose = |algorithm, stage: Option<Stage>| {
            let eligible = |index: &usize| stage.is_none_or(|stage| pods[*index].stage == stage);
            self.choose(algorithm, (0..pods.len()).filter(eligible).collect(), pods, prompt)
        };
        let route = match strategy {
            Strategy::Whole(algorithm) => {
                Route { target: choose(algorithm, None).ok_or_else(|| anyhow!("no pod is ready"))?, prefill: None }
            }
            Strategy::Disaggregated(algorithm) => {
                let prefill = choose(algorithm, Some(Stage::Prefill));
                let decode = prefill.and(choose(Algorithm::LeastRequest, Some(Stage::Decode)));
                Route { target: decode.ok_or_else(|| anyhow!("`pd` routing needs prefill and decode pods"))?, prefill }
            }
        };
        self.turn += 1;
        Ok(route)
    }

    fn choose(&mut self, algorithm: Algorithm, mut among: Vec<usize>, pods: &[Pod], prompt: &Prompt) -> Option<usize> {
        let least = among.iter().map(|&index| pods[index].in_flight).min()?;
        // Ties go to each pod in turn.
        let first = self.turn % among.len();
        among.rotate_left(first);
        match algorithm {
            Algorithm::Random => Some(among[self.random.random_range(0..among.len())]),
            Algorithm::RoundRobin => Some(among[0]),
            Algorithm::LeastRequest => among.into_iter().find(|&index| pods[index].in_flight == least),
            Algorithm::PrefixCache => {
                let balanced = among.into_iter().filter(|&index| pods[index].in_flight <= least + MAX_IMBALANCE);
                let chosen = balanced.min_by_key(|&index| {
                    let cached = self.sent.get(pods[index].name).map_or(0, |cache| cache.cached_tokens(prompt));
                    (prompt.tokens - cached, pods[index].in_flight)
                })?;
                let sent = self.sent.entry(pods[chosen].name.into());
                sent.or_insert_with(|| PrefixCache::new(KV_TOKENS_PER_GPU)).insert(prompt);
                Some(chosen)
            }
        }
    }
}
