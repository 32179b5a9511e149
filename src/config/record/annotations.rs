//! The record's stored format: the owner label on the CRD, and annotations for the other parts.

use std::collections::BTreeSet;

use super::Record;
use crate::{
    config::{Identity, Owner, Profile},
    k8s::object::{HELM_RELEASE, Labels, Meta, syntax},
    text::clipped,
};

pub const DOMAIN: &str = "node-readiness-guard";
pub const PREFIX: &str = "node-readiness-guard/";
/// Holds the owner's name if the CRD belongs to a Helm release, as Helm then sets the owner label to `Helm`.
pub const OWNER: &str = "node-readiness-guard/owner";
pub const NAMESPACE: &str = "node-readiness-guard/namespace";
pub const INSTANCE: &str = "node-readiness-guard/instance";
pub const WRITERS: &str = "node-readiness-guard/writers";
pub const RUNS_AS: &str = "node-readiness-guard/runs-as";
pub const CONTACT: &str = "node-readiness-guard/contact";
/// This is `true` where the declaration says `protect`.
pub const PROTECTS: &str = "node-readiness-guard/protect";
/// Holds what the guard remembers about a declared owner. It is no part of the record.
pub const MEMORY: &str = "node-readiness-guard/memory";
/// Marks a change of the record as deliberate, if it is set to the CRD's current `resourceVersion`.
pub const CONFIRM: &str = "node-readiness-guard/confirm";
/// `status` asks the guard with a dry run that has this as the CRD's writers. It is malformed, so it is always
/// refused.
pub const STATUS_INQUIRY: &str = "status-probe";
/// On such an inquiry, this annotation asks for the guard's report. It comes back as the causes of the refusal.
pub const REPORT: &str = "node-readiness-guard/report";
/// The field manager under which the guard writes the record and its memory to the CRD. The commands use another.
pub const FIELD_MANAGER: &str = "node-readiness-guard-record";
/// The annotations that hold the parts of the record, other than the owner's name.
pub const ANNOTATIONS: [&str; 6] = [NAMESPACE, INSTANCE, WRITERS, CONTACT, RUNS_AS, PROTECTS];

impl Record {
    /// Reads the record from a CRD's metadata. A CRD that is missing or terminating has an empty one.
    pub fn read(profile: &Profile, crd: Option<&Meta>) -> Self {
        let Some(crd) = crd.filter(|crd| !crd.is_terminating()) else {
            return Self::default();
        };
        let text = |key| crd.annotation(key).map(str::trim).filter(|value| !value.is_empty());
        let label = crd.label(&profile.owner_label).map(Owner::new);
        let named = text(OWNER)
            .filter(|name| label.as_ref().is_some_and(Owner::is_helm) && syntax::is_label_value(name));
        let is_bare = named.is_none() && ANNOTATIONS.into_iter().all(|key| text(key).is_none());
        let owner = named.map(Owner::new).or(label);
        let mut record = Self {
            owner: owner.filter(|owner| !profile.placeholder_owners.contains(owner)),
            instance: text(INSTANCE).map(str::to_owned),
            contact: text(CONTACT).map(str::to_owned),
            protects: text(PROTECTS) == Some("true"),
            is_implicit: is_bare && helm_owns_the_label(profile, crd),
            ..Self::default()
        };
        match text(NAMESPACE) {
            Some(name) if !syntax::is_dns_label(name) => {
                record.problems.push(format!("\"{}\" is not a namespace's name", clipped(name)));
            }
            name => record.namespace = name.map(str::to_owned),
        }
        for (key, list) in [(WRITERS, &mut record.writers), (RUNS_AS, &mut record.runs_as)] {
            for entry in text(key).unwrap_or_default().split(',').filter(|entry| !entry.trim().is_empty()) {
                match Identity::parse_stored(entry) {
                    Ok(identity) => {
                        record.problems.extend(identity.misplaced_star());
                        list.insert(identity);
                    }
                    Err(problem) => record.problems.push(problem),
                }
            }
        }
        record
    }

    /// The value of each of [`ANNOTATIONS`].
    pub fn annotations(&self) -> [(&'static str, Option<String>); 6] {
        let joined = |list: &BTreeSet<Identity>| {
            (!list.is_empty()).then(|| list.iter().map(Identity::to_string).collect::<Vec<_>>().join(","))
        };
        [
            (NAMESPACE, self.namespace.clone()),
            (INSTANCE, self.instance.clone()),
            (WRITERS, joined(&self.writers)),
            (CONTACT, self.contact.clone()),
            (RUNS_AS, joined(&self.runs_as)),
            (PROTECTS, self.protects.then(|| "true".to_owned())),
        ]
    }

    /// The changes that put this record on the CRD: each a map's name, a key and a value. `None` removes the key.
    pub fn entries<'a>(
        &self,
        profile: &'a Profile,
        crd: &Meta,
    ) -> Vec<(&'static str, &'a str, Option<String>)> {
        let name = self.owner.as_ref().map(Owner::to_string);
        let mut entries = self.annotations().map(|(key, value)| ("annotations", key, value)).to_vec();
        if helm_owns_the_label(profile, crd) {
            entries.push(("annotations", OWNER, name));
        } else {
            entries.extend([("annotations", OWNER, None), ("labels", &*profile.owner_label, name)]);
        }
        entries
    }

    /// Each part by name, for people to read.
    pub fn parts(&self) -> Vec<(&'static str, Option<String>)> {
        let refinements =
            self.annotations().map(|(key, value)| (key.rsplit('/').next().unwrap_or(key), value));
        [("owner", self.owner.as_ref().map(Owner::to_string))].into_iter().chain(refinements).collect()
    }

    /// The reverse of [`Self::parts`].
    pub fn from_parts(profile: &Profile, parts: &Labels) -> Self {
        let mut crd = Meta::default();
        crd.labels.extend(parts.get("owner").map(|name| (profile.owner_label.clone(), name.clone())));
        crd.annotations.extend(parts.iter().map(|(part, value)| (format!("{PREFIX}{part}"), value.clone())));
        Self::read(profile, Some(&crd))
    }
}

/// True if the CRD belongs to a Helm release. Helm would then overwrite the owner label at each upgrade.
fn helm_owns_the_label(profile: &Profile, crd: &Meta) -> bool {
    crd.annotation(HELM_RELEASE).is_some()
        && crd.label(&profile.owner_label).is_some_and(|value| Owner::new(value).is_helm())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::{
        k8s::object::User,
        testing::{crd, meta, profile, record, seeded},
    };

    #[test]
    fn empty_placeholder_and_terminating_records_are_unclaimed() {
        let mut terminating = crd("acme", &[("writers", "user:a")]);
        terminating["metadata"]["deletionTimestamp"] = json!("2026-01-01T00:00:00Z");
        for object in [crd("", &[]), crd("Node-Readiness-Controller", &[]), terminating] {
            assert_eq!(record(&object), Record::default());
        }
    }

    #[test]
    fn a_record_in_the_first_format_reads_whole() {
        let stored = [
            ("namespace", "a"),
            ("instance", "nrc"),
            ("writers", "user:a,group:b:c"),
            ("contact", "desk"),
            ("confirm", "6"),
        ];
        assert_eq!(
            record(&crd("acme", &stored)).to_string(),
            "owner=acme namespace=a instance=nrc writers=user:a,group:b:c contact=desk"
        );
    }

    #[test]
    fn the_keys_of_the_second_release_read_whole() {
        let stored =
            [("owner", "acme"), ("instance", "nrc"), ("writers", "user:a"), ("runs-as", "user:b,group:c")];
        assert_eq!(
            record(&crd("Helm", &stored)).to_string(),
            "owner=acme instance=nrc writers=user:a runs-as=user:b,group:c"
        );
    }

    #[test]
    fn the_name_moves_to_an_annotation_only_where_helm_holds_the_label() {
        let ours = record(&crd("acme", &[]));
        let mut released = crd("Helm", &[]);
        assert!(ours.entries(&profile(), &meta(&released)).iter().any(|(map, ..)| *map == "labels"));
        released["metadata"]["annotations"][HELM_RELEASE] = json!("nrc");
        assert!(record(&released).is_implicit);
        for (map, key, value) in ours.entries(&profile(), &meta(&released)) {
            released["metadata"][map][key] = json!(value);
        }
        assert_eq!((record(&released), meta(&released).label(&profile().owner_label)), (ours, Some("Helm")));
        assert_eq!(record(&crd("team", &[("owner", "acme")])).to_string(), "owner=team");
    }

    #[test]
    fn a_stored_writer_with_a_misplaced_star_is_reported_and_still_shuts_others_out() {
        let read = record(&crd("acme", &[("writers", "user:*")]));
        assert!(read.shuts_out(&User::default()) && read.problems[0].contains("misplaced *"));
    }

    #[test]
    fn bad_entries_are_reported_and_the_good_ones_count() {
        let read = record(&crd("acme", &[("writers", "bob, group:a:b ,,user:"), ("namespace", "No")]));
        assert_eq!(read.writers, BTreeSet::from([Identity::Group("a:b".into())]));
        assert_eq!((read.namespace, read.problems.len()), (None, 3));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn what_was_read_can_be_written_and_read_again(
            writers in "((user:|group:| )?\\PC{0,6},?){0,4}",
            namespace in "[a-zA-Z -]{0,4}",
            contact in ".{0,12}",
        ) {
            let first = record(&crd("acme", &[("writers", &writers), ("namespace", &namespace), ("contact", &contact)]));
            let mut written = crd("acme", &[]);
            for (key, value) in first.annotations() {
                written["metadata"]["annotations"][key] = json!(value);
            }
            prop_assert_eq!(Record { problems: vec![], ..record(&written) }, Record { problems: vec![], ..first });
        }
    }
}
