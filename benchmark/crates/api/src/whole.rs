//! Output that an event states in full. It usually repeats what deltas have brought, and is read only where none came.

use serde_json::Value;

use crate::chunk::{Choice, Delta, Function, Text, ToolCall, is_blank};

const ANSWERS: [&str; 4] = ["text", "content", "refusal", "transcript"];
const THOUGHTS: [&str; 3] = ["thinking", "reasoning", "reasoning_content"];
const ARGUMENTS: [&str; 4] = ["arguments", "input", "code", "command"];
/// These keys hold further output, as one object or as a list.
const NESTED: [&str; 8] = ["choices", "message", "tool_calls", "content", "content_block", "item", "part", "summary"];

#[derive(Default)]
struct Output {
    answer: String,
    thought: String,
    calls: Vec<ToolCall>,
}

/// Gives the output of any API's event as one delta. `item` is the position that the event names.
pub fn read(data: &[u8], item: Option<u64>) -> Choice<'static> {
    let (event, mut output) = (serde_json::from_slice::<Value>(data).unwrap_or_default(), Output::default());
    output.add(&event, item, false);
    // The rest of a response repeats its request.
    for (position, item) in (0..).zip(event["response"]["output"].as_array().into_iter().flatten()) {
        output.add(item, Some(position), false);
    }
    let text = |text: String| (!text.is_empty()).then(|| Text(text.into_bytes().into()));
    let Output { answer, thought, calls } = output;
    Choice::of_delta(Delta {
        content: text(answer),
        reasoning: text(thought),
        tool_calls: Some(calls),
        ..Delta::default()
    })
}

impl Output {
    fn add(&mut self, part: &Value, item: Option<u64>, is_thought: bool) {
        if let Some(parts) = part.as_array() {
            return parts.iter().for_each(|part| self.add(part, item, is_thought));
        }
        let is_thought = is_thought || part["type"].as_str().is_some_and(|kind| kind.contains("reasoning"));
        let first_text = |keys: &[&str]| keys.iter().find_map(|key| part[key].as_str().filter(|text| !text.is_empty()));
        self.thought.extend(first_text(&THOUGHTS));
        if is_thought { &mut self.thought } else { &mut self.answer }.extend(first_text(&ANSWERS));

        let function = part.get("function").unwrap_or(part);
        // A call of `/v1/messages` opens with an empty object, which its deltas replace.
        let is_stated = |value: &&Value| !is_blank(value) && value.as_object().is_none_or(|keys| !keys.is_empty());
        if let Some(arguments) = ARGUMENTS.iter().map(|key| &function[key]).find(is_stated) {
            self.calls.push(ToolCall {
                index: item.map(Value::from),
                id: part.get("call_id").or(part.get("id")).cloned(),
                function: Some(Function {
                    name: function["name"].as_str().map(Into::into),
                    arguments: Some(arguments.clone()),
                }),
            });
        }
        NESTED.iter().filter_map(|key| part.get(key)).for_each(|inner| self.add(inner, item, is_thought));
    }
}
