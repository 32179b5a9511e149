//! The entries that send updates and deletions of the owner's objects to the guard.
//!
//! Their conditions exclude one another, so that no request is judged twice. All but `rebinding` fail open.

use super::{
    GuardedProfile, Registration,
    cel::{self, IS_SUBRESOURCE, LABELS_CHANGED, all, any, entry, literal, not},
    controllers::Recognition,
    entry::{Entry, non_empty},
};
use crate::{
    k8s::object::{ARGO_CD_TRACKING, FLUX_KUSTOMIZATION, Kind},
    rules::{PROTECT, inventory::JUDGED_KINDS},
};

const CRD: Kind = Kind::CustomResourceDefinition;
const UPDATE_AND_DELETE: &[&str] = &["UPDATE", "DELETE"];

/// The conditions that several entries use. Mostly one entry takes what they match, and the others leave it out.
struct SharedConditions {
    was_controller: String,
    has_protect_label: String,
    holds_a_record: String,
    came_with_and_is_not_by_a_writer: String,
    rebinds_to_a_copy: String,
}

impl Registration<'_> {
    pub(super) fn protection(&self, recognition: &Recognition<'_>) -> Vec<Entry> {
        let shared = SharedConditions {
            was_controller: recognition.was_controller(),
            has_protect_label: self.has_protect_label(),
            holds_a_record: self.holds_a_record(),
            came_with_and_is_not_by_a_writer: self.came_with_and_is_not_by_a_writer(),
            rebinds_to_a_copy: self.rebinds_to_a_copy(),
        };
        let SharedConditions { was_controller, has_protect_label, rebinds_to_a_copy, .. } = &shared;

        // A write of status can change labels too, except on a Deployment.
        let relabelling = Entry::new(
            "relabelling",
            format!("{LABELS_CHANGED} && ({has_protect_label} || {was_controller})"),
        )
        .through("/status", &["UPDATE"], &[Kind::DaemonSet, Kind::StatefulSet]);
        let mut entries = vec![self.labelled(recognition, &shared), relabelling];
        entries.extend(self.removals(&shared));
        entries.extend(self.dependencies(&shared));
        entries.push(
            Entry::new("rebinding", rebinds_to_a_copy.clone())
                .on(&["UPDATE"], &[Kind::ClusterRoleBinding])
                .failing_closed(),
        );
        entries.extend(self.belongings(&shared));
        entries.push(self.api_groups(&shared));
        entries.push(self.custom_resources());
        entries.retain(Entry::can_match);
        entries
    }

    fn profile_names(&self) -> Vec<String> {
        self.guarded.iter().map(|each| each.profile.name.clone()).collect()
    }

    fn has_protect_label(&self) -> String {
        format!("{} in {}", entry("oldObject", "labels", PROTECT), literal(self.profile_names()))
    }

    fn holds_a_record(&self) -> String {
        let crds: Vec<_> = self.guarded.iter().map(|each| &each.profile.crd).collect();
        format!(
            "request.resource.resource == {} && oldObject.metadata.name in {}",
            literal(CRD.plural()),
            literal(crds)
        )
    }

    fn came_with_and_is_not_by_a_writer(&self) -> String {
        any(self.guarded.iter().map(|each| all([each.came_with(), not(&each.by_writer())])))
    }

    /// True for the part of a second installation that would stop the owner's controller: the same files under
    /// another namespace take its ClusterRoleBindings. So it fails closed, as the copy's workload does.
    fn rebinds_to_a_copy(&self) -> String {
        all([
            format!(
                "object != null && request.resource.resource == {}",
                literal(Kind::ClusterRoleBinding.plural())
            ),
            any(self.guarded.iter().map(|each| each.moves_the_account_elsewhere())),
        ])
    }

    /// Built-in kinds that have the protect label.
    fn labelled(&self, recognition: &Recognition<'_>, shared: &SharedConditions) -> Entry {
        let updates_a_controller = format!(
            "object != null && request.resource.group == \"apps\" && ({} || {})",
            shared.was_controller,
            recognition.is_controller()
        );
        let judged_elsewhere =
            any([updates_a_controller, shared.holds_a_record.clone(), shared.rebinds_to_a_copy.clone()]);
        Entry::new("protected", format!("({IS_SUBRESOURCE} ? {LABELS_CHANGED} : !({judged_elsewhere}))"))
            .on(UPDATE_AND_DELETE, &JUDGED_KINDS)
            .through("/status", &["UPDATE"], &[CRD, Kind::Namespace, Kind::Service, Kind::Pod])
            .through("/finalize", &["UPDATE"], &[Kind::Namespace])
            .labelled(PROTECT, "In", self.profile_names())
    }

    /// Namespaces, ServiceAccounts, roles and bindings, in any namespace. [`Self::removals`] has a Namespace's deletion.
    fn dependencies(&self, shared: &SharedConditions) -> Option<Entry> {
        // A writer's change of subjects may point a binding at a copy.
        let changes_subjects =
            "object != null && object.?subjects.orValue([]) != oldObject.?subjects.orValue([])";
        let terms = self.guarded.iter().filter(|each| each.protecting().is_some()).map(|each| {
            let is_needed = format!(
                "(request.resource.group == \"\" ? {} : {})",
                each.is_needed_namespace_or_account(),
                each.is_needed_role_or_binding()
            );
            all([
                any([is_needed, each.came_with()]),
                any([not(&each.by_writer()), changes_subjects.to_owned()]),
            ])
        });
        let condition = all([
            any(non_empty(terms.collect())?),
            not(&any([shared.has_protect_label.clone(), shared.rebinds_to_a_copy.clone()])),
        ]);
        let kinds = [
            Kind::ServiceAccount,
            Kind::Role,
            Kind::RoleBinding,
            Kind::ClusterRole,
            Kind::ClusterRoleBinding,
        ];
        Some(
            Entry::new("dependencies", condition)
                .on(&["UPDATE"], &[Kind::Namespace])
                .on(UPDATE_AND_DELETE, &kinds),
        )
    }

    /// Services and other workloads that came with the controller. The selector spares all other namespaces any CEL.
    fn belongings(&self, shared: &SharedConditions) -> Option<Entry> {
        let condition = all([
            shared.came_with_and_is_not_by_a_writer.clone(),
            not(&shared.has_protect_label),
            not(&format!("request.resource.group == \"apps\" && {}", shared.was_controller)),
        ]);
        let entry = Entry::new("belongings", condition)
            .on(UPDATE_AND_DELETE, &[Kind::Service, Kind::Pod])
            .on(UPDATE_AND_DELETE, &Kind::APPS);
        match self.guarded.iter().map(|each| each.bundle_namespaces()).collect::<Option<Vec<_>>>() {
            Some(namespaces) => Some(entry.namespaces("In", non_empty(namespaces.concat())?)),
            None => Some(entry),
        }
    }

    /// The operator's other CRDs and its APIServices.
    fn api_groups(&self, shared: &SharedConditions) -> Entry {
        let groups = non_empty(self.guarded.iter().flat_map(|each| &each.profile.api_groups).collect());
        let is_of_the_api = groups.map(|groups| {
            format!(
                "oldObject.spec.?group.orValue(\"\") in {} && (request.resource.resource == {} \
                 || has(oldObject.spec.service) || object != null && has(object.spec.service))",
                literal(groups),
                literal(CRD.plural())
            )
        });
        let condition = all([
            any(is_of_the_api.into_iter().chain([shared.came_with_and_is_not_by_a_writer.clone()])),
            any([not(IS_SUBRESOURCE), LABELS_CHANGED.to_owned()]),
            not(&any([shared.has_protect_label.clone(), shared.holds_a_record.clone()])),
        ]);
        let entry = Entry::new("api-groups", condition).on(UPDATE_AND_DELETE, &[CRD, Kind::ApiService]);
        entry.through("/status", &["UPDATE"], &[CRD])
    }

    /// The objects of each profile's CRD. The owner's own writes, such as the controller adding a finalizer, are
    /// not sent.
    fn custom_resources(&self) -> Entry {
        let terms = self.guarded.iter().map(|each| {
            let identities =
                each.record.map(|record| record.identities(each.controllers)).unwrap_or_default();
            let is_labelled = format!("{} != \"\"", entry("oldObject", "labels", PROTECT));
            all([any([is_labelled, each.came_with()]), not(&cel::is_among_first(&identities))])
        });
        self.guarded.iter().fold(Entry::new("resources", any(terms)), |entry, each| {
            entry.on_resources_of(each.profile, "", UPDATE_AND_DELETE)
        })
    }

    /// Ways to stop a controller that the other entries miss: scaling it to zero, and deleting it or its Namespace
    /// with no protect label.
    fn removals(&self, shared: &SharedConditions) -> Option<Entry> {
        let may_list_writers =
            |each: &&GuardedProfile<'_>| each.record.is_none_or(|record| !record.writers.is_empty());
        let guarded = non_empty(self.guarded.iter().filter(may_list_writers).collect())?;

        let by_non_writer = guarded.iter().map(|each| not(&each.by_writer()));
        let may_be_pruned = guarded.iter().any(|each| each.protecting().is_some()).then(|| {
            let marks = [("annotations", ARGO_CD_TRACKING), ("labels", FLUX_KUSTOMIZATION)];
            let is_tracked = any(marks.map(|(map, key)| format!("{} != \"\"", entry("oldObject", map, key))));
            all([r#"request.resource.resource == "namespaces""#.to_owned(), is_tracked])
        });

        let may_be_the_owners_namespace =
            any(guarded.iter().map(|each| match each.record.and_then(|record| record.namespace.as_ref()) {
                Some(home) => any([
                    format!("oldObject.metadata.name == {}", literal(home)),
                    each.is_needed_namespace_or_account(),
                    each.came_with(),
                ]),
                None => "true".to_owned(),
            }));
        let has_replicas = |scale| format!("{scale}.?spec.?replicas.orValue(0) != 0");
        let scales_to_zero = format!("{} && !({})", has_replicas("oldObject"), has_replicas("object"));
        let deletes_a_controller = format!("!({}) && {}", shared.has_protect_label, shared.was_controller);
        let stops_it = format!(
            "({IS_SUBRESOURCE} ? {scales_to_zero} : request.resource.group == \"apps\" ? {deletes_a_controller} \
             : {may_be_the_owners_namespace})"
        );

        let entry = Entry::new("removals", all([any(by_non_writer.chain(may_be_pruned)), stops_it]))
            .through("/scale", &["UPDATE"], &[Kind::Deployment, Kind::StatefulSet])
            .on(&["DELETE"], &[Kind::Namespace]);
        let protects_unlabelled = guarded
            .iter()
            .any(|each| !each.profile.ownership().goes_by_labels || each.protecting().is_some());
        Some(if protects_unlabelled { entry.on(&["DELETE"], &Kind::APPS) } else { entry })
    }
}
