//! A profile: one operator's CRD, and how to recognise its controller.

use std::sync::Arc;

use serde::Deserialize;

use super::{Declaration, FenceSetting, Identity, Owner, Record, image};
use crate::k8s::object::{Kind, Labels, Meta, ObjectRef, Scope, Workload};

#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Profile {
    pub name: String,
    pub crd: String,
    /// The CRD's `spec.scope`, if it is known.
    pub scope: Option<Scope>,
    #[serde(default = "managed_by")]
    pub owner_label: String,
    #[serde(default)]
    pub placeholder_owners: Vec<Owner>,
    #[serde(default)]
    pub images: Vec<String>,
    #[serde(default)]
    pub ignore_images: Vec<String>,
    #[serde(default)]
    pub pod_labels: Vec<Labels>,
    #[serde(default)]
    lease: Leases,
    /// The API groups of the operator's other CRDs and of its APIServices.
    #[serde(default)]
    pub api_groups: Vec<String>,
    /// True if only the controller may write the status of the CRD's objects.
    #[serde(default)]
    pub owns_status: bool,
    /// The prefixes of the taint keys that the controller manages.
    #[serde(default)]
    pub taints: Vec<String>,
    /// The names of the operator's own webhooks.
    #[serde(default)]
    pub webhooks: Vec<String>,
    /// The objects in the operator's own manifests, each as `KIND/NAME`. A bare name stands for any kind.
    #[serde(default)]
    pub objects: Vec<String>,
    /// The declared owner. If there is one, its record counts, whatever the CRD says.
    pub owner: Option<Declaration>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(untagged, expecting = "expected a Lease's name, or a list of them")]
enum Leases {
    #[default]
    #[serde(skip)]
    LeftOut,
    One(String),
    Several(Vec<String>),
    Blank,
}

fn managed_by() -> String {
    "app.kubernetes.io/managed-by".to_owned()
}

/// True if these entries of a profile's `objects` include the object.
pub fn is_listed(objects: &[String], kind: &str, name: &str) -> bool {
    objects.iter().any(|entry| entry == name || entry.split_once('/') == Some((kind, name)))
}

impl Profile {
    pub fn crd_ref(&self) -> ObjectRef {
        ObjectRef::cluster_scoped(Kind::CustomResourceDefinition, &self.crd)
    }

    pub fn leases(&self) -> &[String] {
        match &self.lease {
            Leases::One(name) => std::slice::from_ref(name),
            Leases::Several(names) => names,
            Leases::LeftOut | Leases::Blank => &[],
        }
    }

    /// Warnings about settings that are valid, but probably not meant.
    pub fn warnings(&self) -> Vec<String> {
        let is_blank = self.leases().is_empty() && !matches!(self.lease, Leases::LeftOut);
        let blank = is_blank
            .then(|| "lease is empty, so no leader is fenced; name the Lease, or drop the key".to_owned());
        let generic = self.images.iter().filter(|name| image::is_generic(name)).map(|name| {
            format!("images: \"{name}\" also matches other programs; give its path too, as in PROJECT/{name}")
        });
        blank.into_iter().chain(generic).map(|warning| format!("profile {}: {warning}", self.name)).collect()
    }

    /// False for a profile that only protects CRDs which several programs share.
    pub fn has_controller(&self) -> bool {
        !self.images.is_empty() || !self.pod_labels.is_empty()
    }

    /// True if a CRD (`PLURAL.GROUP`) or an APIService (`VERSION.GROUP`) of this name is in one of `api_groups`.
    pub fn covers_group_of(&self, name: &str) -> bool {
        name.split_once('.').is_some_and(|(_, group)| self.api_groups.iter().any(|each| each == group))
    }

    /// The CRD's plural and group.
    pub fn resource(&self) -> (&str, &str) {
        self.crd.split_once('.').unwrap_or_default()
    }

    /// True if the configuration names the owner. The record on the CRD is then only a copy. Otherwise it is the only
    /// record, and is read live, guarded against changes, and corrected with `claim`.
    pub fn is_declared(&self) -> bool {
        self.owner.is_some()
    }

    /// The writers who may depart from the record, and who never depend on the guard. Only a declared owner has any:
    /// a declaration cannot be stale or lost, but it can be wrong, and then a writer knows better.
    pub fn trusted_writers(&self) -> impl Iterator<Item = &Identity> {
        self.declared().into_iter().flat_map(|record| &record.writers)
    }

    /// True if the owner's controllers are protected even without the protect label.
    pub fn protects_controllers(&self, record: &Record) -> bool {
        self.is_declared() || record.protects
    }

    /// True if an object of the CRD becomes the owner's when a writer creates it. Namespaced ones do not: writers
    /// such as a GitOps tool create those for everyone.
    pub fn remembers_rules(&self) -> bool {
        self.scope == Some(Scope::Cluster) && self.declared().is_some_and(|record| record.protects)
    }

    pub fn declared(&self) -> Option<&Arc<Record>> {
        self.owner.as_ref().map(|declaration| &declaration.record)
    }

    pub fn with_owner(&self, owner: Option<Declaration>) -> Self {
        Self { owner, ..self.clone() }
    }

    pub fn has_strict_fence(&self) -> bool {
        self.owner.as_ref().is_some_and(|declaration| declaration.fence == FenceSetting::Strict)
    }

    pub fn record(&self, crd: Option<&Meta>) -> Arc<Record> {
        self.declared().cloned().unwrap_or_else(|| Arc::new(Record::read(self, crd)))
    }

    pub fn is_labelled_by(&self, labels: &Labels) -> bool {
        self.pod_labels.iter().any(|set| set.iter().all(|(key, value)| labels.get(key) == Some(value)))
    }

    /// True if the workload's Pods run the controller. It does not ask whether the workload is a bare Pod.
    pub fn runs_controller(&self, workload: &Workload) -> bool {
        let is_its_image = |each: &String| {
            image::is_one_of(each, &self.images) && !image::is_one_of(each, &self.ignore_images)
        };
        workload.images.iter().chain(&workload.init_images).any(is_its_image)
            || (self.is_labelled_by(&workload.pod_labels)
                && !workload.images.iter().all(|each| image::is_one_of(each, &self.ignore_images)))
    }
}
