//! What `make dist` packs, here around the tests' own binary.

use serde_json::json;
use tempfile::TempDir;

use crate::harness::{Outcome, project, shell};

const VERSION: &str = env!("CARGO_PKG_VERSION");

#[test]
fn the_files_that_name_the_version_follow_cargo_toml() {
    for (file, mention) in [
        ("deploy/chart/Chart.yaml", format!("\nversion: {VERSION}\nappVersion: {VERSION}\n")),
        ("deploy/kustomize/namespace.yaml", format!("version: \"{VERSION}\"")),
        ("examples/hosted/guard.yaml", format!("node-readiness-guard:{VERSION}\n")),
    ] {
        assert!(
            std::fs::read_to_string(project(file)).unwrap().contains(&mention),
            "{file}: run make manifests"
        );
    }
}

#[test]
fn a_release_names_one_image_and_its_checksums_hold() {
    let dir = TempDir::new().unwrap();
    let run = |script: &str| -> Outcome {
        shell(dir.path(), &format!("PATH={}:$PATH; {script}", project(".tools/bin").display())).passes()
    };
    let (binary, script) = (env!("CARGO_BIN_EXE_node-readiness-guard"), project("scripts/dist.sh"));
    run(&format!("{} {binary} example.com/Acme/guard .", script.display()));
    assert_eq!(run("sha256sum --check SHA256SUMS").out.lines().count(), 5);

    run("tar -xzf *.tar.gz; ./node-readiness-guard --version").says(VERSION);
    let image = format!("example.com/acme/guard:{VERSION}");
    run("helm3 template *.tgz").says(&image);
    run("./node-readiness-guard check --strict --owner kustomize -f *.yaml; cat *.yaml").says(&image);
    run("cat *.spdx.json").says("pkg:cargo/rustls@");
    let unpack =
        format!("mkdir oci; tar -C oci -xf *.oci.tar; umoci unpack --rootless --image oci:{image} bundle");
    let process = &run(&format!("{unpack} >&2; cat bundle/config.json")).json()["process"];
    assert_eq!(process["args"], json!(["/node-readiness-guard", "serve"]));
    run(&format!(
        "cmp {binary} bundle/rootfs/node-readiness-guard; test -s bundle/rootfs/etc/ssl/certs/*.crt"
    ));
    run("grep -rhIs Entrypoint oci/blobs").says(r#""User":"65532:65532""#);
}
