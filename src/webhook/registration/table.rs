//! The table of routes: which requests reach the guard, and which of them wait for it. `docs/architecture.md` has the
//! same table in words.
//!
//! Routes divide requests by kind and operation, so no request is on two of them. The API server converts the object
//! anew for each webhook whose rules and selectors match, even if its condition is false. So common requests are left
//! out by rules and selectors, and not by CEL.

use super::{
    GuardedProfile,
    cel::{self, Cel, changes, is_deletion, is_subresource, labels_change},
    protected::RULES,
    recognition::Recognition,
    route::{FEW_SECONDS, NAMESPACE_NAME, PROBE, Route, requirement, rules, rules_for_crds},
};
use crate::{
    config::Profile,
    k8s::object::{Kind, REVISION_LABELS},
    rules::PROTECT,
    webhook::probe,
};

const CREATE: &str = "CREATE";
const UPDATE: &str = "UPDATE";
const DELETE: &str = "DELETE";

const CRD: &[Kind] = &[Kind::CustomResourceDefinition];
const SERVICE: &[Kind] = &[Kind::Service];
const ACCOUNTS: &[Kind] = &[Kind::Namespace, Kind::ServiceAccount];
const RIGHTS: &[Kind] =
    &[Kind::Role, Kind::RoleBinding, Kind::ClusterRole, Kind::ClusterRoleBinding, Kind::ApiService];
const WITH_A_STATUS: &[Kind] = &[Kind::Namespace, Kind::Service, Kind::Pod];
const RELABELLED_WORKLOADS: &[Kind] = &[Kind::DaemonSet, Kind::StatefulSet];

/// What the conditions are made from. The other files of this module give it their conditions as methods.
pub struct Table<'a> {
    pub guarded: &'a [GuardedProfile<'a>],
    pub recognition: Recognition<'a>,
    /// The guard's own user name, if it is known.
    pub own_user: Option<&'a str>,
}

impl<'a> Table<'a> {
    pub fn new(guarded: &'a [GuardedProfile<'a>], own_user: Option<&'a str>) -> Self {
        Self { guarded, recognition: Recognition::of(guarded), own_user }
    }

    pub fn profiles(&self) -> impl Iterator<Item = &'a Profile> {
        self.guarded.iter().map(|each| each.profile)
    }

    /// Always the same routes in the same order, whatever is guarded.
    pub fn routes(&self) -> Vec<Route> {
        [self.of_the_api(), self.of_workloads(), self.of_other_objects(), self.of_the_fence()]
            .into_iter()
            .flatten()
            .collect()
    }

    fn of_the_api(&self) -> Vec<Route> {
        let is_stored = !cel::is_creation();
        let changes_versions = is_deletion() | changes("spec.versions");
        vec![
            Route {
                name: "crds",
                resources: [rules(&[CREATE, UPDATE, DELETE], CRD, ""), rules(&[UPDATE], CRD, "/status")]
                    .concat(),
                sends: (self.writes_a_guarded_crd() | (is_stored.clone() & self.may_be_refused(CRD)))
                    & (!is_subresource() | labels_change())
                    & !self.is_by_the_guard(),
                fails_closed: self.changes_ownership() | (is_stored & self.is_damage(CRD, changes_versions)),
                ..Route::default()
            },
            Route {
                name: "new-rules",
                resources: rules_for_crds(&[CREATE], self.profiles(), ""),
                sends: self.creates_a_rule_of_interest(),
                seconds: FEW_SECONDS,
                ..Route::default()
            },
            Route {
                name: "rules",
                resources: rules_for_crds(&[UPDATE, DELETE], self.profiles(), ""),
                sends: self.may_be_refused(RULES),
                fails_closed: self.is_damage(RULES, is_deletion() | changes("spec")),
                ..Route::default()
            },
        ]
    }

    fn of_workloads(&self) -> Vec<Route> {
        let stops_or_changes_pods = scales_to_zero() | changes("spec.template.spec");
        vec![
            Route {
                name: "installations",
                resources: rules(&[CREATE], &Kind::APPS, ""),
                sends: self.installs_for_the_owner(),
                fails_closed: self.installs_for_another(),
                runs: Some(self.recognition.of_templates()),
                open_only_in: self.workload_namespaces(),
                ..Route::default()
            },
            Route {
                name: "workloads",
                resources: rules(&[UPDATE], &Kind::APPS, ""),
                sends: self.may_be_refused_or_is_a_controller(&Kind::APPS),
                fails_closed: self.installs_for_another()
                    | self.is_damage(&Kind::APPS, stops_or_changes_pods),
                runs: Some(self.recognition.of_templates()),
                open_only_in: self.workload_namespaces(),
                ..Route::default()
            },
            // A write of status can change labels too, except on a Deployment.
            Route {
                name: "workload-status",
                resources: rules(&[UPDATE], RELABELLED_WORKLOADS, "/status"),
                sends: labels_change() & self.may_be_refused_or_is_a_controller(RELABELLED_WORKLOADS),
                runs: Some(self.recognition.of_templates()),
                open_only_in: self.workload_namespaces(),
                ..Route::default()
            },
            Route {
                name: "scaling",
                resources: rules(&[UPDATE], &Kind::SCALABLE, "/scale"),
                sends: scales_to_zero() & self.may_scale_a_protected_workload(),
                fails_closed: scales_to_zero() & self.scales_a_protected_workload(),
                ..Route::default()
            },
            Route {
                name: "pods",
                resources: rules(&[CREATE, UPDATE, DELETE], &[Kind::Pod], ""),
                sends: self.may_be_refused_or_is_a_controller(&[Kind::Pod]),
                runs: Some(self.recognition.of_bare_pods()),
                objects: REVISION_LABELS.map(|key| requirement(key, "DoesNotExist", [])).into(),
                ..Route::default()
            },
        ]
    }

    fn of_other_objects(&self) -> Vec<Route> {
        let deleted = [&Kind::APPS, SERVICE, ACCOUNTS, RIGHTS, &[Kind::Lease]].concat();
        let changes_rights = changes("rules") | changes("aggregationRule") | changes("subjects");
        let changes_backend = changes("spec.selector") | changes("spec.ports");

        let names = || self.profiles().map(|profile| profile.name.clone());
        let has_the_label = cel::is_in(&cel::entry("oldObject", "labels", PROTECT), names());
        let labelled = || vec![requirement(PROTECT, "In", names())];
        // Two routes share the updates of Services, so that those of unrelated ones cost no evaluation.
        let services = |name, is_on_it: Cel| Route {
            name,
            resources: rules(&[UPDATE], SERVICE, ""),
            sends: is_on_it.clone() & self.may_be_refused(SERVICE),
            fails_closed: is_on_it & self.is_damage(SERVICE, changes_backend.clone()),
            ..Route::default()
        };
        vec![
            Route {
                name: "deletions",
                resources: rules(&[DELETE], &deleted, ""),
                sends: self.may_be_refused(&deleted),
                fails_closed: self.is_damage(&deleted, cel::TRUE),
                runs: Some(self.recognition.of_templates()),
                ..Route::default()
            },
            Route {
                name: "rights",
                resources: rules(&[UPDATE], RIGHTS, ""),
                sends: self.may_be_refused(RIGHTS),
                fails_closed: self.is_damage(RIGHTS, changes_rights | changes("spec.service"))
                    | self.points_a_binding_at_a_copy(),
                ..Route::default()
            },
            Route {
                name: "accounts",
                resources: rules(&[UPDATE], ACCOUNTS, ""),
                sends: self.may_be_refused(ACCOUNTS),
                ..Route::default()
            },
            Route { objects: labelled(), ..services("labelled-services", has_the_label.clone()) },
            match self.bundle_namespaces() {
                Some(namespaces) if namespaces.is_empty() => services("services", cel::FALSE),
                namespaces => Route {
                    namespaces: namespaces.map(|names| requirement(NAMESPACE_NAME, "In", names)),
                    ..services("services", !has_the_label)
                },
            },
            Route {
                name: "labelled-status",
                resources: [
                    rules(&[UPDATE], WITH_A_STATUS, "/status"),
                    rules(&[UPDATE], &[Kind::Namespace], "/finalize"),
                ]
                .concat(),
                sends: labels_change(),
                objects: labelled(),
                ..Route::default()
            },
        ]
    }

    fn of_the_fence(&self) -> Vec<Route> {
        let with_a_fenced_status = self.fenced_by_identity().map(|it| it.profile).filter(|it| it.owns_status);
        vec![
            Route {
                name: "leases",
                resources: rules(&[CREATE, UPDATE], &[Kind::Lease], ""),
                sends: self.writes_a_leader_lease(),
                fails_closed: self.leads_as_a_stranger(),
                namespaces: Some(requirement(NAMESPACE_NAME, "NotIn", ["kube-node-lease".to_owned()])),
                seconds: FEW_SECONDS,
                ..Route::default()
            },
            Route {
                name: "status",
                resources: rules_for_crds(&[UPDATE], with_a_fenced_status, "/status"),
                sends: self.writes_a_fenced_status(),
                fails_closed: self.writes_status_as_a_stranger(),
                seconds: FEW_SECONDS,
                ..Route::default()
            },
            Route {
                name: "taints",
                resources: rules(&[UPDATE], &[Kind::Node], ""),
                sends: self.changes_taints_like_a_controller(),
                seconds: FEW_SECONDS,
                ..Route::default()
            },
        ]
    }
}

/// Only a registration that the guard keeps has this route.
pub fn probe() -> Route {
    Route {
        name: PROBE,
        resources: rules(&[CREATE], &[Kind::Event], ""),
        sends: cel::text("request.?dryRun.orValue(false)"),
        objects: vec![requirement(probe::LABEL, "Exists", [])],
        seconds: FEW_SECONDS,
        ..Route::default()
    }
}

/// For a workload or its Scale. Kubernetes leaves `replicas` out of a Scale when it is zero.
fn scales_to_zero() -> Cel {
    cel::text("oldObject.?spec.?replicas.orValue(0) != 0 && object.?spec.?replicas.orValue(0) == 0")
}
