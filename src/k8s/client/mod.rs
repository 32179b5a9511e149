//! The client for one API server.
//!
//! [`Api`] makes single calls, `list` streams lists, and `watch` keeps a list up to date. `credentials` builds an
//! [`Api`] from the guard's own kubeconfig, and `tenant` from one in a tenant's Secret.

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
