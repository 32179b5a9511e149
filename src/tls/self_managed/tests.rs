//! Replicas against the in-memory API, with time paused.

use jiff::SignedDuration;
use serde_json::json;
use tokio::time::sleep;

use super::*;
use crate::{k8s::object::Kind, testing::memory_api::MemoryApi, tls::authority::MOST_AUTHORITIES};

const HOST: &str = "guard.example.com";
const HOUR: Duration = Duration::from_hours(1);

struct Replica {
    serving: Arc<ServedPair>,
    _tasks: Tasks,
}

fn cluster() -> MemoryApi {
    let api = MemoryApi::default();
    let client = json!({"url": "https://Guard.example.com.:10250/validate"});
    api.put(&json!({
        "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": "guard"}, "webhooks": [{"name": "w", "clientConfig": client}],
    }));
    api
}

fn client(memory: &MemoryApi) -> Api {
    Api::new(memory.client(), String::new())
}

fn secret() -> ObjectRef {
    ObjectRef { kind: Kind::Secret, namespace: "guard".to_owned(), name: "tls".to_owned() }
}

async fn replica(memory: &MemoryApi, lifetime: Duration, clock_ahead: SignedDuration) -> Replica {
    let serving = Arc::<ServedPair>::default();
    let mut tasks = Tasks::default();
    let managed = CertificateReconciler {
        api: client(memory),
        secret_api: client(memory),
        secret: secret(),
        registration: Some(ObjectRef::cluster_scoped(Kind::ValidatingWebhookConfiguration, "guard")),
        keeps_registration: false,
        trust: watch::Sender::new(Trust::Pending),
        published: None,
        names: BTreeSet::new(),
        lifetime,
        clock: Clock::simulated(memory.now() + clock_ahead),
        serving: Arc::clone(&serving),
    };
    managed.start(&Conditions::default(), &mut tasks);
    sleep(Duration::from_secs(1)).await;
    Replica { serving, _tasks: tasks }
}

fn bundle(memory: &MemoryApi) -> Vec<Certificate> {
    let client = memory.all("validatingwebhookconfigurations")[0]["webhooks"][0]["clientConfig"].take();
    bundle::of(&serde_json::from_value(client).unwrap())
}

/// Checks at each step that the API server would accept every replica. Returns how many pairs the first served.
async fn trusted_throughout(memory: &MemoryApi, replicas: &[Replica], steps: u32, step: Duration) -> usize {
    let mut served = Vec::new();
    for _ in 0..steps {
        let bundle = bundle(memory);
        assert!(bundle.len() <= MOST_AUTHORITIES);
        for Replica { serving, .. } in replicas {
            assert!(is_trusted(&serving.current().unwrap(), &bundle, HOST, memory.now().as_second()));
        }
        served.push(replicas[0].serving.current().unwrap().chain().to_vec());
        sleep(step).await;
    }
    served.dedup();
    served.len()
}

#[tokio::test(start_paused = true)]
async fn it_renews_after_two_thirds_and_writes_no_new_ca() {
    let api = cluster();
    let replicas = [replica(&api, 3 * HOUR, SignedDuration::ZERO).await];
    assert_eq!(trusted_throughout(&api, &replicas, 25, HOUR / 10).await, 2);
    assert_eq!((bundle(&api).len(), api.count("patch validatingwebhookconfigurations")), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn a_ca_without_its_key_is_replaced_at_the_next_renewal_and_dropped_an_hour_later() {
    let api = cluster();
    let replicas = [replica(&api, 3 * HOUR, SignedDuration::ZERO).await];
    let mut stored = api.all("secrets").remove(0);
    stored["data"].as_object_mut().unwrap().remove("ca.key").unwrap();
    api.put(&stored);
    assert_eq!(trusted_throughout(&api, &replicas, 25, HOUR / 10).await, 2);
    assert_eq!(bundle(&api).len(), 2);
    assert_eq!(trusted_throughout(&api, &replicas, 6, HOUR / 10).await, 1);
    assert_eq!(bundle(&api).len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_replica_whose_clock_is_fast_breaks_nothing() {
    let api = cluster();
    let lifetime = Duration::from_mins(6);
    let replicas = [
        replica(&api, lifetime, SignedDuration::from_mins(10)).await,
        replica(&api, lifetime, SignedDuration::ZERO).await,
    ];
    assert_eq!(trusted_throughout(&api, &replicas, 100, Duration::from_secs(6)).await, 3);
}

#[tokio::test(start_paused = true)]
async fn a_pair_that_is_not_yet_valid_is_never_served_and_the_bundle_stays_small() {
    let api = cluster();
    let replicas = [replica(&api, 24 * HOUR, SignedDuration::ZERO).await];
    let name = secret();
    for _ in 0..3 * MOST_AUTHORITIES {
        let names = BTreeSet::from([HOST.to_owned()]);
        let early = StoredCertificate::issue(&names, HOUR, Vec::new(), api.now().as_second() + 600).unwrap();
        client(&api).patch::<Object>(&name, &kube::api::Patch::Merge(early.secret_patch())).await.unwrap();
        trusted_throughout(&api, &replicas, 2, Duration::from_secs(1)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_fleet_whose_secret_is_deleted_offers_both_cas_before_it_switches() {
    let api = MemoryApi::default();
    let serving = Arc::<ServedPair>::default();
    let mut tasks = Tasks::default();
    let (offered, trust) = watch::channel(Trust::Pending);
    let managed = CertificateReconciler {
        api: client(&api),
        secret_api: client(&api),
        secret: secret(),
        registration: None,
        keeps_registration: true,
        trust: offered,
        published: None,
        names: BTreeSet::from([HOST.to_owned()]),
        lifetime: 24 * HOUR,
        clock: Clock::simulated(api.now()),
        serving: Arc::clone(&serving),
    };
    managed.start(&Conditions::default(), &mut tasks);
    let is_served_under = |authorities: &[Certificate]| {
        is_trusted(&serving.current().unwrap(), authorities, HOST, api.now().as_second())
    };
    sleep(Duration::from_secs(1)).await;
    let old = trust.borrow().authorities().to_vec();

    api.remove(&api.all("secrets")[0]);
    sleep(Duration::from_secs(55)).await;
    let both = trust.borrow().authorities().to_vec();
    assert_eq!(both[1..], old);
    assert!(is_served_under(&old));
    sleep(Duration::from_secs(10)).await;
    assert!(is_served_under(&both[..1]));
}
