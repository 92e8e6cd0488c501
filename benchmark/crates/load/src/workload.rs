//! What each arrival sends. A session is made when it is due, from its position alone.

mod agents;
mod odd_rows;
mod probes;
mod prose;
mod requests;
mod sharegpt;
mod synthetic;
mod texts;
mod trace;

use std::path::Path;

use anyhow::{Context, Result};
use brixbench_api::Api;
use brixbench_model::{Dataset, LoadOptions, Note};
use rand::RngExt;
use rand::seq::SliceRandom;

use self::agents::Agents;
pub use self::agents::BlockPrompt;
use self::probes::Probes;
pub use self::prose::Pass;
use self::prose::Prose;
use self::requests::RecordedSession;
use self::synthetic::Synthetic;
use self::trace::TracedRequest;
use crate::seed::{self, Purpose};
use crate::session::{Chain, Due, Prompt, Session, Turn};
use crate::tokenizer::{Tokenizer, Words};
use crate::{Control, clock, schedule};

pub struct Workload {
    options: LoadOptions,
    prompts: Prompts,
    prose: Prose,
    probes: Option<Probes>,
    salt: u64,
    /// Arrivals of a run without `--duration`.
    count: u64,
    special_tokens: u32,
}

enum Prompts {
    Synthetic(Synthetic),
    /// In the order of sending. Arrivals past the end draw one.
    Texts(Vec<Vec<Turn>>),
    Trace(Vec<TracedRequest>),
    Requests(Vec<RecordedSession>),
    Agents(Agents),
}

/// Reads a whole dataset, so that a bad row shows before anything is deployed, and gives the warnings about its
/// rows. It needs no tokenizer.
pub fn check_dataset(options: &LoadOptions, path: &Path) -> Result<Vec<String>> {
    let (mut options, control) = (options.resolved(), Control::default());
    match options.dataset_name {
        Dataset::Random | Dataset::PrefixRepetition => {}
        Dataset::Sharegpt | Dataset::Custom => texts::check(&brixbench_store::rows::File::read(path)?, &options)?,
        Dataset::TimedTrace => drop(trace::read(path, &options, &control)?),
        Dataset::Requests => drop(requests::read(path, &mut options, &control)?),
        Dataset::AgentTrace => drop(agents::read(path, &options, &control)?),
    }
    let warning = |note| if let Note::Warning(text) = note { Some(text) } else { None };
    Ok(control.take_notes().into_iter().filter_map(warning).collect())
}

impl Workload {
    /// `options` must be resolved.
    pub fn new(options: &LoadOptions, salt: u64, tokenizer: &Tokenizer, control: &Control) -> Result<Self> {
        let mut options = options.clone();
        let special_tokens = tokenizer.special_tokens();
        // Written prompts need words only for their salt, which need not be of an exact length.
        let words = match tokenizer.words() {
            Err(_) if matches!(options.dataset_name, Dataset::Sharegpt | Dataset::Custom | Dataset::Requests) => {
                Words::builtin()
            }
            words => words?,
        };
        let prose = Prose::new(words, options.seed, salt);
        let path = options.dataset_path.clone().context("--dataset-path is missing");
        let prompts = match options.dataset_name {
            Dataset::Random | Dataset::PrefixRepetition => {
                Prompts::Synthetic(Synthetic::new(&options, special_tokens, control))
            }
            Dataset::Sharegpt | Dataset::Custom => Prompts::Texts(texts::read(&path?, &options, tokenizer, control)?),
            Dataset::TimedTrace => Prompts::Trace(trace::read(&path?, &options, control)?),
            Dataset::Requests => {
                let mut sessions = requests::read(&path?, &mut options, control)?;
                requests::count_texts(&mut sessions, tokenizer)?;
                Prompts::Requests(sessions)
            }
            Dataset::AgentTrace => Prompts::Agents(Agents::new(&options, &prose, control)?),
        };
        let count = match &prompts {
            Prompts::Synthetic(synthetic) => synthetic.count(&options),
            Prompts::Texts(texts) if options.no_oversample => texts.len() as u64,
            Prompts::Texts(_) => options.num_prompts,
            Prompts::Trace(requests) => requests.len() as u64,
            Prompts::Requests(sessions) => sessions.len() as u64,
            Prompts::Agents(agents) => agents.count(&options),
        };
        if !options.can_force_output_len()
            && !options.ignore_eos
            && !matches!(prompts, Prompts::Texts(_) | Prompts::Requests(_))
        {
            control.warn("/v1/messages has no `ignore_eos`, so a reply may end before its output length");
        }
        let probes = Probes::new(&options, salt, tokenizer)?;
        Ok(Self { options, prompts, prose, probes, salt, count, special_tokens })
    }

    /// With what the dataset turned out to need, such as its API.
    pub fn options(&self) -> &LoadOptions {
        &self.options
    }

    /// When each arrival is due, in seconds.
    pub fn times(&self) -> Box<dyn Iterator<Item = f64> + '_> {
        let drawn = || schedule::arrivals(&self.options, self.count);
        match &self.prompts {
            Prompts::Trace(trace) if self.options.follows_trace_times() => Box::new(trace.iter().map(|it| it.time_s)),
            Prompts::Requests(all) if self.options.follows_trace_times() => Box::new(all.iter().map(|it| it.time_s)),
            _ if self.is_finite() => Box::new(drawn().take(self.count as usize)),
            _ => Box::new(drawn()),
        }
    }

    /// `None` where the server's speed decides.
    pub fn count_arrivals(&self) -> Option<u64> {
        match self.options.duration {
            None => Some(self.count),
            Some(_) => self.options.is_paced().then(|| self.times().count() as u64),
        }
    }

    /// The requests of all arrivals, and of those that `is_mine` picks.
    pub fn count_requests(&self, is_mine: impl Fn(u64) -> bool) -> Option<(u64, u64)> {
        if self.options.duration.is_some() && matches!(self.prompts, Prompts::Agents(_)) {
            return None;
        }
        Some((0..self.count_arrivals()?).fold((0, 0), |(all, mine), id| {
            let turns = match &self.prompts {
                Prompts::Texts(texts) => self.pick(texts, id).len() as u64,
                Prompts::Requests(sessions) => self.pick(sessions, id).requests(),
                Prompts::Agents(agents) => agents.requests(&self.options, id),
                Prompts::Synthetic(_) | Prompts::Trace(_) => self.options.turns().into(),
            };
            (all + turns, mine + if is_mine(id) { turns } else { 0 })
        }))
    }

    /// Never empty. Outside the measured pass it is one turn.
    pub fn session(&self, pass: Pass, id: u64) -> Session {
        let (options, prose) = (&self.options, &self.prose);
        let alone = |turns: Vec<Turn>| vec![Chain { turns, ..Chain::default() }];
        let (name, mut chains) = match &self.prompts {
            Prompts::Synthetic(synthetic) => (None, alone(synthetic.turns(options, prose, pass, id))),
            Prompts::Texts(texts) => (None, alone(prose.tagged(pass, self.pick(texts, id).clone()))),
            Prompts::Trace(requests) => {
                (None, alone(vec![self.pick(requests, id).turn(prose, pass, options.timed_trace_chunk_hash_size)]))
            }
            Prompts::Requests(sessions) => {
                let session = self.pick(sessions, id);
                (session.name.clone(), alone(session.turns(options, prose, pass)))
            }
            Prompts::Agents(agents) => agents.session(options, prose, pass, id),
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
        }
        if let (Some(probes), Some(first)) = (&self.probes, chains[0].turns.first_mut()) {
            probes.replace(first, prose, pass, id);
        }
        self.complete(name, chains, pass, id)
    }

    /// The first arrivals, which begin in the middle of their sessions.
    pub fn count_joined_midway(&self) -> u64 {
        agents::joined_midway(&self.options).min(self.count_arrivals().unwrap_or(u64::MAX))
    }

    /// The requests that put into the server's cache what a session held before it is joined.
    pub fn primer(&self, id: u64) -> Option<Session> {
        let Prompts::Agents(agents) = &self.prompts else { return None };
        let (name, chains) = agents.primer(&self.options, &self.prose, id);
        // Under the measured key, so that an affinity router sends the rest of the session to the same engine.
        Some(self.complete(name, chains, Pass::Measured, id)).filter(|session| session.requests() > 0)
    }

    fn complete(&self, name: Option<String>, mut chains: Vec<Chain>, pass: Pass, id: u64) -> Session {
        // A chat template adds tokens too, which only the server knows.
        if self.options.api() == Api::Completions {
            for (position, turn) in chains.iter_mut().flat_map(|chain| chain.turns.iter_mut().enumerate()) {
                if matches!((position, &turn.prompt), (0, Prompt::Said(_)) | (_, Prompt::Blocks(_))) {
                    turn.tokens += self.special_tokens;
                }
            }
        }
        Session { name, key: seed::number(Purpose::Session, &[self.options.seed, self.salt, pass as u64, id]), chains }
    }

    /// Whether the dataset can run out before `--duration` does.
    fn is_finite(&self) -> bool {
        match &self.prompts {
            Prompts::Trace(_) | Prompts::Requests(_) => true,
            Prompts::Texts(_) => self.options.no_oversample,
            Prompts::Agents(_) => self.options.no_oversample && !self.options.generates_agents(),
            Prompts::Synthetic(_) => false,
        }
    }

    fn pick<'a, T>(&self, items: &'a [T], id: u64) -> &'a T {
        items.get(id as usize).unwrap_or_else(|| &items[draw(&self.options, id, items.len() as u64) as usize])
    }
}

fn draw(options: &LoadOptions, id: u64, among: u64) -> u64 {
    seed::rng(Purpose::Order, &[options.seed, id]).random_range(0..among)
}

fn shuffle<T>(items: &mut [T], options: &LoadOptions) {
    if !options.disable_shuffle {
        items.shuffle(&mut seed::rng(Purpose::Order, &[options.seed]));
    }
}

/// Warns where only the default of `--num-prompts` keeps a part of a file from being sent.
fn warn_of_default_count(options: &LoadOptions, held: usize, what: &str, control: &Control) {
    let count = options.num_prompts;
    if options.duration.is_none() && count < held as u64 && count == LoadOptions::default().num_prompts {
        control.warn(format!("only {count} of the trace's {held} {what} are sent; raise --num-prompts"));
    }
}
