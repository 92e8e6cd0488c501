//! The images of a request, as an engine with a vision encoder sees them.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use crate::prompt::fnv1a;

/// One token covers a square with this side, as in Qwen's vision models.
const PATCH_PIXELS: usize = 28;
/// An image behind a link is not fetched, and counts as this many tokens.
const UNKNOWN_SIZE_TOKENS: usize = 256;
/// The size stands within this many characters of base64.
const HEAD_CHARS: usize = 1 << 17;

pub struct Image {
    /// Equal images have equal hashes.
    pub hash: u64,
    tokens: usize,
}

impl Image {
    pub fn of(part: &Value) -> Self {
        let places = [&part["image_url"]["url"], &part["image_url"], &part["source"]["data"], &part["source"]["url"]];
        let source = places.into_iter().find_map(Value::as_str).unwrap_or_default();
        let data = source.rsplit(',').next().unwrap_or_default().as_bytes();
        let size = BASE64_STANDARD
            .decode(&data[..data.len().min(HEAD_CHARS)])
            .ok()
            .and_then(|head| imagesize::blob_size(&head).ok());
        let patches = |pixels: usize| pixels.min(1 << 14).div_ceil(PATCH_PIXELS);
        Self {
            hash: fnv1a(source),
            tokens: size.map_or(UNKNOWN_SIZE_TOKENS, |size| patches(size.width) * patches(size.height)),
        }
    }

    pub fn tokens(&self) -> impl Iterator<Item = u32> + use<> {
        std::iter::repeat_n(self.hash as u32 >> 1, self.tokens)
    }
}
