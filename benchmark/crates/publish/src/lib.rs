//! Runs in an S3-compatible store.
//!
//! Internal to brixbench: this API may change in any release.
