//! Where a server's metrics are, and fetching them.

use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use brixbench_model::{Page, ServerRole};
use http::{HeaderMap, StatusCode};
use reqwest::Url;

use crate::cluster::{Cluster, Meta, Pod, asks_for_gpus, pod};
use crate::http::{Connection, Request, TooLarge};

/// The names of container ports that usually serve metrics, the likeliest first.
const PORT_NAMES: [&str; 4] = ["metrics", "system", "modelserver", "http"];
/// The second is TensorRT-LLM's, whose first is JSON.
const PATHS: [&str; 2] = ["/metrics", "/prometheus/metrics"];
const TIMEOUT: Duration = Duration::from_secs(5);

/// A server that may have a page of metrics.
pub struct Exporter {
    /// Empty for a lone server.
    pub(crate) name: String,
    pub(super) role: ServerRole,
    /// What a router calls it.
    pub(crate) url: Option<String>,
    pub(super) headers: HeaderMap,
    /// It holds a part of an engine that spans several pods, and may leave the page to its leader.
    pub(super) is_follower: bool,
    /// The server took this long over its latest page.
    pub(super) fetch_time: Duration,
    /// Until one has answered, every port and path that might.
    places: Vec<(Connection, String)>,
}

impl Exporter {
    fn new(name: &str, role: ServerRole, places: Vec<(Connection, String)>) -> Self {
        Self {
            name: name.into(),
            role,
            url: None,
            headers: HeaderMap::new(),
            is_follower: false,
            fetch_time: Duration::ZERO,
            places,
        }
    }

    pub(crate) fn of_server(name: &str, role: ServerRole, base: &str, insecure: bool) -> Result<Self> {
        let place = |path: &str| Ok((Connection::direct(base, insecure)?, path.into()));
        Ok(Self::new(name, role, PATHS.into_iter().map(place).collect::<Result<_>>()?))
    }

    /// One of `engine.metrics`. Without a path it is a server's address.
    pub(crate) fn of_url(url: &Url, insecure: bool) -> Result<Self> {
        let (host, port) = (url.host_str().unwrap_or_default(), url.port_or_known_default().unwrap_or_default());
        let name = format!("{host}:{port}{}", url.path().trim_end_matches("/metrics").trim_end_matches('/'));
        if url.path() == "/" && url.query().is_none() {
            return Self::of_server(&name, ServerRole::Engine, url.as_str().trim_end_matches('/'), insecure);
        }
        Ok(Self::new(&name, ServerRole::Engine, vec![(Connection::direct(url.as_str(), insecure)?, String::new())]))
    }

    pub(crate) fn of_pod(cluster: &Cluster, pod: &Pod) -> Self {
        let announced = [pod.annotation("prometheus.io/port"), pod.label("model.aibrix.ai/port")];
        let mut ports: Vec<u16> = announced.into_iter().filter_map(|port| port?.parse().ok()).collect();
        let mut declared: Vec<_> =
            pod::containers(pod).iter().flat_map(|container| &container.ports).flatten().collect();
        // Another port may be a KV-transfer channel, which stray HTTP can upset.
        if declared.len() > 1 {
            let called = |name| declared.iter().copied().find(|port| port.name.as_deref() == Some(name));
            declared = PORT_NAMES.into_iter().filter_map(called).collect();
        }
        ports.extend(declared.iter().filter_map(|port| u16::try_from(port.container_port).ok()));
        if ports.is_empty() {
            ports.push(8000);
        }
        ports.dedup();
        let connect = |port: u16| cluster.tunnel(pod.namespace(), pod.name(), port);
        let places = ports.iter().flat_map(|&port| PATHS.map(|path| (connect(port), path.into())));
        let role = if asks_for_gpus(pod) { ServerRole::Engine } else { ServerRole::Unknown };
        Self { is_follower: pod::is_follower(pod), ..Self::new(pod.name(), role, places.collect()) }
    }

    /// For a page behind the same key as the completions.
    pub(crate) fn with_headers(self, headers: &HeaderMap) -> Self {
        Self { headers: headers.clone(), ..self }
    }

    /// Prefers a page about serving to a sidecar's. The error is that of the likeliest place.
    pub(crate) async fn fetch(&mut self) -> Result<Page> {
        let (mut first_error, mut found) = (None, None);
        for (index, (connection, path)) in self.places.iter_mut().enumerate() {
            let (request, started) =
                (Request { headers: self.headers.clone(), ..Request::get(&*path) }, Instant::now());
            let answer = connection.send(&request, TIMEOUT).await;
            self.fetch_time = started.elapsed();
            match answer.and_then(|(status, body)| read(&request, status, &body)) {
                Ok(page) if page.is_about_serving() => {
                    found = Some((index, page));
                    break;
                }
                Ok(page) => _ = found.get_or_insert((index, page)),
                Err(error) if error.is::<TooLarge>() => return Err(error),
                Err(error) => _ = first_error.get_or_insert(error),
            }
        }
        let (index, page) = found.ok_or_else(|| first_error.unwrap_or_else(|| anyhow!("it has no port")))?;
        self.places = vec![self.places.swap_remove(index)];
        Ok(page)
    }
}

fn read(request: &Request, status: StatusCode, body: &[u8]) -> Result<Page> {
    let path = if request.path.is_empty() { "the URL" } else { &request.path };
    ensure!(status.is_success(), "{path} gives {status}");
    let page = Page::parse(&String::from_utf8_lossy(body));
    ensure!(!page.engines.is_empty(), "{path} is not in Prometheus' format");
    Ok(page)
}
