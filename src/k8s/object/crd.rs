//! The versions of a CRD.

use serde::Deserialize;

use super::{Object, null_as_default};

pub type Crd = Object<CrdSpec>;

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct CrdSpec {
    #[serde(deserialize_with = "null_as_default")]
    versions: Vec<Version>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
struct Version {
    name: String,
    served: bool,
    storage: bool,
}

impl Crd {
    /// The version in which to read its objects. The stored one is preferred, as it needs no conversion webhook.
    pub fn version_to_read(&self) -> Option<&str> {
        let served = self.spec.as_ref()?.versions.iter().filter(|each| each.served);
        served.max_by_key(|each| each.storage).map(|each| each.name.as_str())
    }
}
