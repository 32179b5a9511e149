//! What all background work has in common: when it runs, how it retries, who may write, and how it reports.

mod cached;
mod condition;
mod contest;
mod election;
mod runner;
mod swap;

pub use self::{
    cached::{Cached, Stored, cache},
    condition::{Condition, Conditions, Duty, Failure, FailureReason},
    contest::{Content, Overwrite},
    election::Election,
    runner::{Action, Context, Halt, Outcome, Reconciler, Runner},
    swap::CompareAndSwap,
};
