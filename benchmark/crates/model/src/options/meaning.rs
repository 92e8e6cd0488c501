//! Delegates for callers that do not use [`Load`] yet.

use std::ops::RangeInclusive;

use super::LoadOptions;
use crate::{Arrivals, Class, Load, Note};

impl LoadOptions {
    pub fn loads(&self) -> Vec<(Option<&str>, Self)> {
        let names = self.classes.iter().map(|class| Some(class.name.as_str())).chain([None]);
        names.zip(Load::of(self).classes.into_iter().map(|class| class.options)).collect()
    }

    pub fn duration_s(&self) -> Option<f64> {
        Class::of(self).duration_s()
    }

    pub fn peak_rate(&self) -> f64 {
        Class::of(self).arrivals.peak_rate()
    }

    pub fn counts_sessions(&self) -> bool {
        Class::of(self).counts_sessions()
    }

    pub fn follows_trace_times(&self) -> bool {
        Class::of(self).arrivals == Arrivals::Recorded
    }

    pub fn is_paced(&self) -> bool {
        Class::of(self).arrivals != Arrivals::Unpaced
    }

    pub fn forces_output_len(&self) -> bool {
        Class::of(self).forces_output_len()
    }

    pub fn forced_output_lens(&self) -> Option<RangeInclusive<u32>> {
        Class::of(self).forced_output_lens()
    }

    pub fn typical_lengths(&self) -> (u32, u32) {
        Class::of(self).typical_lengths()
    }
}

impl From<Note> for String {
    fn from(note: Note) -> Self {
        note.to_string()
    }
}
