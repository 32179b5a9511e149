//! A summary of the registration in one of its annotations, so that the commands need not read its CEL.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::admissionregistration::v1::ValidatingWebhookConfiguration;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Endpoint, Registration, WEBHOOK_SUFFIX, is_probe_entry};
use crate::{
    config::{Exemptions, Profile, Record},
    k8s::object::ObjectRef,
    rules::inventory::Inventory,
};

pub const ANNOTATION: &str = "node-readiness-guard/summary";

/// The longest summary. An object's annotations may take 256 KiB, and `kubectl apply` stores them twice.
const LONGEST: usize = 64 * 1024;

/// Stored as JSON, which later releases read, so fields may only be added.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Summary {
    pub crds: Vec<String>,
    /// The CRDs for which the newest replica has a declared owner.
    pub declared: Vec<String>,
    pub exempt: Exemptions,
    /// The guard's mode.
    pub mode: String,
    /// The record of each declared owner, so that the commands know it before there is a CRD to hold it.
    owners: Vec<DeclaredOwner>,
    /// By the name of the CRD. A printed registration has none.
    #[serde(rename = "sightings")]
    pub inventories: BTreeMap<String, InventoryExcerpt>,
    /// The `--registration` of the fleet that keeps this, if that is not its name. The least rights allow only one name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub release: Option<String>,
    /// True if the guard keeps this registration, and with it the admission policy.
    #[serde(skip)]
    pub is_kept: bool,
    /// The name of the ValidatingWebhookConfiguration.
    #[serde(skip)]
    pub name: String,
    /// Where the API server calls the guard.
    #[serde(skip)]
    pub endpoint: Option<Endpoint>,
}

/// The parts of an inventory that a command could not work out by itself, or not with the guard's rights.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct InventoryExcerpt {
    pub is_hosted: bool,
    pub lease_namespaces: BTreeSet<String>,
    pub bound_roles: BTreeSet<ObjectRef>,
}

impl From<&Inventory> for InventoryExcerpt {
    fn from(inventory: &Inventory) -> Self {
        Self {
            is_hosted: inventory.is_hosted,
            lease_namespaces: inventory.lease_namespaces.clone(),
            bound_roles: inventory.roles.clone(),
        }
    }
}

/// Many profiles usually have the same owner, which is then stored once.
#[derive(Serialize, Deserialize)]
struct DeclaredOwner {
    crds: Vec<String>,
    /// The record's parts, under the names that `Record::parts` gives them.
    record: BTreeMap<String, String>,
}

impl Registration<'_> {
    pub(super) fn summary(&self) -> Summary {
        let crds = self.guarded.iter().map(|each| each.profile.crd.clone()).collect();
        let declared = self.guarded.iter().filter(|each| each.profile.is_declared());
        let declared = declared.map(|each| each.profile.crd.clone()).collect();
        let mut summary = Summary {
            crds,
            declared,
            exempt: self.exemptions.clone(),
            mode: self.mode.name().to_owned(),
            release: (self.release != self.name).then(|| self.release.to_owned()),
            ..Summary::default()
        };

        let mut owners = BTreeMap::<_, Vec<_>>::new();
        for each in &self.guarded {
            let crd = &each.profile.crd;
            if let Some(record) = each.profile.declared() {
                let parts =
                    record.parts().into_iter().filter_map(|(part, value)| Some((part.to_owned(), value?)));
                owners.entry(parts.collect()).or_default().push(crd.clone());
            }
            summary.inventories.extend(each.inventory.map(|inventory| (crd.clone(), inventory.into())));
        }
        summary.owners = owners.into_iter().map(|(record, crds)| DeclaredOwner { crds, record }).collect();
        if json!(summary).to_string().len() > LONGEST {
            summary.owners.clear();
            summary.inventories.clear();
        }
        summary
    }
}

impl Summary {
    /// The profile with the owner that the guard has declared for it, unless it has an owner already.
    pub fn complete(&self, profile: &Profile) -> Profile {
        let declared = self.owners.iter().find(|owner| owner.crds.contains(&profile.crd));
        let declaration = || Some(Record::from_parts(profile, &declared?.record).into());
        profile.with_owner(profile.owner.clone().or_else(declaration))
    }

    /// Returns `None` for a configuration that sends nothing to a guard, or has no summary.
    pub fn of(stored: &ValidatingWebhookConfiguration) -> Option<Self> {
        let webhooks = stored.webhooks.as_ref()?;
        let first = webhooks.iter().find(|each| each.name.ends_with(WEBHOOK_SUFFIX))?;
        let endpoint = Endpoint::of(&first.client_config);
        let summary: Self =
            serde_json::from_str(stored.metadata.annotations.as_ref()?.get(ANNOTATION)?).ok()?;
        let name = stored.metadata.name.clone().unwrap_or_default();
        Some(Self { is_kept: webhooks.iter().any(|it| is_probe_entry(&it.name)), name, endpoint, ..summary })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;
    use crate::testing::{profile, record};

    #[test]
    fn the_summary_and_the_record_of_0_3_0_are_read_whole() {
        let [mut registration, crd]: [Value; 2] =
            serde_json::from_str(include_str!("../../../tests/fixtures/v3/tenant.json")).unwrap();
        registration["webhooks"] = json!([{
            "name": format!("probe{WEBHOOK_SUFFIX}"),
            "admissionReviewVersions": ["v1"], "clientConfig": {}, "sideEffects": "None",
        }]);
        let summary = Summary::of(&serde_json::from_value(registration).unwrap()).unwrap();
        assert_eq!(summary.crds, [profile().crd]);
        assert_eq!(summary.declared, summary.crds);
        assert_eq!(summary.exempt.users, ["admin"]);
        assert_eq!(summary.mode, "deny");

        let parts = record(&crd).parts().into_iter().filter_map(|(_, value)| value).collect::<Vec<_>>();
        let metadata =
            ["labels", "annotations"].map(|map| crd["metadata"][map].as_object().unwrap().values());
        for stored in metadata.into_iter().flatten() {
            assert!(parts.iter().any(|part| part == stored), "{stored} is not in {parts:?}");
        }
    }
}
