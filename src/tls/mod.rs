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

/// A DNS name or an address, spelled as a certificate has to: clients drop a final dot before they compare.
pub fn host(text: &str) -> Option<String> {
    let name = text.strip_suffix('.').unwrap_or(text);
    (!name.ends_with('.') && rustls::pki_types::ServerName::try_from(name).is_ok())
        .then(|| name.to_ascii_lowercase())
}

pub fn provider() -> CryptoProvider {
    aws_lc_rs::default_provider()
}
