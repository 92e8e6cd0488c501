//! Where a class's requests go, and their headers. Both clients, the readiness probe and provenance take them from here.

use anyhow::{Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use brixbench_api::Api;
use percent_encoding::percent_decode_str;
use url::Url;

use super::class::Class;
use crate::options::LoadOptions;

pub const ROUTING_HEADER: &str = "routing-strategy";

impl LoadOptions {
    /// Gives the server's address, without the endpoint. Providers print theirs with `/v1`, or with the whole route.
    pub fn server(&self) -> String {
        match &self.base_url {
            Some(url) => {
                let (url, route) = (url.trim_end_matches('/'), self.endpoint.split('?').next().unwrap_or_default());
                let without_version = url.strip_suffix("/v1").filter(|_| route.starts_with("/v1/"));
                url.strip_suffix(route).or(without_version).filter(|rest| !rest.ends_with('/')).unwrap_or(url).into()
            }
            None if self.host.contains(':') && !self.host.starts_with('[') => {
                format!("http://[{}]:{}", self.host, self.port)
            }
            None => format!("http://{}:{}", self.host, self.port),
        }
    }

    /// Gives each flag that stands for a header, with that header.
    pub(super) fn implied_headers(&self) -> impl Iterator<Item = (&'static str, (&str, &str))> {
        let routing = self.routing_strategy.as_deref().map(|name| ("routing-strategy", (ROUTING_HEADER, name)));
        routing
            .into_iter()
            .chain(self.connection_per_request.then_some(("connection-per-request", ("Connection", "close"))))
    }

    /// Gives the headers that the options ask for.
    pub fn headers(&self) -> Vec<(String, String)> {
        let written = self.header.iter().filter_map(|header| header.split_once('='));
        last_of_each(self.implied_headers().map(|(_, header)| header).chain(written))
    }

    pub fn header_value(&self, name: &str) -> Option<String> {
        self.headers().into_iter().find(|(own, _)| own.eq_ignore_ascii_case(name)).map(|(_, value)| value)
    }
}

impl Class {
    /// Gives the path for a request in any API, under the same prefix and query as `--endpoint`.
    pub fn endpoint_for(&self, api: Api) -> String {
        match &self.options.endpoint {
            own if api == self.api => own.clone(),
            own if own.contains(self.api.path()) => own.replacen(self.api.path(), api.path(), 1),
            _ => api.path().into(),
        }
    }

    /// Gives the credentials and what `api` requires, and over those the headers that the options ask for.
    pub fn request_headers(&self, api: Api, key: Option<&str>) -> Result<Vec<(String, String)>> {
        let (url, key) = (Url::parse(&self.options.server())?, key.map(str::trim).filter(|key| !key.is_empty()));
        ensure!(key.is_none_or(|key| !key.contains(char::is_control)), "the API key holds a control character");
        let authorization = match (url.username(), url.password()) {
            ("", None) => key.map(|key| format!("Bearer {key}")),
            (user, password) => {
                let login: Vec<u8> = percent_decode_str(&format!("{user}:{}", password.unwrap_or_default())).collect();
                Some(format!("Basic {}", BASE64_STANDARD.encode(login)))
            }
        };
        let asked = self.options.headers();
        let required = Some("authorization").zip(authorization.as_deref()).into_iter().chain(api.headers(key));
        Ok(last_of_each(required.chain(asked.iter().map(|(name, value)| (&**name, &**value)))))
    }
}

/// A later header beats an earlier one of the same name.
fn last_of_each<'a>(all: impl Iterator<Item = (&'a str, &'a str)>) -> Vec<(String, String)> {
    let mut headers = Vec::<(String, String)>::new();
    for (name, value) in all {
        headers.retain(|(earlier, _)| !earlier.eq_ignore_ascii_case(name.trim()));
        headers.push((name.trim().into(), value.trim().into()));
    }
    headers
}
