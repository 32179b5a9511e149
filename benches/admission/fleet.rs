//! One replica and many tenants. The management cluster is real; the tenants are the in-memory API over TLS.

use std::{
    fs,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
    service::TowerToHyperService,
};
use serde_json::{Value, json};
use tokio::{net::TcpListener, runtime::Runtime};

use crate::{
    harness::{
        ADMIN, Cluster, Guard, Process,
        objects::{Edit, controller, crd, lease, namespace},
        tenant_secret,
        tls::acceptor,
        until,
    },
    load::{Results, Target, percentile},
    memory::MemoryApi,
    mib,
};

const MOST: usize = 2000;
const USUAL: usize = 500;
/// Longer than a watch lasts, so that each is renewed once.
const IDLE: Duration = Duration::from_secs(90);
const FLAGS: &str = "fleet --url {url} --config owner.yaml --tls-cert tls.crt --tls-key tls.key --ca-file ca.crt --log-format json";

struct Stage {
    management: Cluster,
    /// Told apart by their bearer token, which is their place here.
    tenants: Arc<Vec<MemoryApi>>,
    kubeconfig: Value,
    _servers: Runtime,
}

impl Stage {
    fn new() -> Self {
        rlimit::increase_nofile_limit(1 << 20).unwrap();
        let (management, servers) = (Cluster::start(), Runtime::new().unwrap());
        management
            .write("owner.yaml", "owner: {name: acme, writers: ['group:operators'], runsAs: ['user:nrc']}");
        let tenant = |number: usize| {
            let api = MemoryApi::default();
            let system = namespace("kube-system").with(&["metadata", "uid"], number.to_string());
            for object in [system, crd(), controller("kube-system", "acme")] {
                api.put(&object);
            }
            api
        };
        let tenants = Arc::new((0..MOST).map(tenant).collect::<Vec<_>>());
        let listener = servers.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let mut kubeconfig: Value = serde_json::from_str(&management.inline_kubeconfig(ADMIN)).unwrap();
        kubeconfig["clusters"][0]["cluster"]["server"] =
            json!(format!("https://{}", listener.local_addr().unwrap()));
        let (tls, all) = (acceptor(&management, &["h2", "http/1.1"]), Arc::clone(&tenants));
        let service = TowerToHyperService::new(tower::service_fn(move |request: hyper::Request<_>| {
            let number: usize =
                request.headers()["authorization"].to_str().unwrap()["Bearer ".len()..].parse().unwrap();
            all[number].clone().answer(request.map(axum::body::Body::new))
        }));
        servers.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                stream.set_nodelay(true).unwrap();
                let (handshake, service) = (tls.accept(stream), service.clone());
                tokio::spawn(async move {
                    let stream = TokioIo::new(handshake.await.ok()?);
                    auto::Builder::new(TokioExecutor::new()).serve_connection(stream, service).await.ok()
                });
            }
        });
        Self { management, tenants, kubeconfig, _servers: servers }
    }

    fn enrol(&self, numbers: std::ops::Range<usize>) {
        for number in numbers {
            let mut kubeconfig = self.kubeconfig.clone();
            kubeconfig["users"][0]["user"]["token"] = json!(number.to_string());
            self.management.given(&tenant_secret(&format!("t{number}"), &kubeconfig.to_string()));
        }
    }

    /// Each tenant's controller renews its Lease every two seconds, as even in an idle fleet it does.
    fn lead(&self, count: usize, duration: Duration) {
        let (began, spacing) = (Instant::now(), Duration::from_secs(2).div_f64(number(count)));
        for (turn, api) in
            self.tenants[..count].iter().cycle().enumerate().take_while(|_| began.elapsed() < duration)
        {
            thread::sleep(spacing.mul_f64(number(turn)).saturating_sub(began.elapsed()));
            api.put(&lease("kube-system", 0));
        }
    }

    fn dismiss_all(&self) {
        self.management.call(ADMIN, "DELETE", "/api/v1/namespaces/a/secrets", None).passes();
    }

    fn start(&self) -> Guard {
        Guard::spawn(&self.management, ADMIN, FLAGS).ready()
    }

    fn target(&self, guard: &Guard, number: usize, review: &str) -> Target {
        let stored = self.tenants[number].all("validatingwebhookconfigurations").remove(0);
        let url = stored["webhooks"][0]["clientConfig"]["url"].as_str().unwrap();
        Target::new(&self.management, guard.port, &url[guard.url().len()..], review, "OwnerConflict")
    }
}

fn await_guarded(guard: &Guard, count: usize) {
    until("the tenants", || {
        thread::sleep(Duration::from_millis(200));
        let page = guard.ops("/tenants").out;
        page.matches("\"guarded\"").count() == count && page.matches("\"name\"").count() == count
    });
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

fn number(count: usize) -> f64 {
    u32::try_from(count).unwrap().into()
}

pub fn sizes() {
    let stage = Stage::new();
    let base = mib(&stage.start().process, "VmRSS");
    real_tenants(&stage);
    println!(
        "\n| Tenants | All guarded after | Memory | For each | Open files | Idle CPU | Requests a minute to each |\n|---|---|---|---|---|---|---|"
    );
    let mut enrolled = 0;
    for count in [50, USUAL, MOST] {
        stage.enrol(enrolled..count);
        enrolled = count;
        let (began, guard) = (Instant::now(), stage.start());
        await_guarded(&guard, count);
        let took = began.elapsed();
        thread::sleep(Duration::from_secs(5));
        let calls = || stage.tenants.iter().map(|api| api.state().calls.len()).sum::<usize>();
        let (calls_before, cpu_before) = (calls(), cpu_time(&guard.process));
        stage.lead(count, IDLE);
        let cpu = 100.0 * cpu_time(&guard.process).saturating_sub(cpu_before).div_duration_f64(IDLE);
        let requests = number(calls() - calls_before) / number(count) * 60.0 / IDLE.as_secs_f64();
        let (memory, files) = (mib(&guard.process, "VmRSS"), open_files(&guard.process));
        let each = (memory - base) / number(count);
        println!(
            "| {count} | {took:.1?} | {memory:.0} MiB | {each:.2} MiB | {files} | {cpu:.1} % | {requests:.1} |"
        );
    }
}

fn real_tenants(stage: &Stage) {
    let (tenants, guard) = ([(); 3].map(|()| Cluster::start()), stage.start());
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
    // Unused connections to the management cluster are looked at every 90 seconds, and closed at that age.
    report("Three minutes later", 185);
}

pub fn isolation(review: &str) {
    const TURN: Duration = Duration::from_secs(6);
    let stage = Stage::new();
    let guard = &stage.start();
    stage.enrol(0..USUAL);
    await_guarded(guard, USUAL);
    let (healthy, flooder) = (stage.target(guard, 0, review), stage.target(guard, 1, review));
    let measure =
        |results: &mut Results| healthy.run_with_pauses(1, TURN, Duration::from_millis(10), results);
    let [mut calm, mut troubled, mut flood] = [(); 3].map(|()| Results::default());
    for _ in 0..3 {
        measure(&mut calm);
        let hang = |latency| {
            for api in &stage.tenants[USUAL - 100..USUAL] {
                api.change(|state| {
                    (state.latency, state.connections_cut) = (latency, state.connections_cut + 1);
                });
            }
        };
        hang(Duration::from_hours(1));
        thread::scope(|scope| {
            scope.spawn(|| flooder.run(64, TURN, &mut flood));
            measure(&mut troubled);
        });
        hang(Duration::ZERO);
        await_guarded(guard, USUAL);
    }
    let [calm, troubled] = [calm, troubled].map(|mut each| percentile(&mut each.latencies, 99));
    println!(
        "\n| A healthy tenant's p99 | With 100 hanging and one flooding | Ratio | The flood is held to |\n|---|---|---|---|"
    );
    println!(
        "| {calm:.2?} | {troubled:.2?} | {:.2}x | {:.0}/s |",
        troubled.div_duration_f64(calm),
        flood.per_second()
    );
}
