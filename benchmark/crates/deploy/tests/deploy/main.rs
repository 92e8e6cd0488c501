mod metrics;
mod readiness;
mod storm_service;
