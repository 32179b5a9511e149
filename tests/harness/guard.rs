//! The built binary.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::Value;
use ureq::Agent;

use super::{ADMIN, Cluster, Outcome, Process, free_ports, objects, process::isolated, until};

pub const REGISTRATION: &str =
    "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/node-readiness-guard";

pub fn binary() -> Command {
    // `make bench` names the static binary, which is the one that users run.
    let built = option_env!("CARGO_BIN_EXE_node-readiness-guard").map(Into::into);
    isolated(Path::new(&std::env::var_os("GUARD_BINARY").or(built).expect("GUARD_BINARY is not set")))
}

/// Runs a command with no cluster in reach.
pub fn offline(words: &str, input: impl AsRef<[u8]>) -> Outcome {
    Outcome::of_command(binary().current_dir(super::project("")).args(words.split_whitespace()), input)
}

pub struct Guard {
    pub process: Process,
    pub port: u16,
    flags: String,
    agent: Agent,
}

impl Guard {
    /// Serving with the cluster's certificate files, ready and registered.
    pub fn start(cluster: &Cluster, flags: &str) -> Self {
        let guard = Self::replica(cluster, flags);
        guard.register(cluster, flags);
        guard
    }

    /// Ready, but not registered.
    pub fn replica(cluster: &Cluster, flags: &str) -> Self {
        Self::spawn(cluster, ADMIN, &format!("--tls-cert tls.crt --tls-key tls.key {flags}")).ready()
    }

    pub fn spawn(cluster: &Cluster, user: &str, flags: &str) -> Self {
        Self::launch(cluster, user, flags, Process::start)
    }

    /// `{url}` in the flags stands for its own address, and a first word `fleet` makes it `fleet serve`.
    pub fn launch(
        cluster: &Cluster,
        user: &str,
        flags: &str,
        start: impl FnOnce(&mut Command, PathBuf) -> Process,
    ) -> Self {
        let port = free_ports();
        let flags = flags.replace("{url}", &format!("https://127.0.0.1:{port}"));
        let (command, flags) =
            flags.strip_prefix("fleet ").map_or(("serve", &*flags), |flags| ("fleet serve", flags));
        let words = format!(
            "{command} --listen 127.0.0.1:{port} --ops-listen 127.0.0.1:{} --exempt-user admin {flags}",
            port + 1
        );
        let process =
            start(&mut cluster.as_user(user, binary(), &words), cluster.file(&format!("guard-{port}.log")));
        Self { process, port, flags: flags.to_owned(), agent: cluster.agent.clone() }
    }

    pub fn ready(mut self) -> Self {
        until("the guard to be ready", || {
            assert_eq!(self.process.exit_code(), None);
            self.ops("/readyz").ok
        });
        self
    }

    pub fn url(&self) -> String {
        format!("https://127.0.0.1:{}", self.port)
    }

    /// Has made its own registration, and is not exempt from it.
    pub fn keeping(cluster: &Cluster, config: &Value, flags: &str) -> Self {
        cluster.write("config.json", config.to_string());
        let own =
            "--tls-cert tls.crt --tls-key tls.key --ca-file ca.crt --register-url {url} --config config.json";
        let guard = Self::spawn(cluster, "guard", &format!("{own} {flags}")).ready();
        guard.await_own_registration(cluster);
        guard
    }

    /// Waits until it has been reached, and has closed the registration if it is going to.
    pub fn await_own_registration(&self, cluster: &Cluster) {
        self.await_metric("reachable", 1);
        let stays_open = ["warn", "audit", "Ignore"].iter().any(|word| self.flags.contains(word));
        until("it to fail closed", || stays_open || cluster.get(REGISTRATION).mentions("\"Fail\""));
        self.await_metric("registered", 1);
        cluster.await_registration();
    }

    pub fn register(&self, cluster: &Cluster, flags: &str) {
        let words =
            format!("webhook-config --url {} --ca-file ca.crt --exempt-user admin {flags}", self.url());
        cluster.call(ADMIN, "DELETE", REGISTRATION, None);
        cluster.kubectl(ADMIN, "create -f -", cluster.cli(ADMIN, &words, "").passes().out).passes();
        cluster.await_registration();
    }

    pub fn ops(&self, route: &str) -> Outcome {
        Outcome::of_response(self.agent.get(format!("http://127.0.0.1:{}{route}", self.port + 1)).call())
    }

    pub fn post(&self, body: &[u8]) -> Outcome {
        let request = self.agent.post(self.url() + "/validate?timeout=10s").content_type("application/json");
        Outcome::of_response(request.send(body))
    }

    /// Asks the guard directly whether the tenant may create the object.
    pub fn review(&self, object: &Value) -> Outcome {
        self.post(objects::review(object).to_string().as_bytes())
    }

    /// The sum of the series whose name, after the common prefix, and labels start like this.
    #[track_caller]
    pub fn metric(&self, series: &str) -> f64 {
        self.metric_if_present(series).unwrap_or_else(|| panic!("there is no series {series}"))
    }

    pub fn metric_if_present(&self, series: &str) -> Option<f64> {
        let (page, prefix) = (self.ops("/metrics").passes().out, format!("node_readiness_guard_{series}"));
        let lines = page.lines().filter(|line| line.starts_with(&prefix));
        lines
            .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
            .reduce(|sum, each| sum + each)
    }

    #[track_caller]
    pub fn await_metric(&self, series: &str, value: u32) {
        let is_it = |found: f64| (found - f64::from(value)).abs() < 0.5;
        until(&format!("{series} to be {value}"), || self.metric_if_present(series).is_some_and(is_it));
    }

    pub fn await_log(&self, words: &str) {
        until(&format!("{words:?} in the log"), || self.process.log().contains(words));
    }
}

impl Cluster {
    /// Makes every entry fail closed, so that with the guard gone both a selection and a CEL error show.
    pub fn close_every_entry(&self) {
        let strict = self.get(REGISTRATION).out.replace("\"Ignore\"", "\"Fail\"");
        self.kubectl(ADMIN, "replace -f -", strict).passes();
        self.await_registration();
    }

    pub fn close_every_entry_without(&self, guard: Guard) {
        drop(guard);
        self.close_every_entry();
    }

    /// The API server loads registrations from a watch. One that is written later is loaded no sooner.
    pub fn await_registration(&self) {
        let marker = objects::namespace("marker");
        let latch = serde_json::json!({
            "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration",
            "metadata": {"name": "latch"},
            "webhooks": [{
                "name": "latch.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None",
                "clientConfig": {"url": "https://127.0.0.1:1"},
                "matchConditions": [{"name": "marker", "expression": "object.metadata.name == 'marker'"}],
                "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["namespaces"], "operations": ["CREATE"]}],
            }],
        });
        self.given(&latch);
        until("the latch to close", || !self.dry_run(ADMIN, &marker).ok);
        self.delete(ADMIN, &latch).passes();
        until("the latch to open", || self.dry_run(ADMIN, &marker).ok);
    }
}
