//! The serving certificate: where it comes from, and how it is replaced while the guard runs.

mod authority;
pub mod files;
pub mod managed;
mod pair;
pub mod pem;
mod serving;
mod store;

use rustls::crypto::{CryptoProvider, aws_lc_rs};

pub use pair::Pair;
pub use serving::Serving;

pub fn is_host(text: &str) -> bool {
    rustls::pki_types::ServerName::try_from(text).is_ok()
}

pub fn provider() -> CryptoProvider {
    aws_lc_rs::default_provider()
}
