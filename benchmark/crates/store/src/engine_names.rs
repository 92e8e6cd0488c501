//! The names of a simulated topology's engines, which the simulator and a drill must agree on.

use brixbench_model::{Role, Topology};

use crate::files;

/// Names each engine after its role, as in `decode-0`.
pub fn engine_names(topology: &Topology) -> Vec<(String, &Role)> {
    let mut engines = Vec::<(String, &Role)>::new();
    for role in &topology.roles {
        for _ in 0..role.replicas {
            let name = unused_engine_name(&role.name, |name| engines.iter().any(|(taken, _)| taken == name));
            engines.push((name, role));
        }
    }
    engines
}

pub fn unused_engine_name(role: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let mut names = (0..u32::MAX).map(|number| format!("{}-{number}", files::slug(role)));
    names.find(|name| !is_taken(name)).unwrap_or_default()
}
