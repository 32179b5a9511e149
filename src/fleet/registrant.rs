//! Finds and removes the registration in a tenant, and tells whose it is.

use k8s_openapi::api::admissionregistration::v1::ValidatingWebhookConfiguration;
use serde::de::IgnoredAny;
use serde_json::json;

use super::paths;
use crate::{
    config::Mode,
    k8s::{
        client::{Api, ApiError},
        object::{Kind, ObjectRef},
    },
    text::fingerprint,
    webhook::registration::{DEFAULT_NAME, Endpoint, PATH, Summary},
};

pub struct FoundRegistration {
    /// The fleet keeps its registration under this name in that cluster.
    pub name: String,
    /// What the registration calls. `None` if there is no registration.
    pub endpoint: Option<Endpoint>,
    pub summary: Summary,
}

fn registration(name: &str) -> ObjectRef {
    ObjectRef::cluster_scoped(Kind::ValidatingWebhookConfiguration, name)
}

impl FoundRegistration {
    /// Finds the registration under `own_name`, or else under the default name.
    ///
    /// The least rights allow only the default name, so a tenant keeps that when it moves to another release.
    /// `crds` are those that this release guards, or none if that is not known.
    pub async fn find(api: &Api, own_name: &str, tenant: &str, crds: &[&str]) -> Result<Self, ApiError> {
        let own = Self::read(api, own_name).await;
        let is_forbidden = own.as_ref().is_err_and(ApiError::is_forbidden);
        let is_missing = own.as_ref().is_ok_and(|own| own.endpoint.is_none());
        if own_name == DEFAULT_NAME || !(is_forbidden || is_missing) {
            return own;
        }
        match Self::read(api, DEFAULT_NAME).await {
            Ok(usual) if usual.endpoint.is_none() && is_forbidden => Ok(usual),
            Ok(usual) if (is_forbidden || usual.tenant() == Some(tenant)) && usual.guards_any_of(crds) => {
                Ok(usual)
            }
            Err(error) if !error.is_forbidden() => Err(error),
            _ => own,
        }
    }

    async fn read(api: &Api, name: &str) -> Result<Self, ApiError> {
        let stored: ValidatingWebhookConfiguration = api.get(&registration(name)).await?.unwrap_or_default();
        Ok(Self {
            name: name.to_owned(),
            endpoint: stored.webhooks.iter().flatten().find_map(|first| Endpoint::of(&first.client_config)),
            summary: Summary::of(&stored).unwrap_or_default(),
        })
    }

    fn guards_any_of(&self, crds: &[&str]) -> bool {
        let guarded = &self.summary.crds;
        crds.is_empty() || guarded.is_empty() || guarded.iter().any(|crd| crds.contains(&crd.as_str()))
    }

    /// What follows `/validate/` in its URL.
    pub fn path(&self) -> Option<&str> {
        let Some(Endpoint::Url(url)) = &self.endpoint else { return None };
        // A namespace or a Secret may be called `validate` too, so split at the first one.
        Some(url.split_once(&format!("{PATH}/"))?.1)
    }

    /// The subject in its path. The token is not checked, as it may be another release's.
    pub fn subject(&self) -> Option<&str> {
        Some(self.path()?.rsplit_once('/')?.0)
    }

    pub fn tenant(&self) -> Option<&str> {
        self.subject().map(paths::tenant_of)
    }

    /// Whether the fleet with this `--registration` keeps it, for this Secret.
    pub fn is_kept_by(&self, release: &str, tenant: &str) -> bool {
        self.tenant() == Some(tenant) && self.summary.release.as_ref().unwrap_or(&self.name) == release
    }

    /// Whether the fleet at `own` already denies in this cluster, or another release does for the same Secret.
    pub fn is_denying_for(&self, own: &Endpoint, tenant: &str) -> bool {
        let is_own = self.path().is_some_and(|path| self.endpoint == Some(own.joined(path)));
        (is_own || self.tenant() == Some(tenant)) && self.summary.mode == Mode::Deny.name()
    }

    /// Finds out whether two clients lead to one cluster, by writing an annotation through `api` and reading it
    /// through `other`.
    ///
    /// UIDs cannot tell, as a clone has its original's. If `other` does not answer, the result is false.
    pub async fn check_for_same_cluster(
        &self,
        api: &Api,
        other: &Api,
        tenant: &str,
    ) -> Result<bool, ApiError> {
        let object = registration(&self.name);
        let value = fingerprint(api.server().as_bytes());
        let key = format!("node-readiness-guard/seen-by-{}", &fingerprint(tenant.as_bytes())[..10]);
        let mark = json!({"metadata": {"annotations": {&key: value}}});
        api.patch::<IgnoredAny>(&object, &kube::api::Patch::Merge(mark)).await?;
        Ok(matches!(other.metadata(&object).await, Ok(Some(seen)) if seen.annotation(&key) == Some(&value)))
    }
}

/// Removes the registration and the policy, unless they are another release's or Secret's. False if there were none.
pub async fn unregister(api: &Api, release: &str, tenant: &str) -> Result<bool, ApiError> {
    let registered = FoundRegistration::find(api, release, tenant, &[]).await?;
    if registered.endpoint.is_some() && !registered.is_kept_by(release, tenant) {
        return Ok(false);
    }
    remove(api, &registered.name).await
}

/// Deletes the registration and the policy of this name. False if there were none.
pub async fn remove(api: &Api, name: &str) -> Result<bool, ApiError> {
    let mut was_there = false;
    // The registration goes last. After a failure, it shows under which name the others are.
    for kind in [
        Kind::ValidatingAdmissionPolicyBinding,
        Kind::ValidatingAdmissionPolicy,
        Kind::ValidatingWebhookConfiguration,
    ] {
        was_there |= api.delete(&ObjectRef::cluster_scoped(kind, name)).await?;
    }
    Ok(was_there)
}
