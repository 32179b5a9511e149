//! The state that the guard's replicas share for one cluster. It is stored as JSON in the annotations of one Lease
//! for each profile.

use std::{sync::Arc, time::Duration};

use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{Host, live_reads::LiveReads};
use crate::{
    config::Profile,
    k8s::{
        client::{Api, ApiError, RateLimiter},
        object::{Kind, Meta, ObjectRef},
    },
    runtime::CompareAndSwap,
};

/// The shortest gap between two calls to the management cluster for one tenant's reviews.
const SPACING: Duration = Duration::from_secs(2);
const BURST: u32 = 8;

pub struct SharedState {
    reviews: Option<RateLimiter>,
    api: Api,
    namespace: String,
    prefix: String,
    leases: LiveReads,
}

impl SharedState {
    pub fn new(host: &Host) -> Self {
        let api = host.api.clone();
        let namespace = host.namespace.clone();
        let prefix = host.state_prefix.clone();
        let reviews = host.is_fleet_tenant.then(|| RateLimiter::with_burst(SPACING * BURST));
        Self { reviews, leases: LiveReads::new(api.clone()), api, namespace, prefix }
    }

    pub fn try_book_call_for_review(&self) -> bool {
        self.reviews.as_ref().is_none_or(|rate_limiter| rate_limiter.book(SPACING, Duration::ZERO).is_zero())
    }

    pub fn lease(&self, profile: &Profile) -> ObjectRef {
        let name = format!("{}{}", self.prefix, profile.name);
        ObjectRef { kind: Kind::Lease, namespace: self.namespace.clone(), name }
    }

    pub fn swap(&self, profile: &Profile, dry_run: bool, deadline: Instant) -> CompareAndSwap {
        CompareAndSwap::new(self.api.with_dry_run(dry_run), self.lease(profile), deadline)
    }

    /// Reads the Lease, sharing the call with concurrent requests. A missing Lease reads as one with no
    /// annotations.
    pub async fn read(&self, swap: &mut CompareAndSwap) -> Result<Arc<Meta>, ApiError> {
        let lease = swap.object.clone();
        Ok(swap.read_with(Box::pin(self.leases.metadata(&lease))).await?.unwrap_or_default())
    }
}

/// Parses one annotation. A damaged value counts as absent, so that it cannot block every install for good.
pub fn part<T: DeserializeOwned>(lease: &Meta, annotation: &str) -> Option<T> {
    serde_json::from_str(lease.annotation(annotation)?).ok()
}

/// Builds the merge patch that sets these annotations.
pub fn setting<'a>(parts: impl IntoIterator<Item = (&'a str, Value)>) -> Value {
    let annotations: Value =
        parts.into_iter().map(|(annotation, part)| (annotation, part.to_string())).collect();
    json!({"metadata": {"annotations": annotations}})
}
