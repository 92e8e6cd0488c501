//! A simulated inference engine and router.
//!
//! Internal to brixbench: this API may change in any release.
