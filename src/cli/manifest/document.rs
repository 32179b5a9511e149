//! The Kubernetes objects in a file, and where each stands.

use std::fmt;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Serialize;
use serde_json::Value;

use super::yaml::{self, Allowance};
use crate::{k8s::object::Kind, text::odd_space_hint};

const UNRENDERED: &str = "this is an unrendered Helm template; pass the output of `helm template`";

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Place {
    pub file: String,
    /// Counted from 1, leaving out empty documents.
    pub document: usize,
    pub line: usize,
}

impl fmt::Display for Place {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}:{} (document {})", self.file, self.line, self.document)
    }
}

/// One object, or a `List` of them.
#[derive(Debug)]
pub struct Document {
    place: Place,
    root: Value,
    is_empty: bool,
}

/// One object, as the API server would receive it.
#[derive(Debug, Clone)]
pub struct Manifest {
    pub place: Place,
    pub value: Value,
}

#[cfg(any(test, fuzzing))]
pub fn parse(file: &str, bytes: &[u8]) -> Result<Vec<Document>> {
    parse_one_of_several(file, bytes, &mut Allowance::default())
}

pub(super) fn parse_one_of_several(
    file: &str,
    bytes: &[u8],
    allowance: &mut Allowance,
) -> Result<Vec<Document>> {
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    if malformed || text.contains('\0') {
        let line = text.lines().position(|line| line.contains(['\u{fffd}', '\0'])).unwrap_or_default() + 1;
        bail!("line {line}: not UTF-8, nor UTF-16 with a byte order mark");
    }
    let nodes = yaml::read(&text, allowance).map_err(|error| {
        // Look for template syntax only near the error. A ConfigMap elsewhere may well hold a template.
        let is_template =
            text.lines().skip(error.line.saturating_sub(3)).take(4).any(|line| line.contains("{{"));
        let hint = if is_template { format!(" ({UNRENDERED})") } else { odd_space_hint(&text, error.line) };
        anyhow!("{error}{hint}")
    })?;
    let document = |(position, (line, node))| {
        let place = Place { file: file.to_owned(), document: position + 1, line };
        Document::new(place, node).with_context(|| format!("line {line}"))
    };
    nodes.into_iter().filter(|(_, node)| !node.is_null()).enumerate().map(document).collect()
}

fn uses_helm(text: &str) -> bool {
    text.contains("{{")
        && [".Values", ".Release", ".Chart", "include \""].iter().any(|word| text.contains(word))
}

impl Document {
    fn new(place: Place, mut root: Value) -> Result<Self> {
        ensure!(root.is_object(), "not a Kubernetes object, which is a mapping");
        let mut is_empty = true;
        for_each_object(&mut root, &mut |object| {
            let manifest = Manifest { place: place.clone(), value: object.take() };
            manifest.validate()?;
            (*object, is_empty) = (manifest.value, false);
            Ok(())
        })?;
        Ok(Self { place, root, is_empty })
    }

    /// True for a `List` with no items.
    pub fn is_empty(&self) -> bool {
        self.is_empty
    }

    pub fn into_manifests(mut self) -> Vec<Manifest> {
        let mut manifests = Vec::new();
        // `new` has walked the same objects, so this cannot fail.
        drop(for_each_object(&mut self.root, &mut |object| {
            manifests.push(Manifest { place: self.place.clone(), value: object.take() });
            Ok(())
        }));
        manifests
    }

    /// The document as YAML, with the labels merged into each object's own. The document is left as it was.
    pub fn stamped(&mut self, labels: &[(&str, &str)]) -> Result<String> {
        let mut before = Vec::new();
        for_each_object(&mut self.root, &mut |object| {
            let own = &mut object["metadata"]["labels"];
            before.push(own.clone());
            ensure!(own.is_null() || own.is_object(), "{}: metadata.labels is not a mapping", self.place);
            for (key, value) in labels {
                own[key] = (*value).into();
            }
            Ok(())
        })?;
        let text = format!("---\n{}", yaml::write(&self.root)?);
        let mut before = before.into_iter();
        for_each_object(&mut self.root, &mut |object| {
            object["metadata"]["labels"] = before.next().unwrap_or_default();
            Ok(())
        })?;
        Ok(text)
    }
}

fn for_each_object(object: &mut Value, visit: &mut impl FnMut(&mut Value) -> Result<()>) -> Result<()> {
    let item_kind = object["kind"].as_str().and_then(|kind| kind.strip_suffix("List")).map(str::to_owned);
    let version = object["apiVersion"].clone();
    let (Some(item_kind), Some(items)) = (item_kind, object.get_mut("items")) else {
        return visit(object);
    };
    let Value::Array(items) = items else {
        ensure!(items.is_null(), "the items of a List must be a sequence");
        return Ok(());
    };
    items.iter_mut().enumerate().try_for_each(|(position, item)| {
        ensure!(item.is_object(), "items[{position}] is not a Kubernetes object");
        // The API's own lists, such as DeploymentList, leave the type off their items.
        if item["kind"].is_null() && !item_kind.is_empty() {
            item["apiVersion"] = version.clone();
            item["kind"] = item_kind.clone().into();
        }
        for_each_object(item, visit).with_context(|| format!("items[{position}]"))
    })
}

impl Manifest {
    /// Refuses what is no Kubernetes object, and names the likely mistake.
    fn validate(&self) -> Result<()> {
        let file = &self.place.file;
        let metadata = &self.value["metadata"];
        ensure!(!file.ends_with("Chart.yaml") || !self.kind_name().is_empty(), UNRENDERED);
        ensure!(
            self.group() != "kustomize.config.k8s.io"
                && (!file.contains("kustomization.") || !self.name().is_empty()),
            "this is a kustomization; pass the output of `kustomize build`"
        );
        for field in ["apiVersion", "kind"] {
            ensure!(
                !self.text(&format!("/{field}")).is_empty(),
                "not a Kubernetes object: it has no {field}"
            );
        }
        // A mistyped kind would be taken for one that no rule covers, and so would seem to pass.
        let typed = self.kind_name();
        let is_name = typed.chars().all(|each| each.is_ascii_alphanumeric() || each == '-');
        ensure!(is_name, "kind: {typed:?} may hold only ASCII letters, digits and '-'");
        if let Some(meant) = Kind::find_in_any_case(self.group(), typed) {
            ensure!(meant.name() == typed, "kind: {typed:?} has to be spelled {meant}");
        }
        ensure!(
            !self.name().is_empty(),
            "{} has no metadata.name, or one that needs quotes",
            self.kind_name()
        );
        let containers =
            self.value["spec"]["template"]["spec"]["containers"].as_array().into_iter().flatten();
        let is_template = [&metadata["name"], &metadata["namespace"], &metadata["labels"]]
            .into_iter()
            .chain(containers.map(|container| &container["image"]))
            .any(|field| uses_helm(&field.to_string()));
        ensure!(!is_template && !self.name().contains("{{"), UNRENDERED);
        Ok(())
    }

    fn text(&self, pointer: &str) -> &str {
        self.value.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
    }

    pub fn api_version(&self) -> &str {
        self.text("/apiVersion")
    }

    pub fn group(&self) -> &str {
        self.api_version().split_once('/').map_or("", |(group, _)| group)
    }

    pub fn kind_name(&self) -> &str {
        self.text("/kind")
    }

    /// `None` for a kind that no rule covers.
    pub fn kind(&self) -> Option<Kind> {
        Kind::find(self.group(), self.kind_name())
    }

    pub fn name(&self) -> &str {
        Some(self.text("/metadata/name"))
            .filter(|name| !name.is_empty())
            .unwrap_or(self.text("/metadata/generateName"))
    }

    pub fn namespace(&self) -> &str {
        self.text("/metadata/namespace")
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.value["metadata"]["labels"][key].as_str().filter(|value| !value.is_empty())
    }

    /// Settles the namespace as kubectl would.
    pub fn settle_namespace(&mut self, is_namespaced: bool, default: &str) {
        if !is_namespaced {
            self.value["metadata"]["namespace"] = Value::Null;
        } else if self.namespace().is_empty() {
            self.value["metadata"]["namespace"] = default.into();
        }
    }
}

impl fmt::Display for Manifest {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let separator = if self.namespace().is_empty() { "" } else { "/" };
        write!(formatter, "{} {}{separator}{}", self.kind_name(), self.namespace(), self.name())
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection, prelude::*};
    use serde_json::json;

    use super::*;
    use crate::testing::seeded;

    fn stamp(text: &str) -> String {
        parse("test", text.as_bytes()).unwrap().remove(0).stamped(&[("by", "on")]).unwrap()
    }

    fn values() -> impl Strategy<Value = Value> {
        let text = "(?s)(.{0,6}|[ \n\ta:#\"'-]{0,8}|on|~|<<|0644|1e3|---|k{1100})";
        let leaf =
            prop_oneof![Just(json!(null)), any::<i64>().prop_map(Value::from), text.prop_map(Value::from)];
        leaf.prop_recursive(4, 24, 4, move |inner| {
            prop_oneof![
                collection::vec(inner.clone(), 0..4).prop_map(Value::from),
                collection::vec((text, inner), 0..4).prop_map(Value::from_iter),
            ]
        })
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn stamping_adds_the_label_changes_nothing_else_and_can_be_repeated(data in values()) {
            let mut object = json!({"apiVersion": "v1", "kind": "Any", "metadata": {"name": "a"}, "data": data});
            let once = stamp(&object.to_string());
            object["metadata"]["labels"] = json!({"by": "on"});
            let read_again = parse("test", once.as_bytes()).unwrap().remove(0).into_manifests();
        prop_assert_eq!(&read_again[0].value, &object);
            prop_assert_eq!(stamp(&once), once);
        }

        #[test]
        fn an_error_always_names_a_line(text in "([ \n:,&*!|>#\"\\[\\]{}a-]|<<|---){0,24}") {
            if let Err(error) = parse("test", text.as_bytes()) {
                prop_assert!(error.to_string().starts_with("line "), "{}", error);
            }
        }
    }
}
