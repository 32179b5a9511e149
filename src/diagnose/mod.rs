//! What `check` and `status` find.

mod apply;
pub mod belongings;
pub mod dead_webhooks;
pub mod declaration;
pub mod enforcement;
pub mod finding;
pub mod labels;
mod prediction;
pub mod protection;
mod selectors;
pub mod stamping;
mod survey;

pub use finding::{Code, Finding};
pub use prediction::Prediction;
pub use selectors::{SelectingWorkload, crowded_service, overlaps, service_selector};
pub use survey::Survey;
