//! The owner's inventory in CEL, as tests of `oldObject`. Each is for a route on the given `kinds`.
//!
//! A test whose name begins with `is` holds only for what the rules would take for the owner's, so a request may be
//! refused by it. One that begins with `may` holds for all of that, and perhaps for more.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    GuardedProfile,
    cel::{
        self, Cel, FALSE, OLD_NAME, OLD_NAMESPACE, RESOURCE, TRUE, any, entry, equals, is_in, literal, text,
    },
};
use crate::{
    config::{Profile, Record},
    k8s::object::{HELM_CHART, HELM_RELEASE, HELM_RELEASE_NAMESPACE, Kind, ObjectRef, SERVICE_ACCOUNTS},
    rules::{
        PROTECT, UNPROTECTED,
        edit::BOOTSTRAPPING,
        inventory::{Bundle, Inventory, JUDGED_KINDS},
    },
};

/// One test names at most this many objects. Any more are sent to the guard, but do not fail closed.
const MOST_NAMES: usize = 256;
/// The most subjects of a binding that are examined. That bounds the cost.
const MOST_SUBJECTS: usize = 16;
const LONGEST_SUBJECT: usize = 512;
/// The kinds of the route for the objects of the profiles' CRDs.
pub const RULES: &[Kind] = &[Kind::CustomResource];
/// Stands for the kinds that only the admission policy protects.
pub const OTHER_KINDS: &[Kind] = &[];
const ROLES: &[Kind] = &[Kind::Role, Kind::ClusterRole];

/// True for a request for one of the `wanted` kinds, on a route for `kinds`.
pub fn is_kind(wanted: &[Kind], kinds: &[Kind]) -> Cel {
    let common: Vec<_> =
        kinds.iter().filter(|kind| wanted.contains(kind)).map(|kind| kind.plural()).collect();
    Cel::from(common.len() == kinds.len()) | is_in(RESOURCE, common)
}

pub fn is_named<'a>(objects: impl IntoIterator<Item = &'a ObjectRef>, kinds: &[Kind]) -> Cel {
    let mut names = BTreeMap::<_, BTreeSet<_>>::new();
    for object in objects.into_iter().filter(|object| kinds.contains(&object.kind)).take(MOST_NAMES) {
        names.entry((object.kind, &object.namespace)).or_default().insert(&object.name);
    }
    any(names.into_iter().map(|((kind, namespace), names)| {
        let is_in_place = Cel::from(namespace.is_empty()) | equals(OLD_NAMESPACE, namespace);
        is_in(OLD_NAME, names) & is_in_place & is_kind(&[kind], kinds)
    }))
}

pub fn may_be_named<'a>(objects: impl IntoIterator<Item = &'a ObjectRef>, kinds: &[Kind]) -> Cel {
    let objects: Vec<_> = objects.into_iter().filter(|object| kinds.contains(&object.kind)).collect();
    if objects.len() > MOST_NAMES {
        return is_kind(&objects.iter().map(|object| object.kind).collect::<Vec<_>>(), kinds);
    }
    is_named(objects, kinds)
}

/// `Candidate::is_never_protected` or `Candidate::is_given_away`, in CEL.
pub fn is_never_protected(kinds: &[Kind]) -> Cel {
    let is_everyones = equals(OLD_NAME, "default") | cel::starts_with(OLD_NAME, "kube-");
    cel::is_terminating()
        | (Cel::from(kinds == RULES) & equals(&entry("oldObject", "labels", PROTECT), UNPROTECTED))
        | (is_kind(&[Kind::Namespace], kinds) & is_everyones)
        | (is_kind(&[Kind::Pod], kinds) & super::recognition::is_managed_pod("oldObject"))
}

fn has_an_owner() -> Cel {
    text("size(oldObject.metadata.?ownerReferences.orValue([])) > 0")
}

/// `Candidate::is_managed`, in CEL.
fn is_managed() -> Cel {
    has_an_owner() | !equals(&entry("oldObject", "labels", BOOTSTRAPPING), "")
}

fn asks_for_protection(profile: &Profile) -> Cel {
    equals(&entry("oldObject", "labels", PROTECT), &profile.name)
}

/// `Provenance::is_protected`, in CEL.
pub fn is_labelled(profile: &Profile, record: &Record) -> Cel {
    let Some(owner) = &record.owner else { return FALSE };
    let label = entry("oldObject", "labels", &profile.owner_label);
    let by_label = text(format!("{label}.matches({})", literal(owner.pattern())));
    let by_release = record.instance.as_ref().map(|name| is_of_release(name, record.namespace.as_deref()));
    asks_for_protection(profile) & (by_label | any(by_release))
}

fn is_of_release(name: &str, namespace: Option<&str>) -> Cel {
    let home = format!("oldObject.metadata.?annotations[?{}].orValue(\"\")", literal(HELM_RELEASE_NAMESPACE));
    let is_at_home =
        |namespace| equals(&home, namespace) | (equals(&home, "") & equals(OLD_NAMESPACE, namespace));
    equals(&entry("oldObject", "annotations", HELM_RELEASE), name) & namespace.map_or(TRUE, is_at_home)
}

/// `Candidate::is_of_the_api`, in CEL.
fn is_of_the_api(profile: &Profile, kinds: &[Kind]) -> Cel {
    let is_in_its_groups = || is_in(r#"oldObject.?spec.?group.orValue("")"#, &profile.api_groups);
    let names_a_service = text("has(oldObject.spec.service) || object != null && has(object.spec.service)");
    (is_kind(&[Kind::CustomResourceDefinition], kinds)
        & (equals(OLD_NAME, &profile.crd) | is_in_its_groups()))
        | (is_kind(&[Kind::ApiService], kinds) & is_in_its_groups() & names_a_service)
}

/// `is_listed`, in CEL. It leaves out the entries of kinds that cannot be on the route.
fn is_listed(objects: &[String], kinds: &[Kind]) -> Cel {
    let may_be_on_the_route = |entry: &&String| {
        let Some((name, _)) = entry.split_once('/') else { return true };
        match JUDGED_KINDS
            .into_iter()
            .chain([Kind::Lease])
            .chain(Kind::WEBHOOKS)
            .find(|kind| kind.name() == name)
        {
            Some(kind) => kinds.contains(&kind),
            None => kinds == RULES || kinds == OTHER_KINDS,
        }
    };
    let entries = objects.iter().filter(may_be_on_the_route);
    let (with_a_kind, bare): (Vec<_>, Vec<_>) = entries.partition(|entry| entry.contains('/'));
    is_in(OLD_NAME, bare) | is_in(&format!("request.kind.kind + \"/\" + {OLD_NAME}"), with_a_kind)
}

/// `Bundle::contains`, in CEL.
fn is_in_bundle(bundle: &Bundle, kinds: &[Kind]) -> Cel {
    let by_release = any(bundle.release.as_ref().map(|it| is_of_release(&it.name, Some(&it.namespace))));
    // Of the characters in a label's value, only `.` needs escaping.
    let chart = bundle.chart.as_ref().map(|name| format!("{}(-v?[0-9]+([.].*)?)?", name.replace('.', "[.]")));
    let chart_pattern = literal(format!("^({})?$", chart.unwrap_or_default()));
    let is_beside_the_controller = is_in(OLD_NAMESPACE, ["", &bundle.namespace])
        & text(format!("{}.matches({chart_pattern})", entry("oldObject", "labels", HELM_CHART)));
    let came_with_it = if kinds == RULES {
        by_release | (is_listed(&bundle.names, kinds) & is_beside_the_controller)
    } else {
        (by_release | is_listed(&bundle.names, kinds)) & is_beside_the_controller
    };
    came_with_it & !has_an_owner()
}

pub fn is_by_a_hook(bundle: &Bundle) -> Cel {
    any(bundle.hook_prefix().map(|prefix| cel::starts_with(cel::USER_NAME, &prefix)))
}

/// True if `runsAs` names the subject `s` of a binding.
pub fn is_in_runs_as(record: &Record) -> Cel {
    let namespace = format!("s.?namespace.orValue({OLD_NAMESPACE})");
    let users = || record.runs_as.iter().filter(|each| each.user_name().is_some());
    let groups = || record.runs_as.iter().filter(|each| each.user_name().is_none());
    let is_account =
        cel::is_matched(&format!("\"system:serviceaccount:\" + {namespace} + \":\" + s.name"), users())
            | cel::is_matched(&format!("\"{SERVICE_ACCOUNTS}:\" + {namespace}"), groups());
    text(format!("size(s.name) + size({namespace}) <= {LONGEST_SUBJECT}"))
        & any([
            equals("s.kind", Kind::ServiceAccount.name()) & is_account,
            equals("s.kind", "User") & cel::is_matched("s.name", users()),
            equals("s.kind", "Group") & cel::is_matched("s.name", groups()),
        ])
}

/// True if the binding has subjects, and `runsAs` names each of them, or the first if it has very many.
fn may_be_exclusive(record: &Record) -> Cel {
    let examined =
        format!("size(oldObject.subjects) > {MOST_SUBJECTS} ? [oldObject.subjects[0]] : oldObject.subjects");
    Cel::from(!record.runs_as.is_empty())
        & text("size(oldObject.?subjects.orValue([])) > 0")
        & text(format!("({examined}).all(s, {})", is_in_runs_as(record)))
        & !is_managed()
}

impl GuardedProfile<'_> {
    pub(super) fn bundles(&self) -> &[Bundle] {
        self.inventory.map_or(&[], |inventory| &inventory.bundles)
    }

    /// True for an object that is `Ground::Marked` by its labels or its API group.
    pub(super) fn is_marked(self, kinds: &[Kind]) -> Cel {
        let Some(record) = self.record.filter(|record| record.owner.is_some()) else { return FALSE };
        // A Lease is deleted on the same route as other kinds, but does not take the label.
        (is_labelled(self.profile, record) & !is_kind(&[Kind::Lease], kinds))
            | is_of_the_api(self.profile, kinds)
    }

    pub(super) fn may_be_marked(self, kinds: &[Kind]) -> Cel {
        asks_for_protection(self.profile) | is_of_the_api(self.profile, kinds)
    }

    /// True for the deletion of a Namespace that holds a protected controller.
    pub(super) fn is_a_controllers_namespace(self, kinds: &[Kind]) -> Cel {
        let controllers = self.inventory.into_iter().flat_map(Inventory::protected_controllers);
        let names: BTreeSet<_> = controllers.map(|each| &each.workload.namespace).take(MOST_NAMES).collect();
        is_kind(&[Kind::Namespace], kinds) & is_in(OLD_NAME, names) & cel::is_deletion()
    }

    pub(super) fn may_be_a_controllers_namespace(self, kinds: &[Kind]) -> Cel {
        let namespace = |name: &String| ObjectRef::cluster_scoped(Kind::Namespace, name);
        let by_name = match self.inventory {
            Some(inventory) => {
                let homes = inventory.protected_controllers().map(|each| namespace(&each.workload.namespace));
                may_be_named(&homes.collect::<Vec<_>>(), kinds)
            }
            None => is_kind(&[Kind::Namespace], kinds),
        };
        by_name & cel::is_deletion()
    }

    /// True for an object that is `Ground::Needed`.
    pub(super) fn is_needed(self, kinds: &[Kind]) -> Cel {
        let Some(inventory) = self.inventory else { return FALSE };
        let is_examined_whole = text(format!("size(oldObject.?subjects.orValue([])) <= {MOST_SUBJECTS}"));
        is_named(&inventory.needed, kinds)
            | (is_named(&inventory.roles, kinds) & !is_managed())
            | (is_named(&inventory.bindings, kinds) & is_examined_whole & may_be_exclusive(&inventory.record))
    }

    pub(super) fn may_be_needed(self, kinds: &[Kind]) -> Cel {
        let Some(record) = self.protecting() else { return FALSE };
        let by_name = match self.inventory {
            Some(inventory) => may_be_named(inventory.needed.iter().chain(&inventory.roles), kinds),
            None => any([
                is_kind(&[Kind::Namespace, Kind::ServiceAccount], kinds),
                is_kind(ROLES, kinds) & Cel::from(!record.runs_as.is_empty()),
                is_kind(&[Kind::Lease], kinds) & is_in(OLD_NAME, self.profile.leases()),
            ]),
        };
        let is_judged = !is_kind(&[Kind::Namespace], kinds)
            | cel::is_deletion()
            | cel::changes("metadata.ownerReferences");
        let is_in_place = self.inventory.map_or(TRUE, |inventory| {
            is_in(OLD_NAMESPACE, inventory.binding_namespaces.iter().map(String::as_str).chain([""]))
        });
        (by_name & is_judged) | (is_kind(&Kind::BINDINGS, kinds) & is_in_place & may_be_exclusive(record))
    }

    /// True for a rule that is `Ground::CreatedByAWriter`.
    pub(super) fn is_created_by_a_writer(self, kinds: &[Kind]) -> Cel {
        let uids = self.inventory.into_iter().flat_map(Inventory::created_rules);
        Cel::from(kinds == RULES) & is_in(r#"oldObject.metadata.?uid.orValue("")"#, uids)
    }

    pub(super) fn may_be_created_by_a_writer(self, kinds: &[Kind]) -> Cel {
        let is_unknown = self.inventory.is_none() && self.profile.remembers_rules() && kinds == RULES;
        Cel::from(is_unknown) | self.is_created_by_a_writer(kinds)
    }

    /// True for an object that came with the controller.
    pub(super) fn is_in_a_bundle(self, kinds: &[Kind]) -> Cel {
        any(self.bundles().iter().map(|bundle| is_in_bundle(bundle, kinds)))
    }

    /// Like [`Self::is_in_a_bundle`], but false for a request from one of that bundle's hooks.
    pub(super) fn is_in_a_bundle_and_not_by_its_hook(self, kinds: &[Kind]) -> Cel {
        any(self.bundles().iter().map(|bundle| is_in_bundle(bundle, kinds) & !is_by_a_hook(bundle)))
    }

    pub(super) fn may_be_in_a_bundle(self, kinds: &[Kind]) -> Cel {
        if self.inventory.is_some() {
            return self.is_in_a_bundle(kinds);
        }
        let is_in_place = match self.bundle_namespaces() {
            Some(namespaces) if namespaces.is_empty() => FALSE,
            Some(namespaces) if kinds != RULES => {
                is_in(OLD_NAMESPACE, namespaces.into_iter().chain([String::new()]))
            }
            _ => TRUE,
        };
        let has_a_release = !equals(&entry("oldObject", "annotations", HELM_RELEASE), "");
        (has_a_release | is_listed(&self.profile.objects, kinds)) & is_in_place
    }

    /// The namespaces in which something may have come with the controller. `None` stands for any.
    pub(super) fn bundle_namespaces(self) -> Option<BTreeSet<String>> {
        match (self.protecting(), self.inventory) {
            (Some(_), Some(_)) => {
                Some(self.bundles().iter().map(|bundle| bundle.namespace.clone()).collect())
            }
            (Some(record), None) if self.profile.has_controller() => {
                record.namespace.clone().map(|only| [only].into())
            }
            _ => Some(BTreeSet::new()),
        }
    }
}
