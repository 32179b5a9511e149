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
pub(super) const LABEL: &str = "node-readiness-guard/state-of";

pub fn enrolment_in(lease: &Meta) -> Option<Enrolment> {
    shared_state::part(lease, ANNOTATION)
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

/// Sets the annotation to what `change` makes of the tenant's Lease, unless that is `None`.
async fn update(
    host: &Host,
    tenant: &str,
    annotation: &str,
    change: impl Fn(&Meta) -> Option<Value>,
) -> Result<(), ApiError> {
    let mut swap = swap(host, tenant);
    while let Some(part) = change(&swap.read().await?.map(|lease: Object| lease.metadata).unwrap_or_default())
        && !swap.write(shared_state::setting([(annotation, part)])).await?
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
        is_news.then(|| json!(stored))
    };
    update(host, tenant, ANNOTATION, change).await
}

pub async fn publish(host: &Host, status: &StoredStatus) -> Result<(), ApiError> {
    let change = |lease: &Meta| {
        let is_stored =
            shared_state::part(lease, STATUS).is_some_and(|stored: StoredStatus| stored.is_like(status));
        (!is_stored).then(|| json!(status))
    };
    update(host, &status.name, STATUS, change).await
}
