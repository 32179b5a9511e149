//! The `owner` block of the configuration.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::{Identity, Owner, Record};
use crate::k8s::object::{
    null_as_default,
    syntax::{self, DNS_LABEL_RULE, LABEL_VALUE_RULE},
};

/// The limit for one part of the record. A CRD's annotations may take 256 KiB in all.
const LONGEST_ANNOTATION: usize = 16 * 1024;

/// A declared owner. Its record is copied to the CRD, and its other settings are not.
#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(try_from = "OwnerBlock")]
pub struct Declaration {
    pub record: Arc<Record>,
    pub fence: FenceSetting,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum FenceSetting {
    /// The fence may fail open until `runsAs` is confirmed.
    #[default]
    Auto,
    Strict,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, expecting = "a mapping with name and writers")]
struct OwnerBlock {
    name: String,
    writers: Vec<String>,
    contact: Option<String>,
    namespace: Option<String>,
    instance: Option<String>,
    #[serde(default, deserialize_with = "null_as_default")]
    runs_as: Vec<String>,
    #[serde(default, deserialize_with = "null_as_default")]
    fence: FenceSetting,
    protect: Option<bool>,
}

impl From<Record> for Declaration {
    fn from(record: Record) -> Self {
        Self { record: Arc::new(record), ..Self::default() }
    }
}

impl TryFrom<OwnerBlock> for Declaration {
    type Error = String;

    fn try_from(keys: OwnerBlock) -> Result<Self, String> {
        let fence = keys.fence;
        Ok(Self { fence, ..keys.into_record().map_err(|error| format!("{error:#}"))?.into() })
    }
}

impl OwnerBlock {
    fn into_record(self) -> Result<Record> {
        let Self { name, writers, contact, namespace, instance, runs_as, protect, .. } = self;
        // Trimmed as `Record::read` trims them. Otherwise the record on the CRD would never equal the declared one.
        let [contact, namespace, instance] = [contact, namespace, instance]
            .map(|text| Some(text?.trim().to_owned()).filter(|text| !text.is_empty()));
        ensure!(syntax::is_label_value(&name), "name: {name:?} is not valid; {LABEL_VALUE_RULE}");
        ensure!(!writers.is_empty(), "writers: list at least one, as user:NAME or group:NAME");
        if let Some(name) = &namespace {
            ensure!(syntax::is_dns_label(name), "namespace: {name:?} is not valid; {DNS_LABEL_RULE}");
        }
        if let Some(name) = &instance {
            ensure!(syntax::is_label_value(name), "instance: {name:?} is not valid; {LABEL_VALUE_RULE}");
        }
        let parse = |entries: Vec<String>| {
            entries
                .iter()
                .map(|entry| entry.parse::<Identity>().map_err(anyhow::Error::msg))
                .collect::<Result<_>>()
        };
        let writers = parse(writers).context("writers")?;
        let record = Record {
            owner: Some(Owner::new(&name)),
            namespace,
            instance,
            writers,
            runs_as: parse(runs_as).context("runsAs")?,
            contact,
            protects: protect.unwrap_or(true),
            ..Record::default()
        };
        for (part, value) in record.parts() {
            ensure!(value.unwrap_or_default().len() <= LONGEST_ANNOTATION, "{part}: longer than 16 KiB");
        }
        Ok(record)
    }
}
