//! The leader Lease. The fence may leave one leader, but never none.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::Facts;
use crate::{
    object::Lease,
    policy::{Change, Reason, Standing, User, Verdict},
};

pub fn decide(facts: Facts<'_>, user: &User, change: &Change<Lease>) -> Verdict {
    let Some(lease) = change.after().filter(|new| new.renews(change.before())) else {
        return Verdict::ALLOW;
    };
    let owners = owners_namespaces(facts);
    let is_the_owners = owners.contains(lease.namespace.as_str())
        || facts.record.has_writer(user)
        || service_account_namespace(user).is_some_and(|namespace| owners.contains(namespace));
    if is_the_owners {
        return Verdict::ALLOW;
    }

    let mut rivals = facts.leaders.iter().filter(|other| other.namespace != lease.namespace);
    if facts.record.owner.is_some() && owners.is_empty() {
        // Either of the two may be the owner's, and fencing that one is the worse mistake.
        return Verdict::warn(rivals.next().map(|rival| {
            format!(
                "{} also leads in namespace {}; record the owner's namespace",
                facts.profile.name, rival.namespace
            )
        }));
    }
    match rivals
        .find(|rival| owners.contains(rival.namespace.as_str()) || seniority(rival) < seniority(lease))
    {
        Some(leader) => facts.deny(
            Reason::LeaderElsewhere,
            &format!(
                "It already leads in namespace {}, so the copy in {} may not",
                leader.namespace, lease.namespace
            ),
            "Stop this copy, which may be a static Pod or run outside the cluster.",
        ),
        None => Verdict::ALLOW,
    }
}

fn owners_namespaces(facts: Facts<'_>) -> BTreeSet<&str> {
    let record = facts.record;
    let installations = facts.existing.iter().map(|controller| &controller.installation);
    installations
        .filter(|installation| record.standing(installation) == Standing::Owner)
        .map(|installation| installation.namespace.as_str())
        .chain(record.owner.as_ref().and(record.namespace.as_deref()))
        .collect()
}

fn service_account_namespace(user: &User) -> Option<&str> {
    Some(user.name.strip_prefix("system:serviceaccount:")?.split_once(':')?.0)
}

/// A total order that every replica agrees on, so two leaders never refuse each other.
fn seniority(lease: &Lease) -> (Timestamp, &str) {
    (lease.term.acquire_time.unwrap_or(Timestamp::MAX), &lease.namespace)
}

#[cfg(test)]
mod simulation;

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::testing::{Scene, crd, deployment, lease, user};

    fn take(mut scene: Scene, leader: Lease, by: &str, wanted: Lease) -> Verdict {
        scene.leaders = vec![leader];
        decide(scene.facts(), &user(by), &Change::Create(wanted))
    }

    #[test]
    fn the_owners_people_lead_anywhere_and_others_yield_however_senior() {
        let attempt = |by| {
            let scene =
                Scene::new(&crd("acme", &[("writers", "user:provider")])).running(&deployment("a", "acme"));
            take(scene, lease("a", 50, 50), by, lease("b", 0, 50))
        };
        attempt("system:serviceaccount:b:nrc").assert_denied(Reason::LeaderElsewhere, "namespace a");
        assert_eq!(attempt("system:serviceaccount:a:nrc"), Verdict::ALLOW);
        assert_eq!(attempt("provider"), Verdict::ALLOW);
    }

    #[test]
    fn an_owner_that_cannot_be_placed_is_not_fenced() {
        take(Scene::new(&crd("acme", &[])), lease("b", 0, 0), "x", lease("c", 9, 9))
            .assert_warns("namespace b");
    }

    #[test]
    fn a_tie_goes_to_the_first_namespace() {
        let attempt =
            |leader, own| take(Scene::new(&crd("", &[])), lease(leader, 5, 5), "x", lease(own, 5, 5));
        attempt("a", "b").assert_denied(Reason::LeaderElsewhere, "namespace a");
        assert_eq!(attempt("b", "a"), Verdict::ALLOW);
    }
}
