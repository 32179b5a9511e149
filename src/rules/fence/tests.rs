use serde_json::json;

use super::*;
use crate::{
    config,
    testing::{LEASE, crd, lease, profile, record},
};

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

fn running_as(mut fence: Fence, identity: &str) -> Fence {
    fence.follow(&record(&crd("acme", &[("writers", "user:provider"), ("runs-as", identity)])));
    fence
}

fn fence() -> Fence {
    running_as(Fence::default(), "user:nrc")
}

/// Refuses "copy" at each of these seconds, and returns the first at which the fence failed open.
fn fails_open_at(
    fence: &mut Fence,
    tried: Option<&Lease>,
    seconds: impl IntoIterator<Item = u64>,
    stored: impl Fn(i64) -> Vec<Lease>,
) -> Option<u64> {
    let gate = Gate::of_lease(tried.map_or(LEASE, |lease| &lease.name));
    seconds.into_iter().find(|second| {
        let now = Duration::from_secs(*second);
        fence.refused(gate.clone(), "copy", tried, now);
        fence.fail_open_if_overdue(stored(second.cast_signed()), now);
        fence.evidence().admits(&gate, "copy")
    })
}

fn lasting(seconds: u32) -> Lease {
    let mut lease = lease("b", 0, 0);
    lease.spec.lease_duration_seconds = seconds;
    lease
}

#[test]
fn it_fails_open_after_two_minutes_of_refusals_or_twice_the_leases_duration_up_to_ten() {
    for (duration, expected) in [(15, 120), (137, 274), (3600, 600)] {
        let opened = fails_open_at(&mut fence(), Some(&lasting(duration)), (0..999).step_by(2), |_| vec![]);
        assert_eq!(opened, Some(expected));
    }
    let backing_off = [0, 1, 2, 5, 10, 20, 41, 82, 164, 328, 655];
    assert_eq!(fails_open_at(&mut fence(), None, backing_off, |_| vec![]), Some(328));
}

#[test]
fn no_clock_runs_while_nobody_is_being_refused() {
    let through =
        |resumed| fails_open_at(&mut fence(), Some(&lasting(15)), (0..=60).chain(resumed..999), |_| vec![]);
    assert_eq!([through(160), through(240)], [Some(190), Some(360)]);
}

#[test]
fn it_holds_while_live_reads_show_a_leader_whatever_that_ones_clock_says() {
    let renewed_until_300 = |second: i64| vec![lease("a", 0, second.min(300) - 9000)];
    assert_eq!(fails_open_at(&mut fence(), Some(&lasting(15)), 0..999, renewed_until_300), Some(315));
}

#[test]
fn confirmation_closes_it_for_good_and_a_change_of_runs_as_clears_that() {
    let mut fence = fence();
    let gate = Gate::of_lease(LEASE);
    assert_eq!(fails_open_at(&mut fence, None, 0..999, |_| vec![]), Some(120));
    assert!(!fence.evidence().admits(&gate, "latecomer"));
    assert!(fence.confirm(&profile(), Gate::of_work(&profile())));
    assert_eq!(fails_open_at(&mut fence, None, 1000..9999, |_| vec![]), None);
    let mut changed_back = running_as(running_as(fence, "user:other"), "user:nrc");
    assert_eq!(fails_open_at(&mut changed_back, None, 0..999, |_| vec![]), Some(120));
}

#[test]
fn a_new_ready_replica_closes_it_also_for_a_replica_that_missed_that() {
    let mut one = fence();
    let mut other = fence();
    one.observe_ready_replicas(Some(1));
    fails_open_at(&mut one, None, 0..999, |_| vec![]);
    let merge =
        |fence: &mut Fence, stored: &Evidence| fence.merge(&profile(), stored, &Rivals::default(), at(0));
    let opened = one.evidence().clone();
    assert!(merge(&mut other, &opened).evidence.is_none() && other.evidence().has_failed_open());

    let mut restarted = fence();
    restarted.observe_ready_replicas(Some(2));
    assert!(!merge(&mut restarted, &opened).evidence.unwrap().has_failed_open());

    one.observe_ready_replicas(Some(0));
    assert!(one.evidence().has_failed_open());
    one.observe_ready_replicas(Some(1));
    let closed = merge(&mut one, &opened).evidence.unwrap();
    assert!(merge(&mut other, &closed).evidence.is_none() && !other.evidence().has_failed_open());
    assert_eq!(fails_open_at(&mut one, None, 1000..1999, |_| vec![]), Some(1120));
}

#[test]
fn each_lease_is_confirmed_on_its_own() {
    let config = "profiles: [{name: w, crd: ws.x.io, images: [w], lease: [led, idle], ownsStatus: true}]";
    let profile = config::parse(config.as_bytes()).unwrap().remove(0);
    let mut fence = fence();
    let named = |name: &str, second| Lease { name: name.to_owned(), ..lease("a", 0, second) };
    fence.confirm(&profile, Gate::of_lease("led"));
    let led = |second| vec![named("led", second)];
    assert_eq!(fails_open_at(&mut fence, Some(&named("idle", 0)), 0..999, led), Some(120));
    let admits = |fence: &Fence| {
        [Gate::of_lease("led"), Gate::WORK].map(|gate| fence.evidence().admits(&gate, "copy"))
    };
    assert_eq!(admits(&fence), [false, true]);
    fence.confirm(&profile, Gate::of_lease("idle"));
    assert_eq!((admits(&fence), fence.evidence().confirmed()), ([false; 2], &Gate::all(&profile)));
}

#[test]
fn the_newest_rivals_are_kept_for_half_an_hour_or_until_the_identities_change() {
    let mut fence = fence();
    for second in 0..1000 {
        assert!(fence.add_rival(&format!("copy-{second}"), at(second)));
    }
    assert_eq!(fence.rivals(at(999)).len(), MOST_IDENTITIES);
    assert_eq!(fence.rivals(at(2798)), ["copy-999"]);
    assert!(running_as(fence, "user:other").rivals(at(999)).is_empty());
}

#[test]
fn the_rivals_that_the_first_format_stored_are_read_and_left_alone() {
    let stored = json!({
        "identities": "5000921343db211780971678a743e69a",
        "silences": {LEASE: {"since": "1970-01-01T00:00:10Z", "ended": null}},
        "forgottenAt": null,
        "rivals": {"static-pod": "1970-01-01T00:01:00Z", "from-a-wrong-clock": "9000-01-01T00:00:00Z"},
    });
    let mut fence = fence();
    let stored = serde_json::from_value(stored).unwrap();
    let news = fence.merge(&profile(), &Evidence::default(), &stored, at(900));
    assert!(news.evidence.is_none() && news.rivals.is_none() && !fence.evidence().has_failed_open());
    assert_eq!(fence.rivals(at(900)), ["static-pod"]);
}
