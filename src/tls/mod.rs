//! The serving certificate: where it comes from, and how it is replaced while the guard runs.

pub mod files;
mod pair;
pub mod pem;
mod serving;

use rustls::crypto::{CryptoProvider, ring};

pub use pair::Pair;
pub use serving::Serving;

#[expect(
    deprecated,
    reason = "it lacks post-quantum key exchange, but kube and rcgen use ring, and one provider is enough"
)]
pub fn provider() -> CryptoProvider {
    ring::default_provider()
}
