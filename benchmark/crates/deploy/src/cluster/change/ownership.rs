//! An object's `managedFields`: who has set which field.
//!
//! Whoever changes a field owns it, and its former owner's next server-side apply is then refused as a conflict.

use serde_json::{Map, Value, json};

use crate::cluster::objects::{FIELD_MANAGER, items};

pub fn entries(object: &Value) -> &[Value] {
    items(&object["metadata"]["managedFields"])
}

/// What the other managers own at one place of an object.
pub struct Claims<'a>(Vec<&'a Value>);

impl<'a> Claims<'a> {
    pub fn of(object: &'a Value) -> Self {
        let others = entries(object).iter().filter(|entry| entry["manager"] != FIELD_MANAGER);
        Self(others.map(|entry| &entry["fieldsV1"]).collect())
    }

    pub fn key(&self, key: &str) -> Self {
        self.below(&format!("f:{key}"))
    }

    pub fn item(&self, name: &str) -> Self {
        self.below(&format!("k:{}", json!({"name": name})))
    }

    fn below(&self, step: &str) -> Self {
        Self(self.0.iter().filter_map(|fields| fields.get(step)).collect())
    }

    /// Whether someone else has set the value here too. Owning other items of a list is no claim on ours.
    pub fn cover(&self, value: Option<&Value>) -> bool {
        value.is_some_and(|value| self.0.iter().any(|fields| !value.is_array() || **fields == json!({})))
    }
}

/// The `managedFields` in which all that we own is back with its `former` owners. `None` where we own nothing.
pub fn hand_back(object: &Value, former: &[Value]) -> Option<Vec<Value>> {
    let (ours, mut result): (Vec<_>, Vec<_>) =
        entries(object).iter().cloned().partition(|entry| entry["manager"] == FIELD_MANAGER);
    if ours.is_empty() {
        return None;
    }
    for (owner, own) in former.iter().flat_map(|owner| ours.iter().map(move |own| (owner, own))) {
        let Some(fields) = intersection(&owner["fieldsV1"], &own["fieldsV1"]) else { continue };
        let is_same =
            |entry: &&mut Value| ["manager", "operation", "subresource"].iter().all(|key| entry[key] == owner[key]);
        match result.iter_mut().find(is_same) {
            Some(entry) => add(&mut entry["fieldsV1"], &fields),
            None => {
                let mut entry = owner.clone();
                entry["fieldsV1"] = fields;
                result.push(entry);
            }
        }
    }
    // An empty list would mean "leave them as they are".
    Some(if result.is_empty() { vec![json!({})] } else { result })
}

fn intersection(a: &Value, b: &Value) -> Option<Value> {
    let (a, b) = (a.as_object()?, b.as_object()?);
    let common: Map<_, _> =
        a.iter().filter_map(|(step, below)| Some((step.clone(), intersection(below, b.get(step)?)?))).collect();
    ((a.is_empty() && b.is_empty()) || !common.is_empty()).then_some(common.into())
}

fn add(fields: &mut Value, more: &Value) {
    let (Some(fields), Some(more)) = (fields.as_object_mut(), more.as_object()) else { return };
    for (step, below) in more {
        add(fields.entry(step).or_insert(json!({})), below);
    }
}
