//! Random lives of two to four controllers that elect a leader as client-go does, under the fence.

use std::{collections::BTreeMap, time::Duration};

use proptest::{collection::vec, prelude::*};

use crate::{
    object::Lease,
    policy::{
        Change, Leaders,
        testing::{LEASE_SECONDS, Scene, crd, lease, seeded, user},
    },
};

const RETRY_SECONDS: i64 = 2;
/// A leader that could not renew for this long stops leading.
const RENEW_DEADLINE: i64 = 10;
const NAMESPACES: [&str; 4] = ["c", "a", "d", "b"];

#[derive(Debug, Clone, Copy, PartialEq)]
enum Claim {
    Unclaimed,
    /// The owner is the first controller, but nothing says where it lives.
    Unplaced,
    Placed,
}

#[derive(Debug, Clone, Copy)]
enum Incident {
    Starts(usize),
    Dies(usize),
    Resigns(usize),
    GuardRestarts,
}

#[derive(Default)]
struct Candidate {
    clock_skew: i64,
    alive: bool,
    last_renewal: Option<i64>,
}

struct World {
    claim: Claim,
    scene: Scene,
    now: i64,
    candidates: Vec<Candidate>,
    stored: BTreeMap<usize, Lease>,
    guard: Leaders,
    /// When the set of living controllers last changed.
    calm_since: i64,
}

impl World {
    fn guard_clock(&self) -> Duration {
        Duration::from_secs(self.now.unsigned_abs())
    }

    fn living(&self) -> Vec<usize> {
        (0..self.candidates.len()).filter(|who| self.candidates[*who].alive).collect()
    }

    fn leading(&self) -> Vec<usize> {
        let leads =
            |who: &usize| self.candidates[*who].last_renewal.is_some_and(|at| self.now - at < RENEW_DEADLINE);
        self.living().into_iter().filter(leads).collect()
    }

    fn write(&mut self, who: usize, new: Lease) -> bool {
        self.scene.leaders = self.guard.live(self.guard_clock());
        let change = match self.stored.get(&who) {
            Some(old) => Change::Update { old: old.clone(), new: new.clone() },
            None => Change::Create(new.clone()),
        };
        let allowed = super::decide(self.scene.facts(), &user("controller"), &change).denial().is_none();
        if allowed {
            self.guard.written(new.clone(), self.guard_clock());
            self.stored.insert(who, new);
        }
        allowed
    }

    fn happen(&mut self, incident: Incident) {
        let (Incident::Starts(who) | Incident::Dies(who) | Incident::Resigns(who)) = incident else {
            self.guard = Leaders::default();
            return self.guard.listed(self.stored.values().cloned().collect());
        };
        let who = who % self.candidates.len();
        if let (Incident::Resigns(_), Some(mut held)) = (incident, self.stored.get(&who).cloned()) {
            held.term.holder_identity.clear();
            assert!(self.write(who, held), "giving up was refused");
        }
        self.candidates[who].alive = matches!(incident, Incident::Starts(_));
        self.candidates[who].last_renewal = None;
        self.calm_since = self.now;
    }

    fn pass(&mut self, seconds: i64) {
        for _ in 0..seconds {
            self.now += 1;
            for who in self.living() {
                if (self.now + i64::try_from(who).unwrap()) % RETRY_SECONDS == 0 {
                    self.campaign(who);
                }
            }
        }
    }

    fn campaign(&mut self, who: usize) {
        let own_time = self.now + self.candidates[who].clock_skew;
        let mut wanted = lease(NAMESPACES[who], own_time, own_time);
        if self.leading().contains(&who) {
            wanted.term.acquire_time = self.stored[&who].term.acquire_time;
        }
        if self.write(who, wanted) {
            self.candidates[who].last_renewal = Some(self.now);
            return;
        }
        assert!(who != 0 || self.claim == Claim::Unclaimed, "the owner was refused");
        let alone_for = self.now - self.calm_since;
        assert!(
            self.living().len() > 1 || alone_for < LEASE_SECONDS.into(),
            "refused after {alone_for} s alone"
        );
    }
}

fn incidents() -> impl Strategy<Value = Incident> {
    prop_oneof![
        4 => (0..4_usize).prop_map(Incident::Starts),
        2 => (0..4_usize).prop_map(Incident::Dies),
        1 => (0..4_usize).prop_map(Incident::Resigns),
        1 => Just(Incident::GuardRestarts),
    ]
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn the_fence_leaves_one_leader_and_never_none(
        claim in prop_oneof![Just(Claim::Unclaimed), Just(Claim::Unplaced), Just(Claim::Placed)],
        skews in vec(prop_oneof![-3..3_i64, -40..40_i64, -3600..3600_i64], 2..=4),
        schedule in vec((incidents(), 0..25_i64), 1..20),
    ) {
        let record = match claim {
            Claim::Unclaimed => crd("", &[]),
            Claim::Unplaced => crd("acme", &[]),
            Claim::Placed => crd("acme", &[("namespace", NAMESPACES[0])]),
        };
        let mut world = World {
            claim,
            scene: Scene::new(&record),
            now: 0,
            candidates: skews.into_iter().map(|clock_skew| Candidate { clock_skew, ..Candidate::default() }).collect(),
            stored: BTreeMap::new(),
            guard: Leaders::default(),
            calm_since: 0,
        };
        for (incident, seconds) in schedule {
            world.happen(incident);
            world.pass(seconds);
        }

        world.pass(4 * i64::from(LEASE_SECONDS));
        let (living, settled) = (world.living(), world.leading());
        match claim {
            Claim::Unplaced => prop_assert_eq!(&settled, &living),
            Claim::Placed if living.contains(&0) => prop_assert_eq!(&settled, &[0]),
            _ => prop_assert_eq!(settled.len(), living.len().min(1)),
        }
        for _ in 0..2 * LEASE_SECONDS {
            world.pass(1);
            prop_assert_eq!(&world.leading(), &settled);
        }
    }
}
