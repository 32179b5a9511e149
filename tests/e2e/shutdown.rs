//! SIGTERM.

use std::thread;

use crate::harness::{
    Cluster, Guard,
    objects::{controller, review},
    until,
};

#[test]
fn it_turns_unready_sheds_connections_finishes_its_reviews_and_exits_0() {
    let cluster = Cluster::start();
    let mut guard = Guard::replica(&cluster, "--shutdown-delay 1h");
    let connection_header = |guard: &Guard| {
        let answer =
            cluster.agent.post(guard.url() + "/validate").send(review(&controller("a", "first")).to_string());
        answer.unwrap().headers().get("connection").cloned()
    };
    assert_eq!(connection_header(&guard), None);
    guard.process.signal("TERM");
    until("unready", || guard.ops("/readyz").code == 503);
    assert_eq!(connection_header(&guard).unwrap(), "close");
    guard.ops("/livez").passes();

    // The reservation made above keeps this review waiting for two seconds, well past the delay.
    guard = Guard::replica(&cluster, "--shutdown-delay 1s");
    thread::scope(|scope| {
        let rival = scope.spawn(|| guard.review(&controller("b", "second")));
        guard.process.signal("TERM");
        rival.join().unwrap().passes().says("SecondInstallation:");
    });
    until("the exit", || guard.process.exit_code().is_some());
    assert_eq!(guard.process.exit_code(), Some(0));
}
