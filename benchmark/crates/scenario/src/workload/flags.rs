//! `vllmArgs` to flags. Both clients take the same ones, so the native client's parser checks them for both.

use std::path::PathBuf;

use anyhow::Result;
use brixbench_model::text::{same_key, suggestion};
use brixbench_model::{InvalidOption, Property, VLLM_ONLY_FLAGS, properties_of, split_class};

use super::defaults;
use super::load::{Flag, LoadFlags, PARSER};
use crate::format::ClientKind;
use crate::locate;
use crate::yaml::{self, Spot};

/// Values that only `vllm bench serve` has.
const VLLM_ONLY_VALUES: [(&str, &[&str]); 3] =
    [("backend", VLLM_BACKENDS), ("endpoint-type", VLLM_BACKENDS), ("dataset-name", VLLM_DATASETS)];
/// And those that only the native client has.
const OWN_VALUES: [(&str, &str); 3] =
    [("backend", "anthropic-messages"), ("dataset-name", "requests"), ("dataset-name", "agent_trace")];
/// Both clients have these. vLLM's takes more options with them, so there they are passed on as written.
const PASSED_ON_VALUES: [&str; 4] = ["openai-embeddings", "vllm-rerank", "random-mm", "random-rerank"];
const VLLM_BACKENDS: &[&str] = &[
    "infinity-embeddings",
    "infinity-embeddings-clip",
    "openai-audio",
    "openai-decisions",
    "openai-embeddings-chat",
    "openai-embeddings-clip",
    "openai-embeddings-vlm2vec",
    "vllm-pooling",
    "vllm-systemone",
];
const VLLM_DATASETS: &[&str] =
    &["burstgpt", "custom_audio", "custom_image", "custom_mm", "hf", "sonnet", "spec_bench", "speed_bench"];

pub fn known_flags() -> impl Iterator<Item = &'static str> {
    PARSER.get_arguments().filter_map(clap::Arg::get_long).chain(VLLM_ONLY_FLAGS.iter().copied())
}

/// The flag that a key stands for, or the key itself.
pub fn flag_name(key: &str) -> String {
    if let (Some(class), flag) = split_class(key) {
        return format!("classes.{class}.{}", flag_name(flag));
    }
    let aliases = [("concurrency", "max-concurrency"), ("rate", "request-rate"), ("routing", "routing-strategy")];
    let mut names = aliases.into_iter().chain(known_flags().map(|flag| (flag, flag)));
    names.find(|(spelling, _)| same_key(spelling, key)).map_or(key, |(_, flag)| flag).into()
}

/// Flags by name, each with the place that gave it.
#[derive(Clone, Default)]
pub struct Given<'a>(Vec<(String, Spot<'a>)>);

impl<'a> Given<'a> {
    pub fn read(args: &Spot<'a>) -> Result<Self> {
        let mut given = Self::default();
        for (key, spot) in args.entries()? {
            let name = flag_name(key);
            if let Some(first) = given.spot_of(&name) {
                return Err(spot.error(format!("--{name} is already set on line {}", first.line())));
            }
            given.0.push((name, spot));
        }
        Ok(given)
    }

    pub fn set(&mut self, key: &str, spot: Spot<'a>) {
        let name = flag_name(key);
        self.remove(&name);
        self.0.push((name, spot));
    }

    pub fn remove(&mut self, name: &str) {
        self.0.retain(|(known, _)| known != name);
    }

    pub fn spot_of(&self, name: &str) -> Option<&Spot<'a>> {
        self.0.iter().find(|(known, _)| known == name).map(|(_, spot)| spot)
    }

    pub fn iter(&self) -> impl Iterator<Item = &(String, Spot<'a>)> {
        self.0.iter()
    }

    /// What is not on this machine may be a hub's name, or a path on the client's node.
    fn file(&self, name: &str) -> Option<PathBuf> {
        self.spot_of(name).and_then(|spot| locate::find(spot, spot.text().ok()?))
    }
}

/// Also gives the reason why the native client cannot send the load, if it cannot. `args` takes the blame for what no
/// one flag is at fault for.
pub fn read(kind: ClientKind, given: &Given, args: &Spot, is_open_loop: bool) -> Result<(LoadFlags, Option<String>)> {
    let (options, mut not_native) = read_unchecked(kind, given, args, is_open_loop)?;
    let refusal = |invalid: InvalidOption| match given.spot_of(invalid.flag) {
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
    Ok((options, not_native))
}

/// Checks each flag alone, and not whether they make a load together.
pub fn read_unchecked(
    kind: ClientKind,
    given: &Given,
    args: &Spot,
    is_open_loop: bool,
) -> Result<(LoadFlags, Option<String>)> {
    if given.spot_of("model").is_none() {
        return Err(args.error("the key `model` is missing"));
    }

    let (mut flags, mut not_native) = (Vec::new(), None);
    for (name, spot) in given.iter() {
        let Some(flag) = flag(name, spot, kind)? else { continue };
        if !flag.native {
            let refusal = spot.say(match self::flag(name, spot, ClientKind::Native)?.is_some_and(|flag| flag.native) {
                true => "with `kind: vllm-bench` this needs a cluster; `kind: native` sends it anywhere",
                false => "the native client does not support this; it needs `kind: vllm-bench` on a cluster",
            });
            anyhow::ensure!(kind == ClientKind::VllmBench, refusal);
            not_native.get_or_insert(refusal);
        } else if kind == ClientKind::VllmBench && properties_of(name).contains(&Property::NativeOnly) {
            // What that client lacks is off already.
            if flag.values == ["false"] {
                continue;
            }
            return Err(spot.error("`vllm bench serve` has no such flag; it needs `kind: native`"));
        } else if kind == ClientKind::VllmBench && flag.values.iter().any(|value| OWN_VALUES.contains(&(name, value))) {
            return Err(spot.error("`vllm bench serve` has no such value; it needs `kind: native`"));
        }
        flags.push(flag);
    }
    let mut defaults = defaults::of(kind, &flags, given.file("dataset-path").as_deref(), is_open_loop);
    defaults.retain(|flag| given.spot_of(&flag.name).is_none());
    flags.extend(defaults);

    let mut options = LoadFlags::new(flags.clone()).map_err(|error| {
        let alone = |flag: &Flag| Some((given.spot_of(&flag.name)?, LoadFlags::new(vec![flag.clone()]).err()?));
        let (spot, error) = flags.iter().find_map(alone).unwrap_or((args, error));
        spot.error(error)
    })?;
    for name in ["dataset-path", "tokenizer"] {
        if let Some(path) = given.file(name) {
            options.refine(name, path.display())?;
        }
    }
    Ok((options, not_native))
}

/// `None` where the value switches the flag off.
fn flag(name: &str, spot: &Spot, kind: ClientKind) -> Result<Option<Flag>> {
    let arg = PARSER.get_arguments().find(|arg| arg.get_long() == Some(name));
    if arg.is_none() && !VLLM_ONLY_FLAGS.contains(&name) {
        let known: Vec<_> = known_flags().chain(["concurrency"]).collect();
        return Err(spot.error(format!("unknown load option{}", suggestion(name, &known))));
    }
    let takes_many = arg.is_some_and(|arg| arg.get_num_args().is_some_and(|count| count.max_values() > 1));
    let is_switch = arg.is_some_and(|arg| !arg.get_action().takes_values());
    // Such a switch is on by default, so `false` has to be passed on.
    let is_on_or_off = arg.is_some_and(|arg| arg.get_num_args().is_some_and(|count| count == (0..=1).into()));
    let values = match spot.to_json() {
        _ if is_on_or_off && !spot.is_null() => match spot.text().ok().and_then(yaml::boolean) {
            Some(on) => vec![on.to_string()],
            None => return Err(spot.expected("true or false")),
        },
        serde_json::Value::Bool(false) => return Ok(None),
        _ if spot.is_null() || spot.text().is_ok_and(str::is_empty) => Vec::new(),
        _ if is_switch => match spot.text().ok().and_then(yaml::boolean) {
            Some(on) => return Ok(on.then(|| Flag::switch(name))),
            None => return Err(spot.expected("true or false")),
        },
        serde_json::Value::Bool(true) if arg.is_none() => Vec::new(),
        _ if spot.is_map() && takes_many => {
            let separator = if name == "goodput" { ':' } else { '=' };
            let pairs =
                spot.entries()?.into_iter().map(|(key, value)| Ok(format!("{key}{separator}{}", value.text()?)));
            pairs.collect::<Result<_>>()?
        }
        _ if spot.is_map() && name == "rate-schedule" => {
            let points = spot.entries()?.into_iter().map(|(time, rate)| Ok(format!("{time}:{}", rate.text()?)));
            vec![points.collect::<Result<Vec<_>>>()?.join(",")]
        }
        json if spot.is_map() => vec![json.to_string()],
        _ => {
            let items = spot.items().iter().map(Spot::text).collect::<Result<Vec<_>>>()?;
            match arg.and_then(clap::Arg::get_value_delimiter) {
                Some(_) => vec![items.join(",").replace(' ', "")],
                None if name == "goodput" => {
                    items.join(" ").replace(": ", ":").split_whitespace().map(Into::into).collect()
                }
                None => items.into_iter().map(|item| if item == ".inf" { "inf" } else { item }.into()).collect(),
            }
        }
    };
    // vLLM's modes of tokenizer come and go with its models.
    let is_other_mode = |value: &str| name == "tokenizer-mode" && !["auto", "hf"].contains(&value);
    let vllm_only = |value: &String| {
        is_other_mode(value) || VLLM_ONLY_VALUES.iter().any(|(flag, only)| *flag == name && only.contains(&&**value))
    };
    let has_choices = VLLM_ONLY_VALUES.iter().any(|(flag, _)| *flag == name);
    let is_passed_on = properties_of(name).contains(&Property::PassedOn)
        || (has_choices && values.iter().any(|value| PASSED_ON_VALUES.contains(&&**value)));
    let native = arg.is_some() && !values.iter().any(vllm_only) && !(is_passed_on && kind == ClientKind::VllmBench);
    Ok(Some(Flag { name: name.into(), native, values }))
}
