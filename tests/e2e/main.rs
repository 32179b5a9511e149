//! The built binary against a real kube-apiserver, kubectl and Helm. Run these with `make test`.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "a test fails by panicking")]

#[path = "../harness/mod.rs"]
mod harness;

mod helm;
mod lease;
mod ownership;
mod protection;
mod registration;
mod server;
mod single;
mod visibility;
