//! A validating admission webhook that keeps a singleton operator to one installation.
//!
//! The product is the command line, and the library exports only [`run`]. A review flows one way: `server` reads
//! it, `webhook` parses it, `cluster` gathers the facts, `rules` decide, and `webhook` writes the answer.
//! `docs/architecture.md` follows that path file by file.

#![forbid(unsafe_code)]

mod cli;
mod cluster;
mod config;
mod fleet;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod k8s;
mod rules;
mod runtime;
mod server;
mod sync;
mod telemetry;
#[cfg(test)]
mod testing;
mod text;
mod tls;
mod webhook;

pub use cli::run;
