//! Which roles and bindings the controller needs.
//!
//! A role is the controller's only if nobody else is bound to it, so every binding in the cluster counts. A cluster
//! may have tens of thousands. Of those that give the controller nothing, only two hashes are kept.

use std::{
    collections::BTreeMap,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
};

use super::Candidate;
use crate::{
    config::{Identity, Profile, Record, is_listed},
    k8s::object::{Binding, Kind, ObjectRef, Reference},
};

/// Names of roles and bindings have no limit of their own. A longer one is not kept.
const LONGEST_NAME: usize = 253;

/// A binding that gives the controller a role.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Grant {
    pub binding: ObjectRef,
    pub role: ObjectRef,
    /// True if the binding [`is_exclusive`].
    pub is_exclusive: bool,
    /// True if nobody else is bound to the role, or if it is among the profile's `objects`.
    pub is_role_needed: bool,
}

/// What is kept of one binding.
pub struct BindingDigest {
    binding: u64,
    /// `None` if the binding has no subject, and so gives the role to nobody.
    role: Option<u64>,
    mentions: Vec<Mention>,
}

/// A binding that names the controller of one profile.
struct Mention {
    profile: String,
    binding: ObjectRef,
    role: ObjectRef,
    names_others_too: bool,
    is_exclusive: bool,
}

/// All of a cluster's bindings of one kind.
#[derive(Default)]
struct Table {
    roles: BTreeMap<u64, u64>,
    mentions: BTreeMap<u64, Vec<Mention>>,
}

/// All of a cluster's RoleBindings and ClusterRoleBindings.
#[derive(Default)]
pub struct Bindings(BTreeMap<Kind, Table>);

fn hash(object: &ObjectRef) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(object)
}

impl BindingDigest {
    pub fn of<'a>(
        kind: Kind,
        binding: &Binding,
        owners: impl IntoIterator<Item = (&'a Profile, &'a Record)>,
    ) -> Self {
        let object = binding.metadata.to_ref(kind);
        let role = binding.role();
        let fits = object.name.len().max(role.name.len()) <= LONGEST_NAME;
        let mention = |(profile, record): (&Profile, &Record)| {
            let in_runs_as = subjects_in_runs_as(record, binding);
            (fits && record.protects && in_runs_as.contains(&true)).then(|| Mention {
                profile: profile.name.clone(),
                binding: object.clone(),
                role: role.clone(),
                names_others_too: in_runs_as.contains(&false),
                is_exclusive: is_exclusive(record, binding),
            })
        };
        Self {
            binding: hash(&object),
            role: (!binding.subjects.is_empty()).then(|| hash(&role)),
            mentions: owners.into_iter().filter_map(mention).collect(),
        }
    }
}

impl Bindings {
    pub fn replace_all(&mut self, kind: Kind, digests: Vec<BindingDigest>) {
        let mut table = Table::default();
        for digest in digests {
            table.insert(digest);
        }
        self.0.insert(kind, table);
    }

    /// Returns whether that may have changed some profile's grants.
    pub fn put(&mut self, kind: Kind, digest: BindingDigest) -> bool {
        let had_effect = self.remove(kind, &digest);
        let role = digest.role;
        self.0.entry(kind).or_default().insert(digest);
        had_effect || self.is_given_to_a_controller(role)
    }

    /// Returns whether that may have changed some profile's grants.
    pub fn remove(&mut self, kind: Kind, digest: &BindingDigest) -> bool {
        let table = self.0.entry(kind).or_default();
        let role = table.roles.remove(&digest.binding);
        table.mentions.remove(&digest.binding).is_some() || self.is_given_to_a_controller(role)
    }

    fn is_given_to_a_controller(&self, role: Option<u64>) -> bool {
        let mut tables = self.0.values();
        tables.any(|table| table.mentions.keys().any(|binding| table.roles.get(binding) == role.as_ref()))
    }

    pub fn grants(&self, profile: &Profile) -> Vec<Grant> {
        let all_mentions = self.0.values().flat_map(|table| table.mentions.values().flatten());
        let mentions: Vec<_> = all_mentions.filter(|each| each.profile == profile.name).collect();

        // For each of the controller's roles, how many bindings give it to someone else.
        let mut others: BTreeMap<u64, usize> = mentions.iter().map(|each| (hash(&each.role), 0)).collect();
        for role in self.0.values().flat_map(|table| table.roles.values()) {
            others.entry(*role).and_modify(|count| *count += 1);
        }
        for own in mentions.iter().filter(|each| !each.names_others_too) {
            others.entry(hash(&own.role)).and_modify(|count| *count -= 1);
        }

        let grant = |Mention { binding, role, is_exclusive, .. }: &Mention| {
            // A refused install binds upstream's roles to an account of its own, so sharing one proves nothing.
            let is_listed = is_listed(&profile.objects, role.kind.name(), &role.name);
            let is_unshared = *is_exclusive && others[&hash(role)] == 0;
            let is_role_needed = (is_listed || is_unshared) && !role.name.starts_with("system:");
            Grant {
                binding: binding.clone(),
                role: role.clone(),
                is_exclusive: *is_exclusive,
                is_role_needed,
            }
        };
        mentions.into_iter().map(grant).filter(|each| each.is_exclusive || each.is_role_needed).collect()
    }
}

impl Table {
    fn insert(&mut self, BindingDigest { binding, role, mentions }: BindingDigest) {
        self.roles.extend(role.map(|role| (binding, role)));
        if !mentions.is_empty() {
            self.mentions.insert(binding, mentions);
        }
    }
}

/// For each subject of the binding, whether `runsAs` names it.
fn subjects_in_runs_as(record: &Record, binding: &Binding) -> Vec<bool> {
    binding.subjects.iter().map(|subject| record.is_run_as(&binding.user(subject))).collect()
}

/// True if the binding names only identities in `runsAs`, and nothing else looks after it.
pub fn is_exclusive(record: &Record, binding: &Binding) -> bool {
    let in_runs_as = subjects_in_runs_as(record, binding);
    !Candidate::plain(Kind::RoleBinding, &binding.metadata).is_managed()
        && !in_runs_as.is_empty()
        && !in_runs_as.contains(&false)
}

/// True if the binding gives rights to an identity in `runsAs`, by name or through its namespace's group.
pub fn binds_the_controller(record: &Record, binding: &Binding) -> bool {
    let names_its_namespace = |subject: &Reference| {
        let group = Identity::Group(subject.name.clone());
        let namespace = group.namespace().filter(|_| subject.kind == "Group");
        namespace.is_some() && record.runs_as.iter().any(|identity| identity.namespace() == namespace)
    };
    subjects_in_runs_as(record, binding).contains(&true) || binding.subjects.iter().any(names_its_namespace)
}
