//! The server under load: its addresses, and the models that it lists.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use brixbench_model::LoadOptions;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use serde::Deserialize;
use url::{Host, Url};

use crate::tls::{self, Trust};

#[derive(Clone)]
pub struct Server {
    /// Looked up once, so that no request's time holds a lookup.
    pub addresses: Vec<SocketAddr>,
    /// Set for HTTPS.
    pub tls_name: Option<ServerName<'static>>,
    pub tls: Arc<ClientConfig>,
}

#[derive(Deserialize)]
pub struct ListedModel {
    pub id: String,
    /// vLLM's name for the weights behind `id`.
    pub root: Option<String>,
}

/// Ends the message of a connection that failed, where other programs would have gone through a proxy.
pub fn ignored_proxy() -> String {
    let names = ["https_proxy", "HTTPS_PROXY", "http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"];
    let set = names.into_iter().find(|name| std::env::var_os(name).is_some_and(|value| !value.is_empty()));
    set.map(|name| format!(" ({name} is set, and the load never goes through a proxy)")).unwrap_or_default()
}

impl Server {
    pub fn resolve(options: &LoadOptions) -> Result<Self> {
        let url = Url::parse(&options.server())?;
        let host = url.host().context("the server's address has no host")?;
        let addresses =
            url.socket_addrs(|| None).with_context(|| format!("cannot find the host {host}{}", ignored_proxy()))?;
        let tls_name = match host {
            _ if url.scheme() != "https" => None,
            Host::Domain(name) => Some(name.to_owned().try_into()?),
            Host::Ipv4(address) => Some(ServerName::IpAddress(address.into())),
            Host::Ipv6(address) => Some(ServerName::IpAddress(address.into())),
        };
        let trust = match tls_name {
            None => Trust::Nobody,
            Some(_) if options.insecure => Trust::Anybody,
            Some(_) => Trust::System,
        };
        Ok(Self { addresses, tls_name, tls: Arc::new(tls::config(trust)?) })
    }

    pub async fn first_model(&self, options: &LoadOptions, headers: &[(String, String)]) -> Result<ListedModel> {
        #[derive(Deserialize)]
        struct List {
            data: Vec<ListedModel>,
        }

        // The headers carry any login.
        let mut url = Url::parse(&format!("{}/v1/models", options.server()))?;
        let _ = url.set_username("").and(url.set_password(None));
        let attempt = async {
            let client = reqwest::Client::builder()
                .tls_backend_preconfigured(ClientConfig::clone(&self.tls))
                .redirect(reqwest::redirect::Policy::none())
                .no_proxy()
                .timeout(Duration::from_secs(30))
                .build()?;
            let request =
                headers.iter().fold(client.get(url.clone()), |request, (name, value)| request.header(name, value));
            let response = request.send().await.and_then(reqwest::Response::error_for_status);
            let body = response.map_err(reqwest::Error::without_url)?.bytes().await?;
            serde_json::from_slice::<List>(&body)?.data.into_iter().next().context("the list is empty")
        };
        attempt.await.with_context(|| format!("no --model was given, and {url} names none{}", ignored_proxy()))
    }
}
