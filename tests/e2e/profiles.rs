//! Two profiles at once.

use serde_json::json;

use crate::harness::{
    Cluster, Guard, PROVIDER, TENANT,
    objects::{Edit, IMAGE, controller, widget_crd},
};

#[test]
fn serve_check_and_status_keep_two_profiles_apart() {
    let cluster = Cluster::start();
    let profiles = json!([
        {"name": "nrc", "crd": "nodereadinessrules.readiness.node.x-k8s.io", "images": ["node-readiness-controller"]},
        {"name": "widgets", "crd": "widgets.example.com", "images": ["widget-operator"], "ownerLabel": "example.com/by"},
    ]);
    cluster.write("two.json", json!({"profiles": profiles}).to_string());
    cluster.given_record("acme", &[]);
    cluster.given(&widget_crd().labelled("example.com/by", "platform"));
    let guard = Guard::start(&cluster, "--config two.json");
    let widgets = |by| {
        controller("a", "")
            .named("widgets")
            .running("widget-operator")
            .selecting(&json!({"app": "w"}))
            .labelled("example.com/by", by)
    };

    // It suits the first profile and not the second, so it must reserve nothing under the first.
    let containers = json!([{"name": "a", "image": IMAGE}, {"name": "b", "image": "widget-operator"}]);
    let both = controller("b", "acme").with(&["spec", "template", "spec", "containers"], containers);
    cluster.create(TENANT, &both).denied("OwnerConflict").says("platform");
    cluster.create(PROVIDER, &controller("a", "acme")).passes();
    cluster.create(PROVIDER, &widgets("platform")).passes();
    guard.await_metric(r#"installations{profile="widgets"}"#, 1);

    let manifests =
        json!({"apiVersion": "v1", "kind": "List", "items": [controller("a", "acme"), widgets("team")]});
    let checked = cluster.cli(TENANT, "check --config two.json -o json -f -", manifests).has_code(1).json();
    let verdicts =
        checked["verdicts"].as_array().unwrap().iter().map(|each| json!([each["profile"], each["reason"]]));
    assert_eq!(verdicts.collect::<Vec<_>>(), [json!(["nrc", null]), json!(["widgets", "OwnerConflict"])]);

    let status = cluster.cli(TENANT, "status --config two.json -o json", "").has_code(0).json();
    let rows = status["profiles"].as_array().unwrap().iter();
    assert_eq!(
        rows.map(|each| json!([
            each["record"]["owner"],
            each["enforcement"],
            each["installations"][0]["name"]
        ]))
        .collect::<Vec<_>>(),
        [json!(["acme", "deny", "nrc"]), json!(["platform", "deny", "widgets"])]
    );
}
