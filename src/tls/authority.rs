//! The guard's own CA and serving certificate: issuing them, and knowing when to.
//!
//! The CA lasts ten years and is kept with its key. So a renewal changes no `caBundle`, and a cluster that the
//! guard cannot write to goes on trusting it.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use k8s_openapi::ByteString;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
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
    pem::{self, Certificate, Validity},
};
use crate::k8s::object::Secret;

const AUTHORITY_LIFETIME: Duration = Duration::from_hours(10 * 366 * 24);
/// A certificate is valid from this long before it was issued, for API servers whose clock is behind.
const BACKDATED_SECONDS: i64 = 300;
/// How long earlier CAs stay in the bundle. Replicas switch within seconds, unless one is cut off.
const OVERLAP_SECONDS: i64 = 3600;

/// The bundle's size: the new CA, the one in use, and two more for replicas that are behind.
pub const MOST_AUTHORITIES: usize = 4;

/// What the Secret holds. Times are seconds since the Unix epoch.
pub struct StoredCertificate {
    /// The pair's own CA first, then earlier ones.
    pub authorities: Vec<Certificate>,
    /// The first CA's key. A Secret of 0.3.0 has none, and after a rollback to that release it may be another CA's.
    pub authority_key_pem: Option<Vec<u8>>,
    pub pair: Pair,
    pub key_pem: Vec<u8>,
}

fn params(
    names: Vec<String>,
    common_name: String,
    lifetime: Duration,
    now: i64,
) -> Result<CertificateParams> {
    let epoch = rcgen::date_time_ymd(1970, 1, 1);
    let mut params = CertificateParams::new(names)?;
    params.distinguished_name.push(DnType::CommonName, common_name);
    params.not_before = epoch + Duration::from_secs((now - BACKDATED_SECONDS).unsigned_abs());
    params.not_after = epoch + Duration::from_secs(now.unsigned_abs()) + lifetime;
    Ok(params)
}

impl StoredCertificate {
    /// Makes a new CA and a pair under it.
    ///
    /// It keeps the first few of the `earlier` CAs that are still valid, so that the old pair works until it is replaced.
    pub fn issue(
        names: &BTreeSet<String>,
        lifetime: Duration,
        earlier: Vec<Certificate>,
        now: i64,
    ) -> Result<Self> {
        let mut authority =
            params(Vec::new(), format!("node-readiness-guard CA {now}"), AUTHORITY_LIFETIME, now)?;
        authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        authority.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let key = KeyPair::generate()?;

        let mut authorities = vec![authority.self_signed(&key)?.der().clone()];
        for old in earlier {
            if authorities.len() < MOST_AUTHORITIES
                && !authorities.contains(&old)
                && pem::validity(&old).is_ok_and(|validity| validity.not_after > now)
            {
                authorities.push(old);
            }
        }
        Self::signed_by(authorities, key.serialize_pem().into_bytes(), names, lifetime, now)
    }

    /// Makes a new pair under the same CA. It fails unless the CA's key is there, and the CA outlasts the pair.
    pub fn renew(&self, names: &BTreeSet<String>, lifetime: Duration, now: i64) -> Result<Self> {
        let key = self.authority_key_pem.clone().context("the CA's key was not kept")?;
        let renewed = Self::signed_by(self.authorities.clone(), key, names, lifetime, now)?;
        let authority = pem::validity(&self.authorities[0])?;
        ensure!(
            authority.covers(now) && authority.covers(renewed.pair.validity.not_after),
            "the CA runs out"
        );
        ensure!(pem::has_issued(&self.authorities[0], renewed.pair.chain()), "the key is another CA's");
        renewed.verified_for(names, now)
    }

    fn signed_by(
        authorities: Vec<Certificate>,
        authority_key_pem: Vec<u8>,
        names: &BTreeSet<String>,
        lifetime: Duration,
        now: i64,
    ) -> Result<Self> {
        let issuer = Issuer::from_ca_cert_der(
            &authorities[0],
            KeyPair::from_pem(str::from_utf8(&authority_key_pem)?)?,
        )?;
        let mut serving =
            params(names.iter().cloned().collect(), "node-readiness-guard".to_owned(), lifetime, now)?;
        serving.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        serving.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        let key_pem = key.serialize_pem().into_bytes();
        let pair = Pair::new(vec![serving.signed_by(&key, &issuer)?.der().clone()], &key_pem)?;
        Ok(Self { authorities, authority_key_pem: Some(authority_key_pem), pair, key_pem })
    }

    /// The stored format is `ca.crt`, `ca.key`, `tls.crt` and `tls.key`, all PEM. A damaged Secret gives `None`.
    pub fn stored_in(secret: &Secret) -> Option<Self> {
        let field = |key| Some(&secret.data.get(key)?.0);
        let key_pem = field("tls.key")?.clone();
        let pair = Pair::new(pem::certificates(field("tls.crt")?).ok()?, &key_pem).ok()?;
        let authorities = pem::certificates(field("ca.crt")?).ok()?;
        Some(Self { authorities, authority_key_pem: field("ca.key").cloned(), pair, key_pem })
    }

    pub fn secret_patch(&self) -> Value {
        json!({"data": {
            "ca.crt": pem::encode(&self.authorities),
            "ca.key": self.authority_key_pem.clone().map(ByteString),
            "tls.crt": pem::encode(self.pair.chain()),
            "tls.key": ByteString(self.key_pem.clone()),
        }})
    }

    /// Fails unless the pair is valid for all these names. A stored one that is not would be replaced again and
    /// again.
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

    /// When to renew: once a third of the lifetime is left.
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
        let is_past_overlap =
            |newest: Validity| now > newest.not_before + BACKDATED_SECONDS + OVERLAP_SECONDS;
        self.authorities.len() > 1 && pem::validity(&self.authorities[0]).is_ok_and(is_past_overlap)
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

    fn issue(earlier: &[Certificate], now: i64) -> StoredCertificate {
        StoredCertificate::issue(
            &names(&["guard.ns.svc", "::1"]),
            Duration::from_hours(24 * 90),
            earlier.to_vec(),
            now,
        )
        .unwrap()
    }

    #[test]
    fn it_is_replaced_after_two_thirds_or_when_it_does_not_fit() {
        let mut identity = issue(&[], START);
        let own = names(&["::1"]);
        assert_eq!(pem::names(&identity.pair.chain()[0]), names(&["guard.ns.svc", "::1"]));
        assert!(identity.is_good_for(&own, START + 59 * DAY));
        assert!(!identity.is_good_for(&own, START + 60 * DAY));
        assert!(!identity.is_good_for(&names(&["::1", "other.ns.svc"]), START));
        identity.authorities = issue(&[], START).authorities;
        assert!(!identity.is_good_for(&own, START));
    }

    #[test]
    fn the_old_pair_stays_trusted_through_the_overlap() {
        let old = issue(&[], START);
        let now = START + 60 * DAY;
        let new = issue(&old.authorities, now);
        assert!(is_trusted(&old.pair, &new.authorities, "::1", now));
        assert!(!is_trusted(&old.pair, &new.authorities[..1], "::1", now));
        assert!(!new.has_spare_authorities(now + OVERLAP_SECONDS) && new.has_spare_authorities(now + DAY));
        assert_eq!(issue(&new.authorities, START + 3661 * DAY).authorities[1..], new.authorities[..1]);
    }

    #[test]
    fn it_renews_under_the_same_ca_for_as_long_as_that_lasts_and_its_key_is_there() {
        let mut old = issue(&[], START);
        let own = names(&["::1"]);
        let year = Duration::from_hours(24 * 365);
        let renewed = old.renew(&own, year, START + 3000 * DAY).unwrap();
        assert!(renewed.authorities == old.authorities && renewed.is_good_for(&own, START + 3100 * DAY));
        let cause = |old: &StoredCertificate, day: i64| {
            old.renew(&own, year, START + day * DAY).err().unwrap().to_string()
        };
        assert_eq!(cause(&old, 3400), "the CA runs out");
        old.authority_key_pem = issue(&[], START).authority_key_pem;
        assert_eq!(cause(&old, 60), "the key is another CA's");
        old.authority_key_pem = None;
        assert_eq!(cause(&old, 60), "the CA's key was not kept");
    }
}
