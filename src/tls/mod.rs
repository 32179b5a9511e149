//! The serving certificate: where it comes from, and how it is replaced while the guard runs.

mod authority;
pub mod files;
pub mod managed;
mod pair;
pub mod pem;
mod serving;
mod store;

use rustls::crypto::{CryptoProvider, ring};

pub use pair::Pair;
pub use serving::Serving;

pub fn is_host(text: &str) -> bool {
    rustls::pki_types::ServerName::try_from(text).is_ok()
}

#[expect(
    deprecated,
    reason = "it lacks post-quantum key exchange, but kube and rcgen use ring, and one provider is enough"
)]
pub fn provider() -> CryptoProvider {
    ring::default_provider()
}
