//! What 0.4.0 stored in a cluster that it guarded. The Secret's keys were made for this fixture, and protect nothing.

use super::{reconcilers::keeping, *};
use crate::{
    testing::record,
    tls::{Trust, authority::StoredCertificate},
    webhook::registration::{DEFAULT_NAME, Endpoint, Summary},
};

fn stored(kind: &str) -> Value {
    let all: Vec<Value> =
        serde_json::from_str(include_str!("../../../tests/fixtures/v4/cluster.json")).unwrap();
    all.into_iter().find(|each| each["kind"] == kind).unwrap()
}

fn its_settings() -> Settings {
    configured(include_str!("../../../tests/fixtures/v4/config.yaml"))
}

#[test]
fn its_record_and_its_summary_say_what_its_config_does() {
    let declared = its_settings().profiles[0].record(None);
    assert!(declared.protects && declared.has_writer(&user("ci/build-7")));
    assert_eq!(record(&stored("CustomResourceDefinition")), *declared);

    let summary =
        Summary::of(&serde_json::from_value(stored("ValidatingWebhookConfiguration")).unwrap()).unwrap();
    assert_eq!(summary.complete(&profile()).record(None), declared);
    let excerpt = &summary.inventories[&profile().crd];
    assert!(excerpt.is_hosted && excerpt.lease_namespaces.contains("a"));
}

#[test]
fn its_ca_signs_the_next_certificate() {
    let old = StoredCertificate::stored_in(&serde_json::from_value(stored("Secret")).unwrap()).unwrap();
    let names = ["127.0.0.1".to_owned()].into();
    let renewed = old.renew(&names, Duration::from_hours(24), old.renewal_due()).unwrap();
    assert!(renewed.authorities == old.authorities && renewed.is_good_for(&names, old.renewal_due()));
}

#[tokio::test(start_paused = true)]
async fn its_path_and_its_confirmation_are_kept() {
    let mut state = stored("Lease");
    state["metadata"]["namespace"] = json!("guard");
    let old = stored("ValidatingWebhookConfiguration");
    let api = cluster(&[stored("CustomResourceDefinition"), state, old.clone()]);
    let mut settings = keeping(its_settings(), Trust::Injected);
    let own = settings.registration.as_mut().unwrap();
    own.name = DEFAULT_NAME.to_owned();
    own.endpoint = Endpoint::under("https://127.0.0.1:21869");

    let _engine = start_with(&api, settings).await;
    let new = api.get("validatingwebhookconfigurations", "", DEFAULT_NAME);
    let fence = new["webhooks"]
        .as_array()
        .unwrap()
        .iter()
        .find(|it| it["name"].as_str().unwrap().starts_with("leases-closed"));
    assert_eq!(fence.unwrap()["clientConfig"]["url"], old["webhooks"][0]["clientConfig"]["url"]);
}
