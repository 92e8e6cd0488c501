//! Where each API's request states the JSON schema of its reply.

use serde_json::{Value, json};

/// `guided_json` counts too, although vLLM now ignores it and answers with free text.
pub fn of_request(body: &Value) -> Option<Value> {
    let formats =
        [&body["response_format"], &body["text"]["format"], &body["output_config"]["format"], &body["output_format"]];
    let of_format = |format: &Value| match format["type"].as_str()? {
        "json_schema" => format.get("json_schema").unwrap_or(format).get("schema").cloned(),
        "json_object" => Some(json!({"type": "object"})),
        _ => None,
    };
    let of_vllm = |schema: &Value| match schema {
        Value::String(text) => serde_json::from_str(text).ok(),
        schema => schema.is_object().then(|| schema.clone()),
    };
    formats
        .into_iter()
        .find_map(of_format)
        .or_else(|| [&body["structured_outputs"]["json"], &body["guided_json"]].into_iter().find_map(of_vllm))
}
