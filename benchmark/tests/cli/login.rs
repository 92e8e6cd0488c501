//! A login that expires while `clean` is at work, against an API server and an identity provider on loopback.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::sync::{Arc, Mutex};

use base64::prelude::*;
use rcgen::{CertifiedKey, KeyPair};
use rstest::rstest;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::PrivateKeyDer;
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig, ServerConnection, StreamOwned};
use serde_json::{Value, json};

use crate::load::mock::{Mock, Request, respond};
use crate::support::project::{Project, Running};
use crate::support::{Expect, assert_contains};

const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/default/leases";
/// The first login expires after this request. The next has a body, which must be sent again whole.
const LOOK_AT_LOCK: &str = "GET leases/brixbench-lock.a";
const PAST: &str = "2001-01-01T00:00:00Z";
const FUTURE: &str = "2201-01-01T00:00:00Z";

/// The two logins. The API server takes the first until it expires, and the second always.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Who {
    First,
    Second,
}

impl Who {
    fn token(self, expiry: &str) -> String {
        let claims = json!({"exp": expiry.parse::<jiff::Timestamp>().unwrap().as_second()});
        format!("{self:?}.{}.signature", BASE64_URL_SAFE_NO_PAD.encode(claims.to_string()))
    }
}

#[derive(Default)]
struct State {
    /// The file that changes when the first login expires, and its new text.
    change: Option<(&'static str, String)>,
    has_expired: bool,
    certificate_of_connection: Vec<Option<Who>>,
    refused: Vec<String>,
    lease: Option<Value>,
    was_lease_released: bool,
}

/// A cluster with a dead run's lock, which `clean` takes and releases. It is its own identity provider.
struct Cluster {
    project: Arc<Project>,
    mock: Mock,
    state: Arc<Mutex<State>>,
    certificates: Arc<[CertifiedKey<KeyPair>; 2]>,
}

impl Cluster {
    fn start() -> Self {
        brixbench_load::install_tls();
        let certificate = |name: &str| {
            let mut params = rcgen::CertificateParams::new(["127.0.0.1".into()]).unwrap();
            params.distinguished_name.push(rcgen::DnType::CommonName, name);
            let signing_key = KeyPair::generate().unwrap();
            CertifiedKey { cert: params.self_signed(&signing_key).unwrap(), signing_key }
        };
        let (own, certificates) = (certificate("server"), Arc::new(["first", "second"].map(certificate)));
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates.iter().map(|client| client.cert.der().clone()));
        let provider = CryptoProvider::get_default().unwrap();
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
        let verifier = verifier.allow_unauthenticated().build().unwrap();
        let key = PrivateKeyDer::Pkcs8(own.signing_key.serialize_der().into());
        let tls = ServerConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions().unwrap();
        let tls = tls.with_client_cert_verifier(verifier);
        let tls = Arc::new(tls.with_single_cert(vec![own.cert.der().clone()], key).unwrap());

        let project = Arc::new(Project::with(&[("ca.pem", &own.cert.pem())]));
        let state = Arc::new(Mutex::new(State::default()));
        let shake_hands = {
            let (state, first) = (state.clone(), certificates[0].cert.der().clone());
            move |mut socket| {
                let mut connection = ServerConnection::new(tls.clone()).unwrap();
                let _ = connection.complete_io(&mut socket);
                let who =
                    connection.peer_certificates().map(|it| if it[0] == first { Who::First } else { Who::Second });
                state.lock().unwrap().certificate_of_connection.push(who);
                StreamOwned::new(connection, socket)
            }
        };
        let (files, shared) = (project.clone(), state.clone());
        let mock = Mock::wrapped(shake_hands, move |request, out| {
            let (status, body) = shared.lock().unwrap().answer(request, &files);
            respond(out, status, &body.to_string())
        });
        Self { project, mock, state, certificates }
    }

    fn url(&self) -> String {
        format!("https://127.0.0.1:{}", self.mock.port)
    }

    fn kubeconfig(&self, user: Value) -> String {
        json!({
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
            "clusters": [{"name": "c", "cluster": {"server": self.url(), "certificate-authority": "ca.pem"}}],
            "users": [{"name": "u", "user": user}],
        })
        .to_string()
    }

    fn oidc(&self, id_token: String) -> Value {
        let config = json!({
            "idp-issuer-url": self.url(), "client-id": "id", "client-secret": "secret",
            "id-token": id_token, "refresh-token": "refresh",
        });
        json!({"auth-provider": {"name": "oidc", "config": config}})
    }

    fn certificate(&self, who: Who, expiry: Option<&str>) -> String {
        let CertifiedKey { cert, signing_key } = &self.certificates[who as usize];
        let key = signing_key.serialize_pem();
        json!({"status": {"clientCertificateData": cert.pem(), "clientKeyData": key, "expirationTimestamp": expiry}})
            .to_string()
    }

    fn write_at_expiry(&self, file: &'static str, text: String) {
        self.state.lock().unwrap().change = Some((file, text));
    }

    fn install_kubectl(&self, script: &str) {
        self.project.write("bin/kubectl", &format!("#!/bin/sh\n{script}\n"));
        fs::set_permissions(self.project.path().join("bin/kubectl"), Permissions::from_mode(0o755)).unwrap();
    }

    fn clean(&self, user: Value) -> Command {
        self.project.write("kubeconfig", &self.kubeconfig(user));
        let (mut command, file) = (self.project.command("clean"), |name| self.project.path().join(name));
        command.env_clear().env("KUBECONFIG", file("kubeconfig")).env("PATH", file("bin"));
        command.env("SSL_CERT_FILE", file("ca.pem")).env("HOME", self.project.path());
        command
    }

    #[track_caller]
    fn assert_cleaned(&self, refused: &[&str]) {
        let state = self.state.lock().unwrap();
        assert!(state.was_lease_released);
        assert_eq!(state.refused, refused);
    }

    fn refreshes(&self) -> usize {
        self.mock.requests().iter().filter(|request| request.head.starts_with("POST /token ")).count()
    }
}

impl State {
    fn answer(&mut self, request: &Request, project: &Project) -> (u16, Value) {
        let words: Vec<_> = request.head.split([' ', '?']).take(2).collect();
        let asked = words.join(" ").replace(LEASES, "leases");
        let status = |code: u16, reason: &str| {
            (code, json!({"kind": "Status", "status": "Failure", "code": code, "reason": reason, "message": reason}))
        };
        if asked == "GET /.well-known/openid-configuration" {
            return (200, json!({"token_endpoint": format!("https://{}/token", request.header("host").unwrap())}));
        }
        if asked == "POST /token" {
            let id_token = Who::Second.token(FUTURE);
            return (200, json!({"access_token": "unused", "id_token": id_token, "refresh_token": "the next"}));
        }

        let of_token =
            request.header("authorization").map(|it| if it.contains("Second") { Who::Second } else { Who::First });
        let who = of_token.or(self.certificate_of_connection[request.connection]);
        if who.is_none() || (who == Some(Who::First) && self.has_expired) {
            self.refused.push(asked);
            return status(401, "Unauthorized");
        }
        if asked == LOOK_AT_LOCK {
            self.has_expired = true;
            if let Some((file, text)) = self.change.take() {
                project.write(file, &text);
            }
        }

        match (asked.as_str(), &self.lease) {
            ("GET /version", _) => {
                let keys = "major minor gitVersion gitCommit gitTreeState buildDate goVersion compiler platform";
                (200, keys.split(' ').map(|key| (key, "1")).collect())
            }
            ("GET /apis/coordination.k8s.io/v1", _) => {
                let lease =
                    json!({"name": "leases", "singularName": "", "kind": "Lease", "namespaced": true, "verbs": []});
                (200, json!({"groupVersion": "coordination.k8s.io/v1", "resources": [lease]}))
            }
            ("POST /apis/authorization.k8s.io/v1/selfsubjectaccessreviews", _) => {
                (201, json!({"spec": {}, "status": {"allowed": true}}))
            }
            ("GET /api/v1", _) => {
                let kind = json!({"name": "namespaces", "singularName": "", "kind": "Namespace", "namespaced": false, "verbs": []});
                (200, json!({"groupVersion": "v1", "resources": [kind]}))
            }
            ("GET /api/v1/namespaces", _) => (200, json!({"metadata": {}, "items": []})),
            ("GET leases", _) => (200, json!({"metadata": {}, "items": [{"metadata": {"name": "brixbench-lock.a"}}]})),
            ("POST leases", _) => (201, self.lease.insert(request.body.clone()).clone()),
            (LOOK_AT_LOCK, Some(lease)) => (200, lease.clone()),
            ("DELETE leases/brixbench-lock.a", Some(lease)) => {
                self.was_lease_released = true;
                (200, lease.clone())
            }
            _ => status(404, "NotFound"),
        }
    }
}

/// Prints the file `credential`.
fn plugin() -> Value {
    json!({"exec": {"command": "/bin/cat", "args": ["credential"], "interactiveMode": "Never"}})
}

#[rstest]
#[case::as_it_said(Some(PAST), &[])]
#[case::sooner_than_it_said(Some(FUTURE), &["POST leases"])]
#[case::unannounced(None, &["POST leases"])]
fn a_plugins_certificate_is_renewed_when_it_expires(#[case] expiry: Option<&str>, #[case] refused: &[&str]) {
    let cluster = Cluster::start();
    cluster.project.write("credential", &cluster.certificate(Who::First, expiry));
    cluster.write_at_expiry("credential", cluster.certificate(Who::Second, Some(FUTURE)));
    cluster.clean(plugin()).exits(0);
    cluster.assert_cleaned(refused);
}

#[rstest]
#[case::as_it_said(Some(PAST), &[])]
#[case::sooner_than_it_said(Some(FUTURE), &["POST leases"])]
#[case::unannounced(None, &["POST leases"])]
fn a_plugins_token_is_renewed_when_it_expires(#[case] expiry: Option<&str>, #[case] refused: &[&str]) {
    let cluster = Cluster::start();
    let credential = |token, expiry| json!({"status": {"token": token, "expirationTimestamp": expiry}}).to_string();
    cluster.project.write("credential", &credential("First", expiry));
    cluster.write_at_expiry("credential", credential("Second", Some(FUTURE)));
    cluster.clean(plugin()).exits(0);
    cluster.assert_cleaned(refused);
}

#[test]
fn a_new_login_in_the_kubeconfig_is_taken_up_whichever_context_is_current() {
    let cluster = Cluster::start();
    let later = cluster.kubeconfig(json!({"token": "Second"})).replace(r#"context":"c""#, r#"context":"other""#);
    cluster.write_at_expiry("kubeconfig", later);
    cluster.clean(json!({"token": "First"})).exits(0);
    cluster.assert_cleaned(&["POST leases"]);
}

#[test]
fn the_login_of_another_cluster_is_not_taken_up() {
    let (cluster, other) = (Cluster::start(), Cluster::start());
    cluster.write_at_expiry("kubeconfig", other.kubeconfig(json!({"token": "Second"})));
    assert_contains(&cluster.clean(json!({"token": "First"})).exits(1), "Unauthorized");
    assert!(cluster.mock.requests().iter().all(|request| request.header("authorization") == Some("Bearer First")));
}

#[test]
fn an_oidc_token_is_refreshed_without_kubectl() {
    let cluster = Cluster::start();
    cluster.clean(cluster.oidc(Who::First.token(PAST))).exits(0);
    cluster.assert_cleaned(&[]);
    assert_eq!(cluster.refreshes(), 1);
}

#[test]
fn kubectl_refreshes_an_oidc_token_so_that_the_kubeconfig_stays_good() {
    let cluster = Cluster::start();
    cluster.project.write("refreshed", &cluster.kubeconfig(cluster.oidc(Who::Second.token(FUTURE))));
    cluster.install_kubectl(r#"echo "$@" >> calls; /bin/cp refreshed "$KUBECONFIG""#);
    cluster.clean(cluster.oidc(Who::First.token(PAST))).exits(0);
    cluster.assert_cleaned(&[]);
    assert_eq!(cluster.refreshes(), 0);
    let calls = fs::read_to_string(cluster.project.path().join("calls")).unwrap();
    assert_eq!(calls, "get --raw=/version --request-timeout=20s --context=c\n");
}

#[rstest]
#[case::by_kubectl(
    Some("echo 'No valid id-token, and cannot refresh without refresh-token' >&2; exit 1"),
    "cannot refresh without"
)]
#[case::without_kubectl(None, "missing field refresh-token")]
fn a_login_that_cannot_be_renewed_is_named(#[case] kubectl: Option<&str>, #[case] cause: &str) {
    let cluster = Cluster::start();
    if let Some(script) = kubectl {
        cluster.install_kubectl(script);
    }
    let mut user = cluster.oidc(Who::First.token(PAST));
    user["auth-provider"]["config"].as_object_mut().unwrap().remove("refresh-token");
    let output = cluster.clean(user).exits(2);
    assert_contains(&output, "the login has expired and cannot be renewed");
    assert_contains(&output, cause);
}

#[rstest]
#[case::an_error("echo secret-output; echo 'log in first' >&2; exit 1", "log in first")]
#[case::no_credential("echo 'status: secret-output'", "printed no valid ExecCredential")]
fn a_failed_plugin_is_named_without_its_arguments_or_output(#[case] script: &str, #[case] cause: &str) {
    let plugin = json!({"exec": {"command": "/bin/sh", "args": ["-c", script], "interactiveMode": "Never"}});
    let cluster = Cluster::start();
    let output = cluster.clean(plugin).exits(2);
    assert_contains(&output, cause);
    assert!(!output.contains("secret-output"), "{output}");
}

#[test]
fn work_waits_for_a_login_that_is_renewed_later() {
    let cluster = Cluster::start();
    let script = "read line < credential; echo \"$line\"; test \"$line\" != secret-output";
    cluster.project.write("credential", "{\"status\": {\"token\": \"First\"}}\n");
    cluster.write_at_expiry("credential", "secret-output\n".into());
    let mut clean = Running::start(&mut cluster.clean(json!({"exec": {"command": "/bin/sh", "args": ["-c", script]}})));
    clean.until(|output| output.contains("trying again, since the login has expired and cannot be renewed"));
    cluster.project.write("credential", "{\"status\": {\"token\": \"Second\"}}\n");
    assert!(!clean.exits(Some(0)).contains("secret-output"));
    assert!(cluster.state.lock().unwrap().was_lease_released);
}
