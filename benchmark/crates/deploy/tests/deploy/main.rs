mod metrics;
mod readiness;
