//! The paths that name tenants. A tenant can read its own, so each ends in a token that says nothing of another's.

use aws_lc_rs::{constant_time, hmac};

pub type Key = [u8; 32];

/// The key that the replicas share, and the one before it, which registrations may still use.
#[derive(Clone, Copy, Default)]
pub struct Keys {
    pub present: Option<Key>,
    pub previous: Option<Key>,
}

fn token(key: &Key, tenant: &str) -> String {
    hex::encode(&hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), tenant.as_bytes()).as_ref()[..16])
}

impl Keys {
    pub fn is_loaded(&self) -> bool {
        self.present.is_some()
    }

    pub fn path(&self, tenant: &str) -> Option<String> {
        Some(format!("{tenant}/{}", token(&self.present?, tenant)))
    }

    /// The tenant that the path names, if its token is true.
    pub fn tenant<'a>(&self, path: &'a str) -> Option<&'a str> {
        let (tenant, given) = path.rsplit_once('/')?;
        let is_true = |key: &Key| {
            constant_time::verify_slices_are_equal(token(key, tenant).as_bytes(), given.as_bytes()).is_ok()
        };
        self.present.iter().chain(&self.previous).any(is_true).then_some(tenant)
    }
}
