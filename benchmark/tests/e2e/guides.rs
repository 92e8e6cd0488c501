//! The guides in `docs/guides`, each run as one shell script from its own text.
//!
//! A block of `sh` is run, and one of `python` is given to Python. A block that begins with a file's name in a comment is
//! that file. A block of `sh setup` downloads something, and its test provides that instead.

use std::env;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use crate::sandbox::{Applied, kubectl, on_cluster, part};
use crate::support::project::Project;
use crate::support::{Expect, assert_contains, isolated, workspace};

struct Guide {
    project: Project,
    text: String,
}

impl Guide {
    fn open(name: &str) -> Self {
        let text = fs::read_to_string(workspace().join(format!("docs/guides/{name}.md"))).unwrap();
        Self { project: Project::with(&[]), text }
    }

    /// For a load that is too long for a test, or a threshold that a busy machine would cross.
    #[track_caller]
    fn with(self, from: &str, to: &str) -> Self {
        assert_contains(&self.text, from);
        Self { text: self.text.replace(from, to), ..self }
    }

    fn script(&self) -> String {
        let blocks = self.text.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap());
        let as_shell = |(language, body): (&str, &str)| match language {
            "sh setup" => String::new(),
            "sh" => body.lines().map(checked).collect(),
            "python" => format!("python3 - <<'END'\n{body}END\n"),
            _ => {
                // A format without comments has its file's name after the language.
                let (comment, contents) =
                    if language.contains(' ') { (language, body) } else { body.split_once('\n').unwrap() };
                let name = comment.split_once(' ').unwrap().1;
                format!("mkdir -p $(dirname {name})\ncat >{name} <<'END'\n{contents}END\n")
            }
        };
        blocks.map(as_shell).collect()
    }

    /// With `brixbench` and these programs on the path.
    fn command(&self, programs: &[&str]) -> Command {
        let programs = programs.iter().map(|name| PathBuf::from(part(name)));
        let programs = programs.chain([env!("CARGO_BIN_EXE_brixbench").into()]);
        let folders = programs.map(|program| program.parent().unwrap().to_owned());
        let path = env::join_paths(folders.chain(env::split_paths(&env::var_os("PATH").unwrap()))).unwrap();
        let mut bash = isolated(Command::new("bash"), self.project.path());
        bash.args(["-exc", &self.script()]).env("PATH", path).env("HF_HUB_OFFLINE", "1");
        for role in ["AUTHOR", "COMMITTER"] {
            bash.env(format!("GIT_{role}_NAME"), "test").env(format!("GIT_{role}_EMAIL"), "test@example.com");
        }
        bash
    }

    fn provide(&self, name: &str, source: &Path) {
        let link = self.project.path().join(name);
        fs::create_dir_all(link.parent().unwrap()).unwrap();
        std::os::unix::fs::symlink(source, link).unwrap();
    }
}

/// A line that says how it exits must do so.
fn checked(line: &str) -> String {
    match line.split_once("# exits with ") {
        Some((command, code)) => format!("code=0; {command} || code=$?; test $code = {code}\n"),
        None => format!("{line}\n"),
    }
}

fn tokenizer() -> PathBuf {
    Path::new(&part("TOKENIZER")).join("tokenizer.json")
}

#[test]
#[ignore = "needs bash; run by cargo xtask e2e"]
fn a_log_and_a_trace_are_replayed() {
    let guide = Guide::open("replay-traffic");
    let said = guide.command(&[]).exits(0);
    assert_contains(&said, "Kinds: 1 streamed, 1 unstreamed, 1 embeddings; 1 with a JSON schema");
    assert_contains(&said, "times the recorded traffic");
    let metrics = guide.project.result("recorded")["metrics"].take();
    assert_eq!([&metrics["completed"], &metrics["total_output_tokens"]], [3, 190]);
    assert!(metrics["median_ttft_from_schedule_ms"].is_number());
}

mod full {
    use super::*;

    #[test]
    #[ignore = "needs llama-server and SmolLM2-135M; run by cargo xtask e2e --full"]
    fn a_first_result_comes_from_the_simulator_and_from_a_real_engine() {
        // The client needs one of the two cores.
        let guide = Guide::open("first-result").with("--metrics", "--metrics --threads 1");
        guide.provide("demo/model.gguf", Path::new(&part("GGUF")));
        guide.provide("demo/tokenizer.json", &tokenizer());
        let said = guide.command(&["LLAMA_SERVER"]).exits(0);
        for test in ["starter/verdict", "llama/llama-slots-1", "llama/llama-slots-4"] {
            assert_contains(&said, &format!("test {test} "));
        }
    }

    #[test]
    #[ignore = "needs a cluster; run by cargo xtask e2e --full"]
    fn two_configurations_are_compared_with_a_token_and_a_volume_that_stays() {
        const TOKEN: &str = "hf_notARealToken123";
        let guide = Guide::open("compare-on-a-cluster")
            .with("num-prompts: 400\n  request-rate: 4", "num-prompts: 8\n  request-rate: 8")
            .with("[fp8]}", "[fp8], threshold: 99, metrics: output_throughput, repeat: 2}")
            .with("kubectl delete", "kubectl get --namespace kv-cache pvc models\nkubectl delete");
        let cached = "cache/brixbench/tokenizers/models--meta-llama--Llama-3.1-8B-Instruct/tokenizer.json";
        guide.provide(cached, &tokenizer());
        let spec = "capacity: {storage: 50Gi}, accessModes: [ReadWriteOnce], hostPath: {path: /tmp}";
        let _volume = Applied::new(&format!(
            "{{apiVersion: v1, kind: PersistentVolume, metadata: {{name: models}}, spec: {{{spec}}}}}"
        ));
        let mut bash = on_cluster(guide.command(&[]));
        let said = bash.env("HF_TOKEN", TOKEN).env("XDG_CACHE_HOME", guide.project.path().join("cache")).exits(0);
        assert_contains(&said, "fp8 against default: pass");
        Command::new("grep").args(["-r", TOKEN]).arg(guide.project.run_dir()).exits(1);
        assert_eq!(kubectl("get namespace kv-cache --ignore-not-found"), "");
    }

    #[test]
    #[ignore = "takes minutes; run by cargo xtask e2e --full"]
    fn a_study_names_a_winner_and_a_search_its_replicas() {
        let guide = Guide::open("capacity-and-cost");
        let said = guide.command(&[]).exits(0);
        assert_contains(&said, "its cost per million output tokens is ");
        assert!(guide.project.result("qwen")["metrics"]["capacity_fewest"].as_f64() > Some(1.0), "{said}");
    }

    #[test]
    #[ignore = "takes half a minute; run by cargo xtask e2e --full"]
    fn only_a_rollout_that_drains_loses_nothing() {
        let guide = Guide::open("rollout");
        guide.command(&[]).exits(0);
        let lost = ["abrupt", "draining"].map(|case| guide.project.result(case)["metrics"]["requests_lost"].as_f64());
        assert!(lost[0] > Some(0.0) && lost[1] == Some(0.0), "{lost:?}");
    }

    #[test]
    #[ignore = "takes two minutes; run by cargo xtask e2e --full"]
    fn a_red_night_is_traced_to_its_commit() {
        let guide = Guide::open("gate-and-bisect").with("threshold: 5", "threshold: 30");
        assert_contains(&guide.command(&[]).exits(0), "(Tune the engine), with a probability");

        let repository = guide.project.path().join("serving");
        let workflow = fs::read_to_string(repository.join(".github/workflows/benchmark.yaml")).unwrap();
        let workflow: Value = serde_yaml::from_str(&workflow).unwrap();
        let steps = workflow["jobs"]["benchmark"]["steps"].as_array().unwrap().iter();
        let commands = steps.filter_map(|step| step["run"].as_str()?.strip_prefix("brixbench "));
        let run = |words: &str| {
            let mut command = guide.project.command(words);
            command.current_dir(&repository).env("BENCHMARK_TARGET", "simulated").output().unwrap().status.code()
        };
        // The pull request and the night both see the slow commit, and then comes `clean`.
        assert_eq!(commands.map(run).collect::<Vec<_>>(), [Some(1), Some(1), Some(0)]);
    }

    #[test]
    #[ignore = "needs pandas, polars and DuckDB; run by cargo xtask e2e --full"]
    fn three_libraries_find_our_median_in_the_records() {
        let guide = Guide::open("records");
        let said = guide.command(&["DATA_FRAMES"]).exits(0);
        let ours = guide.project.result("caching-on")["metrics"]["median_ttft_ms"].as_f64().unwrap();
        for library in ["pandas ", "polars ", "DuckDB "] {
            let theirs: f64 = said.lines().find_map(|line| line.strip_prefix(library)).unwrap().parse().unwrap();
            assert!((theirs - ours).abs() < 1e-6, "{library}has {theirs}, and we have {ours}");
        }
    }
}
