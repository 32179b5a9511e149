//! The log and the counters, which all clusters in a process share.

pub mod counters;
mod json_line;
pub mod logging;
