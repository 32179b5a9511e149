//! Self-managed certificates, certificate files and client certificates.

use serde_json::json;

use crate::harness::{
    ADMIN, Cluster, Guard, REGISTRATION, TENANT,
    objects::{controller, review},
    project, shell, until,
};

const SECRET: &str = "/api/v1/namespaces/default/secrets/node-readiness-guard-tls";

/// The certificate that a new connection gets.
fn served(cluster: &Cluster, guard: &Guard) -> String {
    shell(&cluster.file(""), &format!("openssl s_client -connect 127.0.0.1:{} | openssl x509", guard.port))
        .passes()
        .out
}

/// Verifies a new connection against the registration's bundle, as the API server would.
fn assert_trusted(cluster: &Cluster, guard: &Guard) {
    let bundle = cluster.get(REGISTRATION).json()["webhooks"][0]["clientConfig"]["caBundle"].take();
    let connect = format!(
        "openssl s_client -connect 127.0.0.1:{} -verify_return_error -verify_ip 127.0.0.1",
        guard.port
    );
    shell(&cluster.file(""), &format!("{connect} -CAfile <(echo {bundle} | openssl base64 -d -A)")).passes();
}

#[test]
fn replicas_share_one_certificate_and_rotate_it_without_a_failed_call() {
    let cluster = Cluster::start();
    cluster.given_record("acme", &[]);
    let flags = "--tls-name 127.0.0.1 --tls-lifetime 45s";
    let replicas = [(); 3].map(|()| Guard::spawn(&cluster, ADMIN, flags)).map(Guard::ready);
    let issued: usize =
        replicas.iter().map(|each| each.process.log().matches("issued a new CA").count()).sum();
    assert_eq!(issued, 1);

    let registration =
        cluster.cli(ADMIN, &format!("webhook-config --url {}", replicas[0].url()), "").passes().out;
    let is_refused = || cluster.dry_run(TENANT, &controller("a", "team")).mentions("OwnerConflict");
    for verb in ["create", "replace"] {
        cluster.kubectl(ADMIN, &format!("{verb} -f -"), &registration).passes();
        until("the caBundle", || cluster.get(REGISTRATION).mentions("caBundle"));
        cluster.await_registration();
        assert!(is_refused());
    }

    for forced in [true, false] {
        let before = served(&cluster, &replicas[0]);
        if forced {
            cluster.call(ADMIN, "DELETE", SECRET, None).passes();
        }
        until("every replica to serve one new certificate", || {
            cluster.dry_run(TENANT, &controller("a", "team")).denied("OwnerConflict");
            let now = replicas.each_ref().map(|replica| {
                assert_trusted(&cluster, replica);
                served(&cluster, replica)
            });
            now.iter().all(|each| *each != before && *each == now[0])
        });
    }
}

#[test]
fn a_stored_secret_is_used_as_it_is_and_a_damaged_one_replaced() {
    let cluster = Cluster::start();
    let generate = format!("{} own node-readiness-guard.default.svc", project("certs/generate.sh").display());
    let stored = shell(&cluster.file(""), &format!("{generate} > /dev/null; cat own/tls.crt")).passes().out;
    cluster.kubectl(ADMIN, "create secret generic node-readiness-guard-tls --from-file own", "").passes();
    let guard = Guard::spawn(&cluster, ADMIN, "").ready();
    assert_eq!(served(&cluster, &guard), stored);
    cluster.call(ADMIN, "PATCH", SECRET, Some(&json!({"data": {"tls.key": "AAAA"}}))).passes();
    until("a new certificate", || served(&cluster, &guard) != stored);
}

/// Makes the folders `old` and `new`, each with a pair and its own CA, and `mismatched`, with a key of the wrong pair.
fn generate_pairs(cluster: &Cluster) {
    let script = format!(
        "for name in old new; do {} $name; done; cp -r new mismatched; cp old/tls.key mismatched",
        project("certs/generate.sh").display()
    );
    shell(&cluster.file(""), &script).passes();
}

#[test]
fn files_are_reloaded_through_a_symlink_swap_and_bad_ones_are_ignored() {
    let cluster = Cluster::start();
    let run = |script: &str| shell(&cluster.file(""), script).passes().out;
    generate_pairs(&cluster);
    run("cp -r new cut; head -c 200 new/tls.crt > cut/tls.crt
         ln -s old ..data; ln -s ..data/tls.crt mounted.crt; ln -s ..data/tls.key mounted.key");
    let swap_to = |name: &str| run(&format!("ln -s {name} ..next; mv -T ..next ..data"));
    let guard = Guard::spawn(&cluster, ADMIN, "--tls-cert mounted.crt --tls-key mounted.key").ready();
    for (name, cause) in [("mismatched", "does not match"), ("cut", "truncated")] {
        swap_to(name);
        guard.await_log(cause);
        guard.await_metric(r#"failing{duty="certificate"}"#, 1);
        assert_eq!(served(&cluster, &guard), run("cat old/tls.crt"));
    }
    swap_to("new");
    until("the reload", || served(&cluster, &guard) == run("cat new/tls.crt"));
    let expiry = run("date +%s -d \"$(openssl x509 -noout -enddate -in new/tls.crt | cut -d= -f2)\"");
    guard.await_metric("certificate_expiry_timestamp_seconds", expiry.trim().parse().unwrap());
}

#[test]
fn with_a_client_ca_only_its_clients_are_heard() {
    let cluster = Cluster::start();
    let run = |script: &str| shell(&cluster.file(""), script);
    run("new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
         $new -subj /CN=clients -keyout clients.key -out clients.crt
         $new -subj /CN=apiserver -keyout api.key -out api.crt -CA clients.crt -CAkey clients.key \
              -addext basicConstraints=CA:FALSE")
    .passes();
    cluster.write("review.json", review(&controller("a", "")).to_string());
    let guard = Guard::replica(&cluster, "--client-ca clients.crt");
    let call = |flags| {
        run(&format!(
            "curl -sS --noproxy '*' --cacert ca.crt -d @review.json {flags} {}/validate",
            guard.url()
        ))
    };
    call("--cert api.crt --key api.key").passes().says("\"allowed\":true");
    for stranger in ["", "--cert tls.crt --key tls.key"] {
        assert!(!call(stranger).ok, "{stranger}");
    }
    guard.await_metric("verdicts_total", 1);
}

#[test]
fn replicas_whose_ca_changes_at_different_times_stay_trusted_and_a_bad_pair_changes_nothing() {
    let cluster = Cluster::start();
    let run = |script: &str| shell(&cluster.file(""), script).passes().out;
    generate_pairs(&cluster);
    run("cp -r old other-ca; cp new/ca.crt other-ca; ln -s old follower; ln -s old leader");
    let start = |folder: &str, url: &str| {
        let files =
            format!("--tls-cert {folder}/tls.crt --tls-key {folder}/tls.key --ca-file {folder}/ca.crt");
        Guard::spawn(&cluster, "guard", &format!("{files} --register-url {url}")).ready()
    };
    let follower = start("follower", "{url}");
    let leader = start("leader", &follower.url());
    let swap = |folder: &str, to: &str| run(&format!("ln -s {to} next; mv -T next {folder}"));
    let bundle = || cluster.get(REGISTRATION).json()["webhooks"][0]["clientConfig"]["caBundle"].take();

    let before = bundle();
    for (name, cause) in [("mismatched", "does not match"), ("other-ca", "not signed by a CA")] {
        swap("leader", name);
        leader.await_log(cause);
        assert_eq!(bundle(), before);
    }
    swap("follower", "new");
    let serve = |pair: &str| {
        [&follower, &leader].map(|replica| {
            assert_trusted(&cluster, replica);
            served(&cluster, replica)
        }) == [(); 2].map(|()| run(&format!("cat {pair}/tls.crt")))
    };
    let began = std::time::Instant::now();
    until("the follower to have had time to switch", || {
        assert!(serve("old"));
        began.elapsed().as_secs() > 12
    });
    swap("leader", "new");
    until("both to serve the new pair", || serve("new"));
}

#[test]
fn the_hosted_example_keeps_its_keys_out_of_the_tenant() {
    let (management, tenant) = (Cluster::start(), Cluster::start());
    let example = project("examples/hosted");
    management.kubectl(ADMIN, &format!("apply -k {}", example.display()), "").passes();
    let token = management.kubectl(ADMIN, "create token node-readiness-guard", "").passes().out;
    management.write_kubeconfig("pod", &management.url(), &json!({"token": token.trim()}));
    management.kubectl(ADMIN, "get deployment node-readiness-guard -o json", "").says("--tls-secret-local");

    let kubeconfig = tenant.file("guard.kubeconfig");
    let flags = format!("--kubeconfig {} --register-url {{url}} --tls-secret-local", kubeconfig.display());
    let guard = Guard::spawn(&management, "pod", &flags).ready();
    guard.await_own_registration(&tenant);
    management.get(SECRET).says("ca.key");
    assert_eq!(tenant.kubectl(ADMIN, "get secrets -A -o name", "").passes().out, "");
}
