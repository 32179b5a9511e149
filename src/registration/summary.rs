//! What a stored registration says about itself, so that nobody has to read its CEL.

use k8s_openapi::api::admissionregistration::v1::{ValidatingWebhook, ValidatingWebhookConfiguration};
use serde::{Deserialize, Serialize};

use super::{Registration, WEBHOOK_SUFFIX};
use crate::policy::{Exemptions, Mode};

pub const ANNOTATION: &str = "node-readiness-guard/summary";

/// Later releases read this as JSON, so fields may only be added.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Summary {
    pub crds: Vec<String>,
    /// The newest replica has a declared owner for these.
    pub declared: Vec<String>,
    pub exempt: Exemptions,
    /// This is empty if it is not known.
    pub mode: String,
    /// A release up to 0.2.0 made it, and those hide the writes that confirm the fence.
    #[serde(skip)]
    pub is_outdated: bool,
}

impl Registration<'_> {
    pub(super) fn summary(&self) -> Summary {
        let crds = self.guarded.iter().map(|each| each.profile.crd.clone()).collect();
        let declared = self.guarded.iter().filter(|each| each.profile.owner.is_some());
        let declared = declared.map(|each| each.profile.crd.clone()).collect();
        Summary {
            crds,
            declared,
            exempt: self.exemptions.clone(),
            mode: self.mode.name().to_owned(),
            is_outdated: false,
        }
    }
}

impl Summary {
    /// Returns `None` for a configuration that sends nothing to a guard.
    pub fn of(stored: &ValidatingWebhookConfiguration) -> Option<Self> {
        let webhooks = stored.webhooks.as_ref()?;
        webhooks.iter().find(|each| each.name.ends_with(WEBHOOK_SUFFIX))?;
        let annotation = stored.metadata.annotations.as_ref().and_then(|all| all.get(ANNOTATION));
        Some(annotation.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_else(|| {
            // The entry for protected objects names no one but the exempt.
            let exempt = quoted_in(webhooks, "protected");
            let exempt = Exemptions { users: exempt.clone(), groups: exempt };
            let fails_closed = webhooks.iter().any(|each| each.failure_policy.as_deref() == Some("Fail"));
            let mode = if fails_closed { Mode::Deny.name() } else { "" }.to_owned();
            Self {
                crds: quoted_in(webhooks, "ownership"),
                declared: Vec::new(),
                exempt,
                mode,
                is_outdated: true,
            }
        }))
    }
}

/// Collects the string literals in an entry's conditions, which is all that the older releases left to go by.
fn quoted_in(webhooks: &[ValidatingWebhook], entry: &str) -> Vec<String> {
    let entries = webhooks.iter().filter(|each| each.name == format!("{entry}{WEBHOOK_SUFFIX}"));
    let mut literals = Vec::new();
    for condition in entries.flat_map(|each| each.match_conditions.iter().flatten()) {
        let mut rest = condition.expression.as_str();
        while let Some(start) = rest.find('"') {
            let mut values = serde_json::Deserializer::from_str(&rest[start..]).into_iter();
            literals.extend(values.next().and_then(Result::<String, _>::ok));
            rest = &rest[start + values.byte_offset().max(1)..];
        }
    }
    literals
}
