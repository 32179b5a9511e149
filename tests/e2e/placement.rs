//! The guard's own Pods, under the real scheduler and controller manager. No kubelet runs them.

use serde_json::{Value, json};

use crate::{
    harness::{
        ADMIN, Cluster, Guard, PROVIDER, Process, REGISTRATION,
        objects::{Edit, node, path, pod, unrelated},
        tool, until,
    },
    unlabelled::declaration,
};

fn start(cluster: &Cluster, program: &str, flags: &str) -> Process {
    let words =
        format!("--kubeconfig system:{program}.kubeconfig --leader-elect=false --secure-port 0 {flags}");
    Process::start(
        &mut cluster.as_user(ADMIN, tool(program), &words),
        cluster.file(&format!("{program}.log")),
    )
}

fn deploy_the_chart(cluster: &Cluster) -> [Process; 2] {
    // Eviction needs the node lifecycle controller, which is slowed so that it leaves the tests' taints alone.
    let controllers = "--controllers deployment,replicaset,taint-eviction-controller,node-lifecycle-controller \
                       --node-monitor-period 1h";
    let programs =
        [start(cluster, "kube-scheduler", ""), start(cluster, "kube-controller-manager", controllers)];
    cluster.write("values.json", declaration(&["nrc"]).to_string());
    cluster.deploy(4, "deploy/chart", "-f values.json").passes();
    programs
}

fn add_node(cluster: &Cluster, name: &str, taints: &Value) {
    let room = json!({"cpu": "4", "memory": "8Gi", "pods": "10"});
    let node =
        node(name, false, true).labelled("kubernetes.io/os", "linux").with(&["status", "allocatable"], room);
    cluster.given(&node);
    set_taints(cluster, name, taints);
}

fn set_taints(cluster: &Cluster, name: &str, taints: &Value) {
    cluster.patch(ADMIN, &node(name, false, true), &json!({"spec": {"taints": taints}})).passes();
}

/// The Node of each of the guard's Pods that is not being deleted.
fn nodes_of_the_guard(cluster: &Cluster) -> Vec<Value> {
    let pods = cluster.get("/api/v1/namespaces/c/pods").json()["items"].take();
    let living = pods.as_array().unwrap().iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_null());
    living.map(|pod| pod["spec"]["nodeName"].clone()).collect()
}

#[test]
fn no_rule_evicts_the_guard_but_it_keeps_off_a_cordoned_node_and_leaves_a_dead_one() {
    let cluster = Cluster::start();
    add_node(&cluster, "cordoned", &json!([]));
    cluster.kubectl(ADMIN, "cordon cordoned", "").passes();
    add_node(&cluster, "worker", &json!([]));
    let _programs = deploy_the_chart(&cluster);
    until("the Pods to be placed", || nodes_of_the_guard(&cluster) == ["worker", "worker"]);

    let bystander = pod(&unrelated("a", "shop")).with(&["spec", "nodeName"], "worker");
    cluster.given(&bystander);
    set_taints(&cluster, "worker", &json!([{"key": "readiness.k8s.io/unheard-of", "effect": "NoExecute"}]));
    until("the eviction of other Pods", || cluster.get(&path(&bystander)).mentions("deletionTimestamp"));
    cluster.kubectl(ADMIN, "get events -n c", "").passes().never_says("TaintManagerEviction");
    assert_eq!(nodes_of_the_guard(&cluster), ["worker", "worker"]);

    // The first toleration that matches decides. With a second in place of five minutes, the test can wait for it.
    let deployment = "/apis/apps/v1/namespaces/c/deployments/node-readiness-guard";
    let spec = cluster.get(deployment).json()["spec"]["template"]["spec"].to_string();
    let hasty: Value =
        serde_json::from_str(&spec.replace(r#""tolerationSeconds":300"#, r#""tolerationSeconds":1"#))
            .unwrap();
    for cause in ["not-ready", "unreachable"] {
        add_node(&cluster, cause, &json!([]));
        let replica =
            pod(&unrelated("a", cause)).with(&["spec"], hasty.clone()).with(&["spec", "nodeName"], cause);
        cluster.given(&replica);
        set_taints(
            &cluster,
            cause,
            &json!([{"key": format!("node.kubernetes.io/{cause}"), "effect": "NoExecute"}]),
        );
        until("it to leave the dead node", || cluster.get(&path(&replica)).mentions("deletionTimestamp"));
    }
}

#[test]
fn status_says_why_the_guard_does_not_answer_and_never_advises_deleting_its_registration() {
    let cluster = Cluster::start();
    let _programs = deploy_the_chart(&cluster);
    cluster.given_record("", &[]);
    drop(Guard::deployed(&cluster));
    let mut registration = cluster.get(REGISTRATION).json();
    for webhook in registration["webhooks"].as_array_mut().unwrap() {
        webhook["clientConfig"] = json!({"service": {"namespace": "c", "name": "node-readiness-guard"}});
    }
    cluster.call(ADMIN, "PUT", REGISTRATION, Some(&registration)).passes();

    let await_cause = |words: &str| {
        until(words, || cluster.cli(PROVIDER, "status", "").mentions(words));
        cluster.cli(PROVIDER, "status", "").has_code(1).says("NotAnswering").never_says("DeadWebhook");
    };
    add_node(&cluster, "gated", &json!([{"key": "readiness.k8s.io/unheard-of", "effect": "NoSchedule"}]));
    await_cause("is pending: Unschedulable: 0/1 nodes are available");
    cluster.kubectl(ADMIN, "scale -n c deployment/node-readiness-guard --replicas 0", "").passes();
    await_cause("Its Deployment c/node-readiness-guard has no replicas");
    cluster.kubectl(ADMIN, "delete -n c deployment/node-readiness-guard", "").passes();
    await_cause("There is no Deployment behind its Service c/node-readiness-guard");
}
