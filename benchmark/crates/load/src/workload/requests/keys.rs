//! What the keys of a log's rows are for. Each is used, is known to be bookkeeping, or is named to the user.

use std::collections::BTreeSet;
use std::path::Path;

use brixbench_model::text::same_key;
use brixbench_model::{JsonObject, display};

use crate::Control;

/// The keys of a request in any of the APIs, with those that vLLM, SGLang and llama.cpp add.
const OF_REQUESTS: &str = "add_generation_prompt add_special_tokens allowed_token_ids audio background bad_words best_of \
    cache_prompt cache_salt chat_template chat_template_kwargs container context_management continue_final_message \
    conversation dimensions documents echo ebnf encoding_format frequency_penalty function_call functions grammar \
    guided_choice guided_grammar guided_json guided_regex ignore_eos include include_reasoning \
    include_stop_str_in_output input input_type instruction instructions json_schema kv_transfer_params length_penalty \
    logit_bias logprobs lora_path max_completion_tokens max_output_tokens max_tokens max_tokens_per_doc max_tool_calls \
    messages min_p min_tokens mm_processor_kwargs modalities model n normalize nvext output_config output_format \
    parallel_tool_calls prediction presence_penalty previous_response_id priority prompt prompt_cache_key \
    prompt_cache_retention prompt_logprobs query reasoning reasoning_effort regex repetition_penalty response_format \
    return_documents return_token_ids safety_identifier seed separate_reasoning service_tier skip_special_tokens \
    spaces_between_special_tokens stop stop_sequences stop_token_ids store stream stream_options structured_outputs \
    suffix system temperature text texts thinking tool_choice tools top_k top_logprobs top_n top_p truncate \
    truncate_prompt_tokens truncation use_beam_search user verbosity vllm_xargs web_search_options";

/// What gateways and batch files note about a request, and what it had for an answer.
const BOOKKEEPING: &str = "id custom_id request_id trace_id span_id method status status_code status_fields level \
    headers host client client_ip ip remote_addr requester_ip_address user_agent api_key api_base api_version metadata \
    tags request_tags user end_user team_id organization_id agent_id billing_agent_id response response_body usage \
    response_time duration duration_ms latency latency_ms request_duration_ms end_time completion_start_time \
    prompt_tokens completion_tokens total_tokens input_tokens output_tokens input_length spend cost response_cost \
    cost_breakdown saved_cache_cost response_cost_failure_debug_info zero_cost_diagnostic autorouter_savings \
    autorouter_savings_estimate autorouter_baseline_observation cache_hit cache_key model_group model_id \
    model_map_information request_model_access_groups custom_llm_provider hidden_params error error_str \
    error_information guardrail_information standard_built_in_tools_params mcp_namespaced_tool_name max_retries \
    secret_fields arrival_time litellm_call_id litellm_trace_id litellm_session_id litellm_metadata \
    litellm_logging_obj _litellm_strip_stream_usage";

pub fn is_of_requests(key: &str) -> bool {
    OF_REQUESTS.split(' ').any(|known| known == key)
}

/// It notes the keys that nothing reads.
#[derive(Default)]
pub struct Keys {
    /// Each key is looked up once, since every row repeats it.
    seen: BTreeSet<String>,
    unknown: Vec<String>,
    /// It counts the rows whose system prompt the gateway may not have logged.
    pub without_system: usize,
}

impl Keys {
    pub fn note_unused<'a>(&mut self, keys: impl IntoIterator<Item = &'a str>) {
        for key in keys {
            if !self.seen.contains(key) {
                self.seen.insert(key.into());
                let is_known = BOOKKEEPING.split(' ').any(|known| same_key(known, key));
                self.unknown.extend((!is_known).then(|| format!("`{:.60}`", key.escape_debug().to_string())));
            }
        }
    }

    /// Removes from a body what is not for the server.
    pub fn keep_the_requests(&mut self, body: &mut JsonObject) {
        self.note_unused(body.keys().map(String::as_str).filter(|key| !is_of_requests(key)));
        body.retain(|key, _| is_of_requests(key));
    }

    pub fn report(self, path: &Path, control: &Control) {
        const MOST_NAMED: usize = 40;
        if self.without_system > 0 {
            control.warn(format!(
                "{}: {} to /v1/messages may lack a system prompt, which LiteLLM's standard payload can lose; its spend \
                 logs keep it",
                path.display(),
                display::count(self.without_system, "request")
            ));
        }
        if !self.unknown.is_empty() {
            let more = self.unknown.len().saturating_sub(MOST_NAMED);
            let more = if more > 0 { format!(" and {}", display::count(more, "other")) } else { String::new() };
            control.warn(format!(
                "{}: these keys are neither used nor sent: {}{more}; --field says where a row has its time or its body, \
                 and a body under `body` is sent whole",
                path.display(),
                self.unknown[..self.unknown.len().min(MOST_NAMED)].join(", ")
            ));
        }
    }
}
