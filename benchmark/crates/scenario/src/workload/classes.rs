//! `classes:`, and a case's own options laid over a workload's.

use anyhow::Result;
use brixbench_model::text::suggestion;
use brixbench_model::{LoadClass, Property, properties_of, replaces, split_class};

use super::flags::{self, Given, flag_name};
use super::load::LoadFlags;
use crate::format::ClientKind;
use crate::yaml::{self, Spot};

struct Class<'a> {
    name: &'a str,
    spot: Spot<'a>,
    own: Given<'a>,
    is_on: bool,
}

/// As [`flags::read`], for a whole file. Later `overrides` win.
pub fn read<'a>(
    kind: ClientKind,
    root: &Spot<'a>,
    overrides: &[(&'a str, Spot<'a>)],
    is_open_loop: bool,
) -> Result<(LoadFlags, Option<String>)> {
    let (args, listed) = (root.key("vllmArgs"), root.key("classes"));
    let (mut shared, mut classes) = (Given::read(&args)?, Vec::new());
    listed.entries()?.into_iter().try_for_each(|(name, spot)| change(&mut classes, name, spot))?;
    let mut plain = Vec::new();
    for (key, spot) in overrides.iter().cloned() {
        match (split_class(key), key.strip_prefix("classes.")) {
            ((Some(name), flag), _) => find(&mut classes, name, &spot)?.own.set(flag, spot),
            (_, Some(name)) => change(&mut classes, name, spot)?,
            _ if key == "classes" => {
                spot.entries()?.into_iter().try_for_each(|(name, spot)| change(&mut classes, name, spot))?;
            }
            _ => {
                shared.set(key, spot.clone());
                plain.push((flag_name(key), spot));
            }
        }
    }
    let Some(first) = classes.first().map(|class| class.spot.clone()) else {
        return flags::read(kind, &shared, &args, is_open_loop);
    };

    classes.retain(|class| class.is_on);
    if kind != ClientKind::Native {
        return Err(first.error("classes need `kind: native`"));
    }
    if classes.is_empty() {
        return Err(first.error("every class is switched off"));
    }
    if let Some((flag, spot)) = plain.iter().find(|(flag, _)| classes.iter().all(|class| class.hides(flag))) {
        let example = format!("classes.{}.{flag}", classes[0].name);
        return Err(spot.error(format!("every class sets its own, so this has no effect; name one, as in `{example}`")));
    }
    let (mut whole, _) = flags::read_unchecked(kind, &shared, &args, is_open_loop)?;
    for class in &classes {
        let (options, _) = flags::read(kind, &class.over(&shared)?, &class.spot, is_open_loop)?;
        whole.add_class(class.name, options)?;
    }
    whole.validate().map_err(|invalid| first.error(invalid.reason))?;
    Ok((whole, None))
}

/// `spot` holds flags, or switches the class on or off.
fn change<'a>(classes: &mut Vec<Class<'a>>, name: &'a str, spot: Spot<'a>) -> Result<()> {
    if let Some(is_on) = spot.text().ok().and_then(yaml::boolean) {
        find(classes, name, &spot)?.is_on = is_on;
        return Ok(());
    }
    LoadClass::check_name(name).map_err(|invalid| spot.error(invalid.reason))?;
    if classes.iter().all(|class| class.name != name) {
        classes.push(Class { name, spot: spot.clone(), own: Given::default(), is_on: true });
    }
    let class = find(classes, name, &spot)?;
    // It may be written like the file that it is part of.
    let nested =
        Some(spot.key("vllmArgs")).filter(|args| args.is_present() && spot.entries().is_ok_and(|all| all.len() == 1));
    Given::read(&nested.unwrap_or(spot))?.iter().for_each(|(flag, spot)| class.own.set(flag, spot.clone()));
    Ok(())
}

fn find<'c, 'a>(classes: &'c mut [Class<'a>], name: &str, spot: &Spot) -> Result<&'c mut Class<'a>> {
    let names: Vec<_> = classes.iter().map(|class| class.name).collect();
    let unknown = || spot.error(format!("the workload has no class `{name}`{}", suggestion(name, &names)));
    classes.iter_mut().find(|class| class.name == name).ok_or_else(unknown)
}

impl<'a> Class<'a> {
    fn hides(&self, flag: &str) -> bool {
        self.own.iter().any(|(own, _)| replaces(own, flag))
    }

    fn over(&self, shared: &Given<'a>) -> Result<Given<'a>> {
        let mut given = shared.clone();
        shared.iter().filter(|(flag, _)| self.hides(flag)).for_each(|(flag, _)| given.remove(flag));
        for (flag, spot) in self.own.iter() {
            if properties_of(flag).contains(&Property::Shared) {
                return Err(spot.error("all classes share this option; set it in `vllmArgs`"));
            }
            given.set(flag, spot.clone());
        }
        Ok(given)
    }
}
