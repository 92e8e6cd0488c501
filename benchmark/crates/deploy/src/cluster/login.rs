//! A kubeconfig's login, renewed under a client that leases, watches and the teardown all keep using.
//!
//! kube renews an exec plugin's token only where it states its expiry. A certificate is part of the connection, so it
//! takes a new client, and so does a token that has changed in the kubeconfig.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use brixbench_store::logs;
use http::{Request, Response, StatusCode};
use jiff::Timestamp;
use kube::client::{AuthError, Body};
use kube::config::{AuthInfo, KubeConfigOptions};
use kube::{Client, Config};
use tokio::process::Command;
use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::errors::LoginExpired;
use crate::tools::Commands;

/// A failed renewal stands for this long, so that repeated requests do not flood an identity provider.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(5);

/// `config` is that of the kubeconfig's `context`.
pub fn renewing_client(context: &str, config: Config) -> Result<Client> {
    let namespace = config.default_namespace.clone();
    let client = Arc::new(build(config.clone()).map_err(|error| anyhow!(cause(&error)))?);
    let login = Arc::new(Mutex::new(Login { context: context.into(), config, client, failure: None }));
    Ok(Client::new(tower::service_fn(move |request| send(login.clone(), request)), namespace))
}

/// kube's own text for a failed plugin holds its arguments, its environment and its output, where credentials go.
fn cause(error: &anyhow::Error) -> String {
    match error.chain().find_map(|cause| cause.downcast_ref()) {
        Some(AuthError::AuthExecRun { out, .. }) => {
            format!("the exec plugin failed{}", logs::last_lines(&out.stderr))
        }
        Some(AuthError::AuthExecParse(_)) => "the exec plugin printed no valid ExecCredential".into(),
        Some(other) => other.to_string(),
        None => error.to_string(),
    }
}

impl From<LoginExpired> for kube::Error {
    fn from(error: LoginExpired) -> Self {
        Self::Service(error.into())
    }
}

struct Login {
    context: String,
    config: Config,
    client: Arc<Client>,
    failure: Option<(Instant, LoginExpired)>,
}

/// A request that is refused for its login has had no effect, so any request may be sent again.
async fn send(login: Arc<Mutex<Login>>, request: Request<Body>) -> kube::Result<Response<Body>> {
    let (head, body) = request.into_parts();
    let body = body.collect_bytes().await?;
    let request = || Request::from_parts(head.clone(), Body::from(body.clone()));

    let client = login.lock().await.client.clone();
    let has_expired = client.valid_until().is_some_and(|expiry| expiry <= Timestamp::now());
    if !has_expired {
        match client.send(request()).await {
            Ok(response) if response.status() == StatusCode::UNAUTHORIZED => {}
            Err(error) if lacks_token(&error) => {}
            answer => return answer,
        }
    }
    // In a task of its own, so that a request that is given up does not lose a login that a person is completing.
    let renewal = tokio::spawn(async move { login.lock().await.replace(&client).await });
    let renewed = renewal.await.map_err(|panic| kube::Error::Service(panic.into()))??;
    match renewed.send(request()).await {
        Err(error) if lacks_token(&error) => Err(LoginExpired(cause(&error.into())).into()),
        answer => answer,
    }
}

fn lacks_token(error: &kube::Error) -> bool {
    matches!(error, kube::Error::Service(cause) if cause.is::<AuthError>())
}

impl Login {
    /// The first request to find a client expired renews it, and the others get the result.
    async fn replace(&mut self, expired: &Arc<Client>) -> Result<Arc<Client>, LoginExpired> {
        if let Some((_, failure)) = self.failure.as_ref().filter(|(at, _)| at.elapsed() < PAUSE_AFTER_FAILURE) {
            return Err(failure.clone());
        }
        if Arc::ptr_eq(&self.client, expired)
            && let Err(error) = self.renew().await
        {
            let failure = LoginExpired(cause(&error));
            self.failure = Some((Instant::now(), failure.clone()));
            return Err(failure);
        }
        Ok(self.client.clone())
    }

    async fn renew(&mut self) -> Result<()> {
        if is_refreshed_by_kubectl(&self.config.auth_info) {
            let mut kubectl = Command::new("kubectl");
            kubectl.args(["get", "--raw=/version", "--request-timeout=20s", &format!("--context={}", self.context)]);
            Commands::default().run(&mut kubectl).await?;
        }
        let auth_info = self.stored().await.unwrap_or_else(|| self.config.auth_info.clone());
        // The client may hold a later refresh token than the kubeconfig, and then the only one that works.
        if oidc(&auth_info).is_some_and(|stored| Some(stored) == oidc(&self.config.auth_info)) {
            return Ok(());
        }
        let mut config = self.config.clone();
        config.auth_info = auth_info;
        let to_build = config.clone();
        // This runs the exec plugin, and waits for it.
        self.client = Arc::new(tokio::task::spawn_blocking(|| build(to_build)).await??);
        self.config = config;
        Ok(())
    }

    /// The login that the kubeconfig has now, unless the context is gone or has become another cluster's.
    async fn stored(&self) -> Option<AuthInfo> {
        let options = KubeConfigOptions { context: Some(self.context.clone()), ..KubeConfigOptions::default() };
        let config = Config::from_kubeconfig(&options).await.ok()?;
        (config.cluster_url == self.config.cluster_url).then_some(config.auth_info)
    }
}

fn build(mut config: Config) -> Result<Client> {
    if is_refreshed_by_kubectl(&config.auth_info)
        && let Some(provider) = &mut config.auth_info.auth_provider
    {
        provider.config.remove("refresh-token");
    }
    Ok(Client::try_from(config)?)
}

/// Many providers take a refresh token only once. kubectl stores the next one in the kubeconfig, where helm and the
/// user need it. kube keeps it in memory, so it refreshes only where there is no kubectl.
fn is_refreshed_by_kubectl(auth_info: &AuthInfo) -> bool {
    oidc(auth_info).is_some() && which::which("kubectl").is_ok()
}

fn oidc(auth_info: &AuthInfo) -> Option<&HashMap<String, String>> {
    auth_info.auth_provider.as_ref().filter(|provider| provider.name == "oidc").map(|provider| &provider.config)
}
