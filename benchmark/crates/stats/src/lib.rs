//! Summaries, timeslices and verdicts, with no network and no clock.
//!
//! Internal to brixbench: this API may change in any release.
