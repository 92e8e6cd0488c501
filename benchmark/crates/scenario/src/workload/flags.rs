//! `vllmArgs` to flags. Both clients take the same ones, so the native client's parser checks them for both.

use std::path::Path;

use anyhow::Result;
use brixbench_api::Api;
use brixbench_model::text::{same_key, suggestion};
use brixbench_model::{InvalidOption, OWN_FLAGS, VLLM_ONLY_FLAGS};
use brixbench_store::files;
use serde::de::IgnoredAny;

use super::ClientKind;
use super::load::{Flag, LoadFlags, PARSER};
use crate::locate;
use crate::yaml::{self, Spot};

/// The Go brixbench's, apart from those that depend on other flags.
const DEFAULTS: [(&str, &str); 10] = [
    ("num-prompts", "1000"),
    ("max-concurrency", "16"),
    ("dataset-name", "random"),
    ("random-prefix-len", "512"),
    ("random-input-len", "8192"),
    ("random-output-len", "256"),
    ("seed", "1"),
    ("ready-check-timeout-sec", "30"),
    ("metric-percentiles", "50,90,95,99"),
    ("percentile-metrics", "ttft,tpot,itl,e2el"),
];
/// Flags of ours that work with `vllm bench serve` too, because the harness acts on them.
const HARNESS_FLAGS: [&str; 5] =
    ["connection-per-request", "endpoint-type", "max-error-rate", "routing-strategy", "slice-duration"];
/// Values that only `vllm bench serve` has.
const VLLM_ONLY_VALUES: [(&str, &[&str]); 3] =
    [("backend", VLLM_BACKENDS), ("endpoint-type", VLLM_BACKENDS), ("dataset-name", VLLM_DATASETS)];
const VLLM_BACKENDS: &[&str] = &[
    "infinity-embeddings",
    "infinity-embeddings-clip",
    "openai-audio",
    "openai-decisions",
    "openai-embeddings",
    "openai-embeddings-chat",
    "openai-embeddings-clip",
    "openai-embeddings-vlm2vec",
    "openai-responses",
    "vllm-pooling",
    "vllm-rerank",
    "vllm-systemone",
];
const VLLM_DATASETS: &[&str] = &[
    "burstgpt",
    "custom_audio",
    "custom_image",
    "custom_mm",
    "hf",
    "random-mm",
    "random-rerank",
    "sonnet",
    "spec_bench",
    "speed_bench",
];

pub fn known_flags() -> impl Iterator<Item = &'static str> {
    PARSER.get_arguments().filter_map(clap::Arg::get_long).chain(VLLM_ONLY_FLAGS.iter().copied())
}

/// The flag that a key stands for, or the key itself.
pub fn flag_name(key: &str) -> String {
    let aliases = [("concurrency", "max-concurrency"), ("rate", "request-rate"), ("routing", "routing-strategy")];
    let mut names = aliases.into_iter().chain(known_flags().map(|flag| (flag, flag)));
    names.find(|(spelling, _)| same_key(spelling, key)).map_or(key, |(_, flag)| flag).into()
}

/// Also gives the reason why the native client cannot send the load, if it cannot.
pub fn read(
    kind: ClientKind,
    args: &Spot,
    overrides: &[(&str, Spot)],
    is_search: bool,
) -> Result<(LoadFlags, Option<String>)> {
    let mut given = Vec::<(String, Spot)>::new();
    for (key, spot) in args.entries()? {
        let name = flag_name(key);
        if let Some((_, first)) = given.iter().find(|(known, _)| *known == name) {
            return Err(spot.error(format!("--{name} is already set on line {}", first.line())));
        }
        given.push((name, spot));
    }
    for (key, spot) in overrides {
        let name = flag_name(key);
        given.retain(|(known, _)| *known != name);
        given.push((name, spot.clone()));
    }
    let spot_of = |name: &str| given.iter().find(|(known, _)| known == name).map(|(_, spot)| spot);
    if spot_of("model").is_none() {
        return Err(args.error("the key `model` is missing"));
    }

    let (mut flags, mut not_native) = (Vec::new(), None);
    for (name, spot) in &given {
        let Some(flag) = flag(name, spot)? else { continue };
        if !flag.native {
            let refusal = spot.say("the native client does not support this; it needs `kind: vllm-bench` on a cluster");
            anyhow::ensure!(kind == ClientKind::VllmBench, refusal);
            not_native.get_or_insert(refusal);
        } else if kind == ClientKind::VllmBench && OWN_FLAGS.contains(&&**name) && !HARNESS_FLAGS.contains(&&**name) {
            return Err(spot.error("`vllm bench serve` has no such flag; it needs `kind: native`"));
        }
        flags.push(flag);
    }
    let is_trace = spot_of("dataset-name").is_some_and(|spot| spot.text().is_ok_and(|name| name == "timed_trace"));
    let trace = spot_of("dataset-path").filter(|_| is_trace).and_then(|spot| locate::find(spot, spot.text().ok()?));
    if let Some(rows) = trace.filter(|_| spot_of("num-prompts").is_none()).and_then(|path| count_rows(&path)) {
        flags.push(Flag::new("num-prompts", rows));
    }
    let is_unset = |name: &str| spot_of(name).is_none() && flags.iter().all(|flag| flag.name != name);
    let mut defaults = defaults(&flags);
    // A search would find the default cap and not the server's limit, and a trace would lose its bursts.
    defaults.retain(|(name, _)| is_unset(name) && !((is_search || is_trace) && *name == "max-concurrency"));
    flags.extend(defaults.into_iter().map(|(name, value)| Flag::new(name, value)));

    let mut options = LoadFlags::new(flags.clone()).map_err(|error| {
        let alone = |flag: &Flag| Some((spot_of(&flag.name)?, LoadFlags::new(vec![flag.clone()]).err()?));
        let (spot, error) = flags.iter().find_map(alone).unwrap_or((args, error));
        spot.error(error)
    })?;
    let refusal = |invalid: InvalidOption| match spot_of(invalid.flag) {
        Some(spot) => spot.error(invalid.reason),
        None => args.error(invalid),
    };
    options.check_shared().map_err(refusal)?;
    if not_native.is_none() {
        match options.check_native().map_err(refusal) {
            Err(error) if kind == ClientKind::VllmBench => not_native = Some(error.to_string()),
            checked => checked?,
        }
    }
    // What is not on this machine may be a hub's name, or a path on the client's node.
    for name in ["dataset-path", "tokenizer"] {
        if let Some(path) = spot_of(name).and_then(|spot| locate::find(spot, spot.text().ok()?)) {
            options.refine(name, path.display())?;
        }
    }
    Ok((options, not_native))
}

/// `None` for a file that cannot be read, which reading it for its requests then explains.
fn count_rows(path: &Path) -> Option<usize> {
    let text = files::read_text(path, 2048 * files::MIB).ok()?;
    let rows: Vec<IgnoredAny> = match serde_json::from_str(&text) {
        Ok(array) => array,
        Err(_) => serde_json::Deserializer::from_str(&text).into_iter().collect::<Result<_, _>>().ok()?,
    };
    Some(rows.len()).filter(|count| *count > 0)
}

fn defaults(flags: &[Flag]) -> Vec<(&'static str, &'static str)> {
    let value = |name: &str| flags.iter().find(|flag| flag.name == name).and_then(|flag| flag.values.first());
    let chat = match (value("backend").or(value("endpoint-type")), value("endpoint")) {
        (Some(backend), _) => backend == "openai-chat",
        (None, Some(endpoint)) => endpoint.contains("chat/completions"),
        (None, None) => true,
    };
    let mut defaults = vec![
        ("backend", if chat { "openai-chat" } else { "openai" }),
        ("endpoint", if chat { Api::Chat } else { Api::Completions }.path()),
    ];
    if value("ramp-up-strategy").is_none() && value("dataset-name").is_none_or(|name| name != "timed_trace") {
        defaults.push(("request-rate", "8"));
    }
    defaults.extend(DEFAULTS);
    defaults
}

/// `None` where the value switches the flag off.
fn flag(name: &str, spot: &Spot) -> Result<Option<Flag>> {
    let arg = PARSER.get_arguments().find(|arg| arg.get_long() == Some(name));
    if arg.is_none() && !VLLM_ONLY_FLAGS.contains(&name) {
        let known: Vec<_> = known_flags().chain(["concurrency"]).collect();
        return Err(spot.error(format!("unknown load option{}", suggestion(name, &known))));
    }
    let takes_many = arg.is_some_and(|arg| arg.get_num_args().is_some_and(|count| count.max_values() > 1));
    let is_switch = arg.is_some_and(|arg| !arg.get_action().takes_values());
    let values = match spot.to_json() {
        serde_json::Value::Bool(false) => return Ok(None),
        _ if spot.is_null() || spot.text().is_ok_and(str::is_empty) => Vec::new(),
        _ if is_switch => match spot.text().ok().and_then(yaml::boolean) {
            Some(on) => return Ok(on.then(|| Flag { name: name.into(), values: Vec::new(), native: true })),
            None => return Err(spot.expected("true or false")),
        },
        serde_json::Value::Bool(true) if arg.is_none() => Vec::new(),
        _ if spot.is_map() && takes_many => {
            let separator = if name == "goodput" { ':' } else { '=' };
            let pairs =
                spot.entries()?.into_iter().map(|(key, value)| Ok(format!("{key}{separator}{}", value.text()?)));
            pairs.collect::<Result<_>>()?
        }
        json if spot.is_map() => vec![json.to_string()],
        _ => {
            let items = spot.items().iter().map(Spot::text).collect::<Result<Vec<_>>>()?;
            match arg.and_then(clap::Arg::get_value_delimiter) {
                Some(_) => vec![items.join(",").replace(' ', "")],
                None if name == "goodput" => items
                    .join(" ")
                    .replace(": ", ":")
                    .split(char::is_whitespace)
                    .filter(|w| !w.is_empty())
                    .map(Into::into)
                    .collect(),
                None => items.into_iter().map(|item| if item == ".inf" { "inf" } else { item }.into()).collect(),
            }
        }
    };
    // vLLM's modes of tokenizer come and go with its models.
    let is_other_mode = |value: &str| name == "tokenizer-mode" && !["auto", "hf"].contains(&value);
    let vllm_only = |value: &String| {
        is_other_mode(value) || VLLM_ONLY_VALUES.iter().any(|(flag, only)| *flag == name && only.contains(&&**value))
    };
    Ok(Some(Flag { name: name.into(), native: arg.is_some() && !values.iter().any(vllm_only), values }))
}
