//! A leader-election Lease.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Deserializer};

use super::{Object, null_as_default};
use crate::text::{clipped, fingerprint};

/// A holder identity of up to this length is kept whole. That fits a Pod's name and a UUID.
const LONGEST_HOLDER: usize = 320;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Lease {
    pub name: String,
    pub namespace: String,
    pub created: Option<Timestamp>,
    pub spec: LeaseSpec,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LeaseSpec {
    #[serde(deserialize_with = "holder")]
    pub holder_identity: String,
    #[serde(deserialize_with = "null_as_default")]
    pub lease_duration_seconds: u32,
    #[serde(deserialize_with = "timestamp")]
    pub acquire_time: Option<Timestamp>,
    #[serde(deserialize_with = "timestamp")]
    pub renew_time: Option<Timestamp>,
}

/// Shortens a long holder identity, which may be a megabyte and is copied for each review. A hash keeps them
/// distinct.
fn holder<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    let holder: String = null_as_default(deserializer)?;
    Ok(if holder.len() > LONGEST_HOLDER {
        clipped(&holder).into_owned() + &fingerprint(holder.as_bytes())
    } else {
        holder
    })
}

/// Reads any time that Kubernetes accepts. jiff refuses some, such as 9999-12-31, and that must not break the
/// watch.
fn timestamp<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Timestamp>, D::Error> {
    Ok(Option::<String>::deserialize(deserializer)?.map(|text| text.parse().unwrap_or(Timestamp::MAX)))
}

impl Lease {
    pub fn is_held(&self) -> bool {
        !self.spec.holder_identity.is_empty()
    }

    pub fn duration(&self) -> Duration {
        Duration::from_secs(self.spec.lease_duration_seconds.into())
    }

    /// True if the Lease is held and has not run out, by its own renew time. Commands use this, as they cannot
    /// watch for renewals.
    pub fn looks_live(&self, now: Timestamp) -> bool {
        let duration = u64::from(self.spec.lease_duration_seconds);
        self.is_held()
            && self
                .spec
                .renew_time
                .is_some_and(|at| now.duration_since(at).as_secs().unsigned_abs() < duration)
    }

    /// True if it had run out before it was created, as one from a backup has. The API server's clock decides.
    pub fn was_created_expired(&self) -> bool {
        let duration = i64::from(self.spec.lease_duration_seconds);
        let times = self.created.zip(self.spec.renew_time);
        times.is_some_and(|(created, renewed)| created.duration_since(renewed).as_secs() > duration)
    }

    /// True if writing this Lease over `earlier` takes or renews it. A change of metadata alone does neither.
    pub fn renews(&self, earlier: Option<&Self>) -> bool {
        self.is_held() && earlier.is_none_or(|earlier| earlier.spec != self.spec)
    }
}

impl From<Object<LeaseSpec>> for Lease {
    fn from(object: Object<LeaseSpec>) -> Self {
        Self {
            name: object.metadata.name,
            namespace: object.metadata.namespace,
            created: object.metadata.creation_timestamp.and_then(|text| text.parse().ok()),
            spec: object.spec.unwrap_or_default(),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn huge_holders_are_kept_short_and_still_told_apart() {
        let [one, other] = ["a", "b"].map(|end| {
            let spec = json!({"holderIdentity": "x".repeat(1 << 20) + end});
            LeaseSpec::deserialize(spec).unwrap().holder_identity
        });
        assert!(one != other && one.len() <= LONGEST_HOLDER, "{one}");
    }
}
