//! Looking at a tenant's cluster before guarding it, and leaving it again.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::admissionregistration::v1::ValidatingWebhookConfiguration;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{
    client::{Api, ApiError, Collection},
    engine::{Host, state},
    object::{Kind, ObjectRef, Workload},
    policy::{Controller, Profile, Record},
    registration::{OLDEST_KUBERNETES, PATH},
    text::{clipped, fingerprint},
};

const ANNOTATION: &str = "node-readiness-guard/enrolment";
const LABEL: &str = "node-readiness-guard/state-of";

/// Stored as JSON in the guard's own namespace, and read by later releases: add fields only.
#[derive(Serialize, Deserialize, PartialEq, Eq)]
struct Enrolment {
    tenant: String,
    cluster: String,
    /// Why it is held, if it is.
    held: Option<String>,
}

/// Whom a cluster's registration calls.
#[derive(PartialEq, Eq)]
pub enum Registrant {
    Nobody,
    /// A guard in the cluster itself.
    Service,
    /// With what follows `/validate/`, which is empty for a guard that is no fleet.
    Url(String),
}

impl Registrant {
    pub async fn read(api: &Api, name: &str) -> Result<Self, ApiError> {
        let stored: Option<ValidatingWebhookConfiguration> =
            api.get(&ObjectRef::cluster_scoped(Kind::ValidatingWebhookConfiguration, name)).await?;
        let path = |url: &str| {
            url.rsplit_once(&format!("{PATH}/")).map(|(_, path)| path.to_owned()).unwrap_or_default()
        };
        Ok(match stored.and_then(|stored| stored.webhooks?.into_iter().next()) {
            None => Self::Nobody,
            Some(webhook) => webhook.client_config.url.map_or(Self::Service, |url| Self::Url(path(&url))),
        })
    }

    /// Whether it is some other guard's, or some other Secret's.
    pub fn is_not_for(&self, tenant: &str) -> bool {
        match self {
            Self::Nobody => false,
            Self::Service => true,
            Self::Url(path) => path.rsplit_once('/').is_none_or(|(named, _)| named != tenant),
        }
    }
}

/// Something that tells this cluster from every other.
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

/// Starts the names of the tenant's Leases in the guard's namespace.
pub fn state_name(tenant: &str) -> String {
    format!("tenant-{}", fingerprint(tenant.as_bytes()))
}

fn lease(host: &Host, tenant: &str) -> ObjectRef {
    ObjectRef { kind: Kind::Lease, namespace: host.namespace.clone(), name: state_name(tenant) }
}

pub struct Candidate<'a> {
    pub api: &'a Api,
    pub tenant: &'a str,
    pub cluster: &'a str,
    pub registered: &'a Registrant,
}

impl Candidate<'_> {
    /// Why the tenant is held, if it is. The first replica to look decides, and naming a mode ends it.
    pub async fn enrol(
        &self,
        host: &Host,
        profiles: &[Arc<Profile>],
        names_a_mode: bool,
    ) -> Result<Option<String>> {
        let lease = lease(host, self.tenant);
        loop {
            let Some(read) = host.api.metadata(&lease).await? else {
                host.api.apply(&lease, json!({"metadata": {"labels": {LABEL: "tenant"}}})).await?;
                continue;
            };
            let held = match state::part(&read, ANNOTATION)
                .filter(|stored: &Enrolment| stored.cluster == self.cluster)
            {
                Some(Enrolment { held, .. }) if held.is_none() || !names_a_mode => return Ok(held),
                Some(_) => None,
                None => {
                    ensure!(
                        *self.registered != Registrant::Service,
                        "it has a guard of its own; uninstall that first"
                    );
                    if names_a_mode { None } else { self.other_owner(profiles).await? }
                }
            };
            let enrolment =
                Enrolment { tenant: self.tenant.to_owned(), cluster: self.cluster.to_owned(), held };
            if host
                .api
                .swap(&lease, &read.resource_version, state::setting([(ANNOTATION, json!(enrolment))]))
                .await?
            {
                return Ok(enrolment.held);
            }
        }
    }

    async fn other_owner(&self, profiles: &[Arc<Profile>]) -> Result<Option<String>, ApiError> {
        let mut records = Vec::new();
        for profile in profiles {
            let crd = self.api.metadata(&profile.crd_ref()).await?;
            let (shown, record) = (Record::read(profile, crd.as_ref()), profile.record(crd.as_ref()));
            if shown.owner.is_some() && shown.owner != record.owner && !shown.is_implicit {
                return Ok(Some(clipped(&shown.headline(profile)).into_owned()));
            }
            records.push((profile, record));
        }
        for kind in Kind::APPS {
            let foreign = |object| {
                let workload =
                    Some(Workload::new(kind, object)).filter(|each| !each.meta.is_terminating())?;
                records.iter().find_map(|(profile, record)| {
                    let controller = Controller::run_by(profile, &workload)
                        .filter(|each| record.is_foreign(&each.installation))?;
                    Some(clipped(&format!("It runs its own {}: {controller}.", profile.name)).into_owned())
                })
            };
            if let Some(found) = self.api.list(&Collection::of(kind, ""), foreign).await?.pop() {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }
}

/// So that it is looked at afresh if it is switched on again.
pub async fn forget(host: &Host, tenant: &str) -> Result<(), ApiError> {
    host.api.delete(&lease(host, tenant)).await.map(drop)
}

/// Removes the registration and the policy, unless they are someone else's. False if there were none.
pub async fn unregister(api: &Api, tenant: &str, registration: &str) -> Result<bool, ApiError> {
    if Registrant::read(api, registration).await?.is_not_for(tenant) {
        return Ok(false);
    }
    let mut was_there = false;
    for kind in [
        Kind::ValidatingWebhookConfiguration,
        Kind::ValidatingAdmissionPolicyBinding,
        Kind::ValidatingAdmissionPolicy,
    ] {
        was_there |= api.delete(&ObjectRef::cluster_scoped(kind, registration)).await?;
    }
    Ok(was_there)
}
