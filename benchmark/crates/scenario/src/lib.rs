//! Scenario YAML and settings in, a validated plan out.
//!
//! Internal to brixbench: this API may change in any release.
