//! The names of flags, which are without their dashes.

/// Flags of `vllm bench serve` 0.35 that the native client refuses, and `kind: vllm-bench` passes on.
pub const VLLM_ONLY_FLAGS: &[&str] = &[
    "asr-max-audio-len-sec",
    "asr-min-audio-len-sec",
    "bfcl-categories",
    "blazedit-max-distance",
    "blazedit-min-distance",
    "custom-ensure-client-side-data",
    "enable-multimodal-chat",
    "hf-name",
    "hf-output-len",
    "hf-split",
    "hf-subset",
    "no-reranker",
    "no-stream",
    "plot-dataset-stats",
    "plot-timeline",
    "probe-request-rate",
    "profile",
    "random-mm-video-encode-fps",
    "skip-tokenizer-init",
    "spec-bench-category",
    "spec-bench-output-len",
    "speed-bench-category",
    "speed-bench-dataset-subset",
    "speed-bench-output-len",
    "timeline-itl-thresholds",
    "use-beam-search",
];

/// `classes.NAME.REST` names a metric or a flag of one class. Any other key is the whole load's.
pub fn split_class(key: &str) -> (Option<&str>, &str) {
    match key.strip_prefix("classes.").and_then(|rest| rest.split_once('.')) {
        Some((class, rest)) => (Some(class), rest),
        None => (None, key),
    }
}
