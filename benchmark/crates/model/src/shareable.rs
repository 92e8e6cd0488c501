//! What may be published of a run that replayed users' text. A server's error can quote a prompt, and so can its log.
//!
//! Each type lists all its fields or its allowed variants here, so nothing new is published without a decision.

use serde::Serialize;
use serde_json::Value;

use crate::finding::{Fault, Findings, Invalid, Warning};
use crate::record::{Failure, POD_HEADERS, Record};
use crate::results::{ErrorCount, Metrics};
use crate::run::CaseResult;

/// This stands for a text that could quote users.
pub const WITHHELD: &str = "the message is only in the run's own folder";
/// These settings of a result may be text. Numbers are always allowed.
const TEXT_SETTINGS: [&str; 9] = [
    "date",
    "endpoint_type",
    "backend",
    "label",
    "model_id",
    "tokenizer_id",
    "request_rate",
    "burstiness",
    "ramp_up_strategy",
];
const GENERATED_DATASETS: [&str; 3] = ["random", "prefix_repetition", "agent_trace"];

impl CaseResult {
    /// Whether its prompts or its sessions came from a file.
    pub fn has_users_data(&self) -> bool {
        self.provenance.workload.iter().any(|(option, value)| {
            let is_generated = GENERATED_DATASETS.iter().any(|name| value == name);
            option.ends_with("dataset-path") || (option.ends_with("dataset-name") && !is_generated)
        })
    }

    pub fn shareable(&self) -> Self {
        let Self {
            testcase,
            benchmark_kind,
            version,
            commit,
            resolved_commit,
            status,
            gateway_url,
            result_path,
            metrics,
            faults,
            remarks,
            provider,
            finished,
            simulated,
            simulation,
            started_at,
            finished_at,
            repeat_of,
            sweep,
            load_share,
            slo_ms,
            expected_max,
            gpu_seconds,
            seconds,
            provenance,
            error: _,
            warnings: _,
        } = self.clone();
        let (metrics, faults) = (metrics.shareable(), faults.into_iter().map(Fault::shareable).collect());
        let remarks = Vec::from_iter((!remarks.is_empty()).then(|| format!("there was a warning; {WITHHELD}")));
        let mut result = Self {
            testcase,
            benchmark_kind,
            version,
            commit,
            resolved_commit,
            status,
            gateway_url,
            result_path,
            metrics,
            faults,
            remarks,
            provider,
            finished,
            simulated,
            simulation,
            started_at,
            finished_at,
            repeat_of,
            sweep,
            load_share,
            slo_ms,
            expected_max,
            gpu_seconds,
            seconds,
            provenance,
            error: None,
            warnings: Vec::new(),
        };
        result.conclude();
        result
    }
}

impl Metrics {
    pub fn shareable(self) -> Self {
        let Self {
            values,
            mut settings,
            errors_by_class,
            error_messages,
            by_turn,
            beside,
            events,
            classes,
            simulated,
            simulation,
            partial,
            meets_slo,
            findings,
        } = self;
        settings.retain(|key, value| TEXT_SETTINGS.contains(&key.as_str()) || !has_text(value));
        let without_message = |error: ErrorCount| ErrorCount { message: WITHHELD.into(), ..error };
        let error_messages = error_messages.map(|errors| errors.into_iter().map(without_message).collect());
        let classes = classes.into_iter().map(|(name, metrics)| (name, metrics.shareable())).collect();
        // What is unmet names only metrics and their values.
        let findings = findings.map(|Findings { invalid, unmet, warnings }| Findings {
            invalid: invalid.into_iter().map(Invalid::shareable).collect(),
            unmet,
            warnings: warnings.into_iter().map(Warning::shareable).collect(),
        });
        Self {
            values,
            settings,
            errors_by_class,
            error_messages,
            by_turn,
            beside,
            events,
            classes,
            simulated,
            simulation,
            partial,
            meets_slo,
            findings,
        }
    }
}

impl Invalid {
    pub fn shareable(mut self) -> Self {
        match &mut self {
            Self::AllFailed { commonest, .. } | Self::TooManyErrors { commonest, .. } => *commonest = None,
            Self::Interrupted(cause) => *cause = format!("the load was interrupted; {WITHHELD}"),
            Self::EnginesChanged(cause) => *cause = format!("an engine stopped or changed during the load; {WITHHELD}"),
            Self::OfClass(_, reason) | Self::OutsideAftermath(reason) => **reason = reason.clone().shareable(),
            // These quote only the scenario.
            Self::Drill(_)
            | Self::NoLogLine(_)
            | Self::NoCounter(_)
            | Self::FlatCounter(_)
            | Self::HeaderMissing { .. } => {}
            other if has_only_numbers(other) => {}
            other => *other = Self::Recorded(WITHHELD.into()),
        }
        self
    }
}

impl Warning {
    fn shareable(self) -> Self {
        match self {
            Self::OfClass(class, warning) => Self::OfClass(class, warning.shareable().into()),
            Self::EventSkipped(_)
            | Self::IdleEngines(_)
            | Self::SearchMetTop { .. }
            | Self::NoCost(_)
            | Self::NoEnergy(_) => self,
            _ if has_only_numbers(&self) => self,
            _ => Self::Recorded(format!("there was a warning; {WITHHELD}")),
        }
    }
}

impl Fault {
    fn shareable(self) -> Self {
        match self {
            Self::Unfinished => self,
            Self::NoCapacity { load, .. } => Self::NoCapacity { load, misses: vec![WITHHELD.into()] },
            Self::StepFailed { step, .. } => Self::StepFailed { step, error: WITHHELD.into() },
            Self::Teardown(_) => Self::Teardown(WITHHELD.into()),
            _ => Self::Aborted(format!("the case failed; {WITHHELD}")),
        }
    }
}

impl Record {
    pub fn shareable(self) -> Self {
        let Self {
            id,
            phase,
            client,
            turn,
            scheduled_ns,
            admitted_ns,
            sent_ns,
            lag_ns,
            first_chunk_ns,
            first_token_ns,
            first_answer_ns,
            last_token_ns,
            end_ns,
            itl_us,
            requested_input_tokens,
            input_tokens,
            output_tokens,
            tokens_estimated,
            cached_tokens,
            http_status,
            finish_reason,
            failure,
            mut headers,
            requested_output_tokens,
            first_chunk_tokens,
            hidden_tokens,
            connection,
            class,
            session,
            chain,
            session_requests,
            hashed_tokens,
            ideal_cached_tokens,
            prompt_key,
            shared_key,
            shared_tokens,
            code_word,
            kind,
            input_sequences,
            generated_images,
            fits_schema,
            code_words_heard: _,
            text: _,
        } = self;
        let finish_reason = finish_reason.filter(|reason| reason.chars().all(|c| c.is_ascii_lowercase() || c == '_'));
        let failure = failure.map(|Failure { class, .. }| Failure { class, message: WITHHELD.into() });
        headers.retain(|(name, _)| POD_HEADERS.contains(&name.as_str()));
        // A reply to a user may hold any number of nine digits, so only a probe's own word is kept.
        let code_words_heard = Vec::from_iter(code_word.filter(|word| self.code_words_heard.contains(word)));
        Self {
            id,
            phase,
            client,
            turn,
            scheduled_ns,
            admitted_ns,
            sent_ns,
            lag_ns,
            first_chunk_ns,
            first_token_ns,
            first_answer_ns,
            last_token_ns,
            end_ns,
            itl_us,
            requested_input_tokens,
            input_tokens,
            output_tokens,
            tokens_estimated,
            cached_tokens,
            http_status,
            finish_reason,
            failure,
            headers,
            requested_output_tokens,
            first_chunk_tokens,
            hidden_tokens,
            connection,
            class,
            chain,
            session_requests,
            hashed_tokens,
            ideal_cached_tokens,
            prompt_key,
            shared_key,
            shared_tokens,
            code_word,
            code_words_heard,
            kind,
            input_sequences,
            generated_images,
            fits_schema,
            text: None,
            session: session.map(|_| format!("session-{id}")),
        }
    }
}

fn has_text(value: &Value) -> bool {
    match value {
        Value::String(_) => true,
        Value::Array(items) => items.iter().any(has_text),
        Value::Object(entries) => entries.values().any(has_text),
        _ => false,
    }
}

/// A variant without fields is stored as its name.
fn has_only_numbers(finding: &impl Serialize) -> bool {
    serde_json::to_value(finding).is_ok_and(|stored| stored.is_string() || !has_text(&stored))
}
