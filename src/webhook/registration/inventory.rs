//! The owner's inventory in CEL, as tests of `oldObject`.
//!
//! The admission policy refuses by [`GuardedProfile::came_with`] and [`is_labelled`], so those two are exact. The other
//! tests only pick what to send to the guard, and may pick more than it refuses.

use std::collections::BTreeSet;

use super::{
    GuardedProfile,
    cel::{self, all, any, entry, literal, not},
};
use crate::{
    config::{Profile, Record},
    k8s::object::{HELM_CHART, HELM_RELEASE, HELM_RELEASE_NAMESPACE, Kind, SERVICE_ACCOUNTS},
    rules::{
        PROTECT,
        inventory::{Bundle, Inventory, Sightings},
    },
};

const OLD_NAME: &str = "oldObject.metadata.name";
/// With more names than this an expression would grow too long, so it selects every object of the kind.
const MOST_NAMES: usize = 32;

impl<'a> GuardedProfile<'a> {
    /// `None` in a printed registration.
    pub(super) fn inventory(self) -> Option<Inventory<'a>> {
        let Self { profile, controllers, .. } = self;
        Some(Inventory { profile, record: self.record?, controllers, sightings: self.sightings? })
    }

    /// The record, if it has `protect`.
    pub(super) fn protecting(self) -> Option<&'a Record> {
        self.record.filter(|record| record.protects && !record.writers.is_empty())
    }

    /// True for an object that came with the controller. In a printed registration, for any that may have.
    pub(super) fn came_with(self) -> String {
        match (self.protecting(), self.inventory()) {
            (Some(_), Some(inventory)) => any(inventory.bundles().iter().map(is_in_bundle)),
            (Some(_), None) if self.profile.has_controller() => any([
                format!("{} != \"\"", entry("oldObject", "annotations", HELM_RELEASE)),
                is_among(OLD_NAME, self.profile.objects.iter().map(String::as_str)),
            ]),
            _ => "false".to_owned(),
        }
    }

    /// Like [`Self::came_with`], but false for a request from a service account of the controller's namespace.
    pub(super) fn came_with_and_is_not_its_neighbours(self) -> String {
        let bundles = self.protecting().and(self.inventory()).map(Inventory::bundles).unwrap_or_default();
        any(bundles.iter().map(|bundle| {
            let accounts = literal(format!("system:serviceaccount:{}:", bundle.namespace));
            all([is_in_bundle(bundle), not(&format!("{}.startsWith({accounts})", cel::USER_NAME))])
        }))
    }

    /// The namespaces in which something may have come with the controller. `None` stands for any.
    pub(super) fn bundle_namespaces(self) -> Option<Vec<String>> {
        match (self.protecting(), self.inventory()) {
            (Some(_), Some(inventory)) => {
                Some(inventory.bundles().iter().map(|bundle| bundle.namespace.to_owned()).collect())
            }
            (Some(record), None) if self.profile.has_controller() => {
                Some(Vec::from_iter(record.namespaces())).filter(|namespaces| !namespaces.is_empty())
            }
            _ => Some(Vec::new()),
        }
    }

    /// True for a Namespace or ServiceAccount that the controller needs, or would need if it were hosted.
    pub(super) fn is_needed_namespace_or_account(self) -> String {
        let Some(record) = self.protecting() else { return "false".to_owned() };
        let sightings = Sightings { is_hosted: true, ..self.sightings.cloned().unwrap_or_default() };
        let inventory =
            Inventory { profile: self.profile, record, controllers: self.controllers, sightings: &sightings };
        let needed = inventory.namespaces_and_accounts();
        let by_name = is_among(OLD_NAME, needed.iter().map(|object| object.name.as_str()));

        let may_hold_the_lease = self.sightings.is_none() && record.fences_by_identity();
        let is_namespace = format!("request.resource.resource == {}", literal(Kind::Namespace.plural()));
        any([by_name].into_iter().chain(may_hold_the_lease.then_some(is_namespace)))
    }

    /// True for a role or binding that the controller needs.
    pub(super) fn is_needed_role_or_binding(self) -> String {
        let Some(record) = self.protecting().filter(|record| !record.runs_as.is_empty()) else {
            return "false".to_owned();
        };
        let is_role = self.sightings.map_or_else(
            || "true".to_owned(),
            |seen| is_among(OLD_NAME, seen.bound_roles.iter().map(|role| role.name.as_str())),
        );
        format!(
            "(request.resource.resource.endsWith(\"roles\") ? {is_role} : oldObject.?subjects.orValue([]).exists(s, {}))",
            is_in_runs_as(record)
        )
    }

    /// True if a binding loses the controller's account, and gains one of the same name outside the owner's
    /// namespaces. A binding with very many subjects is passed over, so that CEL's cost limit cannot fail its write.
    pub(super) fn moves_the_account_elsewhere(self) -> String {
        let homes = self.owners_namespaces();
        let Some(record) = self.protecting().filter(|record| !homes.is_empty() && !record.runs_as.is_empty())
        else {
            return "false".to_owned();
        };
        let [new, old] = ["object", "oldObject"].map(|binding| format!("{binding}.?subjects.orValue([])"));
        let is_at_home = |subject| format!("{subject}.?namespace.orValue(\"\") in {}", literal(&homes));
        format!(
            "size({old}) + size({new}) <= 200 && {old}.exists(s, {} && ({}) && !(s in {new}) \
             && {new}.exists(n, n.kind == s.kind && n.name == s.name && !({})))",
            is_at_home("s"),
            is_in_runs_as(record),
            is_at_home("n"),
        )
    }

    /// The namespaces that the record yields, and those that have one of the owner's controllers.
    pub(super) fn owners_namespaces(self) -> BTreeSet<String> {
        let Some(record) = self.record else { return BTreeSet::new() };
        let own_controllers = self.controllers.iter().filter(|each| !record.is_foreign(each));
        own_controllers.map(|each| each.workload.namespace.clone()).chain(record.namespaces()).collect()
    }
}

/// True if the subject `s` of a binding is one of the controller's identities.
fn is_in_runs_as(record: &Record) -> String {
    if record.runs_as.len() > MOST_NAMES {
        return "true".to_owned();
    }
    let namespace = r#"s.?namespace.orValue(request.?namespace.orValue(""))"#;
    let (users, groups): (Vec<_>, Vec<_>) =
        record.runs_as.iter().partition(|each| each.user_name().is_some());
    let is_account = any([
        cel::is_matched(&format!("\"system:serviceaccount:\" + {namespace} + \":\" + s.name"), users),
        cel::is_matched(&format!("\"{SERVICE_ACCOUNTS}:\" + {namespace}"), groups),
    ]);
    format!("s.kind == \"ServiceAccount\" ? {is_account} : {}", cel::is_matched("s.name", &record.runs_as))
}

/// `Bundle::contains`, in CEL.
fn is_in_bundle(bundle: &Bundle<'_>) -> String {
    let annotation = |key| entry("oldObject", "annotations", key);
    let namespace = r#"oldObject.metadata.?namespace.orValue("")"#;
    let is_of_release = bundle.release.map(|release| {
        let home = format!(
            "oldObject.metadata.?annotations[?{}].orValue({namespace})",
            literal(HELM_RELEASE_NAMESPACE)
        );
        format!(
            "{} == {} && {home} == {}",
            annotation(HELM_RELEASE),
            literal(&release.name),
            literal(&release.namespace)
        )
    });
    let is_listed = (!bundle.names.is_empty()).then(|| format!("{OLD_NAME} in {}", literal(bundle.names)));
    // Of the characters in a label's value, only `.` needs escaping.
    let chart = bundle.chart.map(|name| format!("{}(-v?[0-9]+([.].*)?)?", name.replace('.', "[.]")));
    let chart_pattern = literal(format!("^({})?$", chart.unwrap_or_default()));
    all([
        any(is_of_release.into_iter().chain(is_listed)),
        format!("{namespace} in [\"\", {}]", literal(bundle.namespace)),
        "size(oldObject.metadata.?ownerReferences.orValue([])) == 0".to_owned(),
        format!("{}.matches({chart_pattern})", entry("oldObject", "labels", HELM_CHART)),
    ])
}

/// `Provenance::is_protected`, in CEL.
pub fn is_labelled(profile: &Profile, record: &Record) -> String {
    let is = |map, key, value: &String| format!("{} == {}", entry("oldObject", map, key), literal(value));
    let by_label = record.owner.as_ref().map(|owner| {
        format!(
            "{}.matches({})",
            entry("oldObject", "labels", &profile.owner_label),
            literal(owner.pattern())
        )
    });
    let by_release = record.owner.as_ref().and(record.instance.as_ref()).map(|release| {
        let in_place = record.namespace.as_ref().map(|home| is("annotations", HELM_RELEASE_NAMESPACE, home));
        all([is("annotations", HELM_RELEASE, release)].into_iter().chain(in_place))
    });
    all([is("labels", PROTECT, &profile.name), any(by_label.into_iter().chain(by_release))])
}

fn is_among<'a>(value: &str, names: impl Iterator<Item = &'a str>) -> String {
    match names.collect::<BTreeSet<_>>() {
        names if names.is_empty() => "false".to_owned(),
        names if names.len() > MOST_NAMES || names.iter().any(|name| name.len() > 253) => "true".to_owned(),
        names => format!("{value} in {}", literal(names)),
    }
}
