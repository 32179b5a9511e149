//! Which requests the API server sends to the guard. The only source of CEL.

mod conditions;
mod webhooks;

pub use webhooks::{DEFAULT_NAME, Endpoint, PATH, Registration, WEBHOOK_SUFFIX};
