//! One completion: checked, routed, paced and sent.

use std::io::{self, ErrorKind};
use std::time::Duration;

use brixbench_api::Api;
use tokio::time::{Instant, sleep_until};

use crate::api::Body;
use crate::cluster::Tokens;
use crate::costs::KV_BYTES_PER_TOKEN;
use crate::engine::Seat;
use crate::fault::{self, Break, Fault};
use crate::http::{JSON, Wire};
use crate::prompt::Prompt;
use crate::reply::{self, Counts, Text};
use crate::router::Route;
use crate::schema;
use crate::server::Server;
use crate::stream::Stream;

/// Prompt and output together.
pub const MAX_MODEL_TOKENS: u32 = 1 << 20;

pub struct Refusal {
    pub status: u16,
    pub message: String,
}

impl Refusal {
    pub fn new(status: u16, message: impl ToString) -> Self {
        Self { status, message: message.to_string() }
    }
}

pub enum Pace {
    Modelled(Tokens),
    Fixed { due: Option<Instant>, gap: Duration, cached_tokens: u32, _seat: Seat },
}

impl Pace {
    /// `work` is the tokens to make, and whether another engine has computed the prompt.
    pub fn start(server: &Server, route: Route, prompt: Prompt, work: (u32, bool), arrived: Instant) -> Self {
        let (max_tokens, is_prefilled) = work;
        let mut cluster = server.cluster.borrow_mut();
        let Some((first, gap)) = server.fixed_timing() else {
            let now = arrived - server.origin;
            server.submitted.notify_one();
            return Self::Modelled(if is_prefilled {
                cluster.submit_prefilled(now, route.target, prompt, max_tokens)
            } else {
                cluster.submit(now, route, prompt, max_tokens)
            });
        };
        let cached_tokens = cluster.engines[route.prefill.unwrap_or(route.target)].look_up(&prompt);
        let engine = &mut cluster.engines[route.target];
        engine.counters.generated_tokens += u64::from(max_tokens);
        engine.counters.finished_requests += 1;
        if route.prefill.is_some() || is_prefilled {
            engine.count_transfer(u64::from(prompt.tokens) * KV_BYTES_PER_TOKEN);
        }
        Self::Fixed { due: Some(arrived + first), gap, cached_tokens, _seat: engine.seat() }
    }

    fn is_unpaced(&self) -> bool {
        matches!(self, Self::Fixed { due: None, .. })
    }

    /// No write is near that would reveal a client that gave up.
    pub async fn next_token_unless_closed(&mut self, wire: &Wire) -> io::Result<u32> {
        tokio::select! {
            biased;
            cached_tokens = self.next_token() => cached_tokens,
            error = wire.closed() => Err(error),
        }
    }

    /// Waits for the next token, and returns how much of the prompt was cached. It fails where the engine was stopped.
    async fn next_token(&mut self) -> io::Result<u32> {
        match self {
            Self::Modelled(tokens) => Ok(tokens.recv().await.ok_or(ErrorKind::ConnectionAborted)?.cached_tokens),
            Self::Fixed { due, gap, cached_tokens, .. } => {
                if let Some(time) = *due {
                    // The timer rounds up to a millisecond, even for a time that has passed.
                    if time > Instant::now() {
                        sleep_until(time).await;
                    }
                    *due = (!gap.is_zero()).then(|| time + *gap);
                }
                Ok(*cached_tokens)
            }
        }
    }
}

pub struct Completion {
    /// This engine goes on counting the request if its client hangs up.
    pub leaks_on: Option<usize>,
    stream: Stream,
    pace: Pace,
    routing_headers: String,
    streams: bool,
    prompt_tokens: u32,
    /// How many tokens are sent, which a fault may lessen.
    output_tokens: u32,
    breaks: Option<Break>,
    /// For the decode engine, where this is the prefill half of a request.
    handover: Option<serde_json::Value>,
}

impl Completion {
    pub fn start(
        server: &Server,
        api: Api,
        body: &Body,
        strategy: Option<&str>,
        arrived: Instant,
    ) -> Result<Self, Refusal> {
        let (model, images) = (model(server, body.model.as_deref())?, body.images());
        let (prompt, max_tokens) = (body.prompt(&images), body.max_tokens());
        if !body.has(api) {
            return Err(Refusal::new(400, format!("{} needs `{}`", api.path(), api.prompt_key())));
        }
        if max_tokens == 0 || prompt.tokens.saturating_add(max_tokens) > MAX_MODEL_TOKENS {
            let message = format!("`max_tokens` must be at least 1, and with the prompt at most {MAX_MODEL_TOKENS}");
            return Err(Refusal::new(400, message));
        }

        let (serial, fault) = admit(server)?;
        let (output_tokens, breaks) = match fault {
            Some(Fault::Empty) => (0, None),
            Some(Fault::Midway(kind)) => (max_tokens / 2, Some(kind)),
            _ => (max_tokens, None),
        };
        let (route, routing_headers) = route(server, strategy, &prompt, arrived)?;
        server.cluster.borrow_mut().engines[route.prefill.unwrap_or(route.target)].look_up_images(&images);
        Ok(Self {
            leaks_on: (fault == Some(Fault::Leak)).then_some(route.target),
            stream: Stream::new(api, body, serial, model, answer(server, body, fault)),
            routing_headers,
            streams: body.streams(),
            prompt_tokens: prompt.tokens,
            output_tokens,
            breaks,
            handover: body.is_decoded_elsewhere().then(|| reply::kv_transfer_params(prompt.tokens, serial)),
            pace: Pace::start(server, route, prompt, (max_tokens, body.is_prefilled_elsewhere()), arrived),
        })
    }

    pub async fn send(&mut self, wire: &mut Wire) -> io::Result<()> {
        if self.streams {
            wire.start_events(&self.routing_headers).await?;
        }
        let cached = self.generate(wire).await?;
        let counts = Counts { prompt: self.prompt_tokens, cached, output: self.output_tokens };
        let fault = match self.breaks {
            Some(Break::Cut) => return Err(ErrorKind::ConnectionAborted.into()),
            Some(Break::Stall) => return Err(wire.closed().await),
            Some(Break::Error) => Some(reply::error("scripted fault", 500)),
            Some(Break::Malformed) => Some(r#"{"choices":[{"#.into()),
            None => None,
        };
        if !self.streams {
            let body = fault.unwrap_or_else(|| self.stream.whole(counts, self.handover.as_ref()));
            return wire.respond(200, JSON, &self.routing_headers, &body).await;
        }
        self.stream.close(wire, counts, fault).await
    }

    async fn generate(&mut self, wire: &mut Wire) -> io::Result<u32> {
        let mut cached_tokens = 0;
        for index in 0..self.output_tokens {
            cached_tokens = if self.streams && index > 0 {
                self.pace.next_token().await?
            } else {
                self.pace.next_token_unless_closed(wire).await?
            };
            if self.streams {
                if index == 0 {
                    self.stream.open(wire, self.prompt_tokens).await?;
                }
                let is_last = index + 1 == self.output_tokens && self.breaks.is_none();
                self.stream.token(wire, index, is_last).await?;
                // A packet for each event would make the kernel, and not the client, the limit of an unpaced run.
                if self.pace.is_unpaced() && (index == 0 || index + 1 == self.output_tokens) {
                    wire.share_packets(index + 1 < self.output_tokens)?;
                }
            }
        }
        Ok(cached_tokens)
    }
}

/// Gives the name by which a reply calls the model.
pub fn model<'a>(server: &'a Server, asked: Option<&'a str>) -> Result<&'a str, Refusal> {
    let model = asked.or(server.model()).unwrap_or("simulated");
    match server.model().filter(|served| *served != model) {
        Some(served) => {
            Err(Refusal::new(404, format!("the model `{model}` does not exist; this server has `{served}`")))
        }
        None => Ok(model),
    }
}

/// Counts a request, and gives its number and its fault.
pub fn admit(server: &Server) -> Result<(u64, Option<Fault>), Refusal> {
    if server.gateways.get() == 0 {
        return Err(Refusal::new(503, "the server has shut down"));
    }
    let serial = server.completions.get() + 1;
    server.completions.set(serial);
    match fault::due(&server.args.fault, serial) {
        Some(Fault::Status(status)) => Err(Refusal::new(status, "scripted fault")),
        fault => Ok((serial, fault)),
    }
}

fn answer(server: &Server, body: &Body, fault: Option<Fault>) -> Text {
    if let Some(schema) = body.schema().filter(|_| fault != Some(Fault::IgnoreSchema)) {
        return Text::of_json(&schema::instance(&schema));
    }
    let (asked, earlier) = (body.code_word(), server.last_code_word.get());
    server.last_code_word.set(asked.or(earlier));
    Text::new(match fault {
        Some(Fault::Garble) if server.cluster.borrow().is_busy() => None,
        Some(Fault::Swap) => earlier,
        _ => asked,
    })
}

/// Returns the route, and the header lines that name it.
pub fn route(
    server: &Server,
    strategy: Option<&str>,
    prompt: &Prompt,
    now: Instant,
) -> Result<(Route, String), Refusal> {
    let mut cluster = server.cluster.borrow_mut();
    cluster.advance(now - server.origin);
    // A lone engine has no router, and ignores the header that a gateway in front of it passes on.
    if server.args.topology.is_none() {
        return Ok((Route { target: 0, prefill: None }, String::new()));
    }
    let strategy = strategy.map(str::parse).transpose().map_err(|error| Refusal::new(400, error))?;
    let route = cluster.route(strategy, prompt).map_err(|error| Refusal::new(503, error))?;
    let mut headers = format!("target-pod: {}\r\n", cluster.engines[route.target].name);
    if let Some(prefill) = route.prefill {
        headers += &format!("prefill-target-pod: {}\r\n", cluster.engines[prefill].name);
    }
    Ok((route, headers))
}
