//! The bytes of a request.

mod body;

use anyhow::{Context, Result};
use brixbench_api::Api;
use brixbench_model::{Class, LoraAssignment, RequestKind, RequestPhase};
use brixbench_store::redact;
use rand::RngExt;
use serde_json::json;
use url::{Position, Url};

use self::body::Members;
pub use self::body::PastTurn;
use crate::schema::{Schema, Schemas};
use crate::seed::{self, Purpose};
use crate::session::{Asked, HangUp, Prompt, Session, Turn};

/// Gives the class's headers for `api` by lower-case name, after those that any HTTP client sends.
pub fn headers(class: &Class, api_key: Option<&str>, api: Api) -> Result<Vec<(String, String)>> {
    let (url, own) = (Url::parse(&class.options.server())?, class.request_headers(api, api_key)?);
    let usual = [
        ("host", &url[Position::BeforeHost..Position::AfterPort]),
        ("user-agent", concat!("brixbench/", env!("CARGO_PKG_VERSION"))),
        ("accept", "*/*"),
        ("accept-encoding", "identity"),
        ("content-type", "application/json"),
    ];
    let mut headers = Vec::from(usual.map(|(name, value)| (name.to_owned(), value.to_owned())));
    headers.retain(|(name, _)| class.options.header_value(name).is_none());
    headers.extend(own.into_iter().map(|(name, value)| (name.to_lowercase(), value)));
    // Servers quote requests in their errors.
    redact::learn(&headers.iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>());
    redact::options(&class.options);
    Ok(headers)
}

/// Which request of a load something is.
#[derive(Clone, Copy)]
pub struct Place {
    pub phase: RequestPhase,
    pub id: u64,
    /// This is the key of the request's session.
    pub key: u64,
    pub chain: u32,
    pub turn: u32,
}

impl Place {
    pub fn first_of(phase: RequestPhase, id: u64, session: &Session, chain: usize) -> Self {
        Self { phase, id, key: session.key, chain: chain as u32, turn: session.chains[chain].first_turn }
    }

    fn request_id(self) -> String {
        let phase = if self.phase == RequestPhase::Warmup { "warmup-" } else { "" };
        let part = |name: &str, number: u32| if number == 0 { String::new() } else { format!("-{name}{number}") };
        format!("{phase}{}{}{}", self.id, part("chain", self.chain), part("turn", self.turn))
    }

    /// A child has a name of its own, or affinity routing would make false hot spots.
    fn name_of(self, chain: u32) -> String {
        if chain == 0 { format!("{:016x}", self.key) } else { format!("{:016x}-{chain}", self.key) }
    }
}

pub struct Request {
    pub api: Api,
    pub bytes: Vec<u8>,
    pub asked: Asked,
    pub hang_up: Option<HangUp>,
}

/// All that requests share, encoded once.
pub struct Template {
    /// In the order of [`Api::ALL`], since recorded requests may be in any.
    routes: Vec<Route>,
    /// Of the prompts that the client writes.
    api: Api,
    streams: bool,
    /// The schema that `--extra-body` gives every request.
    schema: Option<Schema>,
    /// `None` where the user has set the header.
    id_prefix: Option<String>,
    session_header: Option<String>,
    parent_header: Option<String>,
    pub keeps_connections: bool,
    /// The limit on a reply is the turn's own.
    pub sets_length: bool,
    /// As JSON strings: the model, or its adapters. Empty where `--extra-body` has the key.
    models: Vec<String>,
    /// Assigns adapters at random where set, and in turn otherwise.
    adapter_seed: Option<u64>,
}

struct Route {
    /// The request line and the fixed headers.
    head: String,
    path: String,
    /// The first is for a reply in one piece, and the second for a stream.
    members: [Members; 2],
}

impl Template {
    pub fn new(class @ Class { options, .. }: &Class, api_key: Option<&str>) -> Result<Self> {
        let route = |api: Api| -> Result<Route> {
            let url = Url::parse(&(options.server() + &class.endpoint_for(api)))?;
            let mut head = format!("POST {} HTTP/1.1\r\n", &url[Position::BeforePath..Position::AfterQuery]);
            head.extend(headers(class, api_key, api)?.iter().map(|(name, value)| format!("{name}: {value}\r\n")));
            Ok(Route {
                head,
                path: url.path().into(),
                members: [false, true].map(|streams| Members::new(class, api, streams)),
            })
        };
        let headers = headers(class, api_key, class.api)?;
        let id_prefix =
            options.request_id_prefix.clone().unwrap_or_else(|| format!("bench-{:08x}-", rand::random::<u32>()));
        let id_prefix = id_prefix + &class.name.as_ref().map(|class| format!("{class}-")).unwrap_or_default();
        let models = match &options.lora_modules[..] {
            _ if options.extra_body.as_ref().is_some_and(|extra| extra.contains_key("model")) => Vec::new(),
            [] => vec![json!(options.served_model_name.as_ref().or(options.model.as_ref())).to_string()],
            adapters => adapters.iter().map(|adapter| json!(adapter).to_string()).collect(),
        };
        let closes = |(name, value): &(String, String)| name == "connection" && value.eq_ignore_ascii_case("close");
        Ok(Self {
            routes: Api::ALL.into_iter().map(route).collect::<Result<_>>()?,
            api: class.api,
            streams: class.kind() == RequestKind::Streamed,
            schema: Schemas::default().of_request(&json!(options.extra_body)).context("--extra-body")?,
            id_prefix: headers.iter().all(|(name, _)| name != "x-request-id").then_some(id_prefix),
            session_header: options.session_header.clone(),
            parent_header: options.parent_session_header.clone(),
            keeps_connections: !headers.iter().any(closes),
            sets_length: !class.overrides_output_len(),
            models,
            adapter_seed: (options.lora_assignment == LoraAssignment::Random).then_some(options.seed),
        })
    }

    pub fn path(&self, api: Api) -> &str {
        &self.routes[api as usize].path
    }

    /// `history` is what the chain has said and been answered so far.
    pub fn render(&self, place: Place, history: &[PastTurn], turn: &Turn) -> Request {
        let own = |inputs: usize| {
            let inputs = (!self.api.generates()).then_some((inputs as u32, inputs as u32));
            (self.api, Asked { streams: self.streams, inputs, schema: None }, None)
        };
        let (api, mut asked, model) = match &turn.prompt {
            Prompt::Recorded(it) => (it.api, it.asked.clone(), it.model.as_ref().map(|name| json!(name).to_string())),
            Prompt::Batch { texts, .. } => own(texts.len()),
            Prompt::Message(_) | Prompt::Blocks(_) => own(1),
        };
        asked.schema = self.schema.clone().filter(|_| api.generates()).or(asked.schema);
        let Route { head, members, .. } = &self.routes[api as usize];
        let mut head = head.clone();
        let own = [
            self.id_prefix.as_ref().map(|prefix| ("x-request-id", format!("{prefix}{}", place.request_id()))),
            self.session_header.as_deref().map(|name| (name, place.name_of(place.chain))),
            self.parent_header.as_deref().filter(|_| place.chain > 0).map(|name| (name, place.name_of(0))),
        ];
        head.extend(own.into_iter().flatten().map(|(name, value)| format!("{name}: {value}\r\n")));
        let mut body = Vec::with_capacity(body::likely_bytes(history, turn));
        members[usize::from(asked.streams)].write(model.as_deref().or(self.model(place.id)), history, turn, &mut body);
        head += &format!("content-length: {}\r\n\r\n", body.len());
        body.splice(..0, head.bytes());
        Request { api, bytes: body, asked, hang_up: turn.hang_up }
    }

    fn model(&self, position: u64) -> Option<&str> {
        let count = Some(self.models.len() as u64).filter(|count| *count > 0)?;
        let draw = |seed| seed::rng(Purpose::Adapter, &[seed, position]).random_range(0..count);
        Some(&self.models[self.adapter_seed.map_or(position % count, draw) as usize])
    }
}
