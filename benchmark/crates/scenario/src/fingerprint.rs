//! The hash by which a resumed run tells that a case has changed.
//!
//! Runs store it, so a case that uses only the keys of format 1 must keep the hash that it had then.

use std::collections::BTreeMap;

use sha2::{Digest, Sha256};

use crate::plan::{Case, Serving};
use crate::process::Processes;

impl Case {
    /// Changes with anything that the case deploys, sends or expects.
    pub fn fingerprint(&self) -> String {
        let (shape, _) = self.workload.shape(&self.workload.options);
        let workload = format!("{:?}", self.workload).replacen(" quick_ack: false,", "", 1);
        let Self { expect, capacity, metrics_urls, .. } = self;
        let mut whole = format!("({}, {workload}, {shape:?}, {expect:?}, {capacity:?})", serving(&self.serving));
        whole.extend(metrics_urls.iter().map(|url| url.as_str()));
        hex::encode(&Sha256::digest(whole)[..8])
    }
}

fn serving(serving: &Serving) -> String {
    if let Serving::Process(Processes { all, .. }) = serving
        && let [lone] = &all[..]
    {
        let env: BTreeMap<_, _> = lone.env.iter().map(|(name, value)| (name, value.to_string())).collect();
        return format!("Process(Process {{ command: {:?}, env: {env:?} }})", lone.words());
    }
    format!("{serving:?}")
}
