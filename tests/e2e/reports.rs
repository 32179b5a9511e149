//! What `check` makes of large, repetitive and awkward input.

use std::fs;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::{
    objects::{Edit, MANAGED_BY, unrelated},
    offline, shell,
};

#[test]
fn a_shared_selector_is_one_error_and_repeated_advice_one_line() {
    let crowd = (0..2000).flat_map(|number| {
        let name = format!("w{number}");
        let service =
            json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name, "namespace": "b"}});
        [unrelated("a", &name).selecting(&json!({"app": "same"})).to_string(), service.to_string()]
    });
    let input = crowd.collect::<Vec<_>>().join("\n");
    let text = offline("check --owner acme -f -", &input)
        .has_code(1)
        .says("2000 workloads share")
        .says("3999 more like it")
        .out;
    let lines: Vec<_> = text.lines().collect();
    assert!(lines.len() < 12 && lines[lines.len() - 2].starts_with("error"), "{text}");
    let findings = offline("check --owner acme -o json -f -", &input).json()["findings"].take();
    assert_eq!(
        findings.as_array().unwrap().iter().filter(|each| each["code"] == "MissingOwnerLabel").count(),
        4000
    );
}

#[test]
fn it_gives_all_the_advice_on_selectors_that_the_docs_do() {
    let codes = |selector: Value| {
        let report =
            offline("check --owner acme -o json -f -", unrelated("a", "w").selecting(&selector).to_string())
                .json();
        let codes = report["findings"]
            .as_array()
            .unwrap()
            .iter()
            .map(|each| each["code"].as_str().unwrap().to_owned());
        codes.filter(|code| code.contains("Selector")).collect::<Vec<_>>().join(" ")
    };
    let good = json!({"app.kubernetes.io/name": "w", "app.kubernetes.io/instance": "one"});
    assert_eq!(codes(good.clone()), "");
    assert_eq!(codes(json!({"app.kubernetes.io/name": "w"})), "IncompleteSelector");
    assert_eq!(codes(json!({"control-plane": "controller-manager"})), "GenericSelector");
    for key in [MANAGED_BY, "app.kubernetes.io/version"] {
        assert_eq!(codes(good.clone().with(&[key], "x")), "UnstableSelector");
    }
}

#[test]
fn a_pipe_in_a_folder_a_url_and_aliases_spread_over_files_each_get_a_message() {
    let dir = TempDir::new().unwrap();
    let aliased = format!(
        "apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: a}}\nx: &x {}\ny: [{}]\n",
        "x".repeat(1 << 20),
        "*x,".repeat(40)
    );
    fs::write(dir.path().join("one.yaml"), &aliased).unwrap();
    shell(dir.path(), "mkfifo pipe.yaml").passes();
    let check = || offline(&format!("check --owner acme -f {}", dir.path().display()), "");
    check().passes().says("pipe.yaml: skipped");
    fs::write(dir.path().join("two.yaml"), &aliased).unwrap();
    check().has_code(2).says("two.yaml").says("for all files");
    offline("stamp acme -f https://example.com/install.yaml", "").has_code(2).says("curl");
}
