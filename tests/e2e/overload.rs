//! Clients that are slow, idle, wrong or huge. Ordinary reviews are answered all the while.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use serde_json::Value;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    runtime::Runtime,
    time::timeout,
};

use crate::harness::{
    Cluster, Guard, PROVIDER, TENANT,
    objects::{Edit, controller, lease, review, unrelated},
    tls::{Dialer, post_header},
};

fn chart_limit_kib() -> u32 {
    let values: Value = serde_saphyr::from_str(include_str!("../../deploy/chart/values.yaml")).unwrap();
    values["resources"]["limits"]["memory"].as_str().unwrap().trim_end_matches("Mi").parse::<u32>().unwrap()
        * 1024
}

/// What the guard said before it hung up.
async fn last_words(mut stream: impl AsyncRead + Unpin) -> String {
    let mut said = Vec::new();
    drop(
        timeout(Duration::from_mins(1), stream.read_to_end(&mut said))
            .await
            .expect("the connection stayed open"),
    );
    String::from_utf8_lossy(&said).into_owned()
}

#[test]
fn slow_and_idle_clients_are_cut_off_and_cannot_crowd_out_the_api_server() {
    let cluster = Cluster::start();
    cluster.given_record("acme", &[]);
    let guard = Guard::replica(&cluster, "--max-connections 16");
    guard.register(&cluster, "");
    let (dialer, runtime) = (Dialer::new(&cluster), Runtime::new().unwrap());
    let plain = async || TcpStream::connect(("127.0.0.1", guard.port)).await.unwrap();
    let sending = async |text: String| {
        let mut stream = dialer.connect(guard.port).await.unwrap();
        stream.write_all(text.as_bytes()).await.unwrap();
        stream
    };

    let crowd = runtime.block_on(async {
        let silent = join_all((0..30).map(|_| plain())).await;
        (silent, join_all((0..30).map(|_| sending(post_header("/validate", 9000) + "{"))).await)
    });
    cluster.create(TENANT, &controller("b", "team")).denied("OwnerConflict");
    drop(crowd);

    runtime.block_on(async {
        let mut not_tls = plain().await;
        not_tls.write_all(b"GET / HTTP/1.1\r\n\r\n").await.unwrap();
        let (not_tls, no_handshake, no_request, half_header, half_body, oversized) = tokio::join!(
            last_words(not_tls),
            last_words(plain().await),
            last_words(sending(String::new()).await),
            last_words(sending("POST /validate HTTP/1.1\r\nHo".to_owned()).await),
            last_words(sending(post_header("/validate", 100) + "{").await),
            last_words(sending(post_header("/validate", 1 << 40)).await),
        );
        assert!(!not_tls.contains("HTTP"));
        assert_eq!([no_handshake, no_request, half_header], [""; 3]);
        assert!(
            half_body.starts_with("HTTP/1.1 408") && oversized.starts_with("HTTP/1.1 413"),
            "{half_body} {oversized}"
        );
    });
}

#[test]
fn a_hundred_largest_bodies_fit_in_the_charts_memory_limit() {
    let cluster = Cluster::start();
    cluster.given_record("acme", &[]);
    let guard = Guard::start(&cluster, "");
    let (theirs, idle) = (controller("b", "team"), guard.process.memory_kib("VmRSS"));
    let body = review(&theirs).with(&["request", "padding"], "x".repeat(7 * 1024 * 1024 - 1024)).to_string();
    let request: &'static str = (post_header("/validate", body.len()) + &body).leak();
    let (dialer, runtime, port) = (Dialer::new(&cluster), Runtime::new().unwrap(), guard.port);
    let flood = runtime.spawn(join_all((0..100).map(|_| {
        let dialer = dialer.clone();
        async move {
            let mut stream = dialer.connect(port).await.unwrap();
            drop(stream.write_all(request.as_bytes()).await);
            let mut status = [0; 12];
            drop(stream.read_exact(&mut status).await);
            status
        }
    })));
    while !flood.is_finished() {
        cluster.dry_run(TENANT, &theirs).denied("OwnerConflict");
    }
    assert!(runtime.block_on(flood).unwrap().contains(b"HTTP/1.1 200"));
    // Growth, as an unoptimised binary's own code takes far more than a release's.
    let growth = guard.process.memory_kib("VmHWM") - idle;
    assert!(growth < chart_limit_kib() / 2, "{growth} KiB");
}

#[test]
#[ignore = "slow; run it with `make test-long`"]
fn ten_minutes_of_mixed_traffic_leave_memory_flat_and_every_verdict_right() {
    let cluster = Cluster::start();
    let guard = Guard::start(&cluster, "");
    cluster.given(&lease("a", 60));
    let (mut resident, mut rounds) = (Vec::new(), 0);
    for _minute in 0..10 {
        let began = Instant::now();
        while began.elapsed() < Duration::from_mins(1) {
            rounds += 1;
            let owner = format!("owner-{rounds}");
            let (ours, web) = (controller("a", &owner).named(&owner), unrelated("c", &owner));
            cluster.given_record(&owner, &[("namespace", ["a", ""][rounds % 2])]);
            cluster.create(PROVIDER, &ours).passes();
            cluster.create(TENANT, &web).passes();
            cluster.patch(PROVIDER, &lease("a", 0), &lease("a", 60)).passes();
            for attempt in 0..10 {
                let theirs =
                    controller("b", &format!("owner-{}", rounds - 1)).named(&format!("{owner}-{attempt}"));
                cluster.create(TENANT, &theirs).denied("OwnerConflict").says(&owner);
            }
            cluster
                .create(TENANT, &controller("b", &owner))
                .denied(["OwnerConflict", "SecondInstallation"][rounds % 2]);
            cluster.write_record(TENANT, "team", &[]).denied("OwnerChange");
            cluster.delete(PROVIDER, &ours).passes();
            cluster.delete(TENANT, &web).passes();
        }
        resident.push(guard.process.memory_kib("VmRSS"));
    }
    println!(
        "{} verdicts in {rounds} rounds; resident KiB by minute: {resident:?}",
        guard.metric("verdicts_total")
    );
    assert!(resident[9] < resident[1] + 1024);
}
