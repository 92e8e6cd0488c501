//! Whether a reply fits the JSON schema that its request stated.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use jsonschema::Validator;
use serde_json::Value;

use crate::response::Texts;

#[derive(Clone)]
pub struct Schema(Arc<Validator>);

/// A log repeats a few schemas many times, so each is compiled once.
#[derive(Default)]
pub struct Schemas(HashMap<String, Schema>);

impl Schemas {
    pub fn of_request(&mut self, body: &Value) -> Result<Option<Schema>> {
        let Some(schema) = brixbench_api::schema::of_request(body) else { return Ok(None) };
        let text = schema.to_string();
        if !self.0.contains_key(&text) {
            let validator =
                jsonschema::validator_for(&schema).map_err(|error| anyhow!("its JSON schema is not valid: {error}"))?;
            self.0.insert(text.clone(), Schema(validator.into()));
        }
        Ok(self.0.get(&text).cloned())
    }
}

impl Schema {
    /// Nothing is known of a reply that only calls tools, or that its limit cut off while it was still sound JSON.
    pub fn fits(&self, reply: &Texts, has_met_its_limit: bool) -> Option<bool> {
        let mut values = serde_json::Deserializer::from_str(&reply.answer).into_iter::<Value>();
        match values.next() {
            None => (reply.calls.is_empty() && !has_met_its_limit).then_some(false),
            Some(Err(error)) => (!(error.is_eof() && has_met_its_limit)).then_some(false),
            // Under `ignore_eos` a reply goes on after its value.
            Some(Ok(value)) => Some(self.0.is_valid(&value) && (has_met_its_limit || values.next().is_none())),
        }
    }
}
