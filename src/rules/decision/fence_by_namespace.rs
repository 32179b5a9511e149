//! The fence by namespace, for a record with no `runsAs`. It judges only the leader Lease.
//!
//! The owner's namespace may lead, or else the oldest leader. The fence may leave one leader, but never none.

use jiff::Timestamp;

use super::{Facts, Need};
use crate::{
    k8s::object::{Lease, User},
    rules::{Change, Controller, Reason, Standing, Verdict},
};

/// Judges a write of the Lease. It passes on the cache alone. A refusal rests on the record, or on a live read.
pub fn lease(facts: Facts<'_>, user: &User, change: &Change<Lease>) -> Result<Verdict, Need> {
    let Some(lease) = change.after().filter(|new| new.renews(change.before())) else {
        return Ok(Verdict::ALLOW);
    };
    let cached = facts.trusting_the_cache();
    let account_namespace = user.service_account().map(|(namespace, _)| namespace);
    let is_its_own = |namespace: &str| namespace == lease.namespace || Some(namespace) == account_namespace;
    if facts.record.has_writer(user) || is_owners_namespace(cached, is_its_own)? {
        return Ok(Verdict::ALLOW);
    }

    // If the owner cannot be placed, either leader may be the owner's, and stopping that one is the worse mistake.
    let may_refuse =
        |facts: Facts<'_>| Ok(facts.record.owner.is_none() || is_owners_namespace(facts, |_| true)?);
    let others =
        facts.leaders.iter().filter(|other| other.name == lease.name && other.namespace != lease.namespace);
    for other in others {
        let goes_first = seniority(other) < seniority(lease)
            || is_owners_namespace(facts, |namespace| namespace == other.namespace)?;
        if !may_refuse(if goes_first { facts } else { cached })? {
            return Ok(Verdict::warn([format!(
                "{} also leads in namespace {}; record the owner's namespace",
                facts.profile.name, other.namespace
            )]));
        }
        if goes_first {
            let conflict = format!(
                "It already leads in namespace {}, so the copy in {} may not",
                other.namespace, lease.namespace
            );
            return Ok(facts.deny(Reason::LeaderElsewhere, &conflict, ""));
        }
    }
    Ok(Verdict::ALLOW)
}

/// True if `is_wanted` accepts one of the owner's namespaces: the recorded one, or else those of its controllers.
fn is_owners_namespace(facts: Facts<'_>, is_wanted: impl Fn(&str) -> bool) -> Result<bool, Need> {
    let record = facts.record;
    if let Some(recorded) = &record.namespace {
        return Ok(record.owner.is_some() && is_wanted(recorded));
    }
    let is_there = |each: &Controller| {
        record.standing(each) == Standing::Owner && is_wanted(&each.installation.namespace)
    };
    Ok(facts.find_existing(is_there)?.is_some())
}

/// Orders leaders by age. Every replica computes the same order, so two leaders are never both refused.
fn seniority(lease: &Lease) -> (Timestamp, &str) {
    (lease.spec.acquire_time.unwrap_or(Timestamp::MAX), &lease.namespace)
}

#[cfg(test)]
mod simulation;

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{Scene, crd, deployment, lease, user};

    fn take(mut scene: Scene, leader: Lease, by: &str, wanted: Lease) -> Verdict {
        scene.leaders = vec![leader];
        super::lease(scene.facts(), &user(by), &Change::Create(wanted)).unwrap()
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

    #[test]
    fn a_leader_of_another_lease_stands_in_no_ones_way() {
        let other = Lease { name: "other".to_owned(), ..lease("a", 0, 0) };
        assert_eq!(take(Scene::new(&crd("", &[])), other, "x", lease("b", 5, 5)), Verdict::ALLOW);
    }
}
