//! The log, and the counters that all engines of a process share.

pub mod counters;
pub mod logging;
