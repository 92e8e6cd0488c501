//! llm-d's endpoint picker, its Envoy and its chart.

use std::fs;

use super::{chart, folder, user};
use crate::providers::bundled;
use crate::support::Expect;

const RANDOM: &str = "
router:
  epp:
    pluginsCustomConfig:
      prefix-cache.yaml: |
        apiVersion: llm-d.ai/v1alpha1
        kind: EndpointPickerConfig
        plugins: [{type: random-picker}]
        schedulingProfiles: [{name: default, plugins: [{pluginRef: random-picker}]}]
";

#[test]
#[ignore = "needs the real images and release files; run by cargo xtask e2e --real DIR"]
fn the_bundled_router_values_cache_more_than_a_random_picker() {
    let (user, (chart, version)) = (user(), chart("llm-d"));
    let crds = "v1.5.0/v1-manifests.yaml";
    user.mirrors.write(&format!("web/{crds}"), &fs::read_to_string(folder("llm-d").join(crds)).unwrap());
    user.mirrors
        .write("llm-d/guides/env.sh", &format!("export GAIE_VERSION=v1.5.0\nexport ROUTER_CHART_VERSION={version}\n"));
    user.mirrors.release("llm-d", "v0.8.1");
    user.mirrors.push_chart(&chart);
    user.write("random.yaml", RANDOM);

    let values = bundled("deployments/llmd/router-values.yaml");
    let values = values.file_name().unwrap().to_str().unwrap();
    let [prefix_cache, random] = [values.into(), format!("{values}\n      - random.yaml")].map(|files| {
        user.run_bundled("stack-comparison", &[(values, &files)]).arg("llmd").exits(0);
        let result = user.result("llmd-prefix-cache");
        assert_eq!(result.provenance.stack["llmd.chart"], format!("llm-d-router-standalone {version}"));
        let counts: Vec<_> = result.provenance.requests_per_pod.values().collect();
        assert!(counts.len() == 2 && counts.iter().all(|count| **count > 0), "{counts:?}");
        result.metrics.named("cached_token_share").unwrap()
    });
    println!("cached share: random {random:.3}, prefix-cache {prefix_cache:.3}");
    assert!(prefix_cache > random + 0.03, "{prefix_cache} against {random}");
}
