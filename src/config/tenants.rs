//! The `tenants` list of the configuration: another owner or mode for some of a fleet.

use std::{str::FromStr, sync::Arc};

use anyhow::{Context, Result, anyhow, bail, ensure};
use kube::core::{Selector, SelectorExt};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{Mode, Profile};
use crate::k8s::object::{Labels, null_as_default, selector, syntax};

pub struct TenantEntry {
    /// Each is `NAMESPACE/NAME`. An empty list leaves the choice to the selector.
    pub names: Vec<String>,
    selector: Selector,
    pub mode: Option<RequestedMode>,
    /// The profiles with the entry's own owner. `None` if it gives no owner.
    pub profiles: Option<Vec<Arc<Profile>>>,
}

/// The mode that an entry, or a Secret's annotation, asks for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RequestedMode {
    On(Mode),
    Off,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a mapping with names or selector, and owner or mode")]
pub(super) struct TenantBlock {
    #[serde(default, deserialize_with = "null_as_default")]
    names: Vec<String>,
    selector: Option<String>,
    mode: Option<Value>,
    owner: Option<Map<String, Value>>,
}

impl FromStr for RequestedMode {
    type Err = anyhow::Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "off" => Ok(Self::Off),
            _ => {
                name.parse().map(Self::On).map_err(|_| anyhow!("\"{name}\" is not deny, warn, audit or off"))
            }
        }
    }
}

impl TenantEntry {
    pub fn matches(&self, name: &str, labels: &Labels) -> bool {
        (self.names.is_empty() || self.names.iter().any(|each| each == name)) && self.selector.matches(labels)
    }
}

impl TenantBlock {
    /// Checks the entry. `with_owner` makes the profiles for the owner that it gives.
    pub(super) fn into_entry(
        self,
        with_owner: impl FnOnce(&Map<String, Value>) -> Result<Vec<Profile>>,
    ) -> Result<TenantEntry> {
        let Self { names, selector, mode, owner } = self;
        ensure!(
            !names.is_empty() || selector.is_some(),
            "names: give names or selector to say which tenants"
        );
        ensure!(mode.is_some() || owner.is_some(), "owner: give owner or mode, or the entry changes nothing");
        for name in &names {
            let is_valid = name.split_once('/').is_some_and(|(namespace, secret)| {
                syntax::is_dns_label(namespace) && syntax::is_dns_subdomain(secret)
            });
            ensure!(is_valid, "names: {name:?} is not a Secret's NAMESPACE/NAME");
        }
        let mode = match mode {
            None => None,
            // YAML 1.1, which Helm reads, takes a bare `off` for false.
            Some(Value::Bool(false)) => Some(RequestedMode::Off),
            Some(Value::String(name)) => Some(name.parse().context("mode")?),
            Some(other) => bail!("mode: {other} is not deny, warn, audit or off"),
        };
        let selector = selector.as_deref().map(selector::parse).transpose().context("selector")?;
        let profiles = owner.as_ref().map(with_owner).transpose()?;
        Ok(TenantEntry {
            names,
            selector: selector.unwrap_or_default(),
            mode,
            profiles: profiles.map(|all| all.into_iter().map(Arc::new).collect()),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Config;

    const OWNER: &str = "owner: {name: acme, writers: [user:a], runsAs: [user:b], contact: help}\n";

    #[test]
    fn an_entrys_keys_replace_those_of_each_profiles_owner() {
        let profiles = "profiles: [{name: a, crd: a.b.c, images: [a]}, {name: b, crd: b.b.c, images: [b], owner: {name: x, writers: [user:x]}}]";
        let entries = "tenants: [{names: [a/b], selector: ring, owner: {name: team, runsAs: [], contact: null}}, {selector: ring, mode: off}]";
        let Config { tenants, profiles } =
            Config::parse(format!("{OWNER}{profiles}\n{entries}").as_bytes()).unwrap();
        let summary = |profile: &Arc<Profile>| {
            let record = profile.declared().unwrap();
            format!(
                "{} {} {} {:?}",
                record.owner.as_ref().unwrap(),
                record.writers.first().unwrap(),
                record.runs_as.len(),
                record.contact
            )
        };
        let owners: Vec<_> = tenants[0].profiles.iter().flatten().map(summary).collect();
        assert_eq!(owners, ["team user:a 0 None", "team user:x 0 None"]);
        assert_eq!(summary(&profiles[0].clone().into()), "acme user:a 1 Some(\"help\")");
        assert_eq!(tenants[1].mode, Some(RequestedMode::Off));

        let ring = [("ring".to_owned(), String::new())].into();
        let matches = [("a/b", &ring), ("a/c", &ring), ("a/b", &Labels::new())]
            .map(|(name, labels)| tenants[0].matches(name, labels));
        assert_eq!(matches, [true, false, false]);
    }

    #[test]
    fn a_malformed_entry_is_refused_with_its_field() {
        for (entry, cause) in [
            ("{mode: warn}", "tenants[0]: names: give"),
            ("{names: [a/b]}", "tenants[0]: owner: give"),
            ("{names: [blue], mode: warn}", "tenants[0]: names: \"blue\""),
            ("{names: a/b, mode: warn}", "tenants[0].names"),
            ("{name: a/b, mode: warn}", "tenants[0].name: unknown field"),
            ("{selector: 'a: b', mode: warn}", "tenants[0]: selector: \"a: b\""),
            ("{selector: a, mode: enforce}", "tenants[0]: mode: \"enforce\""),
            ("{selector: a, owner: {writers: []}}", "tenants[0]: owner: writers"),
            (
                "{selector: a, owner: {name: node-readiness-controller}}",
                "tenants[0]: owner: name: \"node-readiness-controller\" is a placeholder",
            ),
            ("{selector: a, owner: {runAs: []}}", "tenants[0]: owner.runAs: unknown field"),
        ] {
            let error = Config::parse(format!("{OWNER}tenants: [{entry}]").as_bytes()).err().unwrap();
            assert!(format!("{error:#}").starts_with(cause), "{entry}: {error:#}");
        }
    }
}
