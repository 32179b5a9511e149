//! A Secret. It has no `Debug`, so that it cannot end up in the log.

use std::collections::BTreeMap;

use k8s_openapi::ByteString;
use serde::Deserialize;

use super::{Meta, null_as_default};

#[derive(Deserialize)]
pub struct Secret {
    pub metadata: Meta,
    #[serde(default, deserialize_with = "null_as_default")]
    pub data: BTreeMap<String, ByteString>,
}
