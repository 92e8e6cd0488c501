//! The keys of `provider: process`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use anyhow::Result;
use brixbench_model::text::suggestion;
use brixbench_store::files;
use regex::Regex;

use super::shell;
use super::variables::Variables;
use crate::format::{EngineKeys, ProcessKeys};
use crate::locate;
use crate::process::{MAX_REPLICAS, Part, Process, Processes, Template};
use crate::yaml::{Fill, Spot};

/// Only a name in braces counts, so that JSON needs no escaping. `{{name}}` is that text, and `${NAME}` a variable.
static PLACEHOLDER: LazyLock<Regex> = LazyLock::new(|| {
    let name = r"[A-Za-z_][\w.-]*";
    Regex::new(&format!(r"\$\{{{name}\}}|\{{(?<escaped>\{{{name}\}})\}}|\{{(?<name>{name})\}}"))
        .expect("a valid pattern")
});

pub fn read(
    keys: &EngineKeys,
    engine: &Spot,
    variables: &mut Variables,
    warnings: &mut Vec<String>,
) -> Result<Processes> {
    let mut reader = Reader { variables, warnings };
    if keys.processes.is_empty() {
        return reader.lone(keys, engine);
    }
    if !keys.command.is_empty() {
        return Err(engine.key("command").error("give either this or `processes`"));
    }
    let spots = engine.key("processes").items();
    let all = keys.processes.iter().zip(&spots).map(|(own, spot)| reader.process(own, spot, keys, engine));
    let all = all.collect::<Result<Vec<_>>>()?;
    let mut names = BTreeSet::new();
    for (process, spot) in all.iter().zip(&spots) {
        // They name the logs.
        let own = BTreeSet::from_iter(process.replica_names().into_iter().chain([process.name.clone()]));
        if let Some(taken) = own.iter().find(|name| !names.insert(files::slug(name))) {
            return Err(spot.key("name").error(format!("another process is called `{taken}`")));
        }
        process.parts().try_for_each(|part| check_reference(part, &all)).map_err(|cause| spot.error(cause))?;
    }
    let serves = serving_process(&all, keys.serves.as_deref()).map_err(|cause| engine.key("serves").error(cause))?;
    Ok(Processes { all, serves, folder: Default::default() })
}

struct Reader<'r, 'a> {
    variables: &'r mut Variables<'a>,
    warnings: &'r mut Vec<String>,
}

impl Reader<'_, '_> {
    fn lone(&mut self, keys: &EngineKeys, engine: &Spot) -> Result<Processes> {
        if keys.serves.is_some() {
            return Err(engine.key("serves").error("this needs `processes`"));
        }
        let spot = engine.key("command");
        let command = self.words(&keys.command, &spot)?;
        let env: BTreeMap<_, _> =
            keys.env.iter().map(|(name, value)| (name.clone(), self.variables.fill(value))).collect();
        let found = command.iter().chain(env.values()).flat_map(|word| PLACEHOLDER.captures_iter(word));
        let names: BTreeSet<_> = found.filter_map(|found| Some(found.name("name")?.as_str())).collect();
        // Not an error, since such text has always reached the program here.
        self.warnings.extend(names.iter().filter(|name| **name != "port").map(|name| {
            spot.say(format!("`{{{name}}}` is passed on as it is; only `{{port}}` is a placeholder here"))
        }));
        let lone = Processes::lone(&command, &env);
        if command.is_empty() || lone.all[0].ports().is_empty() {
            return Err(spot.error("expected the server's command, with `{port}` where its port goes"));
        }
        Ok(lone)
    }

    fn process(&mut self, keys: &ProcessKeys, spot: &Spot, shared: &EngineKeys, engine: &Spot) -> Result<Process> {
        let is_word = keys.name.starts_with(|c: char| c.is_ascii_alphabetic())
            && keys.name.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '-' | '_'));
        if !is_word || keys.name == "port" {
            return Err(spot.key("name").expected("a name of letters, digits, `-` and `_`, other than `port`"));
        }
        let replicas = keys.replicas.as_ref().map_or(Some(1), |text| self.variables.fill(text).trim().parse().ok());
        let replicas = replicas.filter(|count| (1..=MAX_REPLICAS).contains(count));
        let replicas = replicas.ok_or_else(|| spot.key("replicas").expected(&format!("1 to {MAX_REPLICAS}")))?;

        let place = spot.key("command");
        let words = self.words(&keys.command, &place)?;
        if words.is_empty() {
            return Err(place.expected("a program and its arguments"));
        }
        let command = words.iter().map(|word| template(word, &place)).collect::<Result<_>>()?;
        let mut env = BTreeMap::new();
        for (values, owner) in [(&shared.env, engine), (&keys.env, spot)] {
            for (name, value) in values {
                env.insert(name.clone(), template(&self.variables.fill(value), &owner.key("env").key(name))?);
            }
        }
        Ok(Process { name: keys.name.clone(), replicas, command, env })
    }

    fn words(&mut self, command: &[String], spot: &Spot) -> Result<Vec<String>> {
        let words = match command {
            [line] if !spot.is_list() => shlex::split(line).ok_or_else(|| spot.error("a quote is not closed"))?,
            words => words.to_vec(),
        };
        let mut words: Vec<_> = words.iter().flat_map(|word| self.variables.fill_word(word)).collect();
        if let Some(syntax) = shell::syntax_in(&words) {
            self.warnings.push(spot.say(format!(
                "`{syntax}` is shell syntax, and no shell reads this command; use `env`, or `sh -c '...'`"
            )));
        }
        if let Some(program) = words.first_mut().filter(|program| program.contains('/'))
            && let Some(found) = locate::find(spot, program)
        {
            *program = found.to_string_lossy().into_owned();
        }
        Ok(words)
    }
}

fn template(text: &str, spot: &Spot) -> Result<Template> {
    let (mut parts, mut copied) = (Vec::new(), 0);
    for found in PLACEHOLDER.captures_iter(text) {
        let part = match (found.name("name"), found.name("escaped")) {
            (Some(name), _) => placeholder(name.as_str()).ok_or_else(|| {
                spot.error(format!(
                    "unknown placeholder `{0}`; there are {{port}}, {{port.LABEL}}, {{NAME.port}}, \
                     {{NAME.port.LABEL}}, {{NAME.urls}} and {{dir}}, and `{{{0}}}` gives the text itself",
                    &found[0]
                ))
            })?,
            (None, Some(escaped)) => Part::Text(escaped.as_str().into()),
            (None, None) => continue,
        };
        parts.extend([Part::Text(text[copied..found.get_match().start()].into()), part]);
        copied = found.get_match().end();
    }
    parts.push(Part::Text(text[copied..].into()));
    if parts.iter().filter(|part| matches!(part, Part::Urls(_))).count() > 1 {
        return Err(spot.error("one argument or value can hold only one `{NAME.urls}`"));
    }
    Ok(Template(parts))
}

fn placeholder(name: &str) -> Option<Part> {
    let port = |process: Option<&str>, label: Option<&str>| Part::Port {
        process: process.map(Into::into),
        label: label.map(Into::into),
    };
    Some(match name.split('.').collect::<Vec<_>>()[..] {
        ["dir"] => Part::Folder,
        ["port"] => port(None, None),
        ["port", label] => port(None, Some(label)),
        [process, "port"] => port(Some(process), None),
        [process, "port", label] => port(Some(process), Some(label)),
        [process, "urls"] => Part::Urls(process.into()),
        _ => return None,
    })
}

fn position(all: &[Process], name: &str) -> Result<usize, String> {
    let names: Vec<_> = all.iter().map(|process| process.name.as_str()).collect();
    let found = names.iter().position(|known| *known == name);
    found.ok_or_else(|| format!("there is no process `{name}`{}", suggestion(name, &names)))
}

fn check_reference(part: &Part, all: &[Process]) -> Result<(), String> {
    let (name, label) = match part {
        Part::Port { process: Some(name), label } => (name, label.clone()),
        Part::Urls(name) => (name, None),
        _ => return Ok(()),
    };
    let other = &all[position(all, name).map_err(|cause| format!("unknown placeholder `{part}`: {cause}"))?];
    if !other.ports().contains(&label) {
        let own = Part::Port { process: None, label };
        return Err(format!("`{part}` leads nowhere: `{name}` has no `{own}` in its command or env"));
    }
    if other.replicas > 1 && matches!(part, Part::Port { .. }) {
        return Err(format!("`{part}` is ambiguous: `{name}` has {} replicas; use `{{{name}.urls}}`", other.replicas));
    }
    Ok(())
}

fn serving_process(all: &[Process], named: Option<&str>) -> Result<usize, String> {
    let index = named.map_or(Ok(all.len() - 1), |name| position(all, name))?;
    let Process { name, replicas, .. } = &all[index];
    if !all[index].ports().contains(&None) {
        return Err(format!("the load goes to `{name}`, which has no `{{port}}` in its command or env"));
    }
    if *replicas > 1 {
        return Err(format!("the load goes to one address, and `{name}` has {replicas} replicas; add a router"));
    }
    Ok(index)
}
