//! The binary, as users run it, without real parts.

#[path = "../support/mod.rs"]
mod support;

mod answers;
mod as_typed;
mod assessment;
mod bisect;
mod bisect_checkouts;
mod bundled;
mod capacity;
mod compare_backends;
mod cost;
mod cross_checks;
mod descendants;
mod drills;
mod early;
mod energy;
mod explained;
mod fixture;
mod formats;
mod further_loads;
mod gates;
mod hangup;
mod help;
mod history;
mod judge;
mod kinds;
mod load;
mod load_defaults;
mod login;
mod mainline;
mod manual;
mod no_effect;
mod other_tools;
mod outputs;
mod processes;
mod reports;
mod reuse;
mod run;
mod secrets;
mod sharing;
mod sim;
mod stored;
mod traffic;
mod undisturbed;
mod users_data;
