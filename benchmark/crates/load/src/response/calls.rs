//! Tool calls, put together from the pieces in which they are streamed.

use brixbench_api::chunk::ToolCall;
use brixbench_api::prompt::Call;
use serde_json::Value;

/// Pieces of further calls are timed and counted, and not kept for the history.
const MAX_CALLS: usize = 128;

/// Each with the number that the server gave it.
#[derive(Default)]
pub struct Calls(Vec<(Option<Value>, Call)>);

impl Calls {
    /// Gives what the piece adds to the name and to the arguments.
    pub fn add(&mut self, piece: ToolCall) -> (String, String) {
        let text = |value: Option<Value>| match value {
            Some(Value::String(text)) => text,
            Some(whole) => whole.to_string(),
            None => String::new(),
        };
        let (name, arguments) = piece.function.map(|function| (function.name, function.arguments)).unwrap_or_default();
        let (id, name, arguments) = (text(piece.id), name.unwrap_or_default(), text(arguments));
        // Some servers give every call the same number, or none, and then only a new id tells them apart.
        let is_same = |(index, call): &(Option<Value>, Call)| {
            *index == piece.index && (id.is_empty() || call.id.is_empty() || call.id == id)
        };
        let position = self.0.iter().rposition(is_same).unwrap_or(self.0.len());
        if position == self.0.len() && position < MAX_CALLS {
            self.0.push((piece.index, Call::default()));
        }
        if let Some((_, call)) = self.0.get_mut(position) {
            if call.id.is_empty() {
                call.id = id;
            }
            // Some repeat the whole name with every piece.
            if call.name != name {
                call.name += &name;
            }
            call.arguments += &arguments;
        }
        (name, arguments)
    }

    pub fn finish(self) -> Vec<Call> {
        let named = self.0.into_iter().map(|(_, call)| call).filter(|call| !call.name.is_empty());
        // Nine letters and digits, as Mistral's template demands.
        let with_id = |(number, call): (usize, Call)| match call.id.is_empty() {
            true => Call { id: format!("call{number:05}"), ..call },
            false => call,
        };
        named.enumerate().map(with_id).collect()
    }
}
