//! Which cases have the same engines, and the order that starts those least often.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;
use brixbench_model::Plan;
use sha2::{Digest, Sha256};

use crate::plan::{Case, Provider, Scenario, Serving, Stack, Step};
use crate::yaml::Spot;

/// Of all that cannot change without starting the engines again. It covers secrets, so no result may hold it.
pub(crate) fn engines_key(serving: &Serving) -> String {
    let text = match serving {
        Serving::Kubernetes(stack) => return stack.engines_key(),
        Serving::Process(processes) => format!("{processes:?}"),
        Serving::Endpoint(url) => url.to_string(),
    };
    hex::encode(Sha256::digest(text))
}

impl Stack {
    pub fn engines_key(&self) -> String {
        let platform = match &self.provider {
            Provider::Aibrix(case) => format!("aibrix {:?}", case.fullstack.then_some((&case.source, case.vke_dev))),
            Provider::Llmd(case) => format!("llmd {}", case.version),
            Provider::Dynamo(case) => {
                format!("dynamo {} {:?}", case.version, case.values.iter().map(content).collect::<Vec<_>>())
            }
            Provider::Plain(_) => "plain".into(),
            Provider::Service(running) => format!("{running:?}"),
        };
        let mut hash =
            Sha256::new_with_prefix(format!("{platform} {} {:?} {}", self.namespace, self.secrets, self.is_elastic));
        self.manifest.objects.iter().for_each(|object| hash.update(object.body.to_string()));
        hex::encode(hash.finalize())
    }

    /// Of what stands in front of the engines.
    pub fn gateway_key(&self) -> String {
        let text = match &self.provider {
            Provider::Aibrix(case) => {
                let files: Vec<_> = case.gateway_resources.iter().map(|file| content(&file.path)).collect();
                format!("{:?} {:?} {:?} {files:?}", case.source, case.gateway_env, case.base_image)
            }
            Provider::Llmd(case) => format!("{:?}", case.values.iter().map(content).collect::<Vec<_>>()),
            Provider::Plain(service) => format!("{service:?}"),
            Provider::Dynamo(_) | Provider::Service(_) => String::new(),
        };
        hex::encode(Sha256::digest(text))
    }
}

fn content(path: impl AsRef<Path>) -> Vec<u8> {
    std::fs::read(path).unwrap_or_default()
}

/// Marks the arms of the comparisons that share engines. Each plan comes with its `shareEngines` and that key's place.
pub(crate) fn mark_arms(cases: &mut [Case], plans: &[(&Plan, bool, Spot)]) -> Result<()> {
    for (plan, _, spot) in plans.iter().filter(|(_, shares, _)| *shares) {
        let arms: Vec<_> = plan.arms().filter_map(|arm| cases.iter().find(|case| case.name == arm)).collect();
        if let Some(other) = arms.iter().find(|arm| arm.engines_key != arms[0].engines_key) {
            let (baseline, name) = (&plan.baseline, &other.name);
            return Err(spot.error(format!(
                "`{name}` cannot run on the engines of `{baseline}`: they differ in {}; only the gateway and the load may",
                difference(arms[0], other)
            )));
        }
        let is_arm = |name: &str| plan.arms().any(|arm| arm == name);
        if let Some((other, ..)) = plans.iter().find(|(other, shares, _)| !shares && other.arms().any(is_arm)) {
            let name = &other.name;
            return Err(spot.error(format!("`{name}` counts the same runs, so it needs `shareEngines: true` too")));
        }
        cases.iter_mut().filter(|case| is_arm(&case.name)).for_each(|arm| arm.shares_engines = true);
    }
    Ok(())
}

fn difference(a: &Case, b: &Case) -> String {
    let all: BTreeSet<_> = a.setup.keys().chain(b.setup.keys()).map(String::as_str).collect();
    let keys: Vec<_> = all.into_iter().filter(|key| a.setup.get(*key) != b.setup.get(*key)).collect();
    if keys.is_empty() { "their provider, namespace or secrets".into() } else { keys.join(", ") }
}

impl Case {
    /// Whether it can run on the engines that `before` has just used. Two runs of one case are two samples only on
    /// engines of their own, unless they are told to share.
    pub fn can_follow(&self, before: &Self) -> bool {
        match (self.shares_engines, before.shares_engines) {
            _ if !before.events.is_empty() || !self.events.is_empty() => false,
            (true, true) => self.engines_key == before.engines_key,
            (false, false) => self.deployment_key == before.deployment_key && self.name != before.name,
            _ => false,
        }
    }
}

impl Scenario {
    /// File order, except that the cases and comparisons of one set of shared engines follow each other.
    pub fn steps(&self) -> Vec<Step> {
        let cases = (0..self.cases.len()).filter(|&index| !self.cases[index].is_studied).map(Step::Case);
        let mut steps: Vec<_> = cases.chain((0..self.comparisons.len()).map(Step::Comparison)).collect();
        steps.sort_by_cached_key(|step| {
            let case = match *step {
                Step::Case(index) => Some(&self.cases[index]),
                Step::Comparison(index) => self.case(&self.comparisons[index].baseline),
                Step::History(_) | Step::Study(_) => None,
            };
            let key = &case.filter(|case| case.shares_engines)?.engines_key;
            self.cases.iter().position(|first| first.engines_key == *key)
        });
        steps.extend((0..self.studies.len()).map(Step::Study));
        // Last, so that a night has all the repeats that comparisons add.
        steps.extend((0..self.histories.len()).map(Step::History));
        steps
    }

    /// Whether `shareEngines` would save this comparison any start.
    pub fn could_share(&self, plan: &Plan) -> bool {
        let arms: Vec<_> = plan.arms().filter_map(|arm| self.case(arm)).collect();
        arms.iter().all(|arm| {
            arm.engines_key == arms[0].engines_key
                && arm.serving.starts_engines()
                && !arm.shares_engines
                && arm.events.is_empty()
        })
    }
}
