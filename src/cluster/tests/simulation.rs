//! Controllers that elect a leader as client-go does, behind two real engines, through bad days.

use proptest::{collection::vec, prelude::*};

use super::{
    reconcilers::{declaring, keeping},
    *,
};
use crate::{
    testing::{LEASE, router::Router, seeded},
    tls::Trust,
};

const OWNER: usize = 0;
const COPY: usize = 1;

#[derive(Debug, Clone, Copy)]
enum Incident {
    ApiOutage,
    GuardOutage,
    WatchesFail,
    WatchesGoSilent,
    Restart(usize),
    RestartBoth,
    ClockStep(usize, i64),
    OwnerIsAway,
}

/// These are the Lease's duration, the renew deadline and the retry period, in seconds.
#[derive(Debug, Clone, Copy)]
struct Timing(u64, u64, u64);

#[derive(Default)]
struct Elector {
    identity: &'static str,
    namespace: &'static str,
    is_away: bool,
    next_attempt: u64,
    last_renewal: Option<u64>,
    /// It last saw this `spec`, and has seen no other since that time.
    observed: Option<(Value, u64)>,
    /// The guard has refused it in these seconds, and admitted it in those.
    refusals: Vec<u64>,
    writes: Vec<u64>,
}

struct World {
    api: MemoryApi,
    settings: Settings,
    /// Empty while the guard is down.
    replicas: Vec<Engine>,
    router: Router,
    electors: Vec<Elector>,
    timing: Timing,
    now: u64,
    random: fastrand::Rng,
}

impl World {
    async fn new(
        runs_as: &str,
        electors: &[(&'static str, &'static str)],
        timing: Timing,
        seed: u64,
    ) -> Self {
        let api = cluster(&[]);
        let record = crd("acme", &[("writers", "user:copy"), ("runs-as", runs_as)]);
        let settings = keeping(declaring(&record), Trust::Injected);
        let replicas =
            vec![start_with(&api, settings.clone()).await, start_with(&api, settings.clone()).await];
        let elector = |&(identity, namespace)| Elector { identity, namespace, ..Elector::default() };
        let electors = electors.iter().map(elector).collect();
        let router = Router::default();
        let random = fastrand::Rng::with_seed(seed);
        Self { api, settings, replicas, router, electors, timing, now: 0, random }
    }

    fn leads(&self, who: usize) -> bool {
        self.electors[who].last_renewal.is_some_and(|then| self.now - then < self.timing.1)
    }

    async fn pass(&mut self, seconds: u64) {
        for _ in 0..seconds {
            pass(1).await;
            self.now += 1;
            for who in 0..self.electors.len() {
                if !self.electors[who].is_away && self.electors[who].next_attempt <= self.now {
                    let jitter = if self.leads(who) { 0 } else { self.random.u64(..=self.timing.2 * 6 / 5) };
                    self.electors[who].next_attempt = self.now + self.timing.2 + jitter;
                    self.campaign(who).await;
                }
            }
        }
    }

    async fn campaign(&mut self, who: usize) {
        if self.api.state().is_down {
            return;
        }
        let now = self.now;
        let elector = &mut self.electors[who];
        let old = self.api.get("leases", elector.namespace, LEASE);
        elector.observed.take_if(|(seen, _)| *seen != old["spec"]);
        let since = elector.observed.get_or_insert_with(|| (old["spec"].clone(), now)).1;
        if !old.is_null() && old["spec"]["holderIdentity"] != elector.identity && now - since <= self.timing.0
        {
            return;
        }
        let spec = json!({"holderIdentity": elector.identity, "leaseDurationSeconds": self.timing.0, "renewTime": self.api.now()});
        let created = old["metadata"].get("creationTimestamp").cloned().unwrap_or(json!(self.api.now()));
        let metadata = json!({"name": LEASE, "namespace": elector.namespace, "creationTimestamp": created});
        let new = json!({"kind": "Lease", "metadata": metadata, "spec": spec});
        let registration = self.api.get("validatingwebhookconfigurations", "", "guard");
        let request = json!({
            "operation": if old.is_null() { "CREATE" } else { "UPDATE" }, "namespace": elector.namespace,
            "resource": {"group": "coordination.k8s.io", "resource": "leases"},
            "userInfo": {"username": elector.identity}, "oldObject": old, "object": new,
        });
        let webhook = self.router.route(&registration, &request);
        if self.replicas.is_empty() && webhook.is_some_and(|it| it["failurePolicy"] == "Fail") {
            return elector.refusals.push(now);
        }
        if !self.replicas.is_empty() && webhook.is_some() {
            let change = if old.is_null() {
                Change::Create(new.clone())
            } else {
                Change::Update { old, new: new.clone() }
            };
            let verdict =
                self.replicas[self.random.usize(..2)].ask(elector.identity, change, false).await.unwrap();
            if verdict.denial().is_some() {
                verdict.assert_denied(Reason::LeaderElsewhere, elector.identity);
                return elector.refusals.push(now);
            }
        }
        elector.writes.push(now);
        elector.last_renewal = Some(now);
        self.api.put(&new);
    }

    async fn suffer(&mut self, incident: Incident, seconds: u64) {
        match incident {
            Incident::ApiOutage => self.api.change(|state| {
                state.is_down = true;
                state.connections_cut += 1;
            }),
            Incident::GuardOutage => self.replicas.clear(),
            Incident::WatchesFail => self.api.change(|state| {
                state.refusals.extend(["watch leases", "watch deployments"].map(|call| (call, 500)));
                state.connections_cut += 1;
            }),
            Incident::WatchesGoSilent => self.api.change(|state| state.watches_lag = true),
            Incident::Restart(which) => self.replicas[which] = launch(&self.api, self.settings.clone()),
            Incident::RestartBoth => self.replicas.fill_with(|| launch(&self.api, self.settings.clone())),
            Incident::ClockStep(which, seconds) => self.replicas[which].cluster.host.clock.step(seconds),
            Incident::OwnerIsAway => self.electors[OWNER].is_away = true,
        }
        self.pass(seconds).await;
        self.electors[OWNER].is_away = false;
        self.replicas.resize_with(2, || launch(&self.api, self.settings.clone()));
        self.api.change(|state| (state.refusals, state.is_down, state.watches_lag) = Default::default());
    }

    fn open_fences(&self) -> usize {
        self.replicas.iter().filter(|each| each.caches()[0].snapshot().learnt.fence.has_failed_open()).count()
    }
}

fn bad_days() -> impl Strategy<Value = Vec<(Incident, u64)>> {
    let incident = prop_oneof![
        Just(Incident::ApiOutage),
        Just(Incident::GuardOutage),
        Just(Incident::WatchesFail),
        Just(Incident::WatchesGoSilent),
        (0..2_usize).prop_map(Incident::Restart),
        Just(Incident::RestartBoth),
        (0..2_usize, -7200..7200_i64).prop_map(|(which, seconds)| Incident::ClockStep(which, seconds)),
        Just(Incident::OwnerIsAway),
    ];
    vec((incident, prop_oneof![0..30_u64, 150..400_u64]), 2..7)
}

/// The first is client-go's default, and the second OpenShift's.
fn timings() -> impl Strategy<Value = Timing> {
    prop_oneof![Just(Timing(15, 10, 2)), Just(Timing(137, 107, 26))]
}

fn with_time_paused(run: impl AsyncFnOnce() + Send) {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    std::thread::scope(|scope| {
        // In a debug build the CEL parser needs more stack than a test has.
        let thread = std::thread::Builder::new().stack_size(64 << 20);
        thread.spawn_scoped(scope, || runtime().unwrap().block_on(run())).unwrap().join().unwrap();
    });
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 8, max_shrink_iters: 32, ..seeded() })]

    #[test]
    fn a_confirmed_owner_is_never_refused_and_nobody_else_is_ever_admitted(
        copys_namespace in prop_oneof![Just("a"), Just("b")],
        timing in timings(),
        incidents in bad_days(),
        seed: u64,
    ) {
        with_time_paused(async || {
            let mut world = World::new("user:nrc", &[("nrc", "a"), ("copy", copys_namespace)], timing, seed).await;
            world.pass(5).await;
            for (incident, seconds) in incidents.into_iter().chain([(Incident::OwnerIsAway, 500), (Incident::GuardOutage, 400)]) {
                world.suffer(incident, seconds).await;
            }
            world.pass(3 * timing.2).await;
            assert_eq!((&world.electors[OWNER].refusals, &world.electors[COPY].writes), (&vec![], &vec![]));
            assert!(world.leads(OWNER) && !world.electors[COPY].refusals.is_empty() && world.open_fences() == 0);
        });
    }

    #[test]
    fn a_lone_mistyped_controller_is_stopped_once_and_never_again(
        timing in timings(),
        before in bad_days(),
        after in bad_days(),
        seed: u64,
    ) {
        with_time_paused(async || {
            let mut world = World::new("user:ncr", &[("nrc", "a")], timing, seed).await;
            // An unconfirmed fence admits anyone while the guard is down, so the controller would be stopped later.
            let first = before.into_iter().filter(|(incident, _)| !matches!(incident, Incident::GuardOutage));
            let before: Vec<_> = first.take(1).collect();
            for incidents in [&before, &after] {
                for (incident, seconds) in incidents {
                    world.suffer(*incident, *seconds).await;
                }
                world.pass(if timing.0 > 60 { 900 } else { 200 }).await;
                assert!(world.leads(OWNER) && world.open_fences() == 2);
            }
            let Elector { refusals, writes, .. } = &world.electors[OWNER];
            assert!(writes[0] - refusals[0] >= (2 * timing.0).max(120) && refusals.last() < writes.first());
        });
    }
}
