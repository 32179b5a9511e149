//! The guard's own chart. No Pod runs here, so a process on loopback stands in for them.

use serde_json::{Value, json};

use super::{ADMIN, Cluster, Guard, Outcome};

pub const GUARD_CHART: &str = "deploy/chart";

impl Cluster {
    /// Installs or upgrades the guard's release in namespace `c`.
    pub fn deploy(&self, helm: u8, chart: &str, flags: &str) -> Outcome {
        self.helm(helm, ADMIN, &format!("upgrade --install node-readiness-guard -n c {flags}"), chart)
    }

    /// The flags of the release's Pods. Also writes their files, and makes their service account the user `guard`.
    pub fn deployed_flags(&self) -> Vec<String> {
        let token = self.kubectl(ADMIN, "create token node-readiness-guard -n c", "").passes().out;
        self.write_kubeconfig("guard", &self.url(), &json!({"token": token.trim()}));
        let files = self.get("/api/v1/namespaces/c/configmaps/node-readiness-guard").json();
        for (name, content) in files["data"].as_object().unwrap() {
            self.write(&format!("config/{name}"), content.as_str().unwrap());
        }
        let deployment = self.get("/apis/apps/v1/namespaces/c/deployments/node-readiness-guard").json();
        let words = deployment["spec"]["template"]["spec"]["containers"][0]["args"].as_array().unwrap();
        let flags = words.iter().filter_map(Value::as_str).filter(|word| word.starts_with("--"));
        let flags = flags.filter(|flag| !flag.contains("listen="));
        let flags = flags.map(|flag| flag.replace("/etc/guard/tls/", "").replace("/etc/guard/", ""));
        flags.chain(["--namespace=c".to_owned()]).collect()
    }
}

impl Guard {
    /// As the release's Pods would run, but behind a URL, as no Service can lead to loopback.
    pub fn deployed(cluster: &Cluster) -> Self {
        let mut flags = cluster.deployed_flags();
        flags.retain(|flag| !flag.starts_with("--register-service"));
        let guard = Self::spawn(cluster, "guard", &(flags.join(" ") + " --register-url {url}")).ready();
        guard.await_own_registration(cluster);
        guard
    }
}
