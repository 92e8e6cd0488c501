//! Checks of curves, agent sessions and classes.

use super::{Checked, InvalidOption, MAX_SECONDS, MAX_TOKENS, require, seconds};
use crate::options::{Dataset, LoadClass, LoadOptions};

const MAX_CLASSES: usize = 16;
const MAX_NAME_BYTES: usize = 40;
const MAX_AGENT_TURNS: u32 = 1000;

impl LoadClass {
    /// A name stands in metrics' names, headers and file names.
    pub fn check_name(name: &str) -> Checked {
        let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        let reason = format!("a class's name is 1 to {MAX_NAME_BYTES} letters, digits, `-` and `_`");
        require(is_plain && (1..=MAX_NAME_BYTES).contains(&name.len()), "class", reason)
    }
}

impl LoadOptions {
    pub(super) fn check_classes(&self) -> Checked {
        require(self.classes.len() <= MAX_CLASSES, "class", format!("there may be {MAX_CLASSES} at most"))?;
        for (position, (class, (_, options))) in self.classes.iter().zip(self.loads()).enumerate() {
            let name = &class.name;
            LoadClass::check_name(name)?;
            let is_new = self.classes[..position].iter().all(|earlier| earlier.name != *name);
            require(is_new, "class", format!("`{name}` is given twice"))?;
            require(options.classes.is_empty(), "class", format!("`{name}` cannot have classes of its own"))?;
            let in_class =
                |invalid: InvalidOption| InvalidOption { flag: "class", reason: format!("`{name}`: {invalid}") };
            options.validate().map_err(in_class)?;
        }
        Ok(())
    }

    pub(super) fn check_rate_schedule(&self) -> Checked {
        const FLAG: &str = "rate-schedule";
        let points = &self.rate_schedule;
        if points.is_empty() {
            return Ok(());
        }
        let is_alone = self.request_rate.0.is_infinite() && self.ramp_up_strategy.is_none();
        require(is_alone, FLAG, "cannot be combined with --request-rate or --ramp-up-strategy")?;
        require(points.is_sorted_by_key(|point| point.seconds), FLAG, "its times must not go back")?;
        require(self.peak_rate() > 0.0, FLAG, "every rate is 0")
    }

    pub(super) fn check_sessions(&self) -> Checked {
        let (defaults, is_agents) = (Self::default(), self.dataset_name == Dataset::AgentTrace);
        let scales = self.time_scale == 1.0 || is_agents || self.dataset_name == Dataset::Requests;
        require(scales, "time-scale", "needs --dataset-name requests or agent_trace")?;
        require((0.0..=1e6).contains(&self.time_scale), "time-scale", "must be between 0 and 1000000")?;
        for (flag, set) in [
            ("max-idle-sec", self.max_idle_sec.is_some()),
            ("session-start", !self.session_start.is_empty()),
            ("parent-session-header", self.parent_session_header.is_some()),
        ] {
            require(!set || is_agents, flag, "needs --dataset-name agent_trace")?;
        }
        self.max_idle_sec.map_or(Ok(()), |idle| seconds("max-idle-sec", idle))?;
        if !self.session_start.is_empty() {
            let is_range = matches!(self.session_start[..], [low, high] if [0.0, low, high, 1.0].is_sorted());
            require(is_range, "session-start", "expected two shares from 0 to 1, such as 0.25,0.75")?;
            let has_slots = self.max_concurrency.is_some() && !self.is_paced();
            require(has_slots, "session-start", "needs --max-concurrency, and no rate")?;
        }
        if is_agents && self.dataset_path.is_some() {
            for (flag, set) in [("input-len", self.input_len.is_some()), ("output-len", self.output_len.is_some())] {
                require(!set, flag, "an agent trace has its own lengths")?;
            }
        }
        for (flag, set) in [
            ("agent-turns", self.agent_turns != defaults.agent_turns),
            ("agent-system-len", self.agent_system_len != defaults.agent_system_len),
            ("agent-growth-len", self.agent_growth_len != defaults.agent_growth_len),
            ("agent-think-ms", self.agent_think_ms != defaults.agent_think_ms),
            ("agent-children", self.agent_children != defaults.agent_children),
            ("agent-child-turns", self.agent_child_turns != defaults.agent_child_turns),
        ] {
            require(!set || self.generates_agents(), flag, "needs --dataset-name agent_trace, without --dataset-path")?;
        }
        if self.generates_agents() { self.resolved().check_generated() } else { Ok(()) }
    }

    fn check_generated(&self) -> Checked {
        for (flag, least, count) in [
            ("agent-turns", 1, self.agent_turns),
            ("agent-children", 0, self.agent_children),
            ("agent-child-turns", 1, self.agent_child_turns),
        ] {
            let reason = format!("must be between {least} and {MAX_AGENT_TURNS}");
            require((least..=MAX_AGENT_TURNS).contains(&count), flag, reason)?;
        }
        let think_fits = (0.0..=MAX_SECONDS).contains(&(self.agent_think_ms / 1e3));
        require(think_fits, "agent-think-ms", "must be between 0 and 30 days")?;
        // A length is at most twice its mean.
        let each = 2 * (u64::from(self.agent_growth_len) + u64::from(self.agent_output_len));
        let first = u64::from(self.agent_system_len) + 2 * u64::from(self.agent_input_len);
        let longest = first + each * u64::from(self.agent_turns.max(self.agent_child_turns));
        require(longest <= MAX_TOKENS.into(), "agent-turns", format!("a prompt could grow past {MAX_TOKENS} tokens"))?;
        let all = u64::from(self.turns()) * longest;
        require(all <= 1 << 33, "agent-children", "one session's prompts would add up to over 8 billion tokens")
    }
}
