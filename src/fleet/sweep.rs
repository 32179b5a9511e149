//! Deletes the Leases of tenants that have left.
//!
//! It lists the Leases in the guard's namespace once an hour, and after a departure. Releases that share that
//! namespace give a tenant's Leases the same names, so a tenant's own Lease says which release last had it. Every
//! write is a compare-and-swap, so each replica may sweep.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use serde_json::json;

use super::{
    SharedFleet, departure,
    enrolment::SwitchedOff,
    store::{self, LEFT, RELEASE},
};
use crate::{
    k8s::{
        client::{ApiError, Collection},
        object::{Kind, Meta, Object},
    },
    runtime::{Action, Context, Duty, Halt, Outcome, Reconciler, Runner, Tasks},
    sync::lock,
};

/// How long the Leases of a tenant that may still be registered are kept.
const KEPT_FOR: Duration = Duration::from_hours(30 * 24);
const INTERVAL: Duration = Duration::from_hours(1);

/// Leases that are deleted together.
struct Group<'a> {
    /// `None` for the Lease of a cluster that some tenant's Secret once led to.
    tenant: Option<String>,
    /// The tenant's own Lease. Its annotations speak for the group.
    head: &'a Meta,
    of_profiles: Vec<&'a Meta>,
}

fn groups(leases: &[Meta]) -> Vec<Group<'_>> {
    let mut by_subject = BTreeMap::<_, Vec<_>>::new();
    for lease in leases {
        if let Some(state_name) = store::state_name_of_profile(lease) {
            by_subject.entry(state_name).or_default().push(lease);
        }
    }
    let mut groups = Vec::new();
    for head in leases {
        let Some(tenant) = store::tenant_in(head) else { continue };
        let later_subject =
            store::enrolment_in(head).map(|enrolment| store::state_name(&enrolment.subject()));
        let state_names = later_subject.iter().chain([&head.name]);
        let of_profiles = state_names.filter_map(|name| by_subject.remove(name.as_str())).flatten().collect();
        groups.push(Group { tenant: Some(tenant), head, of_profiles });
    }
    let of_no_tenant = by_subject.into_values().flatten();
    groups.extend(of_no_tenant.map(|head| Group { tenant: None, head, of_profiles: Vec::new() }));
    groups
}

/// True once the Leases of a tenant that left at this time may go.
fn is_due(head: &Meta, left: Timestamp, now: Timestamp) -> bool {
    let is_unregistered =
        store::enrolment_in(head).and_then(|it| it.switched_off) == Some(SwitchedOff::Unregistered);
    now >= left + if is_unregistered { departure::TIME_TO_COME_BACK } else { KEPT_FOR }
}

struct Sweeper(Arc<SharedFleet>);

pub fn start(fleet: &Arc<SharedFleet>, tasks: &mut Tasks) {
    let runner =
        Runner::reporting(fleet.host.conditions.of(Duty::Tenant, "departed")).on(fleet.sweep.subscribe());
    tasks.spawn("sweep", runner.run(Sweeper(Arc::clone(fleet))));
}

impl Reconciler for Sweeper {
    async fn reconcile(&mut self, _: &mut Context) -> Outcome {
        let Self(fleet) = self;
        if !lock(&fleet.unlisted).is_empty() {
            return Err(Halt::Unknown(Action::AwaitChange));
        }
        lock(&fleet.departed).retain(|_, left| left.elapsed() < KEPT_FOR);

        let all = Collection::of(Kind::Lease, &fleet.host.namespace).metadata_only();
        let leases = fleet.host.api.list(&all, |lease: Object| Some(lease.metadata)).await?;
        fleet.sweep_among(&leases, fleet.host.clock.now()).await?;
        Ok(Action::Requeue(INTERVAL))
    }
}

impl SharedFleet {
    /// `leases` has all those in the guard's namespace.
    pub(super) async fn sweep_among(&self, leases: &[Meta], now: Timestamp) -> Result<(), ApiError> {
        // A Lease that names no release is this one's only if no other release has ever run in the namespace.
        let mut elections = leases.iter().filter(|lease| lease.name.ends_with(".election"));
        let is_the_only_release = elections.all(|lease| lease.name == self.host.election.lease_name());
        let release = self.release();
        for group in groups(leases) {
            let is_ours = group.head.annotation(RELEASE).map_or(is_the_only_release, |name| name == release);
            let is_enrolled = group.tenant.as_ref().is_some_and(|name| self.enrolled().contains_key(name));
            if is_ours && !is_enrolled {
                self.sweep_up(group, now).await?;
            }
        }
        Ok(())
    }

    /// Deletes the Leases if they are due. Otherwise it notes on them when their tenant left.
    async fn sweep_up(
        &self,
        Group { tenant, head, of_profiles }: Group<'_>,
        now: Timestamp,
    ) -> Result<(), ApiError> {
        let api = &self.host.api;
        let noted = head.annotation(LEFT).and_then(|text| text.parse().ok());
        let seen_to_leave =
            tenant.as_ref().and_then(|name| Some(now - lock(&self.departed).get(name)?.elapsed()));
        let left = noted.max(seen_to_leave).unwrap_or(now);
        let is_due = is_due(head, left, now);
        if noted.is_some() && !is_due {
            return Ok(());
        }
        // Ask the API server, as a broken watch would not have shown the Secret's return.
        if let Some(name) = &tenant
            && self.selection.has_tenant(api, name).await?
        {
            return Ok(());
        }

        let object = head.to_ref(Kind::Lease);
        if !is_due {
            let change = json!({"metadata": {"annotations": {RELEASE: self.release(), LEFT: left}}});
            api.swap(&object, &head.resource_version, change).await?;
        } else if api.delete_at_version(&object, &head.resource_version).await? {
            for lease in of_profiles {
                api.delete(&lease.to_ref(Kind::Lease)).await?;
            }
            self.preloaded.forget(&head.name);
            if let Some(name) = &tenant {
                lock(&self.departed).remove(name);
            }
            tracing::info!(tenant, "deleted the Leases of a cluster that has left");
        }
        Ok(())
    }
}
