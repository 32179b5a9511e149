//! The HTTPS server itself: protocols, bad bodies, bad start-ups and the log.

use serde_json::{Value, json};

use crate::harness::{
    ADMIN, Cluster, Guard,
    objects::{CRD, Edit, MANAGED_BY, controller, review},
    shell,
};

#[test]
fn bad_bodies_get_their_cause_and_odd_reviews_get_an_answer() {
    let cluster = Cluster::start();
    cluster.given_record("acme", &[]);
    let guard = Guard::replica(&cluster, "--log-format json");
    for body in [&b""[..], b"{", b"[]", b"\xff\xfe", br#"{"kind":"AdmissionReview"}"#, &vec![b'['; 100_000]] {
        guard.post(body).has_code(400).says("not an AdmissionReview");
    }
    guard.post(&vec![b' '; 7 * 1024 * 1024 + 1]).has_code(413).says("7 MiB");
    let unknown = json!({"apiVersion": "example.com/v1", "kind": "Deployment", "metadata": []});
    assert_eq!(guard.review(&unknown).json()["response"]["allowed"], true);

    let old = cluster.get(CRD).json().with(&["spec", "padding"], "secret".repeat(500_000));
    let large = review(&old.clone().labelled(MANAGED_BY, "team"))
        .with(&["request", "operation"], "UPDATE")
        .with(&["request", "userInfo", "username"], "line\nbreak")
        .with(&["request", "oldObject"], old);
    guard.post(large.to_string().as_bytes()).passes().says("OwnerChange:");
    guard.await_log("OwnerChange");
    let log = guard.process.log();
    let line: Value = serde_json::from_str(log.lines().last().unwrap()).unwrap();
    assert_eq!([&line["verdict"], &line["user"], &line["operation"]], ["deny", "line\nbreak", "UPDATE"]);
    assert!(!log.contains("secret"));

    cluster.write("review.json", review(&controller("a", "")).to_string());
    for version in ["1.1", "2"] {
        let curl = format!(
            "curl -sS --noproxy '*' --http{version} --cacert ca.crt -d @review.json -w 'HTTP/%{{http_version}}'"
        );
        let answer = shell(&cluster.file(""), &format!("{curl} {}/validate", guard.url()));
        answer.passes().says("OwnerConflict:").says(&format!("HTTP/{version}"));
    }
    guard.ops("/livez").passes();
}

#[test]
fn every_key_format_serves_and_bad_files_stop_the_start() {
    let cluster = Cluster::start();
    let script = "
        openssl pkcs8 -topk8 -nocrypt -in tls.key -out pkcs8.key
        openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=rsa -keyout rsa.key -out rsa.crt
        openssl rsa -traditional -in rsa.key -out pkcs1.key
        grep -q 'EC PRIVATE' tls.key && grep -q 'RSA PRIVATE' pkcs1.key
        head -c 300 tls.crt > cut.crt";
    shell(&cluster.file(""), script).passes();
    for (certificate, key) in [("tls.crt", "tls.key"), ("tls.crt", "pkcs8.key"), ("rsa.crt", "pkcs1.key")] {
        let guard =
            Guard::spawn(&cluster, ADMIN, &format!("--tls-cert {certificate} --tls-key {key}")).ready();
        let handshake = format!(
            "openssl s_client -connect 127.0.0.1:{} | openssl x509 | cmp - {certificate}",
            guard.port
        );
        shell(&cluster.file(""), &handshake).passes();
    }

    cluster.write("typo.yaml", "profiles:\n  - {name: w, crd: ws.example.com, image: [w]}\n");
    for (flags, cause) in [
        ("--tls-cert absent.crt --tls-key tls.key", "--tls-cert absent.crt: No such file"),
        ("--tls-cert cut.crt --tls-key tls.key", "--tls-cert cut.crt: the PEM is truncated"),
        ("--tls-cert tls.crt --tls-key tls.crt", "--tls-key tls.crt: holds no whole"),
        ("--tls-cert tls.crt --tls-key rsa.key", "--tls-key rsa.key: the key does not match"),
        (
            "--tls-cert tls.crt --tls-key tls.key --config typo.yaml",
            "typo.yaml: profiles[0].image: unknown field",
        ),
    ] {
        cluster
            .cli(ADMIN, &format!("serve --listen 127.0.0.1:0 --ops-listen 127.0.0.1:0 {flags}"), "")
            .has_code(2)
            .says(cause);
    }
}
