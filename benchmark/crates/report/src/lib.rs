//! Tables, figures, HTML and exports.
//!
//! Internal to brixbench: this API may change in any release.
