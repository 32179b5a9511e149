//! What the guards in a management cluster have stored about all tenants, for `fleet status` and `fleet unregister`.

use super::{
    enrolment::{Enrolment, SwitchedOff},
    store::{ANNOTATION, LABEL, STATUS},
    tenant::StoredStatus,
};
use crate::{
    cluster::shared_state,
    k8s::{
        client::{Api, Collection},
        object::{Kind, Object},
    },
};
use std::collections::BTreeMap;

/// The stored statuses and enrolments, by tenant.
#[derive(Default)]
pub struct FleetOverview {
    pub statuses: BTreeMap<String, StoredStatus>,
    /// The tenants that may still have a registration. `None` if the caller may not list the Leases.
    registered: Option<Vec<String>>,
}

impl FleetOverview {
    /// Reads all namespaces, or else the caller's own. The uninstall's Job may list only that one.
    pub async fn read(api: &Api) -> Self {
        let list = async |namespace: &str| {
            let leases = Collection::of(Kind::Lease, namespace).labelled(&format!("{LABEL}=tenant"));
            api.list(&leases, |lease: Object| Some(lease.metadata)).await.ok()
        };
        let leases = match list("").await {
            None => list(&api.default_namespace()).await.filter(|found| !found.is_empty()),
            all => all,
        };
        let Some(leases) = leases else { return Self::default() };
        let mut statuses: Vec<StoredStatus> =
            leases.iter().filter_map(|each| shared_state::part(each, STATUS)).collect();
        // A tenant that has moved has a status from each release. The newest wins.
        statuses.sort_by_key(|status| status.since);
        let enrolments = leases.iter().filter_map(|each| shared_state::part::<Enrolment>(each, ANNOTATION));
        let registered = enrolments.filter(|each| each.switched_off != Some(SwitchedOff::Unregistered));
        Self {
            statuses: statuses.into_iter().map(|status| (status.name.clone(), status)).collect(),
            registered: Some(registered.map(|each| each.tenant).collect()),
        }
    }

    pub fn is_registered(&self, tenant: &str) -> Option<bool> {
        Some(self.registered.as_ref()?.iter().any(|each| each == tenant))
    }
}
