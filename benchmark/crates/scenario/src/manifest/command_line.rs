//! What a pod's containers are told to run.

use std::collections::HashMap;

use brixbench_model::text;
use serde_json::Value;

use super::items;

/// The words of containers' commands, scripts included, with the variables that they set filled in.
pub struct CommandLine {
    words: Vec<String>,
    variables: HashMap<String, String>,
}

/// The engines' parsers take `_` for `-`, and their guides use both.
fn is_flag(word: &str, flags: &[&str]) -> bool {
    flags.iter().any(|flag| text::key(flag) == text::key(word))
}

impl CommandLine {
    /// `env` is what the containers get besides their own.
    pub fn of(containers: &[&Value], env: &[&Value]) -> Self {
        let list = |key: &'static str| containers.iter().flat_map(move |c| items(&c[key]));
        let mut variables: HashMap<_, _> = (env.iter().copied().chain(list("env")))
            .filter_map(|entry| Some((entry["name"].as_str()?.into(), entry["value"].as_str()?.into())))
            .collect();
        let mut words = Vec::new();
        for argument in list("command").chain(list("args")) {
            let text = argument.as_str().map_or_else(|| argument.to_string(), |text| text.replace("\\\n", " "));
            let is_json =
                text.starts_with('{') || (text.starts_with("--") && text.ends_with('}') && text.contains("={"));
            if text.contains(char::is_whitespace) && !is_json {
                words.extend(shlex::split(&text).unwrap_or_else(|| text.split_whitespace().map(Into::into).collect()));
            } else {
                words.push(text);
            }
        }
        let assignments =
            words.iter().filter_map(|word| word.split_once('=')).filter(|(name, _)| !name.starts_with('-'));
        variables.extend(assignments.map(|(name, value)| (name.into(), value.trim_end_matches(';').into())));
        Self { words, variables }
    }

    pub fn has(&self, flags: &[&str]) -> bool {
        self.words.iter().any(|word| is_flag(word, flags))
    }

    pub fn value(&self, flags: &[&str]) -> Option<String> {
        let text = self.words.iter().enumerate().find_map(|(index, word)| match word.split_once('=') {
            Some((flag, value)) => is_flag(flag, flags).then_some(value),
            None => self.words.get(index + 1).filter(|_| is_flag(word, flags)).map(String::as_str),
        });
        self.filled(text?)
    }

    /// Each long flag with its first value, or `on`, and each variable as `env.NAME`.
    pub fn settings(&self) -> impl Iterator<Item = (String, String)> {
        let flags = self.words.iter().enumerate().filter(|(_, word)| word.starts_with("--")).map(|(index, word)| {
            let next = self.words.get(index + 1).map(String::as_str).filter(|next| !next.starts_with("--"));
            let (flag, value) = word.split_once('=').unwrap_or((word, next.unwrap_or("on")));
            (flag.replace('_', "-"), self.filled(value).unwrap_or_else(|| value.into()))
        });
        let is_name = |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        let variables = self.variables.iter().filter(move |(name, _)| is_name(name));
        flags.chain(variables.map(|(name, value)| (format!("env.{name}"), value.clone())))
    }

    pub fn variable(&self, name: &str) -> Option<String> {
        self.filled(self.variables.get(name)?)
    }

    /// `None` where a variable is set somewhere that the manifest does not show.
    fn filled(&self, text: &str) -> Option<String> {
        let mut parts = text.split('$');
        let mut filled = String::from(parts.next()?);
        for part in parts {
            let (name, rest) = match part.strip_prefix(['{', '(']) {
                Some(bracketed) => bracketed.split_once(['}', ')'])?,
                None => part.split_at(part.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(part.len())),
            };
            filled.extend([self.variables.get(name).filter(|value| !value.contains('$'))?, rest]);
        }
        Some(filled)
    }

    pub fn model(&self) -> Option<String> {
        // What else follows `trtllm-serve` is one of its commands.
        let is_model = |word: &String| !word.starts_with('-') && !word.starts_with("disaggregated");
        self.value(&["--served-model-name", "--model-name"])
            .or_else(|| self.value(&["serve"]).or_else(|| self.value(&["trtllm-serve"])).filter(is_model))
            .or_else(|| self.value(&["--model", "--model-path"]))
    }

    /// Gives a key of vLLM's `--kv-transfer-config`, which is JSON or one flag for each key.
    pub fn kv_setting(&self, key: &str) -> Option<String> {
        let config = self.value(&["--kv-transfer-config"]).and_then(|text| serde_json::from_str::<Value>(&text).ok());
        let of_json = config.and_then(|config| config[key].as_str().map(String::from));
        of_json.or_else(|| self.value(&[&format!("--kv-transfer-config.{key}")]))
    }

    /// NIXL is a library over transports, and UCX is its default one, so the connector says which is in use.
    pub fn kv_backend(&self) -> Option<String> {
        let flags = ["--connector", "--disaggregation-transfer-backend"];
        self.kv_setting("kv_connector").or_else(|| self.value(&flags)).or_else(|| {
            // TensorRT-LLM takes its backend from a file of options, which a script writes.
            let transceiver = self.words.iter().flat_map(|word| word.split_whitespace());
            let mut rest = transceiver.skip_while(|word| *word != "cache_transceiver_config:");
            rest.find(|word| *word == "backend:").and(rest.next()).and_then(|backend| self.filled(backend))
        })
    }

    /// A router's algorithm: Dynamo's by its own name, and the policy of SGLang's or vLLM's by AIBrix's nearest.
    pub fn routing(&self) -> Option<String> {
        let dynamo = self.value(&["--router-mode"]).or_else(|| self.variable("DYN_ROUTER_MODE"));
        dynamo.or_else(|| {
            let policy = self.value(&["--prefill-policy"]).or_else(|| self.value(&["--policy"]))?;
            let name = match policy.as_str() {
                "cache_aware" | "prefix_hash" => "prefix-cache",
                "consistent_hash" | "consistent_hashing" | "rendezvous_hash" => "session-affinity",
                "power_of_two" => "power-of-two",
                "round_robin" => "round-robin",
                "random" => "random",
                _ => return None,
            };
            Some(name.into())
        })
    }
}
