//! The text of an answer probe, which the client writes and the simulator reads.

use std::ops::RangeInclusive;

/// Nine digits: every model can copy them, and a garbled one is hardly ever another probe's.
pub const CODE_WORDS: RangeInclusive<u32> = 100_000_000..=999_999_999;
/// It reads as a question to a chat model, and as a sentence to finish to a base model.
pub const QUESTION: &str = "\n\nWhat was the code word at the start? Give the number alone.\nThe code word is";
const OPENING: &str = "The code word is ";

/// What stands before the filler.
pub fn opening(word: u32) -> String {
    format!("{OPENING}{word}. Remember it, and skip the random words that follow.\n\n")
}

/// `None` unless the text is a probe.
pub fn asked_for(text: &str) -> Option<u32> {
    code_words(text.strip_suffix(QUESTION)?.strip_prefix(OPENING)?).next()
}

/// All that has the form of one.
pub fn code_words(text: &str) -> impl Iterator<Item = u32> {
    let numbers = text.split(|letter: char| !letter.is_ascii_digit()).filter_map(|digits| digits.parse().ok());
    numbers.filter(|number| CODE_WORDS.contains(number))
}
