//! Local mirrors of AIBrix, Dynamo and llm-d that hold the stand-ins: git repositories, release files on a loopback
//! web server, and a chart and a base image in the cluster's registry.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use crate::sandbox::{kubectl, on_cluster, part, until};
use crate::support::project::Project;
use crate::support::{Expect, workspace};

/// The release whose files break off halfway.
pub const CUT_RELEASE: &str = "v0.6.1";

pub struct Mirrors {
    folder: Project,
    web: String,
    pub registry: String,
}

impl Mirrors {
    pub fn empty() -> Self {
        let (folder, listener) = (Project::with(&[]), TcpListener::bind("127.0.0.1:0").unwrap());
        let node = kubectl("get nodes --output=jsonpath={.items[0].status.addresses[0].address}");
        let web = format!("http://{}", listener.local_addr().unwrap());
        let mirrors = Self { folder, web, registry: format!("{node}:5000") };
        let files = mirrors.path("web");
        std::thread::spawn(move || listener.incoming().flatten().for_each(|stream| serve(stream, &files)));
        mirrors
    }

    pub fn of_aibrix() -> Self {
        let mirrors = Self::empty();
        Command::new("cp").arg("-r").arg(workspace().join("xtask/stand-ins/.")).arg(mirrors.path("")).exits(0);
        mirrors.release_aibrix();
        mirrors
    }

    pub fn of_all() -> Self {
        let mirrors = Self::of_aibrix();
        mirrors.release_dynamo();
        mirrors.release_llmd();
        mirrors
    }

    /// Points brixbench at them.
    pub fn apply(&self, command: &mut Command) {
        command.env("BENCHMARK_AIBRIX_REPOSITORY", self.path("aibrix")).env("BENCHMARK_AIBRIX_RELEASES", &self.web);
        command.env("BENCHMARK_DYNAMO_REPOSITORY", self.path("dynamo"));
        command.env("BENCHMARK_LLMD_REPOSITORY", self.path("llm-d")).env("BENCHMARK_LLMD_CRD_RELEASES", &self.web);
        command.env("BENCHMARK_LLMD_CHART", format!("oci://{}/llm-d-router-standalone", self.registry));
        command.env("SSL_CERT_FILE", certificate()).env("BENCHMARK_IMAGE_BUILDER", "buildah");
        let storage = self.path("images").display().to_string();
        let settings = format!("[storage]\ndriver = 'vfs'\ngraphroot = '{storage}'\nrunroot = '{storage}/run'\n");
        command.env("CONTAINERS_STORAGE_CONF", self.write("storage.conf", &settings));
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, text: &str) -> PathBuf {
        self.folder.write(name, text);
        self.path(name)
    }

    pub fn git(&self, repository: &str, args: &[&str]) -> String {
        let identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"];
        Command::new("git").current_dir(self.path(repository)).args(identity).args(args).exits(0).trim().into()
    }

    /// Installs AIBrix v0.6.0 as its users do, unless a control plane is there.
    pub fn ensure_aibrix(&self) {
        if kubectl("get deployment/aibrix-gateway-plugins --namespace=aibrix-system --ignore-not-found").is_empty() {
            establish(&format!("--filename={}", self.path("web/v0.6.0").display()));
        }
    }

    pub fn release(&self, repository: &str, tag: &str) {
        self.git(repository, &["init", "--quiet", "--initial-branch=main"]);
        self.git(repository, &["add", "--all"]);
        self.git(repository, &["commit", "--quiet", "--allow-empty", "--message=Release"]);
        self.git(repository, &["tag", "--annotate", "--message=Release", tag]);
    }

    fn release_aibrix(&self) {
        let storm_service = crd("orchestration.aibrix.ai/v1alpha1", "StormService");
        self.write("aibrix/dist/chart/crds/stormservice.yaml", &storm_service.to_string());
        let routes =
            [("gateway.networking.k8s.io/v1", "HTTPRoute"), ("gateway.networking.k8s.io/v1beta1", "ReferenceGrant")];
        let versioned = |(api, kind): &(&str, &str)| {
            let mut crd = crd(api, kind);
            crd["metadata"]["annotations"]["gateway.networking.k8s.io/bundle-version"] = "v1.2.1".into();
            format!("---\n{crd}\n")
        };
        let routes: String = routes.iter().map(versioned).collect();
        let envoy = "aibrix/config/dependency/envoy.yaml";
        let dependency = fs::read_to_string(self.path(envoy)).unwrap() + &routes;
        self.write(envoy, &dependency);
        self.release("aibrix", "v0.6.0");

        let chart = helm(&self.path("aibrix/dist/chart"), &["template", ".", "--values=stable.yaml"]);
        let core = format!(
            "apiVersion: v1\nkind: Namespace\nmetadata: {{name: aibrix-system}}\n---\n{storm_service}\n{chart}"
        );
        for version in ["v0.6.0", CUT_RELEASE] {
            self.write(&format!("web/{version}/aibrix-dependency-{version}.yaml"), &dependency);
            self.write(&format!("web/{version}/aibrix-core-{version}.yaml"), &core);
        }
    }

    fn release_dynamo(&self) {
        for kind in ["DynamoGraphDeployment", "DynamoComponentDeployment"] {
            let file = format!("dynamo/deploy/helm/charts/platform/components/operator/crds/{kind}.yaml");
            let mut crd = crd("nvidia.com/v1alpha1", kind);
            let mut beta = crd["spec"]["versions"][0].clone();
            (beta["name"], beta["storage"]) = ("v1beta1".into(), false.into());
            crd["spec"]["versions"].as_array_mut().unwrap().push(beta);
            self.write(&file, &crd.to_string());
        }
        self.release("dynamo", "v1.2.1");
        for chart in ["Chart.yaml", "components/operator/Chart.yaml"] {
            let file = format!("dynamo/deploy/helm/charts/platform/{chart}");
            self.write(&file, &fs::read_to_string(self.path(&file)).unwrap().replace("1.2.1", "1.6.1"));
        }
        self.release("dynamo", "v1.6.1");
    }

    fn release_llmd(&self) {
        let mut pool = crd("inference.networking.k8s.io/v1", "InferencePool");
        pool["metadata"]["annotations"]["inference.networking.k8s.io/bundle-version"] = "v1.5.0".into();
        self.write("web/v1.5.0/v1-manifests.yaml", &pool.to_string());
        self.release("llm-d", "v0.8.1");
        helm(self.folder.path(), &["package", "llm-d-router"]);
        self.push_chart(&self.path("llm-d-router-standalone-v0.9.0.tgz"));
    }

    pub fn push_chart(&self, chart: &Path) {
        helm(self.folder.path(), &["push", chart.to_str().unwrap(), &format!("oci://{}", self.registry)]);
    }
}

/// Applies a file, and waits for every CRD. `kubectl wait` fails on one that has no conditions yet.
pub fn establish(file: &str) {
    kubectl(&format!("apply --server-side --force-conflicts {file}"));
    let is_established = |crd: &Value| {
        let mut conditions = crd["status"]["conditions"].as_array().into_iter().flatten();
        conditions.any(|condition| condition["type"] == "Established" && condition["status"] == "True")
    };
    until(|| super::object("crds")["items"].as_array().unwrap().iter().all(is_established));
}

/// One that takes any contents.
pub fn crd(api_version: &str, kind: &str) -> Value {
    let (group, version) = api_version.split_once('/').unwrap();
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}"), "annotations": {"api-approved.kubernetes.io": "unapproved"}},
        "spec": {
            "group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural},
            "versions": [{"name": version, "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}}],
        },
    })
}

fn certificate() -> PathBuf {
    Path::new(&part("KUBECONFIG")).with_file_name("ca.crt")
}

fn helm(folder: &Path, args: &[&str]) -> String {
    on_cluster(Command::new("helm")).env("SSL_CERT_FILE", certificate()).current_dir(folder).args(args).exits(0)
}

fn serve(mut stream: TcpStream, files: &Path) {
    let head: Vec<_> =
        BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let path = head.first().and_then(|line| line.split(' ').nth(1)).unwrap_or("/");
    let (status, body) =
        fs::read(files.join(&path[1..])).map_or(("404 Not Found", Vec::new()), |body| ("200 OK", body));
    let sent = if path.contains(CUT_RELEASE) { body.len() / 2 } else { body.len() };
    let head = format!("HTTP/1.1 {status}\r\ncontent-length: {}\r\nconnection: close\r\n\r\n", body.len());
    stream.write_all(&[head.as_bytes(), &body[..sent]].concat()).ok();
}
