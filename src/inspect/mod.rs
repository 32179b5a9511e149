//! What `check` and `status` work out besides the rules. Pure, like them.

mod apply;
pub mod labels;
mod prediction;
mod selectors;

pub use prediction::Prediction;
pub use selectors::{Described, crowded_service, overlaps, service_selector};
