//! The configuration file: the owner and the profiles, checked field by field.

use anyhow::{Context, Result, anyhow, ensure};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{Declaration, Profile, TenantEntry, image, tenants};
use crate::{
    k8s::object::{
        null_as_default,
        syntax::{self, DNS_LABEL_RULE, LABEL_VALUE_RULE},
    },
    text::odd_space_hint,
};

pub const BUILT_IN: &str = include_str!("builtin.yaml");
/// All profiles share the API server's cost limit for one CEL expression.
pub const MOST_PROFILES: usize = 64;

pub struct Config {
    pub profiles: Vec<Profile>,
    pub tenants: Vec<TenantEntry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ConfigFile {
    owner: Option<Declaration>,
    profiles: Option<Vec<Profile>>,
    #[serde(default, deserialize_with = "null_as_default")]
    tenants: Vec<tenants::TenantBlock>,
}

impl Config {
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let tree = read(bytes)?;
        let ConfigFile { owner, profiles, tenants } = serde_path_to_error::deserialize(&tree)?;
        let mut profiles = profiles.map_or_else(|| parse(BUILT_IN.as_bytes()), Ok)?;
        for profile in &mut profiles {
            profile.owner = profile.owner.take().or_else(|| owner.clone());
        }
        validate_all(&profiles)?;
        let entries = tenants.into_iter().enumerate().map(|(position, keys)| {
            keys.into_entry(|owner| with_owner(&profiles, &tree, owner))
                .with_context(|| format!("tenants[{position}]"))
        });
        Ok(Self { tenants: entries.collect::<Result<_>>()?, profiles })
    }
}

pub fn parse(bytes: &[u8]) -> Result<Vec<Profile>> {
    Ok(Config::parse(bytes)?.profiles)
}

/// The profiles with a tenant's own owner. `keys` replace the same keys of the owner that the file gives each
/// profile.
fn with_owner(profiles: &[Profile], tree: &Value, keys: &Map<String, Value>) -> Result<Vec<Profile>> {
    let mut profiles = profiles.to_vec();
    for (position, profile) in profiles.iter_mut().enumerate() {
        let declared = tree["profiles"][position]["owner"].as_object().or_else(|| tree["owner"].as_object());
        let mut owner = declared.cloned().unwrap_or_default();
        owner.extend(keys.clone());
        profile.owner =
            serde_path_to_error::deserialize::<_, ConfigFile>(serde_json::json!({"owner": owner}))?.owner;
    }
    validate_all(&profiles).map(|()| profiles)
}

fn read(bytes: &[u8]) -> Result<Value> {
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    ensure!(!malformed, "not UTF-8 or UTF-16 text");
    // The text is parsed into a tree first. A syntax error then names its line, and a wrong value names its field.
    let options = serde_saphyr::options! { with_snippet: false };
    let mut documents: Vec<Value> =
        serde_saphyr::from_multiple_with_options(&text, options).map_err(|error| {
            let line = error.location().and_then(|place| place.line().try_into().ok()).unwrap_or_default();
            anyhow!("{error}{}", odd_space_hint(&text, line))
        })?;
    documents.retain(|document| !document.is_null());
    ensure!(
        documents.len() < 2,
        "it holds {} YAML documents; join them by taking the `---` between them out",
        documents.len()
    );
    documents.pop().filter(Value::is_object).context("expected a mapping with the key `owner` or `profiles`")
}

fn validate_all(profiles: &[Profile]) -> Result<()> {
    ensure!(!profiles.is_empty(), "profiles: list at least one, or leave the key out for the built-in one");
    ensure!(
        profiles.len() <= MOST_PROFILES,
        "profiles: there are {}, and the most is {MOST_PROFILES}",
        profiles.len()
    );
    for profile in profiles {
        if let Some(name) = profile.declared().and_then(|record| record.owner.as_ref()) {
            ensure!(
                !profile.placeholder_owners.contains(name),
                "owner: name: \"{name}\" is a placeholder that means \"unclaimed\"; choose another"
            );
        }
    }
    for (position, profile) in profiles.iter().enumerate() {
        validate(profile, &profiles[..position]).with_context(|| format!("profiles[{position}]"))?;
    }
    Ok(())
}

fn validate(profile: &Profile, earlier: &[Profile]) -> Result<()> {
    let Profile { name, crd, owner_label, images, ignore_images, pod_labels, api_groups, .. } = profile;
    ensure!(syntax::is_dns_label(name), "name: {name:?} is not valid; {DNS_LABEL_RULE}");
    ensure!(
        syntax::is_dns_subdomain(crd) && crd.matches('.').count() >= 2,
        "crd: {crd:?} is not a CRD's name, such as widgets.example.com"
    );
    ensure!(syntax::is_label_key(owner_label), "ownerLabel: {owner_label:?} is not a label key");
    ensure!(
        profile.has_controller() || !api_groups.is_empty(),
        "images: give images or podLabels to recognise the controller by, or apiGroups if there is none"
    );
    for (field, names) in [("images", images), ("ignoreImages", ignore_images)] {
        for name in names {
            ensure!(
                image::is_valid_name(name),
                "{field}: {name:?} is not an image name; give the end of its path, without a tag"
            );
        }
    }
    for set in pod_labels {
        ensure!(!set.is_empty(), "podLabels: an empty set would match every pod");
        for (key, value) in set {
            ensure!(syntax::is_label_key(key), "podLabels: {key:?} is not a label key");
            ensure!(
                value.is_empty() || syntax::is_label_value(value),
                "podLabels: {value:?} is not a label value; {LABEL_VALUE_RULE}"
            );
        }
    }
    for (position, lease) in profile.leases().iter().enumerate() {
        ensure!(syntax::is_dns_subdomain(lease), "lease: {lease:?} is not a Lease's name");
        ensure!(!profile.leases()[..position].contains(lease), "lease: {lease:?} is listed twice");
    }
    for group in api_groups {
        ensure!(
            syntax::is_dns_subdomain(group) && group.contains('.'),
            "apiGroups: {group:?} is not an API group, such as example.com"
        );
    }
    for prefix in &profile.taints {
        ensure!(
            !prefix.is_empty() && syntax::is_label_key(&format!("{prefix}x")),
            "taints: {prefix:?} is not the start of a taint's key"
        );
    }
    for webhook in &profile.webhooks {
        ensure!(syntax::is_dns_subdomain(webhook), "webhooks: {webhook:?} is not a webhook's name");
    }
    for entry in &profile.objects {
        ensure!(
            is_kind_and_name(entry),
            "objects: {entry:?} is neither KIND/NAME nor a name; spell the kind as a manifest does, as in Service/metrics"
        );
    }
    for other in earlier {
        ensure!(other.name != *name, "name: {name:?} is used twice");
        ensure!(other.crd != *crd, "crd: profile {:?} already guards {crd}", other.name);
        ensure!(
            !profile.leases().iter().any(|lease| other.leases().contains(lease)),
            "lease: profile {:?} already fences it",
            other.name
        );
    }
    Ok(())
}

/// True for an entry of `objects`.
fn is_kind_and_name(entry: &str) -> bool {
    let is_kind = |kind: &str| {
        kind.starts_with(|first: char| first.is_ascii_uppercase())
            && kind.chars().all(|each| each.is_ascii_alphanumeric())
    };
    // A role's name may be any path segment, such as `system:controller`.
    let is_name = |name: &str| {
        (1..=253).contains(&name.len())
            && !name.contains(|each: char| "/%*,".contains(each) || each.is_whitespace() || each.is_control())
    };
    entry.split_once('/').map_or(is_name(entry), |(kind, name)| is_kind(kind) && is_name(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_mistake_names_its_field() {
        let valid = "name: w, crd: ws.example.com";
        for (profiles, expected) in [
            (String::new(), "at least one"),
            (format!("{{{valid}, imagez: [w]}}"), "profiles[0].imagez: unknown field"),
            (format!("{{{valid}, images: w}}"), "profiles[0].images: invalid type"),
            (format!("{{{valid}}}"), "images: give images or podLabels"),
            (format!("{{{valid}, images: ['example.com/w:1']}}"), "images: \"example.com/w:1\""),
            (format!("{{{valid}, podLabels: [{{}}]}}"), "podLabels: an empty set"),
            (format!("{{{valid}, podLabels: [{{a: 'x\"'}}]}}"), "is not a label value"),
            (format!("{{{valid}, images: [w], ownerLabel: 'a b'}}"), "ownerLabel"),
            (format!("{{{valid}, images: [w], scope: cluster}}"), "scope: unknown variant"),
            (format!("{{{valid}, images: [w], lease: A}}"), "lease"),
            (format!("{{{valid}, images: [w], lease: [a, a]}}"), "listed twice"),
            (format!("{{{valid}, images: [w], lease: {{a: b}}}}"), "lease: expected a Lease's name"),
            (format!("{{{valid}, apiGroups: [example.com/v1]}}"), "apiGroups"),
            (format!("{{{valid}, images: [w], taints: ['']}}"), "taints"),
            (format!("{{{valid}, images: [w], webhooks: ['a b']}}"), "webhooks"),
            (format!("{{{valid}, images: [w], objects: [service/w]}}"), "objects: \"service/w\""),
            (format!("{{{valid}, images: [w]}}, {{{valid}, images: [w]}}"), "profiles[1]: name"),
            ("{name: w, crd: widgets, images: [w]}".to_owned(), "crd: \"widgets\""),
            ("{name: w, images: [w]}".to_owned(), "missing field `crd`"),
            ("\n\n{".to_owned(), "line 3"),
        ] {
            let error = parse(format!("profiles: [{profiles}]").as_bytes()).unwrap_err();
            assert!(format!("{error:#}").contains(expected), "{profiles}: {error:#}");
        }
    }

    #[test]
    fn a_pasted_no_break_space_is_named() {
        let error = parse("owner:\n  name:\u{a0}acme\n  writers: [user:a]\n".as_bytes()).unwrap_err();
        assert!(error.to_string().contains("line 2 has U+00A0"), "{error}");
    }

    #[test]
    fn document_markers_change_nothing_and_a_second_document_is_named() {
        let owner = "owner: {name: acme, writers: ['user:a']}\n";
        for saved in [
            format!("---\n{owner}---\n"),
            format!("# head\n---\n---\n{owner}...\n"),
            format!("{owner}---\n# tail"),
        ] {
            assert_eq!(
                parse(saved.as_bytes()).unwrap()[0].record(None).to_string(),
                "owner=acme writers=user:a protect=true"
            );
        }
        let error = parse(format!("{owner}---\n{owner}").as_bytes()).unwrap_err();
        assert!(error.to_string().contains("2 YAML documents"), "{error}");
    }

    #[test]
    fn a_file_saved_by_powershell_loads() {
        let text = format!("\u{feff}{}", BUILT_IN.replace('\n', "\r\n"));
        let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(parse(&utf16).unwrap()[0].images, ["node-readiness-controller"]);
    }

    #[test]
    fn each_mistake_in_an_owner_names_its_field() {
        for (owner, expected) in [
            ("{name: a}", "owner: missing field `writers`"),
            ("{name: a, writers: []}", "owner: writers: list at least one"),
            ("{name: a, writers: [bob]}", "owner: writers: \"bob\" is neither"),
            ("{name: a, writers: ['user:a'], runsAs: [bob]}", "owner: runsAs: \"bob\""),
            ("{name: a, writers: ['user:CN=a,O=b']}", "has a comma"),
            ("{name: a, writers: [user:CN=a,O=b]}", "cannot hold a comma"),
            ("{name: a, writers: 'user:a'}", "owner.writers: invalid type"),
            ("{name: 'a b', writers: ['user:a']}", "owner: name: \"a b\""),
            ("{name: Node-Readiness-Controller, writers: ['user:a']}", "placeholder"),
            ("{name: a, writers: ['user:a'], namespace: A}", "owner: namespace"),
            ("{name: a, writer: ['user:a']}", "owner.writer: unknown field"),
            ("{name: a, writers: ['user:a'], fence: on}", "owner.fence: invalid type"),
            (
                "{name: a, writers: ['user:a'], fence: Strict}",
                "owner.fence: unknown variant `Strict`, expected `auto` or `strict`",
            ),
            ("acme", "a mapping with name and writers"),
        ] {
            let error = parse(format!("owner: {owner}").as_bytes()).unwrap_err();
            assert!(format!("{error:#}").contains(expected), "{owner}: {error:#}");
        }
    }

    #[test]
    fn a_profiles_own_owner_replaces_the_common_one() {
        let owner = |name| format!("owner: {{name: {name}, writers: ['user:{name}']}}");
        let profiles = format!(
            "[{{name: a, crd: as.x.io, images: [a]}}, {{name: b, crd: bs.x.io, images: [b], {}}}]",
            owner("own")
        );
        let read = parse(format!("{}\nprofiles: {profiles}", owner("common")).as_bytes()).unwrap();
        let records: Vec<_> = read.iter().map(|profile| profile.record(None).to_string()).collect();
        assert_eq!(
            records,
            ["owner=common writers=user:common protect=true", "owner=own writers=user:own protect=true"]
        );
    }

    #[test]
    fn there_is_a_cap_on_profiles() {
        let profiles = |count| {
            let each =
                (0..count).map(|at| format!("- {{name: p{at}, crd: p{at}.example.com, images: [p]}}\n"));
            parse(format!("profiles:\n{}", each.collect::<Vec<_>>().concat()).as_bytes())
        };
        assert_eq!(profiles(MOST_PROFILES).unwrap().len(), 64);
        assert!(profiles(MOST_PROFILES + 1).unwrap_err().to_string().contains("the most is 64"));
    }

    #[test]
    fn a_file_in_the_first_format_reads_whole() {
        let profile = parse(include_bytes!("../../tests/fixtures/v1/profiles.yaml")).unwrap().remove(0);
        assert_eq!(
            (profile.pod_labels.len(), profile.ignore_images.len(), profile.placeholder_owners.len()),
            (3, 1, 1)
        );
        assert_eq!(profile.leases(), ["ba65f13e.readiness.node.x-k8s.io"]);
        assert_eq!((profile.images, profile.owner), (vec!["node-readiness-controller".to_owned()], None));
    }

    #[test]
    fn an_empty_lease_is_valid_and_warns() {
        for (lease, count, warns) in [
            ("", 0, false),
            ("lease: ", 0, true),
            ("lease: []", 0, true),
            ("lease: a", 1, false),
            ("lease: [a, b]", 2, false),
        ] {
            let profile =
                parse(format!("profiles: [{{name: w, crd: ws.x.io, images: [w], {lease}}}]").as_bytes())
                    .unwrap()
                    .remove(0);
            assert_eq!((profile.leases().len(), !profile.warnings().is_empty()), (count, warns), "{lease}");
        }
    }

    #[test]
    fn a_generic_image_name_warns_unless_it_has_a_path() {
        let warnings = |image| {
            let text = format!("profiles: [{{name: w, crd: ws.x.io, images: [{image}]}}]");
            parse(text.as_bytes()).unwrap()[0].warnings().concat()
        };
        assert!(warnings("controller").contains("PROJECT/controller"));
        assert_eq!(warnings("karpenter/controller"), "");
    }
}
