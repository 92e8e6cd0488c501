//! `records.arrow`: an Arrow IPC stream with one row per attempt.
