//! libyaml's events. `serde_yaml` runs on the same parser, and hides the lines.

use std::ffi::CStr;
use std::marker::PhantomData;
use std::mem::MaybeUninit;

use unsafe_libyaml as unsafe_yaml;

use super::{Error, Event, Next, is_plain};

pub fn as_kubectl_reads(text: &str) -> impl Iterator<Item = Next> {
    // The parser points into itself, so it lives in a box.
    let mut state = Box::new(MaybeUninit::uninit());
    // SAFETY: `state` has room for a parser, and `Parser` borrows `text` for as long as that reads it. Initialising
    // fails only where an allocation does, which aborts.
    unsafe {
        let _ = unsafe_yaml::yaml_parser_initialize(state.as_mut_ptr());
        unsafe_yaml::yaml_parser_set_input_string(state.as_mut_ptr(), text.as_ptr(), text.len() as u64);
    }
    Parser { state, has_ended: false, text: PhantomData }
}

struct Parser<'a> {
    state: Box<MaybeUninit<unsafe_yaml::yaml_parser_t>>,
    has_ended: bool,
    text: PhantomData<&'a str>,
}

impl Iterator for Parser<'_> {
    type Item = Next;

    fn next(&mut self) -> Option<Next> {
        while !self.has_ended {
            let mut raw = MaybeUninit::uninit();
            // SAFETY: the parser is initialised. A failure leaves a static text in `problem`; a success fills `raw`,
            // which is copied from and then freed once.
            unsafe {
                if unsafe_yaml::yaml_parser_parse(self.state.as_mut_ptr(), raw.as_mut_ptr()).fail {
                    self.has_ended = true;
                    let parser = self.state.assume_init_ref();
                    let problem = copy(parser.problem.cast()).unwrap_or_default();
                    return Some(Err(Error::syntax(parser.problem_mark.line as usize + 1, &problem)));
                }
                let raw = raw.assume_init_mut();
                self.has_ended = raw.type_ == unsafe_yaml::YAML_STREAM_END_EVENT;
                let (event, line) = (convert(raw), raw.start_mark.line as usize + 1);
                unsafe_yaml::yaml_event_delete(raw);
                if let Some(event) = event {
                    return Some(Ok((event, line)));
                }
            }
        }
        None
    }
}

impl Drop for Parser<'_> {
    fn drop(&mut self) {
        // SAFETY: the parser is initialised, and is not used again.
        unsafe { unsafe_yaml::yaml_parser_delete(self.state.as_mut_ptr()) }
    }
}

/// # Safety
///
/// The parser has filled `raw`, and it has not been freed.
unsafe fn convert(raw: &unsafe_yaml::yaml_event_t) -> Option<Event> {
    // SAFETY: `type_` says which member of the union is set, and the event owns what that points to.
    unsafe {
        Some(match raw.type_ {
            unsafe_yaml::YAML_ALIAS_EVENT => Event::Alias(copy(raw.data.alias.anchor)?),
            unsafe_yaml::YAML_SCALAR_EVENT => {
                let scalar = raw.data.scalar;
                let bytes = std::slice::from_raw_parts(scalar.value, scalar.length as usize);
                let tag = copy(scalar.tag);
                let tag = tag.as_deref().and_then(|tag| tag.strip_prefix("tag:yaml.org,2002:"));
                Event::Scalar {
                    text: String::from_utf8_lossy(bytes).into_owned(),
                    plain: is_plain(scalar.style == unsafe_yaml::YAML_PLAIN_SCALAR_STYLE, tag),
                    anchor: copy(scalar.anchor),
                }
            }
            unsafe_yaml::YAML_SEQUENCE_START_EVENT => Event::ListStart { anchor: copy(raw.data.sequence_start.anchor) },
            unsafe_yaml::YAML_MAPPING_START_EVENT => Event::MapStart { anchor: copy(raw.data.mapping_start.anchor) },
            unsafe_yaml::YAML_SEQUENCE_END_EVENT | unsafe_yaml::YAML_MAPPING_END_EVENT => Event::End,
            _ => return None,
        })
    }
}

/// # Safety
///
/// `text` is null, or a live string that ends in a zero.
unsafe fn copy(text: *const u8) -> Option<String> {
    // SAFETY: as the caller promises.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text.cast()) }.to_string_lossy().into_owned())
}
