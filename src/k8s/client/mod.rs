//! Calls to one API server.

mod api;
mod collection;
pub mod credentials;
mod error;
mod kubeconfig;
mod list;
mod rate_limiter;
pub mod tenant;
pub mod watch;

pub use api::{Api, CALL_DEADLINE, FIELD_MANAGER};
pub use collection::{Collection, ServedKind};
pub use error::{ApiError, Cause};
pub use rate_limiter::RateLimiter;
pub use watch::BACKOFF;
