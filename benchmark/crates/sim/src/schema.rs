//! The smallest value that fits a JSON schema, as far as its types, required keys and lower bounds go.

use serde_json::{Value, json};

const MOST_DEPTH: u32 = 8;
const MOST_ITEMS: u64 = 4;
const MOST_CHARS: u64 = 1024;

pub fn instance(root: &Value) -> Value {
    of(root, root, 0)
}

fn of(schema: &Value, root: &Value, depth: u32) -> Value {
    let inner = |schema: &Value| if depth < MOST_DEPTH { of(schema, root, depth + 1) } else { Value::Null };
    let referred = schema["$ref"].as_str().and_then(|pointer| root.pointer(pointer.strip_prefix('#')?));
    if let Some(other) = referred.or(["anyOf", "oneOf", "allOf"].iter().find_map(|key| schema[key].get(0))) {
        return inner(other);
    }
    if let Some(stated) = schema.get("const").or(schema["enum"].get(0)) {
        return stated.clone();
    }
    let least = |key: &str, most: u64| schema[key].as_u64().unwrap_or(0).min(most) as usize;
    match schema["type"].as_str().or(schema["type"][0].as_str()) {
        Some("string") => "a".repeat(least("minLength", MOST_CHARS)).into(),
        Some("integer" | "number") => schema.get("minimum").cloned().unwrap_or(json!(1)),
        Some("boolean") => true.into(),
        Some("null") => Value::Null,
        Some("array") => (0..least("minItems", MOST_ITEMS)).map(|_| inner(&schema["items"])).collect(),
        _ => {
            let required = schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
            required.map(|key| (key, inner(&schema["properties"][key]))).collect()
        }
    }
}
