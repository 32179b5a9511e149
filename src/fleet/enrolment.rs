//! What the fleet remembers of a tenant: which cluster it is, and whether it is held.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{paths, registrant::Registrant, tenant::Published};
use crate::{
    cluster::{Host, shared_state},
    config::{Mode, Profile, Record},
    k8s::{
        client::{Api, ApiError, Collection},
        object::{Kind, Meta, Object, ObjectRef, Workload},
    },
    rules::Controller,
    text::{clipped, fingerprint},
    webhook::registration::{Endpoint, OLDEST_KUBERNETES},
};

const ANNOTATION: &str = "node-readiness-guard/enrolment";
/// Starts the name of every Lease that the guard keeps for a tenant.
pub const STATE_PREFIX: &str = "tenant-";
const STATUS: &str = "node-readiness-guard/status";
const LABEL: &str = "node-readiness-guard/state-of";

/// Stored as JSON in the guard's own namespace, and read by later releases: add fields only.
#[derive(Debug, Clone, Default, Serialize, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "camelCase")]
pub struct Enrolment {
    tenant: String,
    cluster: String,
    /// Why it is held, if it is.
    pub held: Option<String>,
    /// The plain path belongs to this cluster. 0.2.0 left it out, and gave that path to `cluster`.
    first_cluster: Option<String>,
    /// `deny` was once named for it, so it is never held again.
    #[serde(default)]
    deny_named: bool,
    switched_off: Option<SwitchedOff>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize, PartialEq, Eq)]
pub enum SwitchedOff {
    StillRegistered,
    Unregistered,
}

/// This is what is known of a cluster as it is about to be guarded.
#[derive(Clone, Copy)]
pub struct Candidate<'a> {
    pub tenant: &'a str,
    pub cluster: &'a str,
    pub named: Option<Mode>,
    /// Its registration's path has this before the token.
    pub registered_as: Option<&'a str>,
    pub is_denying: bool,
}

impl Enrolment {
    /// The tenant's path has this before the token.
    pub fn subject(&self) -> String {
        if self.first_cluster.as_ref().is_none_or(|first| *first == self.cluster) {
            return self.tenant.clone();
        }
        paths::subject_of_later_cluster(&self.tenant, &self.cluster)
    }

    pub fn stored_in(lease: &Meta) -> Option<Self> {
        shared_state::part(lease, ANNOTATION)
    }

    /// Whether the tenant is held under the mode that is named for it. `None` if only a look at its cluster can tell.
    pub fn is_held(&self, named: Option<Mode>) -> Option<bool> {
        let Self { tenant, cluster, .. } = self;
        let candidate = Candidate { tenant, cluster, named, registered_as: None, is_denying: false };
        let (enrolment, must_look) = Self::after(Some(self), candidate);
        (!must_look).then_some(enrolment.held.is_some())
    }

    /// Gives the enrolment to store, and whether to look in the cluster for another owner first.
    fn after(stored: Option<&Self>, candidate: Candidate<'_>) -> (Self, bool) {
        let Candidate { tenant, cluster, named, registered_as, is_denying } = candidate;
        let first_cluster = match stored {
            Some(stored) => stored.first_cluster.as_ref().unwrap_or(&stored.cluster),
            // The state was lost, and some earlier cluster may still be calling the plain path.
            None if registered_as == Some(&paths::subject_of_later_cluster(tenant, cluster)) => "",
            None => cluster,
        };
        let known = stored.filter(|stored| stored.cluster == cluster);
        let deny_named = named == Some(Mode::Deny) || known.is_some_and(|known| known.deny_named);
        let held = known.and_then(|known| known.held.clone()).filter(|_| !deny_named);
        // In 0.2.0 any named mode ended a hold.
        let is_in_doubt =
            |known: &Self| known.switched_off.is_some() || (known.first_cluster.is_none() && named.is_some());
        let must_look = !deny_named && held.is_none() && known.map_or(!is_denying, is_in_doubt);
        let (tenant, cluster, first_cluster) = (tenant.into(), cluster.into(), Some(first_cluster.into()));
        (Self { tenant, cluster, held, first_cluster, deny_named, switched_off: None }, must_look)
    }
}

/// Something that tells this cluster from every other but its clones.
pub async fn identify(api: &Api) -> Result<String> {
    if let Some(version @ (major, minor)) = api.version().await? {
        ensure!(
            version >= OLDEST_KUBERNETES,
            "it runs Kubernetes {major}.{minor}, and the guard needs 1.30 or later"
        );
    }
    let namespace = api.metadata(&ObjectRef::cluster_scoped(Kind::Namespace, "kube-system")).await?;
    Ok(clipped(&namespace.context("it has no namespace kube-system yet")?.uid).into_owned())
}

/// Starts the names of the Leases that the guard keeps for a path's subject.
pub fn state_name(subject: &str) -> String {
    format!("{STATE_PREFIX}{}", fingerprint(subject.as_bytes()))
}

fn lease(host: &Host, tenant: &str) -> ObjectRef {
    ObjectRef { kind: Kind::Lease, namespace: host.namespace.clone(), name: state_name(tenant) }
}

pub async fn read(host: &Host, tenant: &str) -> Result<Option<Enrolment>, ApiError> {
    Ok(host.api.metadata(&lease(host, tenant)).await?.as_ref().and_then(Enrolment::stored_in))
}

/// Sets the annotation to what `change` makes of the tenant's Lease, unless that is nothing.
async fn update(
    host: &Host,
    tenant: &str,
    annotation: &str,
    change: impl Fn(&Meta) -> Option<Value>,
) -> Result<(), ApiError> {
    let lease = lease(host, tenant);
    loop {
        let stored = host.api.metadata(&lease).await?;
        let Some(part) = change(stored.as_ref().unwrap_or(&Meta::default())) else { return Ok(()) };
        if write(host, &lease, stored.as_ref(), shared_state::setting([(annotation, part)])).await? {
            return Ok(());
        }
    }
}

/// Returns false if it has to be read again.
async fn write(
    host: &Host,
    lease: &ObjectRef,
    stored: Option<&Meta>,
    change: Value,
) -> Result<bool, ApiError> {
    match stored {
        Some(stored) => host.api.swap(lease, &stored.resource_version, change).await,
        None => {
            host.api.apply(lease, json!({"metadata": {"labels": {LABEL: "tenant"}}})).await.map(|()| false)
        }
    }
}

/// The first replica to look decides whether the tenant is held.
pub async fn enrol(
    host: &Host,
    api: &Api,
    registered: &Registrant,
    candidate: Candidate<'_>,
    profiles: &[Arc<Profile>],
) -> Result<Enrolment> {
    let lease = lease(host, candidate.tenant);
    loop {
        let read = host.api.metadata(&lease).await?;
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
        if stored.as_ref() == Some(&enrolment) || write(host, &lease, read.as_ref(), change).await? {
            return Ok(enrolment);
        }
    }
}

async fn other_owner(api: &Api, profiles: &[Arc<Profile>]) -> Result<Option<String>, ApiError> {
    let mut records = Vec::new();
    for profile in profiles {
        let crd = api.metadata(&profile.crd_ref()).await?;
        let (shown, record) = (Record::read(profile, crd.as_ref()), profile.record(crd.as_ref()));
        if shown.owner.is_some() && shown.owner != record.owner && !shown.is_implicit {
            return Ok(Some(clipped(&shown.headline(profile)).into_owned()));
        }
        records.push((profile, shown.owner.is_some() && shown.owner == record.owner, record));
    }
    for kind in Kind::APPS {
        let foreign = |object| {
            let workload = Some(Workload::new(kind, object)).filter(|each| !each.meta.is_terminating())?;
            records.iter().find_map(|(profile, has_our_record, record)| {
                // Upstream's account has the same name for everyone, so it counts only where the owner has been before.
                let is_ours = |each: &Controller| {
                    *has_our_record
                        && each.runs_as_recorded(record)
                        && record.allows_namespace(&each.workload.namespace)
                };
                let controller = Controller::run_by(profile, &workload)
                    .filter(|each| record.is_labelled_foreign(each) && !is_ours(each))?;
                Some(clipped(&format!("It runs its own {}: {controller}.", profile.name)).into_owned())
            })
        };
        if let Some(found) = api.list(&Collection::of(kind, ""), foreign).await?.pop() {
            return Ok(Some(found));
        }
    }
    Ok(None)
}

/// This has the tenant looked at afresh if it is switched on again.
pub async fn switch_off(host: &Host, tenant: &str, progress: SwitchedOff) -> Result<(), ApiError> {
    let change = |lease: &Meta| {
        let stored: Enrolment = shared_state::part(lease, ANNOTATION)?;
        let is_news = ![Some(progress), Some(SwitchedOff::Unregistered)].contains(&stored.switched_off);
        is_news.then(|| json!(Enrolment { switched_off: Some(progress), ..stored }))
    };
    update(host, tenant, ANNOTATION, change).await
}

pub async fn publish(host: &Host, status: &Published) -> Result<(), ApiError> {
    let change = |lease: &Meta| {
        let is_stored =
            shared_state::part(lease, STATUS).is_some_and(|stored: Published| stored.is_like(status));
        (!is_stored).then(|| json!(status))
    };
    update(host, &status.name, STATUS, change).await
}

/// This is what the guards in a management cluster have stored, by tenant.
#[derive(Default)]
pub struct Stored {
    pub statuses: BTreeMap<String, Published>,
    /// This is `None` if the caller may not find out.
    registered: Option<Vec<String>>,
}

impl Stored {
    /// The uninstall's Job may list only the guard's namespace, which is its own.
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
        let mut statuses: Vec<Published> =
            leases.iter().filter_map(|each| shared_state::part(each, STATUS)).collect();
        // A tenant that has moved has a status from each release.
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

#[cfg(test)]
mod tests {
    use super::*;

    const CANDIDATE: Candidate<'_> =
        Candidate { tenant: "a/b", cluster: "one", named: None, registered_as: None, is_denying: false };

    fn named(mode: Mode) -> Candidate<'static> {
        Candidate { named: Some(mode), ..CANDIDATE }
    }

    fn off(enrolment: Enrolment) -> Enrolment {
        Enrolment { switched_off: Some(SwitchedOff::Unregistered), ..enrolment }
    }

    #[test]
    fn only_deny_ends_a_hold_and_it_ends_it_for_good() {
        let (fresh, must_look) = Enrolment::after(None, named(Mode::Warn));
        assert!(must_look);
        let held = Enrolment { held: Some("theirs".to_owned()), ..fresh.clone() };
        for candidate in
            [CANDIDATE, named(Mode::Warn), named(Mode::Audit), Candidate { is_denying: true, ..CANDIDATE }]
        {
            assert_eq!(Enrolment::after(Some(&off(held.clone())), candidate), (held.clone(), false));
        }
        let (taken_over, _) = Enrolment::after(Some(&held), named(Mode::Deny));
        assert_eq!(taken_over.held, None);
        assert_eq!(Enrolment::after(Some(&off(taken_over.clone())), CANDIDATE), (taken_over.clone(), false));
        assert!(Enrolment::after(Some(&taken_over), Candidate { cluster: "two", ..CANDIDATE }).1);
        assert!(Enrolment::after(Some(&off(fresh)), CANDIDATE).1);
    }

    #[test]
    fn lost_state_neither_holds_a_guarded_tenant_nor_gives_it_another_clusters_path() {
        assert!(!Enrolment::after(None, Candidate { is_denying: true, ..CANDIDATE }).1);
        let (first, _) = Enrolment::after(None, CANDIDATE);
        let (second, _) = Enrolment::after(Some(&first), Candidate { cluster: "two", ..CANDIDATE });
        let (back, _) = Enrolment::after(Some(&second), CANDIDATE);
        let subject = second.subject();
        assert_eq!([&first.subject(), &back.subject(), paths::tenant_of(&subject)], ["a/b"; 3]);
        assert_ne!(subject, "a/b");
        let (found, _) =
            Enrolment::after(None, Candidate { cluster: "two", registered_as: Some(&subject), ..CANDIDATE });
        assert_eq!(found.subject(), subject);
    }

    #[test]
    fn an_enrolment_of_0_2_0_keeps_its_path_and_its_hold() {
        let read = |text| serde_json::from_str::<Enrolment>(text).unwrap();
        let held = read(r#"{"cluster":"one","held":"It runs its own.","tenant":"a/b"}"#);
        let (kept, must_look) = Enrolment::after(Some(&held), CANDIDATE);
        assert_eq!((kept.subject().as_str(), kept.held, must_look), ("a/b", held.held, false));
        let guarded = read(r#"{"cluster":"one","held":null,"tenant":"a/b"}"#);
        assert_eq!(
            [CANDIDATE, named(Mode::Warn)].map(|each| Enrolment::after(Some(&guarded), each).1),
            [false, true]
        );
    }
}
