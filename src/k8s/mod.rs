//! Kubernetes' objects, and the client that reads and writes them.
//!
//! Nothing here knows about owners or rules. `object` is plain data, and `client` does the I/O.

pub mod client;
pub mod object;
