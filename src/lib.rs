//! A validating admission webhook that keeps a singleton operator to one installation.
//!
//! The product is the command line. Data flows one way: request, facts, verdict, mode, answer.

mod admission;
mod cli;
mod client;
mod clock;
mod diagnose;
mod engine;
mod finding;
mod fleet;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod manifest;
mod object;
mod policy;
mod reconcile;
mod reconcilers;
mod registration;
mod server;
mod sync;
mod tasks;
mod telemetry;
mod text;
mod tls;

pub use cli::run;
