//! What came with a controller.
//!
//! An accident reaches the owner's objects by name: through the same upstream files, or the same Helm release. So
//! those two say what came with it.

use std::collections::BTreeSet;

use super::{Candidate, is_everyones_namespace};
use crate::{
    config::{Profile, is_listed},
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
        let has_its_name = |entry: &String| entry.rsplit('/').next() == Some(&controller.workload.name);
        let is_listed = profile.objects.iter().any(has_its_name);
        (release.is_some() || is_listed).then(|| Self {
            namespace: controller.workload.namespace.clone(),
            release,
            chart: controller.provenance.chart.clone(),
            names: if is_listed { profile.objects.clone() } else { Vec::new() },
        })
    }

    pub(super) fn contains(&self, profile: &Profile, candidate: Candidate<'_>) -> bool {
        let object = candidate.metadata;
        let is_of_release = self.release.is_some() && object.release() == self.release;
        let is_beside_the_controller = (object.namespace.is_empty() || object.namespace == self.namespace)
            && object.chart().is_none_or(|chart| Some(chart) == self.chart.as_deref());
        let came_with_it = if is_of_release {
            // An umbrella chart has the rules in one chart, and the controller in another.
            is_beside_the_controller || candidate.is_rule_of(profile)
        } else {
            is_beside_the_controller && is_listed(&self.names, candidate.kind_name(), &object.name)
        };
        came_with_it && object.owner_references.is_empty()
    }

    /// How the user names of its hooks begin. Helm's hooks, and operators beside the controller, write what came
    /// with it. In a namespace that everyone uses, only the release's name sets them apart.
    pub fn hook_prefix(&self) -> Option<String> {
        let name = if is_everyones_namespace(&self.namespace) { &self.release.as_ref()?.name } else { "" };
        Some(format!("system:serviceaccount:{}:{name}", self.namespace))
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
