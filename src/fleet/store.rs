//! Keeps each tenant's enrolment and status in the annotations of a Lease, in the guard's own namespace.

use super::{
    enrolment::{Enrolling, Enrolment, SwitchedOff},
    inspection::other_owner,
    registrant::FoundRegistration,
    tenant::StoredStatus,
};
use crate::{
    cluster::{Host, shared_state},
    config::Profile,
    k8s::{
        client::{Api, ApiError},
        object::{Kind, Meta, Object, ObjectRef},
    },
    runtime::CompareAndSwap,
    text::fingerprint,
    webhook::registration::Endpoint,
};
use anyhow::{Result, ensure};
use serde_json::{Value, json};
use std::{sync::Arc, time::Duration};
use tokio::time::Instant;

pub(super) const ANNOTATION: &str = "node-readiness-guard/enrolment";
/// Starts the name of every Lease that the guard keeps for a tenant.
pub const STATE_PREFIX: &str = "tenant-";
pub(super) const STATUS: &str = "node-readiness-guard/status";
/// The release that last had the tenant.
pub(super) const RELEASE: &str = "node-readiness-guard/release";
/// When the tenant left that release.
pub(super) const LEFT: &str = "node-readiness-guard/left";
pub(super) const LABEL: &str = "node-readiness-guard/state-of";

pub fn enrolment_in(lease: &Meta) -> Option<Enrolment> {
    shared_state::part(lease, ANNOTATION)
}

/// The name of the tenant, if this is a tenant's own Lease.
pub fn tenant_in(lease: &Meta) -> Option<String> {
    let by_status = || shared_state::part(lease, STATUS).map(|status: StoredStatus| status.name);
    let name = enrolment_in(lease).map(|enrolment| enrolment.tenant).or_else(by_status);
    name.filter(|name| lease.name == state_name(name))
}

/// The [`state_name`] of its subject, if this is the Lease in which an engine keeps a profile's state.
pub fn state_name_of_profile(lease: &Meta) -> Option<&str> {
    let (state_name, _profile) = lease.name.split_once('.')?;
    let hash = state_name.strip_prefix(STATE_PREFIX)?;
    (hash.len() == fingerprint(b"").len() && hex::decode(hash).is_ok()).then_some(state_name)
}

/// The prefix of the names of the Leases that the guard keeps for one subject.
pub fn state_name(subject: &str) -> String {
    format!("{STATE_PREFIX}{}", fingerprint(subject.as_bytes()))
}

fn lease(host: &Host, tenant: &str) -> ObjectRef {
    ObjectRef { kind: Kind::Lease, namespace: host.namespace.clone(), name: state_name(tenant) }
}

pub async fn read(host: &Host, tenant: &str) -> Result<Option<Enrolment>, ApiError> {
    Ok(host.api.metadata(&lease(host, tenant)).await?.as_ref().and_then(enrolment_in))
}

/// The deadline leaves time for a look at a large cluster between the read and the write.
fn swap(host: &Host, tenant: &str) -> CompareAndSwap {
    CompareAndSwap::new(host.api.clone(), lease(host, tenant), Instant::now() + Duration::from_mins(5))
        .creating_with_labels(json!({LABEL: "tenant"}))
}

/// Applies the merge patch that `change` makes for the tenant's Lease, unless that is `None`.
async fn update(host: &Host, tenant: &str, change: impl Fn(&Meta) -> Option<Value>) -> Result<(), ApiError> {
    let mut swap = swap(host, tenant);
    while let Some(patch) =
        change(&swap.read().await?.map(|lease: Object| lease.metadata).unwrap_or_default())
        && !swap.write(patch).await?
    {}
    Ok(())
}

/// Stores the tenant's enrolment, and returns it. The first replica to inspect the cluster decides whether it is
/// held.
pub async fn enrol(
    host: &Host,
    api: &Api,
    registered: &FoundRegistration,
    candidate: Enrolling<'_>,
    profiles: &[Arc<Profile>],
) -> Result<Enrolment> {
    let mut swap = swap(host, candidate.tenant);
    loop {
        let read = swap.read().await?.map(|lease: Object| lease.metadata);
        let stored: Option<Enrolment> = read.as_ref().and_then(|read| shared_state::part(read, ANNOTATION));
        let is_known =
            stored.as_ref().is_some_and(|it| it.cluster == candidate.cluster && it.switched_off.is_none());
        ensure!(
            is_known || !matches!(registered.endpoint, Some(Endpoint::Service { .. })),
            "it has a guard of its own; uninstall that first"
        );
        let (mut enrolment, must_look) = Enrolment::after(stored.as_ref(), candidate);
        if must_look && read.is_some() {
            enrolment.held = other_owner(api, profiles).await?;
        }
        let change = shared_state::setting([(ANNOTATION, json!(enrolment))]);
        if stored.as_ref() == Some(&enrolment) || swap.write(change).await? {
            return Ok(enrolment);
        }
    }
}

/// Marks the tenant as off, so that its cluster is inspected again if it comes back.
pub async fn switch_off(host: &Host, tenant: &str, progress: SwitchedOff) -> Result<(), ApiError> {
    let change = |lease: &Meta| {
        let mut stored = enrolment_in(lease)?;
        let is_news = ![Some(progress), Some(SwitchedOff::Unregistered)].contains(&stored.switched_off);
        stored.switched_off = Some(progress);
        is_news.then(|| shared_state::setting([(ANNOTATION, json!(stored))]))
    };
    update(host, tenant, change).await
}

/// Stores the tenant's status, and that `release` has the tenant.
pub async fn publish(host: &Host, release: &str, status: &StoredStatus) -> Result<(), ApiError> {
    let change = |lease: &Meta| {
        let stored = shared_state::part(lease, STATUS).filter(|stored: &StoredStatus| stored.is_like(status));
        let is_marked = lease.annotation(RELEASE) == Some(release) && lease.annotation(LEFT).is_none();
        let text = json!(stored.as_ref().unwrap_or(status)).to_string();
        (stored.is_none() || !is_marked)
            .then(|| json!({"metadata": {"annotations": {STATUS: text, RELEASE: release, LEFT: null}}}))
    };
    update(host, &status.name, change).await
}
