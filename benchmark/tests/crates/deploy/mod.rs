mod change;
mod limits;
mod metrics;
mod probe;
mod readiness;
mod storm_service;
