//! `check` and `stamp` on input as people have it. No cluster is needed.

use std::{fs, process::Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::{
    Outcome, binary,
    objects::{Edit, MANAGED_BY, controller, unrelated},
    offline, tool,
};

const AWKWARD: &str = include_str!("../fixtures/awkward.yaml");

/// The objects as kubectl reads them, after its own `label` has set the given label.
fn through_kubectl(yaml: &str, label: &str) -> Vec<Value> {
    let mut kubectl = tool("kubectl");
    let out =
        Outcome::of_command(kubectl.args(["label", "--local", "-ojson", "-f-", label]), yaml).passes().out;
    serde_json::Deserializer::from_str(&out).into_iter().map(Result::unwrap).collect()
}

#[test]
fn to_kubectl_stamping_changes_the_label_and_nothing_else() {
    let stamped = offline("stamp 1.30 -f -", AWKWARD).passes().out;
    let expected = through_kubectl(AWKWARD, &format!("{MANAGED_BY}=1.30"));
    assert_eq!(expected.len(), 4);
    assert_eq!(through_kubectl(&stamped, "absent-"), expected);
    assert_eq!(offline("stamp 1.30 -f -", &stamped).out, stamped);
    offline("stamp acme --protect -f -", AWKWARD)
        .says("node-readiness-guard/protect: node-readiness-controller");
    offline("stamp a/b -f -", AWKWARD).has_code(2).says("not a valid label value");
    offline("stamp node-readiness-controller -f -", AWKWARD).has_code(2).says("placeholder");
}

#[test]
fn encodings_formats_and_folders_all_give_the_same_verdict() {
    let windows = format!("\u{feff}{}", AWKWARD.replace('\n', "\r\n"));
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let stamped = offline("stamp acme -f -", AWKWARD).out;
    for input in [windows.as_bytes(), &utf16] {
        assert_eq!(offline("stamp acme -f -", input).passes().out, stamped);
    }
    let theirs = controller("a", "kustomize");
    let stream = format!("{:#}\n{theirs}", unrelated("a", "web"));
    let typed_list = json!({"apiVersion": "apps/v1", "kind": "DeploymentList", "items": [theirs.with(&["kind"], Value::Null)]});
    for input in [AWKWARD.as_bytes(), &utf16, stream.as_bytes(), typed_list.to_string().as_bytes()] {
        offline("check --owner acme -f -", input).has_code(1).says("OwnerConflict");
    }

    let dir = TempDir::new().unwrap();
    let flux = "{apiVersion: kustomize.toolkit.fluxcd.io/v1, kind: Kustomization, metadata: {name: apps}}";
    fs::create_dir(dir.path().join("below")).unwrap();
    for (name, content) in
        [("README.md", "{"), ("empty.yml", ""), ("below/a.YAML", AWKWARD), ("flux-kustomization.yaml", flux)]
    {
        fs::write(dir.path().join(name), content).unwrap();
    }
    let report = offline(&format!("check --owner acme -n b -o json -f {}", dir.path().display()), "")
        .has_code(1)
        .json();
    let verdict = &report["verdicts"][0];
    assert!(verdict["file"].as_str().unwrap().ends_with("below/a.YAML"));
    assert_eq!(
        json!([verdict["object"], verdict["line"], report["objects"]]),
        json!(["Deployment b/controller", 4, 5])
    );
}

#[test]
fn broken_input_is_an_error_with_its_place_and_nothing_is_printed() {
    let doubling: Vec<_> = (1..40).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]", n - 1)).collect();
    let object = "apiVersion: v1\nkind: Service\nmetadata: {name: a}\n";
    for (input, cause) in [
        (String::new(), "empty"),
        ("# nothing\n---\n".to_owned(), "empty"),
        (format!("{object}---\nkind: [\n"), "line 5"),
        (format!("{object}{object}"), "line 5: `kind` is given twice"),
        (format!("{object}---\nError: chart not found\n"), "line 5: not a Kubernetes object"),
        (include_str!("../fixtures/chart/templates/controller.yaml").to_owned(), "unrendered Helm template"),
        (object.replace("name: a", "name: '{{ .Release.Name }}'"), "unrendered Helm template"),
        ("apiVersion: kustomize.config.k8s.io/v1beta1\nkind: Kustomization".to_owned(), "kustomize build"),
        (object.replace("name: a", "name: a, labels: [b]").replace("Service", "Pod"), "document 1"),
        (object.replace("Service", "service"), "\"service\" has to be spelled Service"),
        (object.replace("Service", "' Service'"), "only ASCII letters"),
        (object.replace("apiVersion: ", "apiVersion:\u{a0}"), "line 1 has U+00A0"),
        (format!("a0: &a0 x\n{}", doubling.join("\n")), "aliases expand beyond"),
        ("- ".repeat(100_000), "limit"),
        (format!("{object}data:\n{}", "- a\n".repeat(7_000_000)), "limit of 2000000 nodes"),
        (format!("{{\"data\": [{}0]}}", "0,".repeat(15_000_000)), "limit of 2000000 nodes"),
        ("{\"a\":".repeat(100_000), "line 1"),
        ("#".repeat(33 << 20), "limit of 32 MiB"),
    ] {
        for command in ["check --owner acme -f -", "stamp acme -f -"] {
            assert_eq!(offline(command, &input).has_code(2).says("standard input").says(cause).out, "");
        }
    }
    offline("stamp acme -f absent.yaml", "").has_code(2).says("absent.yaml: No such file");
}

#[test]
fn overlapping_selectors_are_errors_and_labels_are_advice() {
    let generic = json!({"control-plane": "controller-manager"});
    let operator = |namespace, name| unrelated(namespace, name).selecting(&generic);
    let service = json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "metrics"}, "spec": {"selector": generic}});
    let by_expression = json!({"matchExpressions": [{"key": "app", "operator": "Exists"}]});
    let check = |flags: &str, items: &[Value]| {
        offline(
            &format!("check --owner x -n a -f - {flags}"),
            json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string(),
        )
    };

    check("", &[operator("a", "one"), operator("a", "two"), service])
        .has_code(1)
        .says("SelectorOverlap: Deployment a/one selects the pods of Deployment a/two")
        .says("Service a/metrics selects the pods of Deployment a/one and Deployment a/two")
        .says("2 errors");
    check("", &[unrelated("a", "web"), unrelated("a", "wide").with(&["spec", "selector"], by_expression)])
        .says("Deployment a/wide selects the pods of Deployment a/web");

    let apart = [
        operator("a", "one").labelled(MANAGED_BY, "x").labelled("app.kubernetes.io/name", "deployment"),
        operator("b", "two").labelled(MANAGED_BY, "y"),
        operator("c", "three\u{1b}[2J\u{9b}"),
    ];
    for code in [
        "GenericSelector",
        "ScaffoldLabel",
        "OwnerLabelMismatch",
        "MissingOwnerLabel",
        "MissingRecommendedLabels",
    ] {
        check("", &apart).has_code(0).says(code).never_says("\u{1b}");
    }
    check("--strict -o json", &apart).has_code(1).never_says("\u{9b}");
}

#[test]
fn the_command_line_has_the_usual_habits() {
    offline("--version", "").passes().says(env!("CARGO_PKG_VERSION"));
    for command in ["", "serve", "webhook-config", "claim", "transfer", "release", "status", "check", "stamp"]
    {
        offline(&format!("{command} --help"), "").passes().says("Examples:");
    }
    offline("completions bash", "").passes().says("--controller-namespace");
    offline("check -f -", AWKWARD).has_code(2).says("give --owner");

    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output =
        binary().args(["completions", "zsh"]).stdout(writer).stderr(Stdio::piped()).output().unwrap();
    assert_eq!((output.status.code(), output.stderr), (Some(0), vec![]));
}
