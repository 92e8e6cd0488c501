//! The commands that also run inside a pod: the load client, its agent and the simulator.
//!
//! Internal to brixbench: this API may change in any release.
