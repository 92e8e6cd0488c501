//! What can be declared about a load option.

use super::values::Dataset;

/// The first six say when an option is in the workload's shape, and so tells two loads apart. An option that has none
/// of them is in the shape whenever it is not at its default.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Property {
    /// It is never in the shape: it says where the load goes, how it is routed, or how it is reported.
    NotLoad,
    /// It is in the shape where the condition holds, unless it is at its default.
    IfChanged(When),
    /// It is in the shape where the condition holds, even at its default. On a new option this would change the hash
    /// of existing workloads.
    Stated(When),
    /// It is in the shape of a class whose value is not the whole load's.
    IfClassDiffers,
    /// The whole load's value is in the shape as the workload spells it.
    AsWritten,
    /// It is [`Self::AsWritten`] for `vllm bench serve`, and changes nothing that the native client sends.
    AsWrittenForVllm,
    /// It does not change the prompts, so it explains no difference in their lengths.
    SamePrompts,
    /// It says how much of a task is sent, and not what the task is.
    Volume,
    /// A result file in vLLM's layout shows it, under its field's name.
    InResult,
    /// `vllm bench serve` lacks it.
    NativeOnly,
    /// `vllm bench serve` lacks it, but the harness gives it its effect there too.
    Emulated,
    /// With `kind: vllm-bench` it is passed on as written, since that client takes more values for it.
    PassedOn,
    /// The harness decides what `vllm bench serve` gets for it.
    SetByHarness,
    /// All classes have the whole load's value, and none may set its own.
    Shared,
    /// A class that sets it does not inherit these flags.
    Replaces(&'static [&'static str]),
    /// Its value may hold a secret.
    Secret,
    /// It is refused unless the condition holds.
    Needs(When),
    /// It is a number of tokens, and at least this many.
    Tokens(u32),
    /// It is a number within these bounds.
    Between(f64, f64),
}

/// A condition on a class.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum When {
    Always,
    Datasets(&'static [Dataset]),
    /// Agent sessions are generated, and not read from a file.
    Generated,
    MultiTurn,
    /// A count ends the load, and not a duration.
    Counted,
    /// Arrival times are drawn at a rate.
    AtRate,
    /// Requests name LoRA adapters.
    Adapters,
    /// Requests ask for embeddings or scores.
    Pooling,
    /// Requests ask for tokens.
    Generating,
}
