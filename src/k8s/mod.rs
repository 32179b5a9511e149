//! Kubernetes itself.

pub mod client;
pub mod object;
