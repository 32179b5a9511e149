//! A fleet's size, restarts, churn and isolation.

use std::{
    fs, thread,
    time::{Duration, Instant},
};

use crate::{
    harness::{
        Cluster, Guard, Process,
        objects::{self, Edit, lease},
        tenant_secret,
    },
    load::{Results, percentile},
    mib, number,
    stage::{MOST, Stage},
};

const USUAL: usize = 500;
/// This is longer than a watch lasts, so that each is renewed once.
const IDLE: Duration = Duration::from_secs(90);

fn await_guarded(guard: &Guard, count: usize) {
    let began = Instant::now();
    loop {
        thread::sleep(Duration::from_millis(500));
        let page = guard.ops("/tenants").out;
        if page.matches("\"guarded\"").count() == count && page.matches("\"name\"").count() == count {
            return;
        }
        assert!(began.elapsed() < Duration::from_mins(5), "{page}");
    }
}

fn open_files(process: &Process) -> usize {
    fs::read_dir(format!("/proc/{}/fd", process.id())).unwrap().count()
}

/// In user and kernel mode.
fn cpu_time(process: &Process) -> Duration {
    let stat = fs::read_to_string(format!("/proc/{}/stat", process.id())).unwrap();
    let hundredths = stat.rsplit(')').next().unwrap().split_whitespace().skip(11).take(2);
    Duration::from_millis(10 * hundredths.map(|each| each.parse::<u64>().unwrap()).sum::<u64>())
}

pub fn sizes() {
    let stage = Stage::new();
    let base = mib(&stage.start().process, "VmRSS");
    real_tenants(&stage);
    println!(
        "\n| Tenants | All guarded after | Most management connections | HTTP 429 | Peak memory | For each | Open files | Idle CPU | Requests a minute to each |\n|---|---|---|---|---|---|---|---|---|"
    );
    let mut enrolled = 0;
    for count in [50, USUAL, MOST] {
        stage.enrol(enrolled..count);
        enrolled = count;
        let (began, guard) = (Instant::now(), stage.start());
        let mut connections = 0;
        thread::scope(|scope| {
            let waiting = scope.spawn(|| await_guarded(&guard, count));
            while !waiting.is_finished() {
                connections = connections.max(stage.management_connections());
                thread::sleep(Duration::from_millis(200));
            }
        });
        let rejections = stage.management_rejections();
        let took = began.elapsed();
        thread::sleep(Duration::from_secs(5));
        let calls = || stage.tenants_requests("");
        let (calls_before, cpu_before) = (calls(), cpu_time(&guard.process));
        stage.lead(count, IDLE);
        let cpu = 100.0 * cpu_time(&guard.process).saturating_sub(cpu_before).div_duration_f64(IDLE);
        let requests = number(calls() - calls_before) / number(count) * 60.0 / IDLE.as_secs_f64();
        let (memory, files) = (mib(&guard.process, "VmHWM"), open_files(&guard.process));
        let each = (memory - base) / number(count);
        println!(
            "| {count} | {took:.1?} | {connections} | {rejections} | {memory:.0} MiB | {each:.2} MiB | {files} | {cpu:.1} % | {requests:.1} |"
        );
    }
}

fn real_tenants(stage: &Stage) {
    let (tenants, guard) = ([(); 3].map(|()| Cluster::start()), stage.start_at("{url}"));
    println!("\n| Real tenant | Guarded after | Memory | Open files |\n|---|---|---|---|");
    for (before, tenant) in tenants.iter().enumerate() {
        tenant.given_record("", &[]);
        let secret = tenant_secret(&format!("real{before}"), &tenant.inline_kubeconfig("guard"));
        let began = Instant::now();
        stage.management.given(&secret);
        await_guarded(&guard, before + 1);
        println!(
            "| {} | {:.1?} | {:.1} MiB | {} |",
            before + 1,
            began.elapsed(),
            mib(&guard.process, "VmRSS"),
            open_files(&guard.process)
        );
    }
    stage.dismiss_all();
}

pub fn churn() {
    let stage = Stage::new();
    let guard = &stage.start();
    println!("\n| Enrolling and removing {USUAL} | Memory | Tasks | Open files |\n|---|---|---|---|");
    let report = |when: &str, rest: u64| {
        thread::sleep(Duration::from_secs(rest));
        let (memory, tasks) = (mib(&guard.process, "VmRSS"), guard.metric("tasks"));
        println!("| {when} | {memory:.0} MiB | {tasks} | {} |", open_files(&guard.process));
    };
    report("Before", 2);
    for round in 1..=10 {
        stage.enrol(0..USUAL);
        await_guarded(guard, USUAL);
        stage.dismiss_all();
        await_guarded(guard, 0);
        if [1, 10].contains(&round) {
            report(&format!("After round {round}"), 2);
        }
    }
    // Registrations are removed after a minute. Unused connections are looked at every 90 seconds, and closed at that age.
    report("Three minutes later", 185);
}

pub fn restart() {
    let stage = Stage::new();
    stage.enrol(0..MOST);
    let old = [(); 2].map(|()| {
        let guard = stage.start();
        await_guarded(&guard, MOST);
        guard
    });
    thread::sleep(Duration::from_secs(15));
    let counts =
        || [stage.tenants_requests(""), stage.tenants_requests("patch"), stage.management_requests()];
    let (began, before) = (Instant::now(), counts());
    let mut copies = Vec::new();
    let new = old.each_ref().map(|leaving| {
        let guard = stage.start();
        leaving.process.signal("TERM");
        copies.push(stage.try_copies(&guard));
        guard
    });
    for guard in &new {
        await_guarded(guard, MOST);
    }
    let took = began.elapsed();
    // The stored states are compared after that.
    thread::sleep(Duration::from_secs(15));
    let (cpu, after): (Duration, _) = (new.iter().map(|guard| cpu_time(&guard.process)).sum(), counts());
    let [requests, writes, management] = [0, 1, 2].map(|at| number(after[at] - before[at]) / number(MOST));
    println!(
        "\n| Restarting two replicas of {MOST} | CPU of both | Requests to each tenant | Writes to each | Management requests for each | Copies admitted | Undecided |\n|---|---|---|---|---|---|---|"
    );
    let [admitted, undecided] = [0, 1].map(|which| copies.iter().map(|each| each[which]).sum::<usize>());
    println!(
        "| {took:.0?} | {cpu:.0?} | {requests:.1} | {writes:.2} | {management:.1} | {admitted} | {undecided} |"
    );
    assert_eq!(admitted, 0);
}

pub fn isolation(review: &str) {
    const PHASE: Duration = Duration::from_secs(20);
    /// Whatever the last fault set off has to be over.
    const SETTLING: Duration = Duration::from_secs(6);
    const TROUBLED: usize = 4;
    let stage = Stage::new();
    let guard = &stage.start();
    stage.enrol(0..TROUBLED);
    await_guarded(guard, TROUBLED);
    let [healthy, flooder] = [0, 1].map(|number| stage.target(guard, number, review, "OwnerConflict"));
    let hang = |latency| {
        for tenant in &stage.tenants[USUAL - 100..USUAL] {
            tenant.api.change(|state| {
                (state.latency, state.connections_cut) = (latency, state.connections_cut + 1);
            });
        }
    };
    let hang_and_flood = || {
        hang(Duration::from_hours(1));
        flooder.run(64, PHASE, &mut Results::default());
        hang(Duration::ZERO);
    };
    for number in 0..14 {
        let huge = lease(&format!("n{number}"), 0).with(&["spec", "holderIdentity"], "x".repeat(1_000_000));
        stage.tenants[2].api.put(&huge.with(&["spec", "leaseDurationSeconds"], 3600));
    }
    let huge_leases =
        || stage.target(guard, 2, review, "OwnerConflict").run(64, PHASE, &mut Results::default());
    let rivals = || {
        for number in 0..80 {
            let user = format!("copy-{}-{number}", fastrand::u32(..));
            let attempt = objects::review(&lease("b", 0)).with(&["request", "userInfo", "username"], user);
            let rival = stage.target(guard, 3, &attempt.to_string(), "LeaderElsewhere");
            rival.run_with_pauses(1, PHASE / 80, Duration::from_millis(5), &mut Results::default());
        }
    };
    let faults: [(&str, &(dyn Fn() + Sync)); 4] = [
        ("Nothing", &|| ()),
        ("100 tenants hang, and one floods", &hang_and_flood),
        ("One has 14 Leases with a holder of 1 MB, and floods", &huge_leases),
        ("One has 80 rivals", &rivals),
    ];
    // This comes before the others are enrolled, as their requests could not be told apart.
    let rates = faults.map(|(_, fault)| {
        thread::sleep(SETTLING);
        let (began, before) = (Instant::now(), stage.management_requests());
        thread::scope(|scope| {
            scope.spawn(fault);
            thread::sleep(PHASE);
        });
        number(stage.management_requests() - before) / began.elapsed().as_secs_f64()
    });
    stage.enrol(TROUBLED..USUAL);
    let mut results = faults.map(|_| Results::default());
    for _ in 0..3 {
        for ((_, fault), latencies) in faults.iter().zip(&mut results) {
            await_guarded(guard, USUAL);
            thread::sleep(SETTLING);
            thread::scope(|scope| {
                scope.spawn(fault);
                healthy.run_with_pauses(1, PHASE, Duration::from_millis(10), latencies);
            });
        }
    }
    let results = results.map(|mut each| [50, 99].map(|percent| percentile(&mut each.latencies, percent)));
    println!(
        "\n| Meanwhile | A healthy tenant's median | p99 | Ratio | Management requests |\n|---|---|---|---|---|"
    );
    for (((name, _), [median, p99]), rate) in faults.iter().zip(results).zip(rates) {
        println!(
            "| {name} | {median:.2?} | {p99:.2?} | {:.2}x | {rate:.1}/s |",
            p99.div_duration_f64(results[0][1])
        );
    }
}
