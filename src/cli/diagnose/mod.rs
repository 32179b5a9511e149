//! The findings of `check` and `status`.
//!
//! A [`Survey`] reads the cluster with the caller's rights, and notes what was forbidden. Each other module looks
//! for one kind of problem, and returns [`Finding`]s.

pub mod accounts;
pub mod apply;
pub mod belongings;
pub mod dead_webhooks;
pub mod declaration;
pub mod enforcement;
pub mod fence;
pub mod labels;
pub mod observation;
mod outage;
mod prediction;
pub mod protection;
pub mod releases;
pub mod rules;
mod selectors;
pub mod stamping;
pub mod stranded;
pub mod strays;
mod survey;

pub use crate::rules::finding::{Code, Finding};
pub use prediction::Prediction;
pub use selectors::{PodLabelIndex, SelectingWorkload, service_selector};
pub use survey::Survey;
