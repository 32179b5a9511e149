//! What came with a controller.
//!
//! An accident reaches the owner's objects by name: through the same upstream files, or the same Helm release. So
//! those two say what came with it.

use std::collections::BTreeSet;

use super::Candidate;
use crate::{
    config::Profile,
    k8s::object::{Release, syntax},
    rules::Controller,
};

/// An installation has one bundle, or a few. The limit keeps the CEL short whatever is in the cluster.
const MOST_BUNDLES: usize = 8;

/// What came with one controller: objects of its Helm release, and those that the profile names.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Bundle {
    /// The controller's namespace. Objects in any other are not in the bundle.
    pub namespace: String,
    pub release: Option<Release>,
    /// The name of the controller's chart. In an umbrella chart, other charts share its release.
    pub chart: Option<String>,
    /// The profile's `objects`, if the controller has one of those names itself. Otherwise it is empty.
    pub names: Vec<String>,
}

impl Bundle {
    pub(super) fn of_each<'a>(
        profile: &Profile,
        controllers: impl Iterator<Item = &'a Controller>,
    ) -> Vec<Self> {
        let bundles: BTreeSet<_> = controllers.filter_map(|each| Self::of(profile, each)).collect();
        bundles.into_iter().take(MOST_BUNDLES).collect()
    }

    fn of(profile: &Profile, controller: &Controller) -> Option<Self> {
        let release = release_of(controller).cloned();
        let is_listed = profile.objects.contains(&controller.workload.name);
        (release.is_some() || is_listed).then(|| Self {
            namespace: controller.workload.namespace.clone(),
            release,
            chart: controller.provenance.chart.clone(),
            names: if is_listed { profile.objects.clone() } else { Vec::new() },
        })
    }

    pub(super) fn contains(&self, candidate: Candidate<'_>) -> bool {
        let object = candidate.metadata;
        let is_of_release = self.release.is_some() && object.release() == self.release;
        (is_of_release || self.names.contains(&object.name))
            && (object.namespace.is_empty() || object.namespace == self.namespace)
            && object.owner_references.is_empty()
            && object.chart().is_none_or(|chart| Some(chart) == self.chart.as_deref())
    }

    /// How the user names of its hooks begin. Helm's hooks, and operators beside the controller, write what came
    /// with it.
    pub fn hook_prefix(&self) -> String {
        format!("system:serviceaccount:{}:", self.namespace)
    }
}

pub(super) fn release_storage<'a>(controllers: impl Iterator<Item = &'a Controller>) -> BTreeSet<Release> {
    let mut storage = BTreeSet::new();
    for controller in controllers.take(MOST_BUNDLES) {
        let Some(release) = release_of(controller) else { continue };
        let by_flux = controller.provenance.flux_namespace.clone().filter(|name| syntax::is_dns_label(name));
        storage.insert(release.clone());
        storage.extend(by_flux.map(|namespace| Release { namespace, name: release.name.clone() }));
    }
    storage
}

/// The controller's Helm release. An invalid name is ignored: Helm never writes one, and it would make the policy
/// invalid.
fn release_of(controller: &Controller) -> Option<&Release> {
    let release = controller.provenance.release.as_ref();
    release.filter(|it| syntax::is_dns_label(&it.namespace) && syntax::is_label_value(&it.name))
}
