//! Hours in the lives of controllers that elect a leader as client-go does, behind two replicas.

use std::collections::BTreeMap;

use jiff::Timestamp;
use proptest::{collection::vec, prelude::*};

use crate::{
    object::Lease,
    policy::{
        Change, Record,
        fence::{Fence, Phase, Shared},
        testing::{LEASE_SECONDS, Scene, crd, lease, record, seeded, user},
    },
};

const RETRY_SECONDS: i64 = 2;
const RENEW_DEADLINE: i64 = 10;
/// A controller that loses its Lease exits, and takes this long to come back.
const RESTART_SECONDS: i64 = 10;
const SYNC_SECONDS: i64 = 60;
const DAY: i64 = 86_400;
const OWNER: usize = 0;

struct Elector {
    identity: &'static str,
    namespace: &'static str,
    /// `None` while it is away.
    awake_from: Option<i64>,
    last_renewal: Option<i64>,
    /// The Lease as it last saw it, and since when.
    observed: Option<(Lease, i64)>,
}

struct Replica {
    fence: Fence,
    clock_skew: i64,
    last_led: Option<Timestamp>,
    synced: Shared,
}

struct World {
    now: i64,
    scene: Scene,
    electors: Vec<Elector>,
    replicas: Vec<Replica>,
    leases: BTreeMap<&'static str, Lease>,
    stored: Shared,
    random: fastrand::Rng,
    /// On average one replica restarts in this many seconds.
    restarts_every: u32,
}

fn running_as(identity: &str) -> Record {
    record(&crd("acme", &[("writers", "user:provider"), ("runs-as", identity)]))
}

fn time(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

impl World {
    fn new(
        recorded: &str,
        electors: &[(&'static str, &'static str)],
        (seed, skew, restarts_every): Conditions,
    ) -> Self {
        let scene = Scene { record: running_as(recorded), ..Scene::new(&crd("", &[])) };
        let replica = |clock_skew| Replica {
            fence: Fence::following(None, &scene.profile, &scene.record, time(clock_skew)).unwrap(),
            clock_skew,
            last_led: None,
            synced: Shared::default(),
        };
        let elector = |&(identity, namespace)| Elector {
            identity,
            namespace,
            awake_from: Some(0),
            last_renewal: None,
            observed: None,
        };
        Self {
            now: 0,
            electors: electors.iter().map(elector).collect(),
            replicas: [0, skew].map(replica).into(),
            scene,
            leases: BTreeMap::new(),
            stored: Shared::default(),
            random: fastrand::Rng::with_seed(seed),
            restarts_every,
        }
    }

    fn leads(&self, who: usize) -> bool {
        self.electors[who].last_renewal.is_some_and(|then| self.now - then < RENEW_DEADLINE)
    }

    fn set_away(&mut self, who: usize, is_away: bool) {
        let elector = &mut self.electors[who];
        (elector.awake_from, elector.last_renewal, elector.observed) =
            ((!is_away).then_some(self.now), None, None);
    }

    fn tick(&mut self) {
        self.now += 1;
        let restarting = (self.random.u32(..self.restarts_every) == 0).then(|| self.random.usize(..2));
        for (number, replica) in self.replicas.iter_mut().enumerate() {
            let now = time(self.now + replica.clock_skew);
            if restarting == Some(number) {
                (replica.fence, replica.last_led) =
                    (Fence::following(None, &self.scene.profile, &self.scene.record, now).unwrap(), None);
                replica.synced = Shared::default();
            }
            replica.fence.observe(|_| replica.last_led, now);
            if *replica.fence.shared() != replica.synced || self.now % SYNC_SECONDS == 0 {
                replica.fence.merge(&self.stored, now);
                replica.synced = replica.fence.shared().clone();
                self.stored = replica.synced.clone();
            }
        }
        for who in 0..self.electors.len() {
            if self.electors[who].last_renewal.is_some() && !self.leads(who) {
                self.set_away(who, false);
                self.electors[who].awake_from = Some(self.now + RESTART_SECONDS);
            }
            if self.electors[who]
                .awake_from
                .is_some_and(|then| then <= self.now && (self.now - then) % RETRY_SECONDS == 0)
            {
                self.campaign(who);
            }
        }
    }

    fn campaign(&mut self, who: usize) {
        let (now, is_leading) = (self.now, self.leads(who));
        let elector = &mut self.electors[who];
        let old = self.leases.get(elector.namespace).cloned();
        if let Some(old) = old.as_ref().filter(|_| !is_leading) {
            elector.observed.take_if(|(seen, _)| seen != old);
            if now - elector.observed.get_or_insert_with(|| (old.clone(), now)).1 <= i64::from(LEASE_SECONDS)
            {
                return;
            }
        }
        let new = lease(elector.namespace, now, now);
        let change =
            old.map_or_else(|| Change::Create(new.clone()), |old| Change::Update { old, new: new.clone() });
        let replica = &mut self.replicas[self.random.usize(..2)];
        let its_time = time(now + replica.clock_skew);
        self.scene.recent.unfenced_leases = replica.fence.unfenced(its_time);
        if super::lease(self.scene.facts(), &user(elector.identity), &change).unwrap().denial().is_some() {
            assert!(
                !self.scene.record.runs_as.iter().any(|each| each.is(&user(elector.identity))),
                "the owner was refused"
            );
            replica.fence.refused(elector.identity, its_time);
            return;
        }
        elector.last_renewal = Some(now);
        self.leases.insert(elector.namespace, new);
        for replica in &mut self.replicas {
            replica.last_led = Some(time(now + replica.clock_skew));
        }
    }

    /// For how many of these seconds each elector leads.
    fn pass(&mut self, seconds: i64) -> Vec<i64> {
        let mut led = vec![0; self.electors.len()];
        for _ in 0..seconds {
            self.tick();
            led.iter_mut().enumerate().for_each(|(who, total)| *total += i64::from(self.leads(who)));
        }
        led
    }

    fn is_up_everywhere(&self) -> bool {
        self.replicas.iter().all(|each| each.fence.phase(time(self.now + each.clock_skew)) == Phase::Up)
    }
}

/// A seed, the second replica's clock skew, and the mean time between restarts.
type Conditions = (u64, i64, u32);

fn conditions() -> impl Strategy<Value = Conditions> {
    (any::<u64>(), -3..=3_i64, prop_oneof![Just(u32::MAX), 90..3000_u32])
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, ..seeded() })]

    #[test]
    fn a_rightly_recorded_owner_is_never_refused_and_leads_alone_within_eleven_minutes_of_its_return(
        conditions in conditions(),
        rivals_namespace in prop_oneof![Just("a"), Just("b")],
        absences in vec(prop_oneof![0..200_i64, 0..4000_i64], 1..4),
    ) {
        let mut world = World::new("user:nrc", &[("nrc", "a"), ("copy", rivals_namespace)], conditions);
        prop_assert_eq!(world.pass(300)[1], 0);
        for seconds in absences {
            world.set_away(OWNER, true);
            let rival_led = world.pass(seconds)[1];
            prop_assert!(seconds > 100 || rival_led == 0, "it gave way early");
            world.set_away(OWNER, false);
            world.pass(11 * 60);
            prop_assert_eq!(world.pass(300), [300, 0]);
            prop_assert!(world.is_up_everywhere());
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 6, ..seeded() })]

    #[test]
    fn a_lone_controller_with_a_mistyped_or_rotated_identity_works_for_nine_tenths_of_a_day(
        conditions in conditions(),
        is_rotated in any::<bool>(),
    ) {
        let mut world = World::new(if is_rotated { "user:nrc" } else { "user:ncr" }, &[("nrc", "a")], conditions);
        if is_rotated {
            world.pass(300);
            world.electors[OWNER].identity = "nrc-2";
        }
        let led = world.pass(DAY)[OWNER];
        prop_assert!((DAY * 9 / 10..DAY * 98 / 100).contains(&led), "it led for {led} s");
        prop_assert!(!world.is_up_everywhere());
    }
}
