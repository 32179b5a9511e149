//! What the fleet remembers of a tenant: which cluster it is, and whether it is held.
//!
//! A tenant is *held* if it had another owner or its own controller when it was enrolled. The guard then only
//! warns.

use serde::{Deserialize, Serialize};

use super::paths;
use crate::config::Mode;

/// Stored as JSON in the guard's own namespace. Later releases read it, so fields may only be added.
#[derive(Debug, Clone, Default, Serialize, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "camelCase")]
pub struct Enrolment {
    pub tenant: String,
    pub cluster: String,
    /// Why the tenant is held, or `None` if it is not.
    pub held: Option<String>,
    /// UID of the first cluster enrolled under this name. It keeps the URL with no suffix. 0.2.0 stored none, which
    /// means `cluster`.
    first_cluster: Option<String>,
    /// True if `deny` was ever named for this tenant. It is then never held again.
    #[serde(default)]
    deny_named: bool,
    pub switched_off: Option<SwitchedOff>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize, PartialEq, Eq)]
pub enum SwitchedOff {
    StillRegistered,
    Unregistered,
}

/// What is known of a cluster that is about to be guarded.
#[derive(Clone, Copy)]
pub struct Enrolling<'a> {
    pub tenant: &'a str,
    pub cluster: &'a str,
    pub named: Option<Mode>,
    /// The subject in the path of the registration that it already has.
    pub registered_as: Option<&'a str>,
    pub is_denying: bool,
}

impl Enrolment {
    /// The part of the tenant's path before the token.
    pub fn subject(&self) -> String {
        if self.first_cluster.as_ref().is_none_or(|first| *first == self.cluster) {
            return self.tenant.clone();
        }
        paths::subject_of_later_cluster(&self.tenant, &self.cluster)
    }

    /// Whether the tenant is held under the mode that is named for it. `None` if only a look at its cluster can tell.
    pub fn is_held(&self, named: Option<Mode>) -> Option<bool> {
        let Self { tenant, cluster, .. } = self;
        let candidate = Enrolling { tenant, cluster, named, registered_as: None, is_denying: false };
        let (enrolment, must_look) = Self::after(Some(self), candidate);
        (!must_look).then_some(enrolment.held.is_some())
    }

    /// Returns the enrolment to store, and whether the cluster first has to be inspected for another owner.
    pub fn after(stored: Option<&Self>, candidate: Enrolling<'_>) -> (Self, bool) {
        let Enrolling { tenant, cluster, named, registered_as, is_denying } = candidate;
        let first_cluster = match stored {
            Some(stored) => stored.first_cluster.as_ref().unwrap_or(&stored.cluster),
            // The stored state was lost. An earlier cluster may still be calling the path with no suffix, so keep
            // this one's.
            None if registered_as == Some(&paths::subject_of_later_cluster(tenant, cluster)) => "",
            None => cluster,
        };
        let known = stored.filter(|stored| stored.cluster == cluster);
        let deny_named = named == Some(Mode::Deny) || known.is_some_and(|known| known.deny_named);
        let held = known.and_then(|known| known.held.clone()).filter(|_| !deny_named);
        // Inspect again if it was off. Also if 0.2.0 stored it and a mode is named, as any named mode ended a hold
        // then.
        let is_in_doubt =
            |known: &Self| known.switched_off.is_some() || (known.first_cluster.is_none() && named.is_some());
        let must_look = !deny_named && held.is_none() && known.map_or(!is_denying, is_in_doubt);
        let tenant = tenant.into();
        let cluster = cluster.into();
        let first_cluster = Some(first_cluster.into());
        (Self { tenant, cluster, held, first_cluster, deny_named, switched_off: None }, must_look)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CANDIDATE: Enrolling<'_> =
        Enrolling { tenant: "a/b", cluster: "one", named: None, registered_as: None, is_denying: false };

    fn named(mode: Mode) -> Enrolling<'static> {
        Enrolling { named: Some(mode), ..CANDIDATE }
    }

    fn off(enrolment: Enrolment) -> Enrolment {
        Enrolment { switched_off: Some(SwitchedOff::Unregistered), ..enrolment }
    }

    #[test]
    fn only_deny_ends_a_hold_and_it_ends_it_for_good() {
        let (fresh, must_look) = Enrolment::after(None, named(Mode::Warn));
        assert!(must_look);
        let held = Enrolment { held: Some("theirs".to_owned()), ..fresh.clone() };
        for candidate in
            [CANDIDATE, named(Mode::Warn), named(Mode::Audit), Enrolling { is_denying: true, ..CANDIDATE }]
        {
            assert_eq!(Enrolment::after(Some(&off(held.clone())), candidate), (held.clone(), false));
        }
        let (taken_over, _) = Enrolment::after(Some(&held), named(Mode::Deny));
        assert_eq!(taken_over.held, None);
        assert_eq!(Enrolment::after(Some(&off(taken_over.clone())), CANDIDATE), (taken_over.clone(), false));
        assert!(Enrolment::after(Some(&taken_over), Enrolling { cluster: "two", ..CANDIDATE }).1);
        assert!(Enrolment::after(Some(&off(fresh)), CANDIDATE).1);
    }

    #[test]
    fn lost_state_neither_holds_a_guarded_tenant_nor_gives_it_another_clusters_path() {
        assert!(!Enrolment::after(None, Enrolling { is_denying: true, ..CANDIDATE }).1);
        let (first, _) = Enrolment::after(None, CANDIDATE);
        let (second, _) = Enrolment::after(Some(&first), Enrolling { cluster: "two", ..CANDIDATE });
        let (back, _) = Enrolment::after(Some(&second), CANDIDATE);
        let subject = second.subject();
        assert_eq!([&first.subject(), &back.subject(), paths::tenant_of(&subject)], ["a/b"; 3]);
        assert_ne!(subject, "a/b");
        let (found, _) =
            Enrolment::after(None, Enrolling { cluster: "two", registered_as: Some(&subject), ..CANDIDATE });
        assert_eq!(found.subject(), subject);
    }

    #[test]
    fn an_enrolment_of_0_2_0_keeps_its_path_and_its_hold() {
        let read = |text| serde_json::from_str::<Enrolment>(text).unwrap();
        let held = read(r#"{"cluster":"one","held":"It runs its own.","tenant":"a/b"}"#);
        let (kept, must_look) = Enrolment::after(Some(&held), CANDIDATE);
        assert_eq!((kept.subject().as_str(), kept.held, must_look), ("a/b", held.held, false));
        let guarded = read(r#"{"cluster":"one","held":null,"tenant":"a/b"}"#);
        assert_eq!(
            [CANDIDATE, named(Mode::Warn)].map(|each| Enrolment::after(Some(&guarded), each).1),
            [false, true]
        );
    }
}
