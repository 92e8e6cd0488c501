//! Serving paths on Kubernetes and as local processes.
//!
//! Internal to brixbench: this API may change in any release.
