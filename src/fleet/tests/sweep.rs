use tokio::time::{advance, pause, resume};

use super::*;

const DAY: Duration = Duration::from_hours(24);

/// Tenants are reached over loopback, so the clock runs, and is paused only to be put forward.
async fn skip(time: Duration) {
    pause();
    advance(time).await;
    resume();
}

/// Skips the time, and waits for the end of the sweep that is then due.
async fn skip_and_sweep(management: &MemoryApi, fleet: &Fleet, time: Duration) {
    skip(time).await;
    // The second list begins after the first sweep has ended.
    for _ in 0..2 {
        let lists = management.count("list leases");
        fleet.shared.sweep.send_replace(());
        until("a sweep", || management.count("list leases") > lists).await;
    }
}

fn profiles_lease(subject: &str) -> Value {
    let name = format!("{}.{}", store::state_name(subject), profile().name);
    json!({"kind": "Lease", "metadata": {"namespace": "default", "name": name}})
}

fn count_leases(management: &MemoryApi, subject: &str) -> usize {
    let is_its =
        |lease: &&Value| lease["metadata"]["name"].as_str().unwrap().starts_with(&store::state_name(subject));
    management.all("leases").iter().filter(is_its).count()
}

/// Enrols the tenant, and waits until it has both its Leases.
async fn enrolled(management: &MemoryApi, name: &str) -> (MemoryApi, Value) {
    let (api, secret) = tenant(name).await;
    let subject = format!("a/{name}-config");
    management.put(&secret);
    let lease = || management.get("leases", "default", &store::state_name(&subject));
    until("its status", || lease().to_string().contains("guarded")).await;
    management.put(&profiles_lease(&subject));
    (api, secret)
}

async fn leave(management: &MemoryApi, fleet: &Fleet, secret: &Value) {
    let size = fleet.size();
    management.remove(secret);
    until("the tenant to go", || fleet.size() < size).await;
}

#[tokio::test]
async fn a_tenants_leases_go_with_its_registration_and_no_other_tenants_do() {
    let management = MemoryApi::default();
    let (fleet, _host) = start(&management);
    let (cluster, secret) = enrolled(&management, "left").await;
    let _stays = enrolled(&management, "stays").await;

    leave(&management, &fleet, &secret).await;
    skip(departure::TIME_TO_COME_BACK).await;
    until("the Leases to go", || count_leases(&management, "a/left-config") == 0).await;
    assert!(cluster.all("validatingwebhookconfigurations").is_empty());
    assert_eq!(count_leases(&management, "a/stays-config"), 2);
    until("the fleet to forget it", || lock(&fleet.shared.departed).is_empty()).await;
}

#[tokio::test]
async fn those_of_a_tenant_that_cannot_be_reached_go_after_thirty_days_which_a_restart_does_not_prolong() {
    let management = MemoryApi::default();
    let (first, host) = start(&management);
    let (cluster, secret) = enrolled(&management, "gone").await;
    cluster.state().is_down = true;
    leave(&management, &first, &secret).await;
    skip_and_sweep(&management, &first, 20 * DAY).await;
    drop((first, host));

    let (second, _host) = start(&management);
    until("readiness", || second.not_ready_reason().is_none()).await;
    skip_and_sweep(&management, &second, 9 * DAY).await;
    assert_eq!(count_leases(&management, "a/gone-config"), 2);
    // This time the hourly sweep has to come by itself.
    sleep(Duration::from_secs(1)).await;
    skip(DAY + Duration::from_hours(1)).await;
    until("the Leases to go", || count_leases(&management, "a/gone-config") == 0).await;
}

#[tokio::test]
async fn a_tenant_that_has_come_back_keeps_its_leases_even_if_the_watch_has_not_shown_it() {
    let management = MemoryApi::default();
    let (fleet, _host) = start(&management);
    let (cluster, secret) = enrolled(&management, "back").await;
    cluster.state().is_down = true;
    leave(&management, &fleet, &secret).await;
    skip_and_sweep(&management, &fleet, 29 * DAY).await;

    management.state().watches_lag = true;
    management.put(&secret);
    let leases = management.all("leases");
    fleet
        .shared
        .sweep_among(&leases.iter().map(crate::testing::meta).collect::<Vec<_>>(), management.now() + 2 * DAY)
        .await
        .unwrap();
    assert_eq!((fleet.size(), count_leases(&management, "a/back-config")), (0, 2));

    management.change(|state| state.watches_lag = false);
    until("its return", || !json!(management.all("leases")).to_string().contains(store::LEFT)).await;
    skip_and_sweep(&management, &fleet, 60 * DAY).await;
    assert_eq!(count_leases(&management, "a/back-config"), 2);
}

#[tokio::test]
async fn another_releases_leases_are_never_touched_and_nor_are_those_that_may_be() {
    let lease = |name: &str, annotations| json!({"kind": "Lease", "metadata": {"namespace": "default", "name": name, "annotations": annotations}});
    let enrolment =
        |tenant: &str| json!({"tenant": tenant, "cluster": "1", "switchedOff": "Unregistered"}).to_string();
    for shares_the_namespace in [true, false] {
        let management = MemoryApi::default();
        let untouched = [
            lease(
                &store::state_name("a/theirs"),
                json!({store::ANNOTATION: enrolment("a/theirs"), store::RELEASE: "other"}),
            ),
            profiles_lease("a/theirs"),
            lease("tenant-operator.example.com", json!({})),
        ];
        let unmarked = [
            lease(&store::state_name("a/older"), json!({store::ANNOTATION: enrolment("a/older")})),
            profiles_lease("a/older"),
            profiles_lease("a/replaced/0123456789ab"),
        ];
        let election = shares_the_namespace.then(|| lease("fleet-other.election", json!({})));
        untouched.iter().chain(&unmarked).chain(&election).for_each(|each| management.put(each));
        let stored = |leases: &[Value]| -> Vec<_> {
            leases
                .iter()
                .map(|it| management.get("leases", "default", it["metadata"]["name"].as_str().unwrap()))
                .collect()
        };
        let before = [stored(&untouched), stored(&unmarked)];

        let (fleet, _host) = start(&management);
        until("readiness", || fleet.not_ready_reason().is_none()).await;
        for time in [Duration::ZERO, 31 * DAY] {
            skip_and_sweep(&management, &fleet, time).await;
        }
        assert_eq!(stored(&untouched), before[0]);
        assert_eq!(
            stored(&unmarked),
            if shares_the_namespace { before[1].clone() } else { vec![Value::Null; 3] }
        );
    }
}
