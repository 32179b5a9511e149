//! A validating admission webhook that keeps a singleton operator to one installation.
//!
//! The product is the command line. Data flows one way: request, facts, verdict, mode, answer.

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
