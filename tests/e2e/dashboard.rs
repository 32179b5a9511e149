//! Every query of the Grafana dashboard, against a real Prometheus. Nothing here renders it.

use serde_json::{Value, json};

use crate::harness::{
    ADMIN, Cluster, Guard, Outcome, Process, TENANT, free_ports, objects::controller, tenant_secret, tool,
    until,
};

#[test]
fn every_query_finds_data_for_one_cluster_and_for_a_fleet() {
    let cluster = Cluster::start();
    let owner = json!({"owner": {"name": "acme", "writers": ["user:provider"]}});
    let single = Guard::keeping(&cluster, &owner, "--mode warn");
    let fleet =
        Guard::spawn(&cluster, ADMIN, "fleet --url {url} --config config.json --registration fleet").ready();
    cluster.given(&tenant_secret("itself", &cluster.inline_kubeconfig("guard")));
    cluster.given(&tenant_secret("broken", "{"));
    fleet.await_state("itself", "guarded");

    let jobs = [("single", &single), ("fleet", &fleet)].map(|(name, guard)| {
        json!({"job_name": name, "scrape_interval": "250ms", "static_configs": [{"targets": [format!("127.0.0.1:{}", guard.port + 1)]}]})
    });
    cluster.write("prometheus.json", json!({"scrape_configs": jobs}).to_string());
    let address = format!("127.0.0.1:{}", free_ports());
    let words =
        format!("--config.file prometheus.json --storage.tsdb.path tsdb --web.listen-address {address}");
    let _prometheus = Process::start(
        &mut cluster.as_user(ADMIN, tool("prometheus"), &words),
        cluster.file("prometheus.log"),
    );

    let dashboard: Value =
        serde_json::from_str(include_str!("../../deploy/chart/files/dashboard.json")).unwrap();
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let panels = dashboard["panels"]
        .as_array()
        .unwrap()
        .iter()
        .map(|panel| (text(&panel["title"]), text(&panel["targets"][0]["expr"])));
    let variables = dashboard["templating"]["list"].as_array().unwrap()[1..].iter().map(|variable| {
        let (series, label) =
            variable["query"].as_str().unwrap()["label_values(".len()..].rsplit_once(", ").unwrap();
        (format!("the variable {label} (fleet)"), series.to_owned())
    });
    for (title, query) in panels.chain(variables) {
        for job in ["fleet", "single"].into_iter().filter(|job| *job == "fleet" || !title.contains("(fleet)"))
        {
            let query = query.replace("$job", job).replace("$tenant", ".*").replace("$__rate_interval", "1m");
            until(&format!("data for {title} of {job}"), || {
                cluster.dry_run(TENANT, &controller("b", "team"));
                let answer = Outcome::of_response(
                    cluster.agent.get(format!("http://{address}/api/v1/query")).query("query", &query).call(),
                );
                assert_ne!(answer.code, 400, "{query}: {answer:?}");
                answer.ok
                    && answer.json()["data"]["result"][0]["value"][1]
                        .as_str()
                        .is_some_and(|value| value != "NaN")
            });
        }
    }
}
