//! What all background work has in common.
//!
//! A [`Reconciler`] does one piece of work once. A [`Runner`] calls it again on a trigger, on request or after a
//! failure, and reports the outcome as a [`Condition`]. Before a write, its [`Context`] asks the [`Election`]
//! whether this replica may write, and slows down if someone keeps undoing that write. [`Tasks`] ties the runners'
//! lives together.

mod cached;
mod clock;
mod condition;
mod contest;
mod credentials;
mod election;
mod runner;
mod slots;
mod swap;
mod tasks;

pub use self::{
    cached::{Cached, Outline, Stored, StoredRegistration, Webhooks, cache},
    clock::Clock,
    condition::{Condition, Conditions, Duty, Failure, FailureReason},
    contest::{Content, Overwrite},
    credentials::CredentialsReconciler,
    election::Election,
    runner::{Action, Context, Halt, Outcome, Reconciler, Runner},
    slots::{SLOT_HELD_FOR, in_slot},
    swap::CompareAndSwap,
    tasks::Tasks,
};
