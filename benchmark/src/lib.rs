//! A benchmark suite for language-model serving on Kubernetes.
//!
//! Internal to brixbench: this API may change in any release.
