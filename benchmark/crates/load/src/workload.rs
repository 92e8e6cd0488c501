//! What each arrival sends. A session is made when it is due, from its position alone.

mod agents;
mod hang_ups;
mod probes;
mod recording;
mod replay;
mod requests;
mod selection;
mod sharegpt;
mod skipped;
mod synthetic;
mod texts;
mod trace;

use anyhow::Result;
use brixbench_api::Api;
use brixbench_model::{Amount, Arrivals, Class, Note, Prompts};
use brixbench_store::rows::File;

use self::agents::Agents;
use self::probes::Probes;
use self::replay::Replayed;
use self::requests::RecordedSession;
use self::synthetic::Synthetic;
use self::trace::TracedRequest;
use crate::prose::{Pass, Prose};
use crate::seed::{self, Purpose};
use crate::session::{Chain, Due, Prompt, Session, Turn, tagged};
use crate::tokenizer::{Tokenizer, Words};
use crate::{Control, clock, images, schedule};

pub struct Workload {
    /// It includes what the dataset turned out to need, such as its API.
    pub class: Class,
    /// The classes that a log's rows fall into.
    pub row_classes: Vec<String>,
    source: Source,
    /// Only a log or a trace has these.
    replay: Vec<Replayed>,
    prose: Prose,
    probes: Option<Probes>,
    /// A run without `--duration` has this many arrivals.
    count: u64,
    special_tokens: u32,
}

enum Source {
    Synthetic(Synthetic),
    /// They are in the order of sending. Arrivals past the end draw one.
    Texts(Vec<Vec<Turn>>),
    Trace(Vec<TracedRequest>),
    Requests(Vec<RecordedSession>),
    Agents(Agents),
}

/// Reads a whole dataset, so that a bad row shows before anything is deployed, and gives what there is to say of
/// it. It needs no tokenizer.
pub fn check_dataset(mut class: Class) -> Result<Vec<Note>> {
    let control = Control::default();
    match &class.prompts.clone() {
        Prompts::Random { .. } | Prompts::PrefixRepetition { .. } | Prompts::GeneratedAgents => {}
        Prompts::Sharegpt { path, .. } | Prompts::Custom { path, .. } => {
            texts::check(path, &File::read(path)?, &class, &control)?
        }
        Prompts::Trace { path } => drop(trace::read(path, &class, &control)?),
        Prompts::Requests { path, .. } => drop(requests::read(path, &mut class, &control)?),
        Prompts::RecordedAgents { path } => drop(agents::read(path, &class.options, &control)?),
    }
    Ok(control.take_notes())
}

impl Workload {
    pub fn new(mut class: Class, salt: u64, tokenizer: &Tokenizer, control: &Control) -> Result<Self> {
        let special_tokens = tokenizer.special_tokens();
        // Written prompts need words only for their salt, which need not be of an exact length.
        let words = match tokenizer.words() {
            Err(_) if class.prompts.are_written() => Words::builtin(),
            words => words?,
        };
        let (prose, mut row_classes) = (Prose { words: words.into(), seed: class.options.seed, salt }, Vec::new());
        let source = match class.prompts.clone() {
            Prompts::Random { prefix, input, output, ratio } => {
                Source::Synthetic(Synthetic::random([prefix, input, output], ratio, special_tokens, class.api, control))
            }
            Prompts::PrefixRepetition { prefixes, prefix, suffix, output } => {
                Source::Synthetic(Synthetic::repeated(prefixes, [prefix, suffix, output], &class, control))
            }
            Prompts::Sharegpt { path, .. } | Prompts::Custom { path, .. } => {
                Source::Texts(texts::read(&path, &class, tokenizer, control)?)
            }
            Prompts::Trace { path } => Source::Trace(trace::read(&path, &class, control)?),
            Prompts::Requests { path, .. } => {
                let mut log = requests::read(&path, &mut class, control)?;
                requests::count_texts(&mut log.sessions, tokenizer)?;
                row_classes = log.classes;
                Source::Requests(log.sessions)
            }
            Prompts::RecordedAgents { .. } | Prompts::GeneratedAgents => {
                Source::Agents(Agents::new(&class, &prose, control)?)
            }
        };
        let replay = match &source {
            Source::Trace(requests) => replay::arrivals(&Vec::from_iter(requests.iter().map(|it| it.time_s)), &class)?,
            Source::Requests(sessions) => {
                replay::arrivals(&Vec::from_iter(sessions.iter().map(|it| it.time_s)), &class)?
            }
            _ => Vec::new(),
        };
        if *class.images().end() > 0 {
            images::prepare();
        }
        let count = match &source {
            Source::Synthetic(synthetic) if !synthetic.order.is_empty() => synthetic.order.len() as u64,
            Source::Texts(texts) if class.options.no_oversample => texts.len() as u64,
            Source::Synthetic(_) | Source::Texts(_) => {
                class.options.num_prompts.div_ceil(class.options.random_batch_size.into())
            }
            Source::Trace(_) | Source::Requests(_) => replay.len() as u64,
            Source::Agents(agents) => agents.count(&class.options),
        };
        if class.api == Api::Messages && !(class.options.ignore_eos || class.prompts.are_written()) {
            control.warn("/v1/messages has no `ignore_eos`, so a reply may end before its output length");
        }
        let share = class.options.answer_probes;
        let probes = if share > 0.0 { Some(Probes::new(share, tokenizer)?) } else { None };
        Ok(Self { class, row_classes, source, replay, prose, probes, count, special_tokens })
    }

    /// Gives the time at which each arrival is due, in seconds.
    pub fn times(&self) -> Box<dyn Iterator<Item = f64> + '_> {
        let drawn = || schedule::arrivals(&self.class, self.count);
        match self.class.arrivals {
            Arrivals::Recorded => Box::new(self.replay.iter().map(|arrival| arrival.time_s)),
            _ if self.is_finite() => Box::new(drawn().take(self.count as usize)),
            _ => Box::new(drawn()),
        }
    }

    /// Gives `None` where the server's speed decides.
    pub fn count_arrivals(&self) -> Option<u64> {
        match self.class.amount {
            Amount::Count(_) => Some(self.count),
            Amount::Seconds(_) => (self.class.arrivals != Arrivals::Unpaced).then(|| self.times().count() as u64),
        }
    }

    /// Counts the requests of all arrivals, and of those that `is_mine` picks.
    pub fn count_requests(&self, is_mine: impl Fn(u64) -> bool) -> Option<(u64, u64)> {
        if self.class.duration_s().is_some() && self.class.prompts.are_agents() {
            return None;
        }
        Some((0..self.count_arrivals()?).fold((0, 0), |(all, mine), id| {
            let turns = match &self.source {
                Source::Texts(texts) => self.pick(texts, id).len() as u64,
                Source::Requests(sessions) => sessions[self.pick(&self.replay, id).item as usize].requests(),
                Source::Agents(agents) => agents.requests(&self.class, id),
                Source::Synthetic(_) | Source::Trace(_) => self.class.turns().into(),
            };
            (all + turns, mine + if is_mine(id) { turns } else { 0 })
        }))
    }

    /// A session is never empty. Outside the measured pass it is one turn.
    pub fn session(&self, pass: Pass, id: u64) -> Session {
        let (options, prose) = (&self.class.options, &self.prose);
        let alone = |turns: Vec<Turn>| vec![Chain { first_turn: 0, turns }];
        let (name, mut chains) = match &self.source {
            Source::Synthetic(synthetic) => (None, alone(synthetic.turns(&self.class, prose, pass, id))),
            Source::Texts(texts) => (None, alone(tagged(self.pick(texts, id).clone(), prose.tag(pass)))),
            Source::Trace(requests) => {
                let (&Replayed { item, copy, .. }, block_tokens) =
                    (self.pick(&self.replay, id), options.timed_trace_chunk_hash_size);
                (None, alone(vec![requests[item as usize].turn(&prose.of_copy(copy), pass, block_tokens, copy)]))
            }
            Source::Requests(sessions) => {
                let &Replayed { item, copy, .. } = self.pick(&self.replay, id);
                let session = &sessions[item as usize];
                (session.name.clone(), alone(session.turns(options, &prose.of_copy(copy), pass)))
            }
            Source::Agents(agents) => agents.session(options, prose, pass, id),
        };
        if options.multi_turn {
            let think_ns = clock::from_seconds(options.multi_turn_delay_ms / 1e3);
            chains[0].turns.iter_mut().skip(1).for_each(|turn| turn.due.think_ns = think_ns);
        }
        if pass != Pass::Measured {
            chains.truncate(1);
            chains[0].turns.truncate(1);
            chains[0].turns[0].due = Due::default();
            // Its text is its pass's own.
            chains[0].turns[0].lineage = None;
            chains[0].turns[0].hang_up = None;
        } else if options.cancel_rate > 0.0 {
            hang_ups::add(&mut chains, &self.class, id);
        }
        if !self.class.api.generates() && !matches!(self.source, Source::Requests(_)) {
            chains[0].turns[0].max_tokens = None;
        }
        if let (Some(probes), Some(first)) = (&self.probes, chains[0].turns.first_mut()) {
            probes.replace(first, prose, pass, id);
        }
        self.complete(name, chains, pass, id)
    }

    /// Counts the first arrivals, which begin in the middle of their sessions.
    pub fn count_joined_midway(&self) -> u64 {
        agents::joined_midway(&self.class.options).min(self.count_arrivals().unwrap_or(u64::MAX))
    }

    /// Gives the requests that put into the server's cache what a session held before it is joined.
    pub fn primer(&self, id: u64) -> Option<Session> {
        let Source::Agents(agents) = &self.source else { return None };
        let (name, chains) = agents.primer(&self.class.options, &self.prose, id);
        // Under the measured key, so that an affinity router sends the rest of the session to the same engine.
        Some(self.complete(name, chains, Pass::Measured, id)).filter(|session| session.requests() > 0)
    }

    fn complete(&self, name: Option<String>, mut chains: Vec<Chain>, pass: Pass, id: u64) -> Session {
        // A chat template adds tokens too, which only the server knows.
        if !self.class.api.has_roles() {
            for (position, turn) in chains.iter_mut().flat_map(|chain| chain.turns.iter_mut().enumerate()) {
                let prompts = match (position, &turn.prompt) {
                    (0, Prompt::Message(_)) | (_, Prompt::Blocks(_)) => 1,
                    (_, Prompt::Batch { texts, .. }) => texts.len() as u32,
                    _ => 0,
                };
                turn.tokens = turn.tokens.saturating_add(prompts * self.special_tokens);
            }
        }
        let key = seed::number(Purpose::Session, &[self.prose.seed, self.prose.salt, pass as u64, id]);
        Session { name, key, chains }
    }

    /// Whether the dataset can run out before `--duration` does.
    fn is_finite(&self) -> bool {
        match self.class.prompts {
            Prompts::Trace { .. } | Prompts::Requests { .. } => true,
            _ => self.class.options.no_oversample && self.class.options.dataset_path.is_some(),
        }
    }

    fn pick<'a, T>(&self, items: &'a [T], id: u64) -> &'a T {
        let drawn = || &items[selection::draw(&self.class.options, id, items.len() as u64) as usize];
        items.get(id as usize).unwrap_or_else(drawn)
    }
}
