//! Edits of results, in the terms of their file.

use brixbench_model::Metrics;
use serde_json::Value;

pub trait Merge {
    /// Adds or replaces the keys of an object.
    fn merge(&mut self, keys: Value);
}

impl Merge for Metrics {
    fn merge(&mut self, keys: Value) {
        let mut file = self.to_json();
        file.extend(keys.as_object().unwrap().clone());
        *self = file.into();
    }
}
