//! The load client: its parser on bytes, its schedule as arithmetic, and the whole of it against scripted servers.

mod agents;
mod datasets;
mod fuzz;
mod kinds;
mod logs;
pub mod mock;
mod network;
mod prompts;
mod recorded;
mod replay;
mod requests;
mod schedule;
mod specified_events;
mod streams;
mod support;
mod typed_streams;
mod wire;
