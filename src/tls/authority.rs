//! The guard's own CA and serving certificate: issuing them, and knowing when to.
//!
//! Each CA signs one certificate and its key is then dropped, so there is none to steal.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use k8s_openapi::ByteString;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    KeyUsagePurpose,
};
use rustls::{
    RootCertStore,
    client::{WebPkiServerVerifier, danger::ServerCertVerifier},
    pki_types::{ServerName, UnixTime},
};
use serde_json::{Value, json};

use super::{
    Pair,
    pem::{self, Certificate},
};
use crate::object::Secret;

/// For API servers whose clock is behind.
const BACKDATED_SECONDS: i64 = 300;
/// How long earlier CAs stay in the bundle. Replicas move on within seconds; this is for one that is cut off.
const OVERLAP_SECONDS: i64 = 3600;

/// The new one, the one in use, and two for replicas that are behind.
pub const MOST_AUTHORITIES: usize = 4;

/// What the Secret holds. Times are seconds since the Unix epoch.
pub struct Identity {
    /// The pair's own CA first, then earlier ones.
    pub authorities: Vec<Certificate>,
    pub pair: Pair,
    pub key_pem: Vec<u8>,
}

impl Identity {
    /// Keeps the first few of the `earlier` CAs that are still valid, so that the old pair works until it is replaced.
    pub fn issue(
        names: &BTreeSet<String>,
        lifetime: Duration,
        earlier: Vec<Certificate>,
        now: i64,
    ) -> Result<Self> {
        let epoch = rcgen::date_time_ymd(1970, 1, 1);
        let params = |names: Vec<String>, common_name: String| {
            let mut params = CertificateParams::new(names)?;
            params.distinguished_name.push(DnType::CommonName, common_name);
            params.not_before = epoch + Duration::from_secs((now - BACKDATED_SECONDS).unsigned_abs());
            params.not_after = epoch + Duration::from_secs(now.unsigned_abs()) + lifetime;
            anyhow::Ok(params)
        };
        let mut authority = params(Vec::new(), format!("node-readiness-guard CA {now}"))?;
        authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        authority.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;

        let mut serving = params(names.iter().cloned().collect(), "node-readiness-guard".to_owned())?;
        serving.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        serving.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        let certificate = serving.signed_by(&key, &authority)?;

        let mut authorities = vec![authority.der().clone()];
        for old in earlier {
            if authorities.len() < MOST_AUTHORITIES
                && !authorities.contains(&old)
                && pem::validity(&old).is_ok_and(|validity| validity.not_after > now)
            {
                authorities.push(old);
            }
        }
        let key_pem = key.serialize_pem().into_bytes();
        Ok(Self { authorities, pair: Pair::new(vec![certificate.der().clone()], &key_pem)?, key_pem })
    }

    /// The stored format is `ca.crt`, `tls.crt` and `tls.key`, all PEM. A damaged Secret gives `None`.
    pub fn stored_in(secret: &Secret) -> Option<Self> {
        let field = |key| Some(&secret.data.get(key)?.0);
        let key_pem = field("tls.key")?.clone();
        let pair = Pair::new(pem::certificates(field("tls.crt")?).ok()?, &key_pem).ok()?;
        Some(Self { authorities: pem::certificates(field("ca.crt")?).ok()?, pair, key_pem })
    }

    pub fn secret_patch(&self) -> Value {
        json!({"data": {
            "ca.crt": pem::encode(&self.authorities),
            "tls.crt": pem::encode(self.pair.chain()),
            "tls.key": ByteString(self.key_pem.clone()),
        }})
    }

    /// Storing one that does not verify would only lead to the next, without end.
    pub fn verified_for(self, names: &BTreeSet<String>, now: i64) -> Result<Self> {
        for name in names {
            ensure!(
                is_trusted(&self.pair, &self.authorities, name, now),
                "no certificate can be valid for {name:?}"
            );
        }
        Ok(self)
    }

    fn issued(&self) -> i64 {
        self.pair.validity.not_before + BACKDATED_SECONDS
    }

    /// With a third of its lifetime left.
    pub fn renewal_due(&self) -> i64 {
        let expiry = self.pair.validity.not_after;
        expiry - (expiry - self.issued()) / 3
    }

    pub fn is_good_for(&self, names: &BTreeSet<String>, now: i64) -> bool {
        self.pair.validity.covers(now)
            && now < self.renewal_due()
            && names.iter().all(|name| is_trusted(&self.pair, &self.authorities, name, now))
    }

    pub fn has_spare_authorities(&self, now: i64) -> bool {
        self.authorities.len() > 1 && now > self.issued() + OVERLAP_SECONDS
    }
}

/// Whether an API server with this bundle would accept the pair under this name.
pub fn is_trusted(pair: &Pair, authorities: &[Certificate], name: &str, now: i64) -> bool {
    let verify = || {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(authorities.iter().cloned());
        let verifier =
            WebPkiServerVerifier::builder_with_provider(Arc::new(roots), Arc::new(super::provider()));
        let (leaf, intermediates) = pair.chain().split_first()?;
        let now = UnixTime::since_unix_epoch(Duration::from_secs(now.unsigned_abs()));
        verifier
            .build()
            .ok()?
            .verify_server_cert(leaf, intermediates, &ServerName::try_from(name).ok()?, &[], now)
            .ok()
    };
    verify().is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: i64 = 1_800_000_000;
    const DAY: i64 = 86_400;

    fn names(list: &[&str]) -> BTreeSet<String> {
        list.iter().map(ToString::to_string).collect()
    }

    fn issue(earlier: &[Certificate], now: i64) -> Identity {
        Identity::issue(
            &names(&["guard.ns.svc", "::1"]),
            Duration::from_hours(24 * 90),
            earlier.to_vec(),
            now,
        )
        .unwrap()
    }

    #[test]
    fn it_is_replaced_after_two_thirds_or_when_it_does_not_fit() {
        let (mut identity, own) = (issue(&[], START), names(&["::1"]));
        assert_eq!(pem::names(&identity.pair.chain()[0]), names(&["guard.ns.svc", "::1"]));
        assert!(identity.is_good_for(&own, START + 59 * DAY));
        assert!(!identity.is_good_for(&own, START + 60 * DAY));
        assert!(!identity.is_good_for(&names(&["::1", "other.ns.svc"]), START));
        identity.authorities = issue(&[], START).authorities;
        assert!(!identity.is_good_for(&own, START));
    }

    #[test]
    fn the_old_pair_stays_trusted_through_the_overlap() {
        let (old, now) = (issue(&[], START), START + 60 * DAY);
        let new = issue(&old.authorities, now);
        assert!(is_trusted(&old.pair, &new.authorities, "::1", now));
        assert!(!is_trusted(&old.pair, &new.authorities[..1], "::1", now));
        assert!(!new.has_spare_authorities(now + OVERLAP_SECONDS) && new.has_spare_authorities(now + DAY));
        assert_eq!(issue(&new.authorities, START + 91 * DAY).authorities[1..], new.authorities[..1]);
    }
}
