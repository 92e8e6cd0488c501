//! The harness's own requests: straight to a server, or to a pod through the API server.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use bytes::Bytes;
use http::{HeaderMap, Method, StatusCode};
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper_util::rt::TokioIo;
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::Portforwarder;

use crate::errors::api_error;

const MAX_BODY: usize = 32 << 20;

#[derive(Default)]
pub struct Request {
    pub method: Method,
    pub path: String,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Request {
    pub fn new(method: Method, path: impl Into<String>, body: impl Into<Bytes>) -> Self {
        Self { method, path: path.into(), headers: HeaderMap::new(), body: body.into() }
    }

    pub fn get(path: impl Into<String>) -> Self {
        Self { path: path.into(), ..Self::default() }
    }
}

/// Something answered, in another protocol.
#[derive(Debug, thiserror::Error)]
#[error("the answer is not HTTP")]
pub struct NotHttp;

#[derive(Debug, thiserror::Error)]
#[error("the answer is over the limit of {} MiB", MAX_BODY >> 20)]
pub struct TooLarge;

pub enum Connection {
    Direct { client: reqwest::Client, base: String },
    Pod(Box<PodPort>),
}

pub struct PodPort {
    api: Api<Pod>,
    name: String,
    port: u16,
    tunnel: Option<Tunnel>,
}

struct Tunnel {
    sender: SendRequest<Full<Bytes>>,
    forwarder: Portforwarder,
}

impl Drop for Tunnel {
    fn drop(&mut self) {
        self.forwarder.abort();
    }
}

impl Connection {
    /// Like the load, it goes through no proxy.
    pub fn direct(base: &str, insecure: bool) -> Result<Self> {
        let builder = reqwest::Client::builder().no_proxy().pool_max_idle_per_host(0);
        // Without TLS there is no need for the system's roots, which a bare machine may lack.
        let builder = if base.starts_with("https") { builder } else { builder.tls_certs_only([]) };
        Ok(Self::Direct { client: builder.danger_accept_invalid_certs(insecure).build()?, base: base.into() })
    }

    pub fn to_pod(api: Api<Pod>, name: &str, port: u16) -> Self {
        Self::Pod(Box::new(PodPort { api, name: name.into(), port, tunnel: None }))
    }

    /// The request must be safe to send twice.
    pub async fn send(&mut self, request: &Request, limit: Duration) -> Result<(StatusCode, Bytes)> {
        let answer = async {
            match self {
                Self::Direct { client, base } => send_direct(client, base, request).await,
                Self::Pod(to) => send_to_pod(to, request).await,
            }
        };
        tokio::time::timeout(limit, answer).await.map_err(|_| anyhow!("no answer in {} s", limit.as_secs()))?
    }
}

/// The tunnel is put back only after a whole exchange. A kept one may have been closed meanwhile.
async fn send_to_pod(to: &mut PodPort, request: &Request) -> Result<(StatusCode, Bytes)> {
    let PodPort { api, name, port, tunnel } = to;
    if let Some(mut kept) = tunnel.take()
        && let Ok(answer) = kept.send(request).await
    {
        *tunnel = Some(kept);
        return Ok(answer);
    }
    let mut fresh = Tunnel::open(api, name, *port).await?;
    let answer = match fresh.send(request).await {
        Err(error) if !error.is::<TooLarge>() => bail!("nothing answers on port {port} of pod {name}"),
        answer => answer?,
    };
    *tunnel = Some(fresh);
    Ok(answer)
}

async fn send_direct(client: &reqwest::Client, base: &str, request: &Request) -> Result<(StatusCode, Bytes)> {
    let builder = client.request(request.method.clone(), format!("{base}{}", request.path));
    let sent = builder.headers(request.headers.clone()).body(request.body.clone()).send().await;
    let cause = |error: reqwest::Error| {
        let error = anyhow::Error::from(error);
        let is_garbled = error.chain().filter_map(|cause| cause.downcast_ref()).any(hyper::Error::is_parse);
        if is_garbled { anyhow!(NotHttp) } else { anyhow!(error.root_cause().to_string()) }
    };
    let response = http::Response::from(sent.map_err(cause)?);
    Ok((response.status(), whole(response.into_body()).await?))
}

async fn whole<B: hyper::body::Body<Error: Into<Box<dyn std::error::Error + Send + Sync>>>>(body: B) -> Result<Bytes> {
    match Limited::new(body, MAX_BODY).collect().await {
        Ok(body) => Ok(body.to_bytes()),
        Err(error) if error.is::<LengthLimitError>() => Err(TooLarge.into()),
        Err(error) => Err(anyhow!(error)),
    }
}

impl Tunnel {
    async fn open(api: &Api<Pod>, name: &str, port: u16) -> Result<Self> {
        let mut forwarder = api.portforward(name, &[port]).await.map_err(api_error)?;
        let stream = forwarder.take_stream(port).context("the port was not forwarded")?;
        let (sender, connection) = handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        Ok(Self { sender, forwarder })
    }

    async fn send(&mut self, request: &Request) -> Result<(StatusCode, Bytes)> {
        let head = http::Request::builder().method(&request.method).uri(&request.path);
        let mut message = head.body(Full::new(request.body.clone()))?;
        *message.headers_mut() = request.headers.clone();
        message.headers_mut().entry(http::header::HOST).or_insert(http::HeaderValue::from_static("localhost"));
        self.sender.ready().await?;
        let response = self.sender.send_request(message).await?;
        Ok((response.status(), whole(response.into_body()).await?))
    }
}
