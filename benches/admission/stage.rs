//! A real management cluster, and tenants that are the in-memory API over TLS.

use std::{
    convert::Infallible,
    sync::{Arc, Mutex},
    thread,
    time::{Duration, Instant},
};

use axum::body::Body;
use hyper::{Method, Request, Response, header};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
    service::TowerToHyperService,
};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    runtime::Runtime,
};
use tokio_rustls::client::TlsStream;

use crate::{
    harness::{
        ADMIN, Cluster, Guard, Outcome,
        objects::{Edit, controller, crd, installation, lease, namespace, review},
        tenant_secret,
        tls::{Dialer, acceptor, post_header},
    },
    load::{Target, read_message},
    memory::MemoryApi,
    number,
};

pub const MOST: usize = 2000;
/// The namespace of upstream's install.
const HOME: &str = "nrr-system";
/// This stands for the Service, and is never dialled.
const URL: &str = "https://127.0.0.1:1";
const FLAGS: &str =
    "--config owner.yaml --tls-cert tls.crt --tls-key tls.key --ca-file ca.crt --log-format json";

pub struct Stage {
    pub management: Cluster,
    /// They are told apart by their bearer token, which is their place here.
    pub tenants: Arc<Vec<Tenant>>,
    /// The probes go to the replica on this port.
    newest: Arc<Mutex<u16>>,
    kubeconfig: Value,
    _servers: Runtime,
}

pub struct Tenant {
    pub api: MemoryApi,
    /// A real API server keeps its connection to a webhook open too, and that costs the guard memory.
    to_guard: tokio::sync::Mutex<Option<(u16, BufReader<TlsStream<TcpStream>>)>>,
}

impl Tenant {
    fn new(number: usize) -> Self {
        let api = MemoryApi::default();
        let system = namespace("kube-system").with(&["metadata", "uid"], number.to_string());
        // Without the owner's record, a tenant that has a controller would be held.
        let claimed = crd().labelled("app.kubernetes.io/managed-by", "acme");
        for object in [system, claimed].into_iter().chain(installation(HOME, "nrr-controller-manager")) {
            api.put(&object);
        }
        Self { api, to_guard: None.into() }
    }

    fn path(&self) -> String {
        let stored = self.api.get("validatingwebhookconfigurations", "", "node-readiness-guard");
        stored["webhooks"][0]["clientConfig"]["url"].as_str().unwrap()[URL.len()..].to_owned()
    }

    async fn answer(&self, request: Request<Body>, dialer: &Dialer, port: u16) -> Response<Body> {
        let is_probe =
            request.method() == Method::POST && request.uri().query().is_some_and(|it| it.contains("dryRun"));
        let Ok(mut response) = self.api.clone().answer(request).await;
        if is_probe && self.probe(dialer, port).await.is_none() {
            response.headers_mut().remove(header::WARNING);
        }
        response
    }

    async fn probe(&self, dialer: &Dialer, port: u16) -> Option<()> {
        let event =
            json!({"apiVersion": "v1", "kind": "Event"}).labelled("node-readiness-guard/probe", "true");
        let body = review(&event).with(&["request", "dryRun"], true).to_string();
        let mut idle = self.to_guard.lock().await;
        let mut stream = match idle.take() {
            Some((earlier, stream)) if earlier == port => stream,
            _ => BufReader::new(dialer.connect(port).await.ok()?),
        };
        stream.write_all((post_header(&self.path(), body.len()) + &body).as_bytes()).await.ok()?;
        stream.flush().await.ok()?;
        read_message(&mut stream).await?.contains("is reachable").then(|| *idle = Some((port, stream)))
    }
}

impl Stage {
    pub fn new() -> Self {
        rlimit::increase_nofile_limit(1 << 20).unwrap();
        let (management, servers) = (Cluster::start(), Runtime::new().unwrap());
        let runs_as = format!("user:system:serviceaccount:{HOME}:nrr-controller-manager");
        management.write(
            "owner.yaml",
            format!("owner: {{name: acme, writers: ['group:operators'], runsAs: ['{runs_as}']}}"),
        );
        // Unlike an admin, a service account is subject to API Priority and Fairness.
        for words in [
            "create serviceaccount guard",
            "create clusterrolebinding guard --clusterrole cluster-admin --serviceaccount default:guard",
        ] {
            management.kubectl(ADMIN, words, "").passes();
        }
        let token = management.kubectl(ADMIN, "create token guard", "").passes().out;
        management.write_kubeconfig("guard", &management.url(), &json!({"token": token.trim()}));
        let (tenants, newest) =
            (Arc::new((0..MOST).map(Tenant::new).collect::<Vec<_>>()), Arc::new(Mutex::new(1)));
        let listener = servers.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let mut kubeconfig: Value = serde_json::from_str(&management.inline_kubeconfig(ADMIN)).unwrap();
        kubeconfig["clusters"][0]["cluster"]["server"] =
            json!(format!("https://{}", listener.local_addr().unwrap()));
        let tls = acceptor(&management, &["h2", "http/1.1"]);
        let shared = (Arc::clone(&tenants), Arc::clone(&newest), Dialer::new(&management));
        let service = TowerToHyperService::new(tower::service_fn(move |request: Request<_>| {
            let number: usize =
                request.headers()["authorization"].to_str().unwrap()["Bearer ".len()..].parse().unwrap();
            let (all, newest, dialer) = shared.clone();
            let port = *newest.lock().unwrap();
            async move { Ok::<_, Infallible>(all[number].answer(request.map(Body::new), &dialer, port).await) }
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
        Self { management, tenants, newest, kubeconfig, _servers: servers }
    }

    pub fn enrol(&self, numbers: std::ops::Range<usize>) {
        for number in numbers {
            let mut kubeconfig = self.kubeconfig.clone();
            kubeconfig["users"][0]["user"]["token"] = json!(number.to_string());
            self.management.given(&tenant_secret(&format!("t{number}"), &kubeconfig.to_string()));
        }
    }

    /// Each tenant's controller renews its Lease every two seconds, as even in an idle fleet it does.
    pub fn lead(&self, count: usize, duration: Duration) {
        let (began, spacing) = (Instant::now(), Duration::from_secs(2).div_f64(number(count)));
        for (position, tenant) in
            self.tenants[..count].iter().cycle().enumerate().take_while(|_| began.elapsed() < duration)
        {
            thread::sleep(spacing.mul_f64(number(position)).saturating_sub(began.elapsed()));
            tenant.api.put(&lease(HOME, 0));
        }
    }

    pub fn dismiss_all(&self) {
        self.management.call(ADMIN, "DELETE", "/api/v1/namespaces/a/secrets", None).passes();
    }

    pub fn start(&self) -> Guard {
        let guard = self.start_at(URL);
        *self.newest.lock().unwrap() = guard.port;
        guard
    }

    pub fn start_at(&self, url: &str) -> Guard {
        Guard::spawn(&self.management, "guard", &format!("fleet --url {url} {FLAGS}")).ready()
    }

    pub fn target(&self, guard: &Guard, number: usize, review: &str, reason: &'static str) -> Target {
        Target::new(&self.management, guard.port, &self.tenants[number].path(), review, reason)
    }

    /// Tries a copy's install and its Lease in every tenant. Returns how many were admitted, and how many undecided.
    pub fn try_copies(&self, guard: &Guard) -> [usize; 2] {
        let attempts = [controller("b", "team"), lease("b", 0)]
            .map(|object| review(&object).with(&["request", "dryRun"], true).to_string());
        let try_in = |tenants: &[Tenant]| {
            let mut counts = [0; 2];
            for url in tenants.iter().map(|tenant| guard.url() + &tenant.path()) {
                for attempt in &attempts {
                    let answer = Outcome::of_response(self.management.agent.post(&url).send(attempt));
                    counts[0] += usize::from(answer.mentions("\"allowed\":true"));
                    counts[1] += usize::from(!answer.ok);
                }
            }
            counts
        };
        thread::scope(|scope| {
            let workers: Vec<_> =
                self.tenants.chunks(MOST / 16).map(|some| scope.spawn(|| try_in(some))).collect();
            let counts: Vec<_> = workers.into_iter().map(|worker| worker.join().unwrap()).collect();
            [0, 1].map(|which| counts.iter().map(|each| each[which]).sum())
        })
    }

    /// The connections that are open to the management cluster, the benchmark's own few included.
    pub fn management_connections(&self) -> usize {
        let established = format!(" 0100007F:{:04X} 01 ", self.management.port);
        std::fs::read_to_string("/proc/net/tcp").unwrap().matches(&established).count()
    }

    /// The requests that API Priority and Fairness has answered with 429 so far.
    pub fn management_rejections(&self) -> usize {
        let page = self.management.get("/metrics").out;
        let lines =
            page.lines().filter(|line| line.starts_with("apiserver_flowcontrol_rejected_requests_total"));
        lines.map(|line| line.rsplit(' ').next().unwrap().parse::<usize>().unwrap()).sum()
    }

    /// Counts the calls so far whose `VERB PLURAL` starts like this.
    pub fn tenants_requests(&self, start: &str) -> usize {
        let count = |each: &Tenant| each.api.state().calls.iter().filter(|it| it.starts_with(start)).count();
        self.tenants.iter().map(count).sum()
    }

    /// The guard asks the management cluster for nothing but Leases and Secrets.
    pub fn management_requests(&self) -> usize {
        ["leases", "secrets"].map(|resource| self.management.requests_for(resource)).iter().sum()
    }
}
