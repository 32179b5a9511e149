//! The entries for the owner's protected objects. All fail open.

use super::{
    Guarded, Registration,
    cel::{IS_SUBRESOURCE, LABELS_CHANGED, all, any, entry, literal, not},
    controllers::Recognition,
    entry::{Entry, filled},
};
use crate::{
    object::{ARGO_CD_TRACKING, FLUX_KUSTOMIZATION, Kind},
    policy::{PROTECT, rules::protected},
};

const CRD: Kind = Kind::CustomResourceDefinition;

impl Registration<'_> {
    pub(super) fn protection(&self, recognition: &Recognition<'_>) -> Vec<Entry> {
        let (was, is) = (recognition.was_controller(), recognition.is_controller());
        let names: Vec<_> = self.guarded.iter().map(|each| each.profile.name.clone()).collect();

        // Leaves out the updates that reach the guard as a controller's, so that none is judged twice.
        let judged_elsewhere =
            format!("object != null && request.resource.group == \"apps\" && ({was} || {is})");
        let records: Vec<_> = self.guarded.iter().map(|each| &each.profile.crd).collect();
        let holds_a_record = format!(
            "request.resource.resource == {} && oldObject.metadata.name in {}",
            literal(CRD.plural()),
            literal(records)
        );
        let judged_elsewhere = any([judged_elsewhere, holds_a_record.clone()]);
        let labelled =
            Entry::new("protected", format!("({IS_SUBRESOURCE} ? {LABELS_CHANGED} : !({judged_elsewhere}))"))
                .on(&["UPDATE", "DELETE"], &protected::KINDS)
                .through("/status", &["UPDATE"], &[CRD, Kind::Namespace, Kind::Service, Kind::Pod])
                .through("/finalize", &["UPDATE"], &[Kind::Namespace]);

        // A Deployment's status is the one that cannot change labels.
        let is_labelled = format!("{} in {}", entry("oldObject", "labels", PROTECT), literal(&names));
        let relabelling = Entry::new("relabelling", format!("{LABELS_CHANGED} && ({is_labelled} || {was})"))
            .through("/status", &["UPDATE"], &[Kind::DaemonSet, Kind::StatefulSet]);

        let mut entries = vec![labelled.labelled(PROTECT, "In", names), relabelling];
        entries.extend(self.removals(&format!("!({is_labelled}) && {was}")));
        entries.extend(self.dependencies());
        entries.extend(self.api_groups(&any([is_labelled, holds_a_record])));
        entries
    }

    fn api_groups(&self, judged_elsewhere: &str) -> Option<Entry> {
        let groups = filled(self.guarded.iter().flat_map(|each| &each.profile.api_groups).collect())?;
        let is_not_automatic = format!(
            "request.resource.resource == {} || has(oldObject.spec.service) || object != null && has(object.spec.service)",
            literal(CRD.plural())
        );
        let condition = all([
            format!("oldObject.spec.?group.orValue(\"\") in {}", literal(groups)),
            any([is_not_automatic]),
            any([not(IS_SUBRESOURCE), LABELS_CHANGED.to_owned()]),
            not(judged_elsewhere),
        ]);
        let entry = Entry::new("api-groups", condition).on(&["UPDATE", "DELETE"], &[CRD, Kind::ApiService]);
        Some(entry.through("/status", &["UPDATE"], &[CRD]))
    }

    /// The ways to stop a controller that show the guard none of its labels, or no protect label.
    fn removals(&self, is_unlabelled_controller: &str) -> Option<Entry> {
        let may_list_writers =
            |each: &&Guarded<'_>| each.record.is_none_or(|record| !record.writers.is_empty());
        let guarded = filled(self.guarded.iter().filter(may_list_writers).collect())?;
        let by_stranger = any(guarded.iter().map(|each| not(&each.by_writer())));
        let may_be_pruned =
            guarded.iter().any(|each| each.record.is_some_and(|record| record.protects)).then(|| {
                let marks = [("annotations", ARGO_CD_TRACKING), ("labels", FLUX_KUSTOMIZATION)];
                let is_tracked =
                    any(marks.map(|(map, key)| format!("{} != \"\"", entry("oldObject", map, key))));
                all([r#"request.resource.resource == "namespaces""#.to_owned(), is_tracked])
            });
        let homes: Option<Vec<_>> = guarded.iter().map(|each| each.record?.namespace.as_ref()).collect();
        let is_home = homes.map_or_else(
            || "true".to_owned(),
            |homes| format!("oldObject.metadata.name in {}", literal(homes)),
        );
        let has_replicas = |scale| format!("{scale}.?spec.?replicas.orValue(0) != 0");
        let to_zero = format!("{} && !({})", has_replicas("oldObject"), has_replicas("object"));
        let stops_it = format!(
            "({IS_SUBRESOURCE} ? {to_zero} : request.resource.group == \"apps\" ? {is_unlabelled_controller} : {is_home})"
        );
        let is_of_concern = may_be_pruned.map_or(by_stranger.clone(), |pruned| any([by_stranger, pruned]));
        let entry = Entry::new("removals", all([is_of_concern, stops_it]))
            .through("/scale", &["UPDATE"], &[Kind::Deployment, Kind::StatefulSet])
            .on(&["DELETE"], &[Kind::Namespace]);
        let is_any_declared = guarded
            .iter()
            .any(|each| each.profile.owner.is_some() || each.record.is_some_and(|record| record.protects));
        Some(if is_any_declared { entry.on(&["DELETE"], &Kind::APPS) } else { entry })
    }
}
