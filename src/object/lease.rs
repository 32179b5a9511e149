//! A leader-election Lease.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Deserializer};

use super::{Object, null_as_default};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Lease {
    pub name: String,
    pub namespace: String,
    pub term: LeaseSpec,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LeaseSpec {
    #[serde(deserialize_with = "null_as_default")]
    pub holder_identity: String,
    #[serde(deserialize_with = "null_as_default")]
    pub lease_duration_seconds: u32,
    #[serde(deserialize_with = "timestamp")]
    pub acquire_time: Option<Timestamp>,
    #[serde(deserialize_with = "timestamp")]
    pub renew_time: Option<Timestamp>,
}

/// Kubernetes takes times, such as 9999-12-31, that jiff does not. One such Lease must not break the watch.
fn timestamp<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Timestamp>, D::Error> {
    Ok(Option::<String>::deserialize(deserializer)?.map(|text| text.parse().unwrap_or(Timestamp::MAX)))
}

impl Lease {
    pub fn is_held(&self) -> bool {
        !self.term.holder_identity.is_empty()
    }

    pub fn duration(&self) -> Duration {
        Duration::from_secs(self.term.lease_duration_seconds.into())
    }

    /// By the holder's own timestamp, for a command that looks once and cannot watch for renewals.
    pub fn looks_live(&self, now: Timestamp) -> bool {
        let duration = u64::from(self.term.lease_duration_seconds);
        self.is_held()
            && self
                .term
                .renew_time
                .is_some_and(|at| now.duration_since(at).as_secs().unsigned_abs() < duration)
    }

    /// Whether writing this over `earlier` takes or renews the Lease, and is no mere edit.
    pub fn renews(&self, earlier: Option<&Self>) -> bool {
        self.is_held() && earlier.is_none_or(|earlier| earlier.term != self.term)
    }
}

impl From<Object<LeaseSpec>> for Lease {
    fn from(object: Object<LeaseSpec>) -> Self {
        Self {
            name: object.metadata.name,
            namespace: object.metadata.namespace,
            term: object.spec.unwrap_or_default(),
        }
    }
}
