//! The log and the counters, which all clusters in a process share.

pub mod counters;
pub mod logging;
