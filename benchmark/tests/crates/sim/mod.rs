mod routing;
mod timing;

pub fn prompt(text: &str) -> brixbench_sim::Prompt {
    brixbench_sim::Prompt::from_request_body(serde_json::json!({"prompt": text}).to_string().as_bytes()).unwrap()
}
