//! Finding out whether the guard enforces, by asking for something that it always refuses.

use kube::api::PostParams;
use serde::Serialize;
use serde_json::json;

use crate::client::{Api, ApiError, collection};
use crate::{
    object::Kind,
    policy::{Profile, Reason, record::WRITERS},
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
                "registered but not answering: new installations and changes of ownership wait"
            }
            Self::Unknown => "unknown: finding out takes the right to create CRDs",
        }
    }
}

/// A dry run of creating the CRD with a malformed record. Admission sees it even if the CRD exists.
pub async fn probe(api: &Api, profile: &Profile) -> Result<Enforcement, ApiError> {
    let (plural, group) = profile.crd.split_once('.').unwrap_or_default();
    let annotations =
        json!({WRITERS: "status-probe", "api-approved.kubernetes.io": "unapproved, never stored"});
    let version = json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}});
    let crd = json!({
        "apiVersion": Kind::CustomResourceDefinition.api_version(),
        "kind": Kind::CustomResourceDefinition,
        "metadata": {"name": profile.crd, "annotations": annotations},
        "spec": {"group": group, "scope": "Cluster", "names": {"plural": plural, "kind": "Probe"}, "versions": [version]},
    });
    let dry_run = PostParams { dry_run: true, ..PostParams::default() };
    let call = collection(Kind::CustomResourceDefinition, "").create(&dry_run, serde_json::to_vec(&crd)?)?;
    let (warnings, body) = api.warnings_and_body(call).await?;

    let is_ours = |text: &str| {
        [Reason::InvalidRecord, Reason::NotAWriter].iter().any(|reason| text.contains(reason.code()))
    };
    let message = body["message"].as_str().unwrap_or_default();
    Ok(if is_ours(message) {
        Enforcement::Deny
    } else if is_ours(&warnings) {
        Enforcement::Warn
    } else if message.contains("failed calling webhook") && message.contains("node-readiness-guard") {
        Enforcement::Unreachable
    } else if body["kind"] != "Status" || body["reason"] == "AlreadyExists" {
        Enforcement::Off
    } else {
        Enforcement::Unknown
    })
}
