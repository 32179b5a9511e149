//! Who judges a review: its tenant's engine, a standby engine, or nobody because the tenant has left.
//!
//! A review passes unjudged only on evidence that its cluster has left or is off. Where this replica cannot tell,
//! it answers that it cannot decide, and the registration's failure policy applies.

use std::{sync::Arc, time::Duration};

use tokio::time::timeout;

use super::{Fleet, SharedFleet, Tenant, enrolment::Enrolment, paths, store, tenant::Running};
use crate::{
    cluster::Engine,
    k8s::client::{Api, ApiError},
    sync::lock,
};

/// The least gap between two lookups in the management cluster that reviews cause, across all tenants.
pub const LOOKUP_SPACING: Duration = Duration::from_millis(50);
const LOOKUP_DEADLINE: Duration = Duration::from_secs(1);

/// Whom a review's path names.
pub enum Caller<'a> {
    /// A tenant, and the path's subject.
    Tenant(Arc<Tenant>, &'a str),
    /// The token is valid, but the Secret has gone or is off.
    Departed,
    /// The token is not valid.
    Unknown,
}

/// Why a review cannot be routed. The tenant's users see this, so it says nothing of the management cluster.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum CannotTell {
    #[error("the guard is still starting")]
    Starting,
    #[error("the guard cannot tell whether it is to guard this cluster")]
    WhetherGuarded,
}

impl Fleet {
    /// Finds whom a review is from. `path` is what follows `/validate/`.
    pub async fn caller<'a>(&self, path: &'a str) -> Result<Caller<'a>, CannotTell> {
        let fleet = &self.shared;
        let subject = fleet.keys.borrow().subject(path);
        if let Some((tenant, subject)) =
            subject.and_then(|subject| Some((fleet.tenant_at(subject)?, subject)))
        {
            return Ok(if tenant.is_off() { Caller::Departed } else { Caller::Tenant(tenant, subject) });
        }
        if self.not_ready_reason().is_some() {
            return Err(CannotTell::Starting);
        }
        let Some(name) = subject.map(paths::tenant_of) else { return Ok(Caller::Unknown) };
        // Ask the API server, as a broken watch would not have shown a new tenant's Secret either.
        if !lock(&fleet.departed).contains_key(name) {
            if fleet.look_up(fleet.selection.has_tenant(&fleet.host.api, name)).await? {
                return Err(CannotTell::WhetherGuarded);
            }
            if fleet.mark_departed(name).is_some() {
                tracing::warn!(
                    tenant = name,
                    detail = fleet.removal_by_hand(),
                    "a cluster that has left is still registered"
                );
            }
        }
        Ok(Caller::Departed)
    }

    /// The engine for a review whose path has this subject. `None` if that cluster has left or is off.
    pub async fn engine_for(
        &self,
        tenant: &Tenant,
        subject: &str,
    ) -> Result<Option<Arc<Engine>>, CannotTell> {
        if let Some(engine) = tenant.engine_of(subject).or_else(|| tenant.standby_of(subject)) {
            return Ok(Some(engine));
        }
        if tenant.is_off() || tenant.status.borrow().former_subjects.contains(subject) {
            return Ok(None);
        }
        let fleet = &self.shared;
        let enrolment = match fleet.known_enrolment(tenant).filter(|known| known.subject() == subject) {
            Some(known) => known,
            None => fleet
                .look_up(store::read(&fleet.host, &tenant.name))
                .await?
                .ok_or(CannotTell::WhetherGuarded)?,
        };
        if enrolment.subject() != subject {
            // The Secret now leads to another cluster.
            tenant.mark_former(subject);
            return Ok(None);
        }
        let secret = Arc::clone(&tenant.secret.borrow());
        let is_held = enrolment.is_held(secret.named_mode()).ok_or(CannotTell::WhetherGuarded)?;
        Ok(tenant.stand_by(&secret, subject, || Running {
            engine: fleet.start_engine(Api::disconnected(), subject, fleet.terms(&secret, is_held), None),
            subject: subject.to_owned(),
        }))
    }
}

impl SharedFleet {
    fn known_enrolment(&self, tenant: &Tenant) -> Option<Enrolment> {
        let preloaded = || store::enrolment_in(&self.preloaded.lease(&store::state_name(&tenant.name))?);
        tenant.status.borrow().enrolment.clone().or_else(preloaded)
    }

    async fn look_up<T>(&self, call: impl Future<Output = Result<T, ApiError>>) -> Result<T, CannotTell> {
        if !self.lookups.book(LOOKUP_SPACING, Duration::ZERO).is_zero() {
            return Err(CannotTell::WhetherGuarded);
        }
        timeout(LOOKUP_DEADLINE, Box::pin(call))
            .await
            .ok()
            .and_then(Result::ok)
            .ok_or(CannotTell::WhetherGuarded)
    }
}
