//! A prompt as caches see it. One token is one whitespace-separated word.

/// As in vLLM, only whole blocks are cached.
pub const BLOCK_TOKENS: u32 = 16;

const FNV_OFFSET: u64 = 0xcbf2_9ce4_8422_2325;
const FNV_PRIME: u64 = 0x0100_0000_01b3;

#[derive(Clone, Debug, Default)]
pub struct Prompt {
    pub(crate) tokens: u32,
    /// Each hash covers its block and all before it, so equal hashes mean equal prefixes.
    pub(crate) blocks: Vec<u64>,
}

impl Prompt {
    /// Prompts with different salts share no blocks.
    pub(crate) fn from_tokens(tokens: impl IntoIterator<Item = u32>, salt: Option<&str>) -> Self {
        let mut prompt = Self::default();
        let mut chain = fnv1a(salt.unwrap_or_default());
        for token in tokens {
            chain = (chain.rotate_left(5) ^ u64::from(token)).wrapping_mul(FNV_PRIME);
            prompt.tokens += 1;
            if prompt.tokens % BLOCK_TOKENS == 0 {
                prompt.blocks.push(chain);
            }
        }
        prompt
    }
}

pub fn tokenize(text: &str) -> impl Iterator<Item = u32> {
    text.split_whitespace().map(|word| fnv1a(word) as u32 >> 1)
}

pub fn fnv1a(text: &str) -> u64 {
    text.bytes().fold(FNV_OFFSET, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(FNV_PRIME))
}
