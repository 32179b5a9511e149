//! The commands reach the cluster that kubectl reaches, and no other.

use std::{fs, process::Command};

use serde_json::json;

use crate::harness::{
    Cluster, Outcome, PROVIDER, Process, binary, free_ports, objects::CRD, shell, tool, until,
};

fn run(cluster: &Cluster, program: Command, words: &str, environment: &[(&str, &str)]) -> Outcome {
    Outcome::of_command(cluster.as_user("odd", program, words).envs(environment.iter().copied()), "")
}

#[track_caller]
fn works_as_in_kubectl(cluster: &Cluster, environment: &[(&str, &str)]) {
    run(cluster, binary(), "status", environment).passes().says("acme");
    run(cluster, tool("kubectl"), "get crds", environment).passes();
}

fn tls_server(cluster: &Cluster, name: &str) -> (Process, String) {
    let address = format!("127.0.0.1:{}", free_ports());
    let words = format!("s_server -accept {address} -cert {name}.crt -key {name}.key -www");
    let server = Process::start(
        &mut cluster.as_user(PROVIDER, Command::new("openssl"), &words),
        cluster.file("s_server.log"),
    );
    until("openssl", || std::net::TcpStream::connect(&address).is_ok());
    (server, format!("https://{address}"))
}

#[test]
fn what_works_in_kubectl_works_here() {
    let cluster = Cluster::start();
    cluster.given_record("acme", &[]);
    let token = json!({"token": cluster.token(PROVIDER)});
    cluster.write_kubeconfig("odd", &cluster.url(), &token);
    cluster.write("first", "apiVersion: v1\nkind: Config\nclusters: null\ncurrent-context: \"\"\n");
    works_as_in_kubectl(&cluster, &[("KUBECONFIG", "gone:first:odd.kubeconfig")]);
    works_as_in_kubectl(&cluster, &[("HTTPS_PROXY", &format!("http://127.0.0.1:{}", free_ports()))]);

    cluster.write("token", format!("{}\n", cluster.token(PROVIDER)));
    cluster.write_kubeconfig("odd", &cluster.url(), &json!({"tokenFile": "token"}));
    works_as_in_kubectl(&cluster, &[]);
    cluster.write_kubeconfig("odd", &format!("127.0.0.1:{}", cluster.port), &token);
    cluster.cli("odd", "status", "").passes().says("acme");
}

#[test]
fn with_a_kubeconfig_given_it_never_falls_back_to_the_pods_cluster() {
    let cluster = Cluster::start();
    cluster.given_record("", &[]);
    cluster.write(".kube/config", fs::read(cluster.file("provider.kubeconfig")).unwrap());
    cluster.write("broken", "users: [{user: {token: hunter2");
    let port = cluster.port.to_string();
    for (files, cause) in
        [("gone", "none of the files in KUBECONFIG"), ("broken:provider.kubeconfig", "broken")]
    {
        let in_a_pod = [
            ("KUBECONFIG", files),
            ("KUBERNETES_SERVICE_HOST", "127.0.0.1"),
            ("KUBERNETES_SERVICE_PORT", &port),
        ];
        run(&cluster, binary(), "claim acme", &in_a_pod).has_code(2).says(cause).never_says("hunter2");
    }
    cluster.get(CRD).passes().never_says("acme");
}

#[test]
fn what_the_libraries_refuse_is_named_with_a_way_round_it() {
    let cluster = Cluster::start();
    let key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=a";
    let script = format!(
        "openssl req -x509 {key} -keyout own.key -out own.crt -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:TRUE
         openssl req {key} -keyout old.key -out old.csr
         openssl x509 -req -in old.csr -CA own.crt -CAkey own.key -out old.crt
         openssl x509 -in old.crt -noout -text"
    );
    // From 3.2 on, OpenSSL makes no certificate of version 1.
    if shell(&cluster.file(""), &script).passes().mentions("Version: 1") {
        cluster.write_kubeconfig(
            "odd",
            &cluster.url(),
            &json!({"client-certificate": "old.crt", "client-key": "old.key"}),
        );
        cluster.cli("odd", "status", "").has_code(2).says("X.509 v1").says("kubectl proxy");
    }
    let (_server, url) = tls_server(&cluster, "own");
    cluster.write_kubeconfig("odd", &url, &json!({}));
    let own_ca = fs::read_to_string(cluster.file("odd.kubeconfig")).unwrap().replace("ca.crt", "own.crt");
    cluster.write("odd.kubeconfig", own_ca);
    cluster.cli("odd", "status", "").has_code(2).says("its own CA").says("kubectl proxy");
}

#[test]
fn an_expired_oidc_token_is_renewed() {
    // `{"exp":1}` and `{"exp":9999999999}`. The API server takes the second for a static token.
    let [expired, fresh] = ["e30.eyJleHAiOjF9.e30", "e30.eyJleHAiOjk5OTk5OTk5OTl9.e30"];
    let mut cluster = Cluster::start();
    cluster.given_record("acme", &[]);
    cluster.write(
        "tokens.csv",
        fs::read_to_string(cluster.file("tokens.csv")).unwrap() + fresh + ",person,person,system:masters\n",
    );
    cluster.restart_api_server();
    let (_issuer, url) = crate::harness::tls::serve_json(
        &cluster,
        move |url, _| json!({"issuer": url, "token_endpoint": format!("{url}/token"), "id_token": fresh, "access_token": "a", "token_type": "Bearer"}),
    );
    let config = json!({"idp-issuer-url": url, "client-id": "a", "client-secret": "b", "refresh-token": "c", "id-token": expired});
    cluster.write_kubeconfig(
        "odd",
        &cluster.url(),
        &json!({"auth-provider": {"name": "oidc", "config": config}}),
    );
    cluster.cli("odd", "status", "").has_code(2).says("OIDC").says("SSL_CERT_FILE");
    works_as_in_kubectl(&cluster, &[("SSL_CERT_FILE", "ca.crt")]);
}
