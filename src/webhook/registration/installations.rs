//! The conditions for a second installation: writes of a guarded CRD, and workloads that become controllers.

use std::collections::BTreeSet;

use super::{
    GuardedProfile,
    cel::{self, Cel, NAME, any, entry_changes, equals},
    table::Table,
};
use crate::{
    config::{Identity, Record, record},
    k8s::object::{HELM_RELEASE, HELM_RELEASE_NAMESPACE, INSTANCE_LABEL, Kind},
    rules::inventory::Inventory,
};

/// With workloads to judge in more namespaces than this, their routes cover all namespaces.
const MOST_NAMESPACES: usize = 64;
/// A binding with more subjects than this is passed over, so that CEL's cost limit cannot fail its write.
const MOST_SUBJECTS: usize = 200;

impl GuardedProfile<'_> {
    fn is_its_crd(self) -> Cel {
        equals(NAME, &self.profile.crd)
    }

    /// True for a writer's request in one of the owner's namespaces, or anywhere if a declaration yields none.
    pub(super) fn is_by_a_writer_in_place(self) -> Cel {
        let namespaces = self.record.map(Record::namespaces).unwrap_or_default();
        if namespaces.is_empty() {
            cel::is_by(self.profile.trusted_writers())
        } else {
            cel::is_in("request.namespace", namespaces) & self.is_by_a_writer()
        }
    }

    /// True if the controller's owner label or instance changes.
    fn moves_to_another_installation(self) -> Cel {
        entry_changes("labels", &self.profile.owner_label)
            | entry_changes("labels", INSTANCE_LABEL)
            | entry_changes("annotations", HELM_RELEASE)
    }

    /// The namespaces in which it has a workload to judge, or may get one from a writer. `None` stands for all.
    fn workload_namespaces(self) -> Option<BTreeSet<String>> {
        let inventory = self.inventory?;
        let mut namespaces = inventory.record.namespaces();
        if namespaces.is_empty() && self.profile.has_controller() {
            return None;
        }
        let workloads =
            inventory.controllers.iter().map(|each| &each.workload).chain(inventory.workloads.keys());
        namespaces.extend(workloads.map(|workload| workload.namespace.clone()));
        Some(namespaces)
    }

    /// True if a binding loses the controller's account, and gains one of the same name outside the owner's
    /// namespaces.
    fn moves_the_account_elsewhere(self) -> Cel {
        let homes = self.owners_namespaces();
        let Some(record) = self.protecting().filter(|record| !homes.is_empty() && !record.runs_as.is_empty())
        else {
            return cel::FALSE;
        };
        let is_at_home = |subject| cel::is_in(&format!("{subject}.?namespace.orValue(\"\")"), &homes);
        let is_its_twin = cel::text("n.kind == s.kind && n.name == s.name") & !is_at_home("n");
        let is_moved = equals("s.kind", Kind::ServiceAccount.name())
            & is_at_home("s")
            & cel::text(format!("!(s in object.subjects) && object.subjects.exists(n, {is_its_twin})"))
            & super::protected::is_in_runs_as(record);
        let count = |binding| format!("size({binding}.?subjects.orValue([]))");
        cel::text(format!(
            "has(object.subjects) && {} + {} <= {MOST_SUBJECTS} && oldObject.?subjects.orValue([]).exists(s, {is_moved})",
            count("oldObject"),
            count("object"),
        ))
    }
}

impl Table<'_> {
    /// The guard's own writes are not sent. In a rollout, an old replica would judge them by the old settings.
    pub fn is_by_the_guard(&self) -> Cel {
        let user = self.own_user.map(|name| Identity::User(name.to_owned()));
        cel::is_by(&user) & equals(cel::FIELD_MANAGER, record::FIELD_MANAGER)
    }

    pub fn writes_a_guarded_crd(&self) -> Cel {
        cel::is_in(NAME, self.profiles().map(|profile| &profile.crd))
    }

    /// True if a guarded CRD is created or deleted, or its record changes, unless a declared owner's writer does that.
    pub fn changes_ownership(&self) -> Cel {
        // `status` uses this dry run to learn whether the guard answers, so it has to fail while the guard is down.
        let is_status_inquiry = !cel::is_deletion()
            & equals(&cel::entry("object", "annotations", record::WRITERS), record::STATUS_INQUIRY);
        let keys =
            record::ANNOTATIONS.into_iter().chain([record::OWNER, HELM_RELEASE, HELM_RELEASE_NAMESPACE]);
        let changes_annotations = any(keys.map(|key| entry_changes("annotations", key)));

        let per_crd = self.guarded.iter().map(|each| {
            // Charts that bundle shared CRDs must not depend on the guard.
            let if_created = Cel::from(each.profile.has_controller()) | is_status_inquiry.clone();
            let if_stored = cel::is_deletion()
                | entry_changes("labels", &each.profile.owner_label)
                | changes_annotations.clone();
            let is_spared = cel::is_by(each.profile.trusted_writers()) & !is_status_inquiry.clone();
            each.is_its_crd() & cel::is_creation().choose(&if_created, &if_stored) & !is_spared
        });
        any(per_crd) & !self.is_by_the_guard()
    }

    fn with_a_controller(&self) -> impl Iterator<Item = GuardedProfile<'_>> {
        self.guarded.iter().copied().filter(|each| each.profile.has_controller())
    }

    /// True if a writer creates a controller in its own place.
    pub fn installs_for_the_owner(&self) -> Cel {
        any(self
            .with_a_controller()
            .map(|it| self.recognition.is_controller(it) & it.is_by_a_writer_in_place()))
    }

    /// True if a workload becomes a controller, or a controller moves to another installation, unless a writer does
    /// that in its own place.
    pub fn installs_for_another(&self) -> Cel {
        any(self.with_a_controller().map(|each| {
            let was_controller = self.recognition.was_controller(each);
            let is_controller = self.recognition.is_controller(each);
            let installs = was_controller.choose(&each.moves_to_another_installation(), &is_controller);
            installs & !each.is_by_a_writer_in_place()
        }))
    }

    /// True for an update of one of the owner's controllers after which it is surely still the owner's.
    pub(super) fn keeps_a_controller_the_owners(&self, guarded: GuardedProfile<'_>, kinds: &[Kind]) -> Cel {
        let own = guarded.inventory.into_iter().flat_map(Inventory::own_controllers);
        super::protected::is_named(own.map(|each| &each.workload), kinds)
            & self.recognition.was_controller(guarded)
            & !cel::labels_change()
            & !entry_changes("annotations", HELM_RELEASE)
            & !entry_changes("annotations", HELM_RELEASE_NAMESPACE)
            & !cel::changes("spec.template.spec.serviceAccountName")
    }

    /// The namespaces in which a write of a workload may be sent without failing closed. `None` stands for all.
    pub fn workload_namespaces(&self) -> Option<BTreeSet<String>> {
        let sets: Option<Vec<_>> = self.guarded.iter().map(|each| each.workload_namespaces()).collect();
        Some(sets?.into_iter().flatten().collect::<BTreeSet<_>>()).filter(|all| all.len() <= MOST_NAMESPACES)
    }

    /// True for the part of a second installation that would stop the owner's controller: the same files under
    /// another namespace take its ClusterRoleBindings. So it fails closed for writers too, as the copy's workload does.
    pub fn points_a_binding_at_a_copy(&self) -> Cel {
        equals(cel::RESOURCE, Kind::ClusterRoleBinding.plural())
            & any(self.guarded.iter().map(|each| each.moves_the_account_elsewhere()))
    }
}
