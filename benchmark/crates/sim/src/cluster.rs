//! A topology's engines, their router and the KV transfers between them, as a discrete-event simulation.

use std::collections::VecDeque;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use brixbench_model::{Role, Topology};
use brixbench_store::engine_names;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use crate::engine::{Engine, Sequence, State, Token};
use crate::prompt::Prompt;
use crate::router::{Algorithm, Pod, Route, Router, Strategy};

const MAX_ENGINES: u64 = 1024;

/// A request's tokens appear here as the cluster advances. Dropping it cancels the request.
pub type Tokens = UnboundedReceiver<Token>;

struct Transfer {
    arrives: Duration,
    destination: usize,
    sequence: Sequence,
}

pub struct Cluster {
    pub(crate) engines: Vec<Engine>,
    pub(crate) default_strategy: Strategy,
    router: Router,
    /// In order of arrival.
    transfers: VecDeque<Transfer>,
}

impl Cluster {
    pub fn new(topology: &Topology, speedup: f64) -> Result<Self> {
        let count: u64 = topology.roles.iter().map(|role| u64::from(role.replicas)).sum();
        ensure!((1..=MAX_ENGINES).contains(&count), "the topology has {count} engines; it needs 1 to {MAX_ENGINES}");
        // A manifest may name the backend on one side of the transfer only.
        let any_backend = topology.roles.iter().find_map(|role| role.kv_backend.clone());
        topology.roles.iter().try_for_each(validate)?;
        let engine = |(name, role): (String, &Role)| {
            let role = Role { kv_backend: role.kv_backend.clone().or_else(|| any_backend.clone()), ..role.clone() };
            Engine::new(name, &role, speedup)
        };
        let engines = engine_names(topology).into_iter().map(engine).collect();
        let default_strategy = match &topology.routing {
            Some(name) => name.parse()?,
            None => unrouted(topology),
        };
        Ok(Self { engines, default_strategy, router: Router::default(), transfers: VecDeque::new() })
    }

    /// Chooses engines by `strategy`, or else by the topology's.
    pub fn route(&mut self, strategy: Option<Strategy>, prompt: &Prompt) -> Result<Route> {
        let routed: Vec<_> = (0..self.engines.len()).filter(|&index| self.engines[index].is_routed).collect();
        let pod = |&index: &usize| {
            let engine = &self.engines[index];
            Pod { name: &engine.name, stage: engine.stage, in_flight: engine.in_flight() }
        };
        let pods: Vec<_> = routed.iter().map(pod).collect();
        let picked = self.router.route(strategy.unwrap_or(self.default_strategy), &pods, prompt)?;
        let route = Route { target: routed[picked.target], prefill: picked.prefill.map(|index| routed[index]) };
        for index in route.prefill.into_iter().chain([route.target]) {
            ensure!(self.engines[index].state == State::Serving, "{} has shut down", self.engines[index].name);
        }
        Ok(route)
    }

    pub(crate) fn add_engine(&mut self, name: String, role: &Role, speedup: f64) -> Result<()> {
        validate(role)?;
        ensure!((self.engines.len() as u64) < MAX_ENGINES, "the simulator has had its limit of {MAX_ENGINES} engines");
        self.engines.push(Engine::new(name, role, speedup));
        Ok(())
    }

    pub(crate) fn position(&self, name: &str) -> Result<usize> {
        self.engines.iter().position(|engine| engine.name == name).with_context(|| format!("there is no engine {name}"))
    }

    pub(crate) fn abort_all(&mut self) {
        self.engines.iter_mut().for_each(Engine::abort);
        self.transfers.clear();
    }

    pub fn submit(&mut self, now: Duration, route: Route, prompt: Prompt, max_tokens: u32) -> Tokens {
        let (output, tokens) = unbounded_channel();
        let first = route.prefill.unwrap_or(route.target);
        let mut sequence = Sequence::new(prompt, max_tokens, output, self.engines[first].seat(), now);
        sequence.decoder = route.prefill.map(|_| (route.target, self.engines[route.target].seat()));
        self.engines[first].enqueue(sequence, now);
        tokens
    }

    /// Starts a request whose prompt was computed outside this process, and only has to be fetched.
    pub(crate) fn submit_prefilled(&mut self, now: Duration, engine: usize, prompt: Prompt, max_tokens: u32) -> Tokens {
        let (output, tokens) = unbounded_channel();
        self.transfer(now, engine, engine, Sequence::new(prompt, max_tokens, output, self.engines[engine].seat(), now));
        tokens
    }

    pub(crate) fn is_busy(&self) -> bool {
        self.engines.iter().any(|engine| engine.in_flight() > 0)
    }

    /// The engines' `/metrics`.
    pub fn metrics_page(&self) -> String {
        crate::metrics::render(&self.engines, "simulated", false, std::time::UNIX_EPOCH)
    }

    /// When something next happens; `None` while idle.
    pub fn next_event(&self) -> Option<Duration> {
        let steps = self.engines.iter().filter_map(|engine| engine.busy_until);
        steps.chain(self.transfers.front().map(|transfer| transfer.arrives)).min()
    }

    /// Plays every event up to `now`, each at its own time. Call it before routing or submitting at that time.
    pub fn advance(&mut self, now: Duration) {
        while let Some(time) = self.next_event().filter(|time| *time <= now) {
            while let Some(transfer) = self.transfers.pop_front_if(|transfer| transfer.arrives == time) {
                self.engines[transfer.destination].receive(transfer.sequence, time);
            }
            for source in 0..self.engines.len() {
                if self.engines[source].busy_until != Some(time) {
                    continue;
                }
                for mut sequence in self.engines[source].finish_step(time) {
                    let (destination, seat) = sequence.decoder.take().expect("only sequences with a decoder leave");
                    (sequence.seat, sequence.arrived) = (seat, time);
                    self.transfer(time, source, destination, sequence);
                }
            }
        }
    }

    fn transfer(&mut self, now: Duration, source: usize, destination: usize, sequence: Sequence) {
        let source = &mut self.engines[source];
        let arrives = now.max(source.link_busy_until) + source.costs.transfer(sequence.kv_bytes());
        source.link_busy_until = arrives;
        let place = self.transfers.partition_point(|transfer| transfer.arrives <= arrives);
        self.transfers.insert(place, Transfer { arrives, destination, sequence });
    }
}

/// How long one request takes on an idle topology with cold caches, without speed-up. Zero if the topology is invalid.
pub fn service_time(topology: &Topology, input_tokens: u32, output_tokens: u32) -> Duration {
    let prompt = Prompt { tokens: input_tokens, blocks: Vec::new() };
    let Ok(mut cluster) = Cluster::new(topology, 1.0) else { return Duration::ZERO };
    let Ok(route) = cluster.route(Some(unrouted(topology)), &prompt) else { return Duration::ZERO };
    let mut tokens = cluster.submit(Duration::ZERO, route, prompt, output_tokens);
    let mut last_token = Duration::ZERO;
    while let Some(time) = cluster.next_event() {
        cluster.advance(time);
        last_token = tokens.try_recv().map_or(last_token, |token| token.at);
    }
    last_token
}

/// The strategy where none is named. A Kubernetes Service picks at random.
fn unrouted(topology: &Topology) -> Strategy {
    if topology.is_disaggregated() { Strategy::PD } else { Strategy::Whole(Algorithm::Random) }
}

fn validate(role: &Role) -> Result<()> {
    let Role { name, tensor_parallel, simulated_slowdown, .. } = role;
    ensure!((1..=1024).contains(tensor_parallel), "role `{name}`: tensor parallelism must be from 1 to 1024");
    ensure!(role.kv_cache_tokens != Some(0), "role `{name}`: the KV cache must hold at least 1 token");
    ensure!(role.max_batch != Some(0), "role `{name}`: the largest batch must be at least 1");
    ensure!((0.001..=1000.0).contains(simulated_slowdown), "role `{name}`: the slowdown must be from 0.001 to 1000");
    Ok(())
}
