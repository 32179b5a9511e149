//! Random lives of two to four controllers that elect a leader as client-go does, under the fence.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use jiff::Timestamp;
use proptest::{collection::vec, prelude::*};

use crate::{
    k8s::object::Lease,
    rules::{Change, Leaders},
    testing::{LEASE_SECONDS, Scene, crd, lease, seeded, user},
};

const RETRY_SECONDS: i64 = 2;
/// A leader that could not renew for this long stops leading.
const RENEW_DEADLINE: i64 = 10;
const DAY: i64 = 86_400;
const NAMESPACES: [&str; 4] = ["c", "a", "d", "b"];

#[derive(Debug, Clone, Copy, PartialEq)]
enum Recorded {
    Unclaimed,
    /// The owner is the first controller, but nothing says where it lives.
    Unplaced,
    Placed,
}

#[derive(Debug, Clone, Copy)]
enum Mishap {
    Starts(usize),
    Dies(usize),
    Resigns(usize),
    GuardRestarts,
    /// A day-old Lease comes back from a backup, into a namespace where nothing runs.
    Restored,
}

#[derive(Default)]
struct Contender {
    clock_skew: i64,
    alive: bool,
    last_renewal: Option<i64>,
}

struct Elections {
    claim: Recorded,
    scene: Scene,
    now: i64,
    candidates: Vec<Contender>,
    stored: BTreeMap<usize, Lease>,
    guard: Leaders,
    /// How many seconds the guard's watch is behind, and the writes that it has yet to show.
    lag: i64,
    unseen: VecDeque<(i64, Lease)>,
    /// When the set of living controllers last changed.
    calm_since: i64,
}

impl Elections {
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
        while let Some((_, lease)) = self.unseen.pop_front_if(|(written, _)| *written + self.lag <= self.now)
        {
            self.guard.written(lease, self.guard_clock(), Timestamp::from_second(self.now).unwrap());
        }
        self.scene.leaders = self.guard.live(self.guard_clock());
        let change = match self.stored.get(&who) {
            Some(old) => Change::Update { old: old.clone(), new: new.clone() },
            None => Change::Create(new.clone()),
        };
        let allowed =
            super::lease(self.scene.facts(), &user("controller"), &change).unwrap().denial().is_none();
        if allowed {
            self.unseen.push_back((self.now, new.clone()));
            self.stored.insert(who, new);
        }
        allowed
    }

    fn happen(&mut self, incident: Mishap) {
        let who = match incident {
            Mishap::Starts(who) | Mishap::Dies(who) | Mishap::Resigns(who) => who,
            Mishap::GuardRestarts => {
                (self.guard, self.unseen) = Default::default();
                return self.guard.listed(self.stored.values().cloned().collect());
            }
            Mishap::Restored => {
                let mut relic = lease(&format!("restored-{}", self.now), -7 * DAY, -DAY);
                relic.spec.lease_duration_seconds = 3600;
                return self.unseen.push_back((self.now, relic));
            }
        };
        let who = who % self.candidates.len();
        if let (Mishap::Resigns(_), Some(mut held)) = (incident, self.stored.get(&who).cloned()) {
            held.spec.holder_identity.clear();
            assert!(self.write(who, held), "giving up was refused");
        }
        self.candidates[who].alive = matches!(incident, Mishap::Starts(_));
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
            wanted.spec.acquire_time = self.stored[&who].spec.acquire_time;
        }
        if self.write(who, wanted) {
            self.candidates[who].last_renewal = Some(self.now);
            return;
        }
        assert!(who != 0 || self.claim == Recorded::Unclaimed, "the owner was refused");
        let alone_for = self.now - self.calm_since;
        assert!(
            self.living().len() > 1 || alone_for < i64::from(LEASE_SECONDS) + self.lag + RETRY_SECONDS,
            "refused after {alone_for} s alone"
        );
    }
}

fn incidents() -> impl Strategy<Value = Mishap> {
    prop_oneof![
        4 => (0..4_usize).prop_map(Mishap::Starts),
        2 => (0..4_usize).prop_map(Mishap::Dies),
        1 => (0..4_usize).prop_map(Mishap::Resigns),
        1 => Just(Mishap::GuardRestarts),
        1 => Just(Mishap::Restored),
    ]
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn the_fence_leaves_one_leader_and_never_none(
        claim in prop_oneof![Just(Recorded::Unclaimed), Just(Recorded::Unplaced), Just(Recorded::Placed)],
        skews in vec(prop_oneof![-3..3_i64, -40..40_i64, -3600..3600_i64], 2..=4),
        lag in prop_oneof![Just(0), 1..8_i64],
        schedule in vec((incidents(), 0..25_i64), 1..20),
    ) {
        let record = match claim {
            Recorded::Unclaimed => crd("", &[]),
            Recorded::Unplaced => crd("acme", &[]),
            Recorded::Placed => crd("acme", &[("namespace", NAMESPACES[0])]),
        };
        let mut world = Elections {
            claim,
            scene: Scene::new(&record),
            now: 0,
            candidates: skews.into_iter().map(|clock_skew| Contender { clock_skew, ..Contender::default() }).collect(),
            stored: BTreeMap::new(),
            guard: Leaders::default(),
            lag,
            unseen: VecDeque::new(),
            calm_since: 0,
        };
        for (incident, seconds) in schedule {
            world.happen(incident);
            world.pass(seconds);
        }

        world.pass(6 * i64::from(LEASE_SECONDS));
        let living = world.living();
        let settled = world.leading();
        match claim {
            Recorded::Unplaced => prop_assert_eq!(&settled, &living),
            Recorded::Placed if living.contains(&0) => prop_assert_eq!(&settled, &[0]),
            _ => prop_assert_eq!(settled.len(), living.len().min(1)),
        }
        for _ in 0..2 * LEASE_SECONDS {
            world.pass(1);
            prop_assert_eq!(&world.leading(), &settled);
        }
    }
}
