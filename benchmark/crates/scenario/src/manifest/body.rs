//! An object's JSON, kept small: a matrix holds its manifest once for each point.

use std::collections::HashSet;
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, OnceLock};

use serde_json::Value;

/// Reads as its [`Value`]. Once packed it is text that equal objects share, and is parsed again where it is used.
#[derive(Clone, Debug)]
pub struct Body {
    packed: Option<Arc<str>>,
    parsed: OnceLock<Value>,
}

impl Body {
    pub fn new(value: Value) -> Self {
        Self { packed: None, parsed: value.into() }
    }

    pub(crate) fn pack(&mut self, shared: &mut HashSet<Arc<str>>) {
        let text: Arc<str> = self.to_string().into();
        let text = shared.get(&text).cloned().unwrap_or(text);
        shared.insert(text.clone());
        *self = Self { packed: Some(text), parsed: OnceLock::new() };
    }
}

impl Deref for Body {
    type Target = Value;

    fn deref(&self) -> &Value {
        self.parsed.get_or_init(|| {
            serde_json::from_str(self.packed.as_deref().unwrap_or_default()).expect("it was written as JSON")
        })
    }
}

impl DerefMut for Body {
    fn deref_mut(&mut self) -> &mut Value {
        let _ = Deref::deref(self);
        self.packed = None;
        self.parsed.get_mut().expect("it has just been parsed")
    }
}
