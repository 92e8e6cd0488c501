//! Taking back a change to someone else's object: only the fields that are still as we left them.

mod ownership;

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use self::ownership::Claims;
pub use self::ownership::hand_back;

/// Journals store it, so a change to its fields needs a new version of the journal.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Change {
    /// The parts that differ. Lists are whole.
    before: Value,
    after: Value,
    /// The object's `managedFields` before the change.
    pub owners: Vec<Value>,
}

pub struct Undone {
    pub object: Value,
    /// The paths of fields that someone else has set since.
    pub kept: Vec<String>,
}

impl Change {
    pub fn between(before: &Value, after: &Value) -> Self {
        let owners = ownership::entries(before).to_vec();
        let (mut before, mut after) = (content(before), content(after));
        drop_equal(&mut before, &mut after);
        Self { before, after, owners }
    }

    pub fn is_empty(&self) -> bool {
        self.before == self.after
    }

    pub fn undo(&self, current: &Value) -> Undone {
        let mut kept = Vec::new();
        let field = Field {
            before: Some(&self.before),
            after: Some(&self.after),
            claims: Claims::of(current),
            path: String::new(),
        };
        Undone { object: field.undo(Some(current), &mut kept).unwrap_or_default(), kept }
    }
}

/// An object without what the API server and the controllers write.
fn content(object: &Value) -> Value {
    let mut content = object.clone();
    if let Some(keys) = content.as_object_mut() {
        keys.shift_remove("status");
    }
    if let Some(metadata) = content["metadata"].as_object_mut() {
        metadata.retain(|key, _| matches!(key.as_str(), "labels" | "annotations" | "finalizers" | "ownerReferences"));
    }
    if let Some(annotations) = content.pointer_mut("/metadata/annotations").and_then(Value::as_object_mut) {
        annotations.shift_remove("deployment.kubernetes.io/revision");
    }
    content
}

fn drop_equal(before: &mut Value, after: &mut Value) {
    let (Some(before), Some(after)) = (before.as_object_mut(), after.as_object_mut()) else { return };
    before.retain(|key, old| match after.get_mut(key) {
        Some(new) if new == old => after.shift_remove(key).is_none(),
        Some(new) => {
            drop_equal(old, new);
            true
        }
        None => true,
    });
}

/// One place in the object. `None` is absence.
struct Field<'a> {
    before: Option<&'a Value>,
    after: Option<&'a Value>,
    claims: Claims<'a>,
    path: String,
}

impl Field<'_> {
    fn undo(&self, current: Option<&Value>, kept: &mut Vec<String>) -> Option<Value> {
        if self.before == self.after {
            return current.cloned();
        }
        let sides = || [self.before, self.after].into_iter().flatten();
        // A map that one side lacks can be taken apart only where its keys are independent, as labels are.
        let is_divisible = |side: &Value| {
            let is_texts = |keys: &Map<_, _>| !self.path.ends_with(']') && keys.values().all(Value::is_string);
            side.as_object().is_some_and(|keys| sides().count() == 2 || is_texts(keys))
        };
        match current {
            Some(Value::Object(keys)) if sides().all(is_divisible) => {
                let keys = self.undo_keys(keys, kept);
                (self.before.is_some() || !keys.is_empty()).then_some(keys.into())
            }
            Some(list @ Value::Array(items)) if sides().chain([list]).all(|side| names(side).is_some()) => {
                let items = self.undo_items(items, kept);
                (self.before.is_some() || !items.is_empty()).then_some(items.into())
            }
            _ if current == self.before => current.cloned(),
            _ if current == self.after && !self.claims.cover(current) => self.before.cloned(),
            _ => {
                kept.push(self.path.trim_start_matches('.').into());
                current.cloned()
            }
        }
    }

    fn undo_keys(&self, current: &Map<String, Value>, kept: &mut Vec<String>) -> Map<String, Value> {
        let sides = [self.before, self.after].into_iter().flatten().filter_map(Value::as_object);
        let changed: BTreeSet<_> = sides.flat_map(Map::keys).collect();
        let mut result = current.clone();
        for key in changed {
            let [before, after] = [self.before, self.after].map(|side| side?.get(key));
            let field = Field { before, after, claims: self.claims.key(key), path: format!("{}.{key}", self.path) };
            match field.undo(current.get(key), kept) {
                Some(value) => result.insert(key.clone(), value),
                None => result.shift_remove(key),
            };
        }
        result
    }

    /// In their first order, since a variable may refer to an earlier one.
    fn undo_items(&self, current: &[Value], kept: &mut Vec<String>) -> Vec<Value> {
        fn called<'v>(items: &'v [Value], name: &str) -> Option<&'v Value> {
            items.iter().find(|item| item["name"] == name)
        }
        let mut order = self.before.and_then(names).unwrap_or_default();
        let others: Vec<_> = current.iter().filter_map(|item| item["name"].as_str()).collect();
        order.extend(others.into_iter().filter(|name| !order.contains(name)).collect::<Vec<_>>());
        let undo = |name: &str| {
            let [before, after] = [self.before, self.after].map(|side| called(side?.as_array()?, name));
            let field = Field { before, after, claims: self.claims.item(name), path: format!("{}[{name}]", self.path) };
            field.undo(called(current, name), kept)
        };
        order.into_iter().filter_map(undo).collect()
    }
}

/// Of a list whose items each have a name of their own, such as containers or variables.
fn names(list: &Value) -> Option<Vec<&str>> {
    let names: Vec<_> = list.as_array()?.iter().map(|item| item["name"].as_str()).collect::<Option<_>>()?;
    (BTreeSet::from_iter(&names).len() == names.len()).then_some(names)
}
