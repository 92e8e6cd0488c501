//! What the readings of the engines' pages say about a load.

use std::collections::BTreeMap;

use brixbench_model::{Metric, Metrics, Page, Reading, Readings, ServerRole, Simulation, Stage, Tenancy, Warning};

use super::engine_metrics::{Account, ClientLoad, Span, engine_metrics, only_prefills};

#[derive(Clone, Copy)]
pub struct Counters<'a>(pub &'a Readings);

/// The output tokens by the engines' own counters.
pub struct Generated {
    pub tokens: f64,
    pub engines: usize,
    /// Everything that might be an engine gave its page.
    pub is_complete: bool,
    /// The harness started the engines and read each one's own page, so that a disagreement cannot be explained.
    pub is_conclusive: bool,
}

/// A server has no span where its pages cannot be trusted.
fn span(server: &Reading) -> Option<Span<'_>> {
    let (first, last) = server.pages.as_ref().filter(|_| server.missing.is_none() && server.contradiction.is_none())?;
    Some((first, last))
}

fn rise(server: &Reading, count: impl Fn(&Page) -> Option<f64>) -> Option<f64> {
    let (first, last) = span(server)?;
    // Some counters appear only with their first increment.
    Some(count(last)? - count(first).unwrap_or(0.0))
}

impl Counters<'_> {
    /// Names the servers whose counters cannot be used.
    pub fn warnings(self) -> Vec<Warning> {
        let has_any = self.0.servers.iter().any(|server| server.pages.is_some());
        let warning = |reading: &Reading| {
            let server = if reading.name.is_empty() { "the server".into() } else { reading.name.clone() };
            if let Some(sign) = reading.contradiction.clone() {
                return Some(Warning::MixedCounters { server, sign });
            }
            if self.has_foreign_page(reading) {
                return Some(Warning::NoCounters { server, cause: "its page has no metrics of a known engine".into() });
            }
            let is_expected = reading.role == ServerRole::Engine || reading.pages.is_some() || !has_any;
            let cause = reading.missing.clone().filter(|_| is_expected || reading.is_too_large)?;
            Some(Warning::NoCounters { server, cause })
        };
        self.0.servers.iter().filter_map(warning).collect()
    }

    /// It should be an engine, and what answered for it is something else. A listed page may be there for other counters.
    fn has_foreign_page(self, server: &Reading) -> bool {
        let is_foreign = server.pages.as_ref().is_some_and(|(_, newest)| !newest.is_about_serving());
        is_foreign && server.role == ServerRole::Engine && !self.0.are_listed
    }

    /// How far a counter rose over all engines, if any exports it.
    pub fn rise(self, counter: &str) -> Option<f64> {
        self.0.servers.iter().filter_map(|server| rise(server, |page| page.total(counter))).reduce(|a, b| a + b)
    }

    /// Each engine's own count comes before its router's.
    pub fn requests_per_pod(self) -> BTreeMap<String, u64> {
        let servers = &self.0.servers;
        let routed_to =
            |url: &String| servers.iter().find_map(|router| rise(router, |page| page.routed.get(url).copied()));
        let count = |server: &Reading| {
            let requests = rise(server, Page::requests).or_else(|| routed_to(server.url.as_ref()?))?;
            Some((server.name.clone(), requests as u64))
        };
        servers.iter().filter(|server| !server.name.is_empty()).filter_map(count).collect()
    }

    /// There are no metrics unless every known engine's pages are sound, since some engines alone may not be typical.
    pub fn account(self, client: &Metrics) -> Option<Account> {
        let (engines, others): (Vec<_>, Vec<_>) = self.0.servers.iter().partition(|server| server.is_engine());
        let is_silent = |server: &&Reading| {
            (server.role == ServerRole::Engine && server.pages.is_none()) || self.has_foreign_page(server)
        };
        let engines = engines.into_iter().map(span).collect::<Option<Vec<_>>>();
        let engines = engines.filter(|engines| engines.is_empty() || !others.iter().any(is_silent));
        let (engines, completed) = engines.zip(client.number(Metric::Completed).filter(|n| *n > 0.0))?;
        // An engine takes each input of a batch for a request, so its times are not those of the client's requests.
        if client.has(Metric::TotalInputSequences) {
            return None;
        }
        // Each agent of a session that is joined midway sends one request that is not measured.
        let joined = client.number(Metric::Sessions).and(client.number(Metric::MaxConcurrentRequests));
        let load = ClientLoad {
            requests: completed + self.0.counted_warmups as f64,
            doubtful_requests: [Metric::Failed, Metric::Cancelled]
                .into_iter()
                .filter_map(|count| client.number(count))
                .sum::<f64>()
                + joined.unwrap_or(0.0),
            is_alone: self.0.tenancy == Tenancy::Exclusive,
        };
        let mut account = engine_metrics(&engines, &others.into_iter().filter_map(span).collect::<Vec<_>>(), load);
        // A simulated engine counts the time that really passes, as the records do.
        let speedup = Simulation::speedup_of(client.simulation);
        account.metrics.iter_mut().for_each(|(metric, value)| *value = metric.unit().to_model_time(*value, speedup));
        Some(account)
    }

    /// Says whether a pod, a process or an engine of a lone server did the prefill or made the replies.
    pub fn stage_of(self, name: &str) -> Option<Stage> {
        // The name of a worker in a group of pods continues that of its leader, which has the page.
        let leads = |server: &&Reading| {
            name.strip_prefix(&server.name).is_some_and(|rest| rest.is_empty() || rest.starts_with('-'))
        };
        let engines = || self.0.servers.iter().filter(|server| server.is_engine());
        let is_prefill = match engines().filter(leads).max_by_key(|server| server.name.len()) {
            Some(server) => span(server).and_then(|span| span.1.engines.keys().find_map(|it| only_prefills(span, it))),
            None => engines()
                .filter_map(span)
                .filter(|span| span.1.engines.contains_key(name))
                .find_map(|span| only_prefills(span, name)),
        };
        Some(if is_prefill? { Stage::Prefill } else { Stage::Decode })
    }

    /// The total is known only if every known engine counts its tokens soundly.
    pub fn generated(self) -> Option<Generated> {
        let Readings { servers, tenancy, are_listed, has_doubles, .. } = self.0;
        let engines: Vec<_> = servers.iter().filter(|server| server.is_engine()).collect();
        let counts = engines.iter().map(|engine| rise(engine, Page::generated_tokens));
        let are_direct = engines.iter().all(|engine| !engine.name.is_empty() && engine.role != ServerRole::Router);
        Some(Generated {
            tokens: counts.sum::<Option<f64>>().filter(|_| !engines.is_empty())?,
            engines: engines.len(),
            is_complete: servers.iter().all(|server| server.pages.is_some() || server.role == ServerRole::Router),
            is_conclusive: *tenancy == Tenancy::Exclusive && !are_listed && !has_doubles && are_direct,
        })
    }
}
