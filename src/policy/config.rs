//! The configuration file: a list of profiles, checked field by field.

use anyhow::{Context, Result, anyhow, ensure};
use serde::Deserialize;

use super::{Profile, image};
use crate::object::syntax::{self, DNS_LABEL_RULE, LABEL_VALUE_RULE};

pub const BUILT_IN: &str = include_str!("builtin.yaml");

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Config {
    profiles: Vec<Profile>,
}

pub fn parse(bytes: &[u8]) -> Result<Vec<Profile>> {
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    ensure!(!malformed, "not UTF-8 or UTF-16 text");
    // Two steps, so that a syntax error names its line and a wrong value names its field.
    let options = serde_saphyr::options! { with_snippet: false };
    let tree: serde_json::Value =
        serde_saphyr::from_str_with_options(&text, options).map_err(|error| anyhow!("{error}"))?;
    ensure!(tree.is_object(), "expected a mapping with the key `profiles`");
    let Config { profiles } = serde_path_to_error::deserialize(tree)?;

    ensure!(!profiles.is_empty(), "profiles: list at least one");
    for (position, profile) in profiles.iter().enumerate() {
        validate(profile, &profiles[..position]).with_context(|| format!("profiles[{position}]"))?;
    }
    Ok(profiles)
}

fn validate(profile: &Profile, earlier: &[Profile]) -> Result<()> {
    let Profile { name, crd, owner_label, images, ignore_images, pod_labels, lease, .. } = profile;
    ensure!(syntax::is_dns_label(name), "name: {name:?} is not valid; {DNS_LABEL_RULE}");
    ensure!(
        syntax::is_dns_subdomain(crd) && crd.matches('.').count() >= 2,
        "crd: {crd:?} is not a CRD's name, such as widgets.example.com"
    );
    ensure!(syntax::is_label_key(owner_label), "ownerLabel: {owner_label:?} is not a label key");
    ensure!(
        !images.is_empty() || !pod_labels.is_empty(),
        "images: give images or podLabels, or no controller can be recognised"
    );
    for (field, names) in [("images", images), ("ignoreImages", ignore_images)] {
        for name in names {
            ensure!(
                image::is_valid_name(name),
                "{field}: {name:?} is not an image name; give the last path segment, without registry or tag"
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
    if let Some(lease) = lease {
        ensure!(syntax::is_dns_subdomain(lease), "lease: {lease:?} is not a Lease's name");
    }
    for other in earlier {
        ensure!(other.name != *name, "name: {name:?} is used twice");
        ensure!(other.crd != *crd, "crd: profile {:?} already guards {crd}", other.name);
        ensure!(
            lease.is_none() || other.lease != *lease,
            "lease: profile {:?} already fences it",
            other.name
        );
    }
    Ok(())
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
            (format!("{{{valid}, images: [w], lease: A}}"), "lease"),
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
    fn a_file_saved_by_powershell_loads() {
        let text = format!("\u{feff}{}", BUILT_IN.replace('\n', "\r\n"));
        let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(parse(&utf16).unwrap()[0].images, ["node-readiness-controller"]);
    }
}
