//! etcd and kube-apiserver, and what users do to them.

use std::{fs, path::PathBuf, process::Command, time::Duration};

use serde_json::{Value, json};
use tempfile::TempDir;
use ureq::{
    Agent,
    tls::{Certificate, RootCerts, TlsConfig},
};

use super::{
    Outcome, Process, free_ports,
    objects::{self, CRD},
    process::isolated,
    project, tool, until,
};

/// Exempt from the guard: sets the stage. The other two are cluster admins who are judged.
pub const ADMIN: &str = "admin";
pub const PROVIDER: &str = "provider";
pub const TENANT: &str = "tenant";

pub struct Cluster {
    pub api_server: Process,
    etcd: Process,
    pub port: u16,
    pub agent: Agent,
    tokens: String,
    dir: TempDir,
}

fn control_plane(dir: &TempDir, step: &str) -> Command {
    let mut command = isolated(&project("scripts/control-plane.sh"));
    command.arg(dir.path()).arg(step);
    command
}

fn agent(authority: &[u8]) -> Agent {
    let authority = Certificate::from_pem(authority).unwrap();
    let config = Agent::config_builder()
        .tls_config(TlsConfig::builder().root_certs(RootCerts::new_with_certs(&[authority])).build())
        .http_status_as_error(false)
        .proxy(None)
        .max_idle_connections_per_host(16)
        .max_idle_connections(64)
        .timeout_global(Some(Duration::from_mins(1)));
    config.build().into()
}

impl Cluster {
    /// A fresh cluster with the namespaces `a`, `b` and `c`.
    pub fn start() -> Self {
        drop((*super::tls::provider()).clone().install_default());
        drop([tool("etcd"), tool("kube-apiserver")]);
        let (dir, port) = (TempDir::new().unwrap(), free_ports());
        Outcome::of_command(control_plane(&dir, "prepare").arg(port.to_string()), "").passes();
        let cluster = Self {
            etcd: Process::start(&mut control_plane(&dir, "etcd"), dir.path().join("etcd.log")),
            api_server: Process::start(
                &mut control_plane(&dir, "apiserver"),
                dir.path().join("apiserver.log"),
            ),
            port,
            agent: agent(&fs::read(dir.path().join("ca.crt")).unwrap()),
            tokens: fs::read_to_string(dir.path().join("tokens.csv")).unwrap(),
            dir,
        };
        cluster.await_api_server();
        for name in ["a", "b", "c"] {
            cluster.given(&objects::namespace(name));
        }
        cluster
    }

    pub fn restart_api_server(&mut self) {
        self.restart_api_server_with(&[]);
    }

    pub fn restart_api_server_with(&mut self, flags: &[&str]) {
        self.api_server.kill();
        self.api_server =
            Process::start(control_plane(&self.dir, "apiserver").args(flags), self.file("apiserver.log"));
        self.await_api_server();
    }

    pub fn back_up(&self) {
        self.run(
            "etcdctl",
            &format!("--endpoints http://127.0.0.1:{} snapshot save backup.db", self.port + 1),
        );
    }

    pub fn restore(&mut self) {
        self.api_server.kill();
        self.etcd.kill();
        fs::remove_dir_all(self.file("etcd")).unwrap();
        self.run("etcdutl", "snapshot restore backup.db --data-dir etcd");
        self.etcd = Process::start(&mut control_plane(&self.dir, "etcd"), self.file("etcd.log"));
        self.restart_api_server();
    }

    fn run(&self, program: &str, words: &str) {
        Outcome::of_command(&mut self.as_user(ADMIN, tool(program), words), "").passes();
    }

    /// Runs those of the controller manager's controllers that turn workloads into Pods and clean up.
    pub fn start_controller_manager(&self) -> Process {
        self.start_controllers("garbagecollector,namespace,deployment,replicaset")
    }

    pub fn start_controllers(&self, names: &str) -> Process {
        let words = format!(
            "--kubeconfig system:kube-controller-manager.kubeconfig --leader-elect=false --secure-port 0 \
             --use-service-account-credentials --service-account-private-key-file service-accounts.key \
             --controllers {names}"
        );
        Process::start(
            &mut self.as_user(ADMIN, tool("kube-controller-manager"), &words),
            self.file("manager.log"),
        )
    }

    fn await_api_server(&self) {
        until("the API server", || self.get("/readyz").ok && self.get("/api/v1/namespaces/default").ok);
    }

    /// Commands run in this folder, so they can name its files without a path.
    pub fn file(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.file(name).parent().unwrap()).unwrap();
        fs::write(self.file(name), content).unwrap();
    }

    pub fn token(&self, user: &str) -> &str {
        self.tokens.lines().find_map(|line| line.split_once(&format!(",{user},"))).unwrap().0
    }

    /// `bundle` is a registration's `caBundle`.
    pub fn agent_trusting(&self, bundle: &Value) -> Agent {
        let decode = format!("echo {} | openssl base64 -d -A", bundle.as_str().unwrap());
        agent(super::shell(self.dir.path(), &decode).passes().out.as_bytes())
    }

    /// Writes `NAME.kubeconfig`, which makes NAME a user for commands.
    pub fn write_kubeconfig(&self, name: &str, server: &str, credentials: &Value) {
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "local",
            "clusters": [{"name": "local", "cluster": {"server": server, "certificate-authority": self.file("ca.crt")}}],
            "users": [{"name": name, "user": credentials}],
            "contexts": [{"name": "local", "context": {"cluster": "local", "user": name}}],
        });
        self.write(&format!("{name}.kubeconfig"), config.to_string());
    }

    pub fn url(&self) -> String {
        format!("https://127.0.0.1:{}", self.port)
    }

    pub fn call(&self, user: &str, method: &str, path: &str, body: Option<&Value>) -> Outcome {
        let request =
            ureq::http::Request::builder().header("authorization", format!("Bearer {}", self.token(user)));
        self.send(request, method, path, body)
    }

    /// Like [`Self::call`], for a cluster admin of any name.
    pub fn call_as(&self, user: &str, method: &str, path: &str, body: Option<&Value>) -> Outcome {
        let mut request = ureq::http::Request::builder()
            .header("authorization", format!("Bearer {}", self.token(ADMIN)))
            .header("impersonate-user", user)
            .header("impersonate-group", "system:masters");
        if let Some((namespace, _)) =
            user.strip_prefix("system:serviceaccount:").and_then(|it| it.split_once(':'))
        {
            request = request.header("impersonate-group", format!("system:serviceaccounts:{namespace}"));
        }
        self.send(request, method, path, body)
    }

    fn send(
        &self,
        request: ureq::http::request::Builder,
        method: &str,
        path: &str,
        body: Option<&Value>,
    ) -> Outcome {
        let media = if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
        let request = request.method(method).uri(self.url() + path).header("content-type", media);
        Outcome::of_response(
            self.agent.run(request.body(body.map(Value::to_string).unwrap_or_default()).unwrap()),
        )
    }

    pub fn get(&self, path: &str) -> Outcome {
        self.call(ADMIN, "GET", path, None)
    }

    /// Counts the requests that the API server has answered so far.
    pub fn requests_for(&self, resource: &str) -> usize {
        let (page, label) = (self.get("/metrics").out, format!("resource=\"{resource}\""));
        let lines =
            page.lines().filter(|line| line.starts_with("apiserver_request_total") && line.contains(&label));
        lines.map(|line| line.rsplit(' ').next().unwrap().parse::<usize>().unwrap()).sum()
    }

    pub fn create(&self, user: &str, object: &Value) -> Outcome {
        self.call(user, "POST", &objects::collection(object), Some(object))
    }

    pub fn dry_run(&self, user: &str, object: &Value) -> Outcome {
        self.call(user, "POST", &(objects::collection(object) + "?dryRun=All"), Some(object))
    }

    pub fn patch(&self, user: &str, object: &Value, change: &Value) -> Outcome {
        self.call(user, "PATCH", &objects::path(object), Some(change))
    }

    pub fn delete(&self, user: &str, object: &Value) -> Outcome {
        self.call(user, "DELETE", &objects::path(object), None)
    }

    #[track_caller]
    pub fn given(&self, object: &Value) {
        self.create(ADMIN, object).passes();
    }

    /// Makes the CRD hold exactly this record. An empty owner leaves it unclaimed.
    pub fn given_record(&self, owner: &str, annotations: &[(&str, &str)]) {
        if self.create(ADMIN, &objects::crd()).ok {
            until("the CRD", || self.get(CRD).mentions(r#""Established","status":"True""#));
        }
        self.call(ADMIN, "PATCH", CRD, Some(&json!({"metadata": {"labels": null, "annotations": null}})))
            .passes();
        self.write_record(ADMIN, owner, annotations).passes();
    }

    pub fn write_record(&self, user: &str, owner: &str, annotations: &[(&str, &str)]) -> Outcome {
        self.call(user, "PATCH", CRD, Some(&objects::record(owner, annotations)))
    }

    pub fn as_user(&self, user: &str, mut command: Command, words: &str) -> Command {
        command.current_dir(self.dir.path()).env("HOME", self.dir.path());
        command.env("KUBECONFIG", self.file(&format!("{user}.kubeconfig"))).args(words.split_whitespace());
        command
    }

    pub fn kubectl(&self, user: &str, words: &str, input: impl ToString) -> Outcome {
        Outcome::of_command(&mut self.as_user(user, tool("kubectl"), words), input.to_string())
    }

    /// `chart` is a folder of the project.
    pub fn helm(&self, version: u8, user: &str, words: &str, chart: &str) -> Outcome {
        let mut helm = self.as_user(user, tool(&format!("helm{version}")), words);
        // On Kubernetes 1.30 a field conflict on the CRD would stop Helm 4 before admission.
        if version == 4 && words.starts_with("install") {
            helm.arg("--force-conflicts");
        }
        Outcome::of_command(helm.arg(project(chart)), "")
    }

    /// Runs Helm on a chart that has these objects in `templates/`.
    pub fn helm_with(&self, version: u8, user: &str, words: &str, objects: &[Value]) -> Outcome {
        drop(fs::remove_dir_all(self.file("templated")));
        self.write("templated/Chart.yaml", "apiVersion: v2\nname: templated\nversion: 0.1.0\n");
        for (number, object) in objects.iter().enumerate() {
            self.write(&format!("templated/templates/{number}.yaml"), format!("{object:#}"));
        }
        self.helm(version, user, words, &self.file("templated").display().to_string())
    }

    /// For a Helm command that takes no chart.
    pub fn helm_only(&self, version: u8, user: &str, words: &str) -> Outcome {
        Outcome::of_command(&mut self.as_user(user, tool(&format!("helm{version}")), words), "")
    }

    pub fn cli(&self, user: &str, words: &str, input: impl ToString) -> Outcome {
        Outcome::of_command(&mut self.as_user(user, super::binary(), words), input.to_string())
    }
}
