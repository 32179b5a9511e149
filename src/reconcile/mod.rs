//! What all background work has in common: when it runs, how it retries, who may write, and how it reports.

mod condition;
mod election;

pub use self::{
    condition::{Condition, Conditions, Duty, Failure, FailureReason},
    election::{Election, RETRY},
};
