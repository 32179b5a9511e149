//! The serving certificate: where it comes from, and how it is replaced while the guard runs.

pub mod files;
mod pair;
pub mod pem;
mod serving;

pub use pair::Pair;
pub use serving::Serving;
