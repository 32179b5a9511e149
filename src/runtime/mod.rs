//! What all background work has in common: when it runs, how it retries, who may write, and how it reports.

mod cached;
mod clock;
mod condition;
mod contest;
mod credentials;
mod election;
mod runner;
mod swap;
mod tasks;

pub use self::{
    cached::{Cached, Stored, StoredRegistration, cache},
    clock::Clock,
    condition::{Condition, Conditions, Duty, Failure, FailureReason},
    contest::{Content, Overwrite},
    credentials::CredentialsReconciler,
    election::Election,
    runner::{Action, Context, Halt, Outcome, Reconciler, Runner},
    swap::CompareAndSwap,
    tasks::Tasks,
};
