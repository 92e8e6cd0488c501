//! Tests that need real parts. `cargo xtask e2e` installs those and runs these.
