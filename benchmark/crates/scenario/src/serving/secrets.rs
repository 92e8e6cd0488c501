//! `secrets`: Secrets for the case's namespace, whose values stand in no file.

use std::collections::BTreeMap;

use anyhow::Result;
use brixbench_model::text::same_key;
use brixbench_store::redact;

use super::check_name;
use crate::plan::{Secret, SecretSource};
use crate::yaml::Spot;

pub fn read(spot: &Spot) -> Result<Vec<Secret>> {
    let secret = |(name, keys): (&str, Spot)| {
        check_name(&keys, name)?;
        Ok(Secret { name: name.into(), source: source(&keys)? })
    };
    spot.entries()?.into_iter().map(secret).collect()
}

fn source(spot: &Spot) -> Result<SecretSource> {
    match &spot.entries()?[..] {
        [] => Err(spot.error("expected `KEY: {env: VARIABLE}` or `copyFrom: NAMESPACE/NAME`")),
        [(key, original)] if same_key(key, "copyFrom") => {
            let parts = original.text()?.trim().split_once('/');
            let (namespace, name) = parts.ok_or_else(|| original.expected("NAMESPACE/NAME"))?;
            check_name(original, namespace).and(check_name(original, name))?;
            Ok(SecretSource::Copy { namespace: namespace.into(), name: name.into() })
        }
        entries => {
            let pair = |(key, source): &(&str, Spot)| Ok(((*key).to_owned(), variable(source)?));
            entries.iter().map(pair).collect::<Result<BTreeMap<_, _>>>().map(SecretSource::Env)
        }
    }
}

/// Its errors do not quote what they found, which may be the secret itself.
fn variable(spot: &Spot) -> Result<String> {
    let is_name = |name: &&str| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    let name = spot.key("env").text().ok().filter(is_name).filter(|_| spot.entries().is_ok_and(|keys| keys.len() == 1));
    let name =
        name.ok_or_else(|| spot.error("expected `{env: VARIABLE}`, with the name of an environment variable"))?;
    std::env::var(name).iter().for_each(|value| redact::remember(value));
    Ok(name.into())
}
