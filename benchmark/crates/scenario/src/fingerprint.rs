//! The hash by which a resumed run tells that a case has changed.
//!
//! Runs store it, so a case that uses only the keys of format 1 must keep the hash that it had then.

use std::collections::BTreeMap;

use brixbench_model::Provenance;
use sha2::{Digest, Sha256};

use crate::plan::{Case, Provider, Serving};
use crate::process::Processes;
use crate::workload::Workload;

impl Case {
    /// Changes with anything that the case deploys, sends or expects.
    pub fn fingerprint(&self) -> String {
        let (shape, _) = self.workload.shape(&self.workload.options);
        let workload = workload(&self.workload);
        let Self { expect, capacity, metrics_urls, .. } = self;
        let mut whole = format!("({}, {workload}, {shape:?}, {expect:?}, {capacity:?})", serving(&self.serving));
        whole.extend(metrics_urls.iter().map(|url| url.as_str()));
        hex::encode(&Sha256::digest(whole)[..8])
    }

    /// Whether a stored result is of this very case.
    pub fn is_unchanged_since(&self, stored: &Provenance) -> bool {
        // The hash covers what was read from the manifest, and an earlier release knew fewer flags.
        let mut as_read_then = self.clone();
        if let (Serving::Kubernetes(stack), Some(topology)) = (&mut as_read_then.serving, &stored.topology) {
            let now = std::mem::replace(&mut stack.topology, topology.clone());
            // There the stored routing may be the workload's.
            if matches!(stack.provider, Provider::Aibrix(_)) {
                stack.topology.routing = now.routing;
            }
        }
        [self, &as_read_then].iter().any(|case| case.fingerprint() == stored.case_hash)
    }
}

fn workload(workload: &Workload) -> String {
    let Workload { path, kind, options, extra_args, not_native, clients, pod, result_filename } = workload;
    let parsed = format!("{:?}", **options).replacen(" quick_ack: false,", "", 1);
    let (flags, has_slice_duration) = (options.written(), options.is_set("slice-duration"));
    format!(
        "Workload {{ path: {path:?}, kind: {kind:?}, options: {parsed}, flags: {flags:?}, extra_args: {extra_args:?}, \
         not_native: {not_native:?}, has_slice_duration: {has_slice_duration}, clients: {clients}, pod: {pod:?}, \
         result_filename: {result_filename:?} }}"
    )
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
