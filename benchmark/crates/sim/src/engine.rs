//! One engine: continuous batching with chunked prefill, on virtual time.

use std::collections::{HashSet, VecDeque};
use std::rc::Rc;
use std::time::Duration;

use brixbench_model::{Role, Stage};
use tokio::sync::mpsc::UnboundedSender;

use crate::costs::{self, Batch, Costs};
use crate::images::Image;
use crate::power::Meter;
use crate::prefix_cache::PrefixCache;
use crate::prompt::Prompt;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Token {
    /// When it was made, on the cluster's clock.
    pub at: Duration,
    /// How much of its prompt came from the prefix cache.
    pub cached_tokens: u32,
}

/// Counts one request against an engine until it is dropped, however the request ends.
pub type Seat = Rc<()>;

pub struct Sequence {
    prompt: Prompt,
    max_tokens: u32,
    computed_tokens: u32,
    cached_tokens: u32,
    generated_tokens: u32,
    output: UnboundedSender<Token>,
    pub seat: Seat,
    /// The engine that takes over after the prefill.
    pub decoder: Option<(usize, Seat)>,
    /// When it reached its present engine or, as in vLLM, began to wait for its KV cache there.
    pub arrived: Duration,
    scheduled: Duration,
    first_token: Duration,
}

impl Sequence {
    pub fn new(prompt: Prompt, max_tokens: u32, output: UnboundedSender<Token>, seat: Seat, now: Duration) -> Self {
        Self {
            prompt,
            max_tokens,
            computed_tokens: 0,
            cached_tokens: 0,
            generated_tokens: 0,
            output,
            seat,
            decoder: None,
            arrived: now,
            scheduled: now,
            first_token: now,
        }
    }

    pub fn kv_bytes(&self) -> u64 {
        u64::from(self.prompt.tokens) * costs::KV_BYTES_PER_TOKEN
    }

    fn is_prefilled(&self) -> bool {
        self.computed_tokens == self.prompt.tokens
    }

    fn context_tokens(&self) -> u64 {
        u64::from(self.computed_tokens) + u64::from(self.generated_tokens)
    }

    /// Room for the whole reply is reserved at admission, so nothing is ever preempted.
    fn reserved_tokens(&self) -> u64 {
        u64::from(self.prompt.tokens) + u64::from(self.max_tokens)
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Counters {
    pub prompt_tokens: u64,
    pub generated_tokens: u64,
    pub finished_requests: u64,
    pub cache_queries: u64,
    pub cache_hits: u64,
    pub image_queries: u64,
    pub image_hits: u64,
    /// It counts the cancelled requests that a scripted fault left running.
    pub leaked_requests: u64,
    pub transfers: u64,
    pub transferred_bytes: u64,
    pub transfer_time: Duration,
    /// It counts the requests that the engine is done with, whose times the next three add up.
    pub timed_requests: u64,
    pub queue_time: Duration,
    pub prefill_time: Duration,
    pub decode_time: Duration,
}

impl Counters {
    fn add_times(&mut self, sequence: &Sequence, now: Duration) {
        self.timed_requests += 1;
        self.queue_time += sequence.scheduled.saturating_sub(sequence.arrived);
        self.prefill_time += sequence.first_token.saturating_sub(sequence.scheduled);
        self.decode_time += now.saturating_sub(sequence.first_token);
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum State {
    Serving,
    /// The engine finishes what it has, and refuses new requests.
    Draining,
    /// The engine stays in the list, so that positions and counters hold.
    Gone,
}

pub struct Engine {
    pub name: String,
    pub state: State,
    /// The router still picks the engine, whatever its state.
    pub is_routed: bool,
    pub stage: Stage,
    pub costs: Costs,
    pub counters: Counters,
    pub gpus: u32,
    pub meter: Meter,
    images_seen: HashSet<u64>,
    /// When the step under way ends.
    pub busy_until: Option<Duration>,
    /// Transfers from one engine take turns on its link.
    pub link_busy_until: Duration,
    max_batch: usize,
    pub kv_capacity_tokens: u64,
    cache: Option<PrefixCache>,
    pub waiting: VecDeque<Sequence>,
    pub running: Vec<Sequence>,
    seats: Seat,
}

impl Engine {
    pub fn new(name: String, role: &Role, speedup: f64) -> Self {
        let kv_capacity_tokens =
            role.kv_cache_tokens.unwrap_or(costs::KV_TOKENS_PER_GPU * u64::from(role.tensor_parallel));
        Self {
            name,
            state: State::Serving,
            is_routed: true,
            stage: role.stage,
            costs: Costs::new(role, speedup),
            counters: Counters::default(),
            gpus: role.tensor_parallel,
            meter: Meter::default(),
            images_seen: HashSet::new(),
            busy_until: None,
            link_busy_until: Duration::ZERO,
            max_batch: role.max_batch.unwrap_or(costs::DEFAULT_MAX_BATCH) as usize,
            kv_capacity_tokens,
            cache: role.prefix_caching.then(|| PrefixCache::new(kv_capacity_tokens)),
            waiting: VecDeque::new(),
            running: Vec::new(),
            seats: Seat::default(),
        }
    }

    pub fn seat(&self) -> Seat {
        Rc::clone(&self.seats)
    }

    pub fn in_flight(&self) -> usize {
        Rc::strong_count(&self.seats) - 1
    }

    pub fn kv_cache_usage(&self) -> f64 {
        let used: u64 = self.running.iter().map(Sequence::context_tokens).sum();
        (used as f64 / self.kv_capacity_tokens as f64).min(1.0)
    }

    /// Takes a prompt in, and returns how much of it was cached. Later prompts can reuse it at once, as in vLLM.
    pub fn look_up(&mut self, prompt: &Prompt) -> u32 {
        self.counters.prompt_tokens += u64::from(prompt.tokens);
        let Some(cache) = &mut self.cache else { return 0 };
        let cached_tokens = cache.cached_tokens(prompt);
        cache.insert(prompt);
        self.counters.cache_queries += u64::from(prompt.tokens);
        self.counters.cache_hits += u64::from(cached_tokens);
        cached_tokens
    }

    pub fn count_transfer(&mut self, bytes: u64) {
        self.counters.transfers += 1;
        self.counters.transferred_bytes += bytes;
    }

    /// Accepts a sequence whose prompt another engine computed.
    pub fn receive(&mut self, mut sequence: Sequence, now: Duration) {
        self.count_transfer(sequence.kv_bytes());
        self.counters.transfer_time += now.saturating_sub(sequence.arrived);
        sequence.computed_tokens = sequence.prompt.tokens;
        self.enqueue(sequence, now);
    }

    /// Ends every request on the engine in mid-stream.
    pub fn abort(&mut self) {
        self.waiting.clear();
        self.running.clear();
    }

    pub fn enqueue(&mut self, sequence: Sequence, now: Duration) {
        if self.state == State::Gone {
            return;
        }
        self.waiting.push_back(sequence);
        if self.busy_until.is_none() {
            self.start_step(now);
        }
    }

    /// Sends the step's tokens and starts the next step. Returns the sequences that now move to a decode engine.
    pub fn finish_step(&mut self, now: Duration) -> Vec<Sequence> {
        for sequence in self.running.iter_mut().filter(|sequence| sequence.generated_tokens == 0) {
            sequence.first_token = now;
        }
        let leaving: Vec<_> = self.running.extract_if(.., |s| s.is_prefilled() && s.decoder.is_some()).collect();
        leaving.iter().for_each(|sequence| self.counters.add_times(sequence, now));
        self.running.retain_mut(|sequence| {
            if !sequence.is_prefilled() {
                return !sequence.output.is_closed();
            }
            sequence.generated_tokens += 1;
            self.counters.generated_tokens += 1;
            if sequence.generated_tokens == sequence.max_tokens {
                self.counters.finished_requests += 1;
                self.counters.add_times(sequence, now);
            }
            let delivered = sequence.output.send(Token { at: now, cached_tokens: sequence.cached_tokens }).is_ok();
            delivered && sequence.generated_tokens < sequence.max_tokens
        });
        self.start_step(now);
        leaving
    }

    fn start_step(&mut self, now: Duration) {
        let mut batch = Batch::default();
        let mut reserved_tokens = 0;
        let mut next = 0;
        while next < self.running.len() || self.admit(batch, reserved_tokens, now) {
            let sequence = &mut self.running[next];
            next += 1;
            reserved_tokens += sequence.reserved_tokens();
            if sequence.is_prefilled() {
                batch.decoding_sequences += 1;
                batch.decoding_context_tokens += sequence.context_tokens();
            } else {
                let room = costs::PREFILL_TOKENS_PER_STEP - batch.prefill_tokens;
                let chunk = room.min(sequence.prompt.tokens - sequence.computed_tokens);
                sequence.computed_tokens += chunk;
                batch.prefill_tokens += chunk;
            }
        }
        self.busy_until = (!self.running.is_empty()).then(|| now + self.costs.step(batch));
        self.meter.switch(now, self.busy_until.map(|_| batch.computing_share()));
    }

    pub fn look_up_images(&mut self, images: &[Image]) {
        self.counters.image_queries += images.len() as u64;
        self.counters.image_hits += images.iter().filter(|image| !self.images_seen.insert(image.hash)).count() as u64;
    }

    /// Moves the first waiting sequence into the batch, if it fits. One that is alone always fits.
    fn admit(&mut self, batch: Batch, reserved_tokens: u64, now: Duration) -> bool {
        while self.waiting.pop_front_if(|sequence| sequence.output.is_closed()).is_some() {}
        let has_room = self.running.len() < self.max_batch && batch.prefill_tokens < costs::PREFILL_TOKENS_PER_STEP;
        let fits = |sequence: &mut Sequence| {
            has_room
                && (reserved_tokens == 0 || reserved_tokens + sequence.reserved_tokens() <= self.kv_capacity_tokens)
        };
        let Some(mut sequence) = self.waiting.pop_front_if(fits) else { return false };
        if !sequence.is_prefilled() {
            sequence.cached_tokens = self.look_up(&sequence.prompt);
            sequence.computed_tokens = sequence.cached_tokens;
        }
        sequence.scheduled = now;
        self.running.push(sequence);
        true
    }
}
