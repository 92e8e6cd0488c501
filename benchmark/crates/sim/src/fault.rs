//! Scripted faults, for trying how a client counts failures.

use std::num::NonZeroU64;
use std::str::FromStr;

use brixbench_model::text;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// Refuses the request with this status.
    Status(u16),
    /// Finishes properly without a token.
    Empty,
    Midway(Break),
    /// Answers a probe with nonsense while other requests are in flight, as a broken KV transfer does.
    Garble,
    /// Answers with the code word of the last probe before it.
    Swap,
    /// Answers with free text where a JSON schema was asked for.
    IgnoreSchema,
    /// Counts the request as running for good, if its client hangs up.
    Leak,
}

/// What happens to a reply after half of its tokens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Break {
    Error,
    Cut,
    Stall,
    Malformed,
}

const NAMED: [(&str, Fault); 9] = [
    ("error", Fault::Midway(Break::Error)),
    ("cut", Fault::Midway(Break::Cut)),
    ("stall", Fault::Midway(Break::Stall)),
    ("malformed", Fault::Midway(Break::Malformed)),
    ("empty", Fault::Empty),
    ("garble", Fault::Garble),
    ("swap", Fault::Swap),
    ("ignore-schema", Fault::IgnoreSchema),
    ("leak", Fault::Leak),
];

#[derive(Clone, Copy, Debug)]
pub struct FaultRule {
    fault: Fault,
    every: NonZeroU64,
}

/// The fault of the `serial`th completion, counted from 1.
pub fn due(rules: &[FaultRule], serial: u64) -> Option<Fault> {
    rules.iter().find(|rule| serial % rule.every == 0).map(|rule| rule.fault)
}

impl FromStr for FaultRule {
    type Err = String;

    fn from_str(rule: &str) -> Result<Self, String> {
        let (kind, every) = rule.split_once(':').unwrap_or((rule, "1"));
        let every = every.parse().map_err(|_| format!("`{every}` is not a count of requests; try `{kind}:10`"))?;
        let fault = match (kind.parse(), NAMED.iter().find(|(name, _)| *name == kind)) {
            (Ok(status @ 400..=599), _) => Fault::Status(status),
            (Ok(status), _) => return Err(format!("{status} is not an error status (400 to 599)")),
            (_, Some((_, fault))) => *fault,
            _ => return Err(format!("unknown fault `{kind}`{}", text::suggestion(kind, &NAMED.map(|(name, _)| name)))),
        };
        Ok(Self { fault, every })
    }
}
