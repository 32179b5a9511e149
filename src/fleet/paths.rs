//! The tenants' paths, `/validate/SUBJECT/TOKEN`. The *subject* names the tenant, and the token is its signature.
//!
//! A tenant can read its own path, but cannot work out another's.

use aws_lc_rs::hmac;

use crate::text::fingerprint;

pub type PathKey = [u8; 32];

/// The key that the replicas share, and the one before it, which registrations may still use.
#[derive(Clone, Copy, Default)]
pub struct PathKeys {
    pub present: Option<PathKey>,
    pub previous: Option<PathKey>,
}

/// The subject of any cluster but the first under a Secret's name. The first one's is just `NAMESPACE/NAME`.
pub fn subject_of_later_cluster(tenant: &str, cluster: &str) -> String {
    format!("{tenant}/{}", &fingerprint(cluster.as_bytes())[..12])
}

pub fn tenant_of(subject: &str) -> &str {
    subject.match_indices('/').nth(1).map_or(subject, |(end, _)| &subject[..end])
}

fn token(key: &PathKey, subject: &str) -> String {
    hex::encode(&hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), subject.as_bytes()).as_ref()[..16])
}

impl PathKeys {
    pub fn is_loaded(&self) -> bool {
        self.present.is_some()
    }

    pub fn path(&self, subject: &str) -> Option<String> {
        Some(format!("{subject}/{}", token(&self.present?, subject)))
    }

    /// The path's subject, if its token is valid.
    pub fn subject<'a>(&self, path: &'a str) -> Option<&'a str> {
        let (subject, given) = path.rsplit_once('/')?;
        let is_true = |key: &PathKey| crate::tls::is_same_secret(&token(key, subject), given);
        self.present.iter().chain(&self.previous).any(is_true).then_some(subject)
    }
}
