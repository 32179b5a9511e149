//! What `make dist` packs.

use std::process::Command;

use serde_json::json;
use tempfile::TempDir;

use crate::harness::{Outcome, project, shell};

const VERSION: &str = env!("CARGO_PKG_VERSION");

#[test]
fn the_files_that_name_the_version_follow_cargo_toml() {
    for (file, mention) in [
        ("deploy/chart/Chart.yaml", format!("\nversion: {VERSION}\nappVersion: {VERSION}\n")),
        ("deploy/kustomize/namespace.yaml", format!("version: \"{VERSION}\"")),
        ("examples/argocd/guard.yaml", format!("targetRevision: {VERSION}\n")),
        ("examples/flux/guard.yaml", format!("tag: {VERSION}}}")),
        ("examples/hosted/guard.yaml", format!("node-readiness-guard:{VERSION}\n")),
    ] {
        assert!(
            std::fs::read_to_string(project(file)).unwrap().contains(&mention),
            "{file}: run make manifests"
        );
    }
}

#[test]
#[ignore = "needs umoci: make test-dist"]
fn packed_files_name_one_image_and_carry_the_licences_of_what_is_linked() {
    let dir = TempDir::new().unwrap();
    let run = |script: &str| -> Outcome {
        shell(dir.path(), &format!("PATH={}:$PATH; {script}", project(".tools/bin").display())).passes()
    };
    let (binary, script) = (env!("CARGO_BIN_EXE_node-readiness-guard"), project("scripts/dist.sh"));
    // The script asks Cargo for the licences, so it needs the developer's own environment.
    let mut pack = Command::new(script);
    Outcome::of_command(pack.current_dir(&dir).args([binary, "example.com/Acme/guard", "."]), "").passes();
    assert_eq!(run("sha256sum --check SHA256SUMS").out.lines().count(), 5);

    run("tar -xzf *.tar.gz; ./node-readiness-guard --version").says(VERSION);
    let image = format!("example.com/acme/guard:{VERSION}");
    run("helm3 template *.tgz").says(&image);
    run("./node-readiness-guard check --strict --owner kustomize -f *.yaml; cat *.yaml").says(&image);

    let sbom = run("cat *.spdx.json").says("pkg:cargo/rustls@").json();
    let packages = sbom["packages"].as_array().unwrap();
    let is_named = |name| packages.iter().any(|package| package["name"] == name);
    assert!(["aws-lc-sys", "kube", "glibc", "libgcc", "rust-std"].into_iter().all(is_named));
    assert!(!["proptest", "ureq", "tempfile", "cc", "syn"].into_iter().any(is_named));
    for package in &packages[1..] {
        let [name, version] = ["name", "versionInfo"].map(|key| package[key].as_str().unwrap());
        assert!(dir.path().join(format!("licenses/{name}-{version}")).is_dir(), "{package}");
        assert!(!package["licenseDeclared"].as_str().unwrap().is_empty(), "{package}");
    }
    run("cat licenses/glibc-*/*/LGPL-2.1").says("LESSER GENERAL PUBLIC LICENSE");

    let unpack =
        format!("mkdir oci; tar -C oci -xf *.oci.tar; umoci unpack --rootless --image oci:{image} bundle");
    let process = &run(&format!("{unpack} >&2; cat bundle/config.json")).json()["process"];
    assert_eq!(process["args"], json!(["/node-readiness-guard", "serve"]));
    run(&format!(
        "cmp {binary} bundle/rootfs/node-readiness-guard; test -s bundle/rootfs/etc/ssl/certs/*.crt"
    ));
    run("diff -r --exclude ca-certificates licenses bundle/rootfs/licenses");
    run("grep -rhIs Entrypoint oci/blobs").says(r#""User":"65532:65532""#);
}

#[test]
#[ignore = "needs the release's archive: make test-archive"]
fn archived_binary_loads_none_of_the_hosts_nss_modules() {
    let dir = TempDir::new().unwrap();
    let kubeconfig = json!({
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c"}}],
        "clusters": [{"name": "c", "cluster": {"server": "https://localhost:1"}}],
    });
    for (name, content) in [
        ("kubeconfig", kubeconfig.to_string().as_str()),
        ("nsswitch.conf", "hosts: crash files\npasswd: crash files\n"),
        ("crash.c", "__attribute__((constructor)) void crash(void) { __builtin_trap(); }"),
        (
            "on-host",
            "mount --bind nsswitch.conf /etc/nsswitch.conf && LD_LIBRARY_PATH=. exec env -u HOME \"$@\"",
        ),
    ] {
        std::fs::write(dir.path().join(name), content).unwrap();
    }
    let archive = project("dist/*.tar.gz");
    shell(dir.path(), &format!("tar -xzf {} && cc -shared -o libnss_crash.so.2 crash.c", archive.display()))
        .passes();

    let on_host = |words| {
        shell(
            dir.path(),
            &format!("unshare --map-root-user --mount --net sh on-host {words} || echo exit $?"),
        )
    };
    on_host("getent hosts localhost").says("exit 13");
    on_host("./node-readiness-guard status --kubeconfig kubeconfig").says("exit 2").says("localhost:1");
    on_host("./node-readiness-guard status").says("exit 2").says("kubeconfig");
}
