//! Tracks which Leases are live. It goes by when the guard saw each renewal, and never by the holder's clock.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use jiff::{SignedDuration, Timestamp};

use crate::k8s::object::Lease;

/// A new Lease counts as live if its renew time is within this of now, which allows for some clock skew.
const JUST_STAMPED: SignedDuration = SignedDuration::from_secs(30);

/// The Leases of one name, by namespace. Times count from any fixed moment.
#[derive(Debug, Default)]
pub struct Leaders {
    leases: BTreeMap<String, Tracked>,
}

#[derive(Debug)]
struct Tracked {
    lease: Lease,
    seen_renewed: Option<Duration>,
}

impl Leaders {
    /// Takes in a list. That is no sign of life, as a controller that stops leaves its Lease behind.
    pub fn listed(&mut self, leases: Vec<Lease>) {
        let mut known = std::mem::take(&mut self.leases);
        for lease in leases {
            let seen_renewed = known.remove(&lease.namespace).and_then(|known| known.seen_renewed);
            self.leases.insert(lease.namespace.clone(), Tracked { lease, seen_renewed });
        }
    }

    /// Takes in a write. A renewal is a sign of life. A creation may be a restore from a backup, with no process
    /// behind it.
    pub fn written(&mut self, lease: Lease, now: Duration, time: Timestamp) {
        let known = self.leases.get(&lease.namespace);
        let is_recent = |stamp| time.duration_since(stamp).abs() < JUST_STAMPED;
        let seen_renewed = match known {
            Some(known) if !lease.renews(Some(&known.lease)) => known.seen_renewed,
            Some(_) => Some(now),
            None => (lease.looks_live(time) && lease.spec.renew_time.is_some_and(is_recent)).then_some(now),
        };
        self.leases.insert(lease.namespace.clone(), Tracked { lease, seen_renewed });
    }

    pub fn deleted(&mut self, namespace: &str) {
        self.leases.remove(namespace);
    }

    /// When the Lease in this namespace was last seen to be renewed.
    pub fn last_renewal(&self, namespace: &str) -> Option<Duration> {
        self.leases.get(namespace)?.seen_renewed
    }

    /// Of these namespaces, the one whose Lease was renewed last. Among live Leases it takes the first, so that it
    /// does not flip.
    pub fn last_renewed_among(&self, namespaces: &BTreeSet<String>, now: Duration) -> Option<&String> {
        let candidates = || self.leases.iter().filter(|(namespace, _)| namespaces.contains(*namespace));
        let live = candidates().find(|(_, tracked)| tracked.is_live(now));
        let latest =
            || candidates().max_by_key(|(_, tracked)| (tracked.seen_renewed, tracked.lease.spec.renew_time));
        live.or_else(latest).map(|(namespace, _)| namespace)
    }

    pub fn live(&self, now: Duration) -> Vec<Lease> {
        self.leases.values().filter(|each| each.is_live(now)).map(|each| each.lease.clone()).collect()
    }
}

impl Tracked {
    fn is_live(&self, now: Duration) -> bool {
        self.lease.is_held() && self.seen_renewed.is_some_and(|then| now < then + self.lease.duration())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::lease;

    #[test]
    fn only_a_renewal_that_was_seen_keeps_a_lease_live() {
        let at = Duration::from_secs;
        let mut leaders = Leaders::default();
        leaders.listed(vec![lease("a", 0, 9000)]);
        leaders.written(lease("a", 0, 9000), at(0), Timestamp::MIN);
        assert_eq!(leaders.live(at(0)), [], "listed, then edited");

        leaders.written(lease("a", 0, 9002), at(2), Timestamp::MIN);
        leaders.listed(vec![lease("a", 0, 9002)]);
        assert_eq!([leaders.live(at(16)).len(), leaders.live(at(17)).len()], [1, 0]);

        let mut given_up = lease("a", 0, 9002);
        given_up.spec.holder_identity.clear();
        leaders.written(given_up, at(3), Timestamp::MIN);
        assert_eq!(leaders.live(at(3)), []);
    }

    #[test]
    fn a_created_lease_is_live_only_if_it_was_stamped_just_now() {
        let live_when_created = |age: i64, duration| {
            let mut leaders = Leaders::default();
            let mut created = lease("a", 0, 100_000 - age);
            created.spec.lease_duration_seconds = duration;
            leaders.written(created, Duration::ZERO, Timestamp::from_second(100_000).unwrap());
            !leaders.live(Duration::ZERO).is_empty()
        };
        assert!(live_when_created(2, 15) && live_when_created(-2, 15));
        assert!(!live_when_created(20, 15) && !live_when_created(600, 3600) && !live_when_created(-3600, 15));
    }
}
