//! The serving certificate, and the CAs by which API servers trust it.
//!
//! The pair comes from `files`, or the guard issues it in `self_managed`. Either source puts the pair into
//! [`ServedPair`] for new connections, and offers its CAs as [`Trust`]. Whoever writes the registration puts those
//! into `caBundle`.

pub mod authority;
pub mod bundle;
mod ca_bundle;
pub mod files;
mod pair;
pub mod pem;
pub mod self_managed;
mod serving;

use rustls::crypto::{CryptoProvider, aws_lc_rs};
use tokio::sync::watch;

pub use pair::Pair;
pub use serving::ServedPair;

/// What the registration's `caBundle` should hold.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Trust {
    /// Someone else, such as cert-manager, sets it.
    Injected,
    /// The guard's own CA, which has not been issued or read yet.
    Pending,
    Authorities(Vec<pem::Certificate>),
}

impl Trust {
    pub fn authorities(&self) -> &[pem::Certificate] {
        if let Self::Authorities(authorities) = self { authorities } else { &[] }
    }

    pub fn offer(channel: &watch::Sender<Self>, authorities: Vec<pem::Certificate>) {
        let offered = Self::Authorities(authorities);
        channel.send_if_modified(|present| std::mem::replace(present, offered.clone()) != offered);
    }
}

/// Normalises a DNS name or an IP address for a certificate. Clients drop a final dot before they compare.
pub fn host(text: &str) -> Option<String> {
    let name = text.strip_suffix('.').unwrap_or(text);
    (!name.ends_with('.') && rustls::pki_types::ServerName::try_from(name).is_ok())
        .then(|| name.to_ascii_lowercase())
}

/// Counts the registrations whose `caBundle` still lacks one of the offered CAs. Clones share the count.
#[derive(Clone, Default)]
pub struct Laggards(watch::Sender<()>);

/// A registration counts among the [`Laggards`] for as long as it holds this.
pub type Lagging = watch::Receiver<()>;

impl Laggards {
    pub fn join(&self) -> Lagging {
        self.0.subscribe()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_closed()
    }
}

pub fn provider() -> CryptoProvider {
    aws_lc_rs::default_provider()
}

/// 256 bits that nobody can guess.
#[expect(clippy::expect_used, reason = "AWS-LC aborts the process before it returns an error")]
pub fn random_key() -> [u8; 32] {
    let mut key = [0; 32];
    ::aws_lc_rs::rand::fill(&mut key).expect("the system has random numbers");
    key
}

/// Compares in constant time.
pub fn is_same_secret(one: &str, other: &str) -> bool {
    ::aws_lc_rs::constant_time::verify_slices_are_equal(one.as_bytes(), other.as_bytes()).is_ok()
}
