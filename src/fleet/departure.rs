//! Removes the registration and the policy from a cluster that has left the fleet.
//!
//! A cluster has left when its Secret has gone, or now leads to another cluster. A registration that stayed there
//! would refuse installs once the guard had gone too. The guard waits a minute, in case the Secret comes back or
//! another release takes the tenant over, and then uses the credentials that it still has.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use anyhow::{Result, anyhow};
use tokio::time::{Instant, sleep};
use tracing::Instrument;

use super::{
    SharedFleet, Tenant,
    enrolment::SwitchedOff,
    paths,
    registrant::{self, FoundRegistration},
    secrets::TenantSecret,
    store,
};
use crate::{k8s::client::Api, sync::lock};

pub const TIME_TO_COME_BACK: Duration = Duration::from_mins(1);
/// The waits before each attempt. Most often the cluster was deleted, and none can succeed.
const WAITS: [Duration; 3] = [TIME_TO_COME_BACK, Duration::from_secs(30), Duration::from_mins(1)];
pub const REMOVING_AT_ONCE: usize = 16;

pub enum Departure {
    /// The Secret went at this time. `api` is the connection that last worked, if any did.
    SecretGone { at: Instant, secret: Arc<TenantSecret>, api: Option<Api> },
    /// The Secret once led to the cluster that has this subject in its path.
    Replaced { subject: String, api: Api },
}

impl Departure {
    pub fn schedule(self, fleet: &Arc<SharedFleet>, tenant: &Tenant) {
        let detail = format!("should the guard stop first, and {}", fleet.removal_by_hand());
        tracing::info!(parent: &tenant.span, detail, "the cluster has left; its registration goes in a minute");
        tokio::spawn(self.run(Arc::downgrade(fleet)).instrument(tenant.span.clone()));
    }

    async fn run(self, fleet: Weak<SharedFleet>) {
        for (attempt, wait) in WAITS.into_iter().enumerate() {
            sleep(wait).await;
            let Some(fleet) = fleet.upgrade() else { return };
            let _slot = fleet.removing.acquire().await;
            let outcome = Box::pin(self.clean_up(&fleet)).await;
            fleet.sweep.send_replace(());
            let Err(error) = outcome else { return };
            if attempt == 0 {
                let cause = format!("{error:#}");
                let detail = fleet.removal_by_hand();
                tracing::warn!(cause, detail, "cannot remove the registration of a cluster that has left");
            }
        }
    }

    async fn clean_up(&self, fleet: &SharedFleet) -> Result<()> {
        match self {
            Self::Replaced { subject, api } => {
                let tenant = fleet.tenant_at(subject);
                if tenant.is_none_or(|tenant| tenant.status.borrow().former_subjects.contains(subject)) {
                    unregister(fleet, api, paths::tenant_of(subject), |found| found == subject).await?;
                }
                Ok(())
            }
            Self::SecretGone { at, secret, api } => {
                let name = &secret.name;
                let has_come_back = lock(&fleet.departed).get(name) != Some(at);
                if has_come_back || fleet.selection.has_tenant(&fleet.host.api, name).await? {
                    return Ok(());
                }
                let mut outcome = Err(anyhow!("its Secret never had a kubeconfig that works"));
                for api in api.iter().chain(&secret.connect().await.ok()) {
                    outcome = unregister(fleet, api, name, |found| paths::tenant_of(found) == name).await;
                    if outcome.is_ok() {
                        break;
                    }
                }
                if outcome? {
                    // The sweep then deletes its Leases. If it comes back before that, it is inspected again.
                    store::switch_off(&fleet.host, name, SwitchedOff::Unregistered).await?;
                }
                Ok(())
            }
        }
    }
}

/// Removes the registration if it calls this fleet, with a subject that `is_wanted`. Returns whether it did.
async fn unregister(
    fleet: &SharedFleet,
    api: &Api,
    tenant: &str,
    is_wanted: impl Fn(&str) -> bool,
) -> Result<bool> {
    let own = &fleet.registration;
    let registered = FoundRegistration::find(api, &own.name, tenant, &[]).await?;
    let path = registered.endpoint.as_ref().and_then(|endpoint| own.endpoint.path_to(endpoint));
    let is_ours = path.and_then(|path| fleet.keys.borrow().subject(path)).is_some_and(is_wanted);
    if is_ours {
        registrant::remove(api, &registered.name).await?;
        tracing::info!("removed the registration of a cluster that has left");
    }
    Ok(is_ours)
}
