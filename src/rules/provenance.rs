//! What an object's own labels and annotations say about whose it is.

use crate::{
    config::{Owner, Profile, Record},
    k8s::object::{FLUX_HELM_NAMESPACE, Meta, Release, VELERO_RESTORE},
};

pub const PROTECT: &str = "node-readiness-guard/protect";
/// The value of [`PROTECT`] with which a writer gives a rule away.
pub const UNPROTECTED: &str = "false";

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Provenance {
    pub asks_for_protection: bool,
    pub declines_protection: bool,
    owner: Option<Owner>,
    pub release: Option<Release>,
    pub chart: Option<String>,
    /// The namespace of the Flux HelmRelease that made the object.
    pub flux_namespace: Option<String>,
    /// True if a backup tool has made the object anew.
    pub is_restored: bool,
}

impl Provenance {
    pub fn of(profile: &Profile, object: &Meta) -> Self {
        Self {
            asks_for_protection: object.label(PROTECT) == Some(&profile.name),
            declines_protection: object.label(PROTECT) == Some(UNPROTECTED),
            owner: object.label(&profile.owner_label).map(Owner::new),
            release: object.release(),
            chart: object.chart().map(str::to_owned),
            flux_namespace: object.label(FLUX_HELM_NAMESPACE).map(str::to_owned),
            is_restored: object.label(VELERO_RESTORE).is_some(),
        }
    }

    /// True if the object has the owner's label, or belongs to the owner's Helm release. Helm overwrites the label.
    pub fn is_owners(&self, record: &Record) -> bool {
        let is_recorded = |release: &Release| {
            record.instance.as_ref() == Some(&release.name) && record.allows_namespace(&release.namespace)
        };
        record.owner.is_some()
            && (self.owner == record.owner || self.release.as_ref().is_some_and(is_recorded))
    }

    pub fn is_protected(&self, record: &Record) -> bool {
        self.asks_for_protection && self.is_owners(record)
    }
}
