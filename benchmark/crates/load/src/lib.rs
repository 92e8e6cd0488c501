//! Prompts, the arrival schedule and the streaming client.
//!
//! Internal to brixbench: this API may change in any release.
