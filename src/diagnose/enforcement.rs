//! Finding out whether the guard enforces, by asking for something that it always refuses.

use serde::Serialize;
use serde_json::json;

use super::Finding;
use crate::{
    client::{Api, ApiError, Cause, Collection},
    object::Kind,
    policy::{
        Profile, Reason,
        record::{PROBE, WRITERS},
    },
    registration::WEBHOOK_SUFFIX,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Enforcement {
    Deny,
    Warn,
    /// Not registered, in audit mode, or the caller is exempt.
    Off,
    Unreachable,
    /// The caller may not try.
    Unknown,
}

impl Enforcement {
    pub fn describe(self) -> &'static str {
        match self {
            Self::Deny => "enforcing",
            Self::Warn => "not enforcing: it is in warn mode",
            Self::Off => {
                "not enforcing for you: it is not registered, it is in audit mode, or you are exempt"
            }
            Self::Unreachable => {
                "registered but not answering: new installations and changes of ownership are refused"
            }
            Self::Unknown => "unknown: finding out takes the right to create CRDs",
        }
    }
}

/// A dry run of creating the CRD with a malformed record. Admission sees it even if the CRD exists.
/// The guard answers it with its own findings too.
pub async fn probe(api: &Api, profile: &Profile) -> Result<(Enforcement, Vec<Finding>), ApiError> {
    let (plural, group) = profile.resource();
    let annotations = json!({WRITERS: PROBE, "api-approved.kubernetes.io": "unapproved, never stored"});
    let version = json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}});
    let crd = json!({
        "apiVersion": Kind::CustomResourceDefinition.api_version(),
        "kind": Kind::CustomResourceDefinition,
        "metadata": {"name": profile.crd, "annotations": annotations},
        "spec": {"group": group, "scope": "Cluster", "names": {"plural": plural, "kind": "Probe"}, "versions": [version]},
    });
    let crds = Collection::of(Kind::CustomResourceDefinition, "");
    let (warnings, outcome) = api.rehearsing(true).attempt_create(&crds, &crd).await;

    let is_ours = |text: &str| Reason::quoted_in(text).is_some();
    let enforcement = match outcome.as_ref().map_err(|error| &error.cause) {
        Err(Cause::Refused { message, .. }) if is_ours(message) => Enforcement::Deny,
        _ if warnings.iter().any(|each| is_ours(each)) => Enforcement::Warn,
        Err(Cause::Refused { code: 500, message, .. }) if message.contains(WEBHOOK_SUFFIX) => {
            Enforcement::Unreachable
        }
        Ok(()) | Err(Cause::Refused { code: 409, .. }) => Enforcement::Off,
        Err(Cause::Refused { .. }) => Enforcement::Unknown,
        Err(_) => outcome.map(|()| Enforcement::Unknown)?,
    };
    Ok((enforcement, warnings.iter().filter_map(|each| Finding::parse(each)).collect()))
}
