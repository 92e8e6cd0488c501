//! What is decided for a log as a whole: which rows stream, which models they ask for, and the classes they fall into.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Result, ensure};
use brixbench_model::{Class, MAX_CLASSES, RequestKind, display};

use super::body::Body;
use super::{Content, Request};
use crate::Control;

fn bodies<'a>(rows: &'a mut [&mut Request]) -> impl Iterator<Item = &'a mut Body> {
    rows.iter_mut().filter_map(|row| if let Content::Body(body) = &mut row.content { Some(body) } else { None })
}

/// Gives the names of the classes, if there are several.
pub fn settle(rows: &mut [&mut Request], class: &Class, control: &Control) -> Result<Vec<String>> {
    settle_streams(rows, class, control);
    settle_models(rows, class, control);

    let kind_of = |row: &Request| match &row.content {
        Content::Body(Body { recorded, .. }) => RequestKind::of(recorded.api, recorded.asked.streams),
        _ => class.kind(),
    };
    let mut kinds = BTreeMap::<_, usize>::new();
    rows.iter().for_each(|row| *kinds.entry(kind_of(row)).or_default() += 1);
    let traits = [
        ("images", bodies(rows).filter(|body| body.has_images).count()),
        ("a JSON schema", bodies(rows).filter(|body| body.recorded.asked.schema.is_some()).count()),
        ("a client that hung up", rows.iter().filter(|row| row.hang_up_s.is_some()).count()),
    ];
    let traits = traits.iter().filter(|(_, count)| *count > 0).map(|(what, count)| format!("; {count} with {what}"));
    let counts: Vec<_> = kinds.iter().map(|(kind, count)| format!("{count} {kind}")).collect();
    control.note(format!("Kinds: {}{}", counts.join(", "), String::from_iter(traits)));

    let has_own_classes = rows.iter().any(|row| row.class.is_some());
    let name_of = |row: &Request| {
        let own = has_own_classes.then(|| row.class.as_deref().unwrap_or("other").to_owned());
        Vec::from_iter(own.into_iter().chain((kinds.len() > 1).then(|| kind_of(row).to_string()))).join("-")
    };
    let names: BTreeSet<Arc<str>> = rows.iter().map(|row| name_of(row).into()).collect();
    // A class of the workload's own is not divided further.
    let names = if names.len() > 1 && class.name.is_none() { names } else { BTreeSet::new() };
    ensure!(
        names.len() <= MAX_CLASSES,
        "its rows fall into {} classes, and the limit is {MAX_CLASSES}; name another key with --field class=KEY",
        names.len()
    );
    rows.iter_mut().for_each(|row| row.class = names.get(&*name_of(row)).cloned());
    Ok(names.iter().map(ToString::to_string).collect())
}

/// A log that keeps the key `stream` means false where it is absent. A file that never has it was written without it.
fn settle_streams(rows: &mut [&mut Request], Class { options, .. }: &Class, control: &Control) {
    let is_forced = options.extra_body.as_ref().is_some_and(|body| body.contains_key("stream"));
    let by_default = !bodies(rows).any(|body| body.streams == Some(true));
    let mut assumed = 0;
    for Body { recorded, streams, .. } in bodies(rows).filter(|body| body.recorded.api.generates()) {
        recorded.asked.streams = !options.disable_stream && (is_forced || streams.unwrap_or(by_default));
        assumed += usize::from(streams.is_none() && recorded.asked.streams && !is_forced);
    }
    if assumed > 0 {
        control.note(format!(
            "Streamed, since they do not say: {}; --disable-stream changes that",
            display::count(assumed, "request")
        ));
    }
}

/// The only model of a log is taken for the workload's. Several, such as a model and its adapters, keep their names.
fn settle_models(rows: &mut [&mut Request], Class { options, .. }: &Class, control: &Control) {
    let is_overridden =
        !options.lora_modules.is_empty() || options.extra_body.as_ref().is_some_and(|it| it.contains_key("model"));
    let names: BTreeSet<_> = bodies(rows).filter_map(|body| body.recorded.model.clone()).collect();
    let pairs: Vec<_> = options.rename_model.iter().filter_map(|pair| pair.split_once('=')).collect();
    let renamed = |name: &str| {
        [name, "*"].iter().find_map(|name| pairs.iter().rfind(|(from, _)| from == name)).map(|(_, to)| Arc::from(*to))
    };
    let sent_as =
        |name: &Arc<str>| renamed(name).or((names.len() > 1).then(|| name.clone())).filter(|_| !is_overridden);
    let sent: BTreeMap<_, _> = names.iter().map(|name| (name.clone(), sent_as(name))).collect();
    bodies(rows)
        .for_each(|body| body.recorded.model = body.recorded.model.as_ref().and_then(|name| sent[name].clone()));

    let own = options.served_model_name.as_deref().or(options.model.as_deref()).unwrap_or_default();
    let describe = |(name, sent): (&Arc<str>, &Option<Arc<str>>)| match sent.as_deref().unwrap_or(own) {
        sent if sent == &**name => name.escape_debug().to_string(),
        sent => format!("{} (sent as {sent})", name.escape_debug()),
    };
    if !sent.is_empty() && !is_overridden {
        control.note(format!("Models: {}", display::some_of(&Vec::from_iter(sent.iter().map(describe)))));
    }
    for (from, _) in pairs.iter().filter(|(from, _)| *from != "*" && !names.contains(*from)) {
        control.warn(format!("--rename-model names `{from}`, which no row that is sent asks for"));
    }
}
