//! An object whose fields are still JSON text. Comparing two of those needs no parsing.
//!
//! Skipping JSON is most of what a review costs, so the bulk of `metadata` is passed over only once.

use std::{
    borrow::{Borrow, Cow},
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use serde::{
    Deserialize, Deserializer,
    de::{DeserializeOwned, Error, MapAccess, Visitor, value::MapDeserializer},
};
use serde_json::value::RawValue;

use crate::object::{Labels, Meta};

#[derive(Default, Deserialize)]
#[serde(transparent)]
pub struct Fields<'a>(#[serde(borrow)] BTreeMap<Key<'a>, &'a RawValue>);

#[derive(PartialEq, Eq, PartialOrd, Ord, Deserialize)]
struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

#[derive(Default)]
pub struct RawObject<'a> {
    pub metadata: Meta,
    pub raw_metadata: RawMeta<'a>,
    /// These leave `metadata` out.
    pub fields: Fields<'a>,
}

#[derive(Default)]
pub struct RawMeta<'a> {
    pub labels: Fields<'a>,
    pub annotations: Fields<'a>,
    pub others: Fields<'a>,
}

impl Borrow<str> for Key<'_> {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl<'a> Fields<'a> {
    pub fn has(&self, key: &str) -> bool {
        self.0.contains_key(key)
    }

    pub fn text(&self, key: &str) -> Option<&'a str> {
        self.0.get(key).map(|value| value.get()).filter(|text| *text != "null")
    }

    /// The result is empty if the field is absent or no object.
    pub fn nested(&self, key: &str) -> Self {
        self.text(key).and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
    }

    pub fn parse<T: DeserializeOwned>(&self, key: &str) -> serde_json::Result<Option<T>> {
        self.text(key).map(serde_json::from_str).transpose()
    }

    /// Gives the keys whose values differ.
    pub fn changed<'f>(&'f self, new: &'f Self) -> impl Iterator<Item = &'f str> {
        let keys: BTreeSet<&str> = self.0.keys().chain(new.0.keys()).map(Borrow::borrow).collect();
        keys.into_iter().filter(|key| self.text(key) != new.text(key))
    }

    fn strings(&self, is_wanted: fn(&str) -> bool) -> serde_json::Result<Labels> {
        let wanted = self.0.keys().map(Borrow::borrow).filter(|key| is_wanted(key));
        wanted.map(|key| Ok((key.to_owned(), self.parse(key)?.unwrap_or_default()))).collect()
    }
}

impl RawMeta<'_> {
    fn parse(&self) -> serde_json::Result<Meta> {
        let others = self.others.0.iter().map(|(key, value)| (&*key.0, *value));
        let others =
            Meta::deserialize(MapDeserializer::new(others.filter(|(key, _)| *key != "managedFields")))?;
        let (labels, annotations) =
            (self.labels.strings(|_| true)?, self.annotations.strings(Meta::keeps_annotation)?);
        Ok(Meta { labels, annotations, ..others })
    }
}

impl<'de> Visitor<'de> for RawObject<'de> {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a Kubernetes object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(key) = map.next_key::<Key<'_>>()? {
            if key.0 == "metadata" {
                self.raw_metadata = map.next_value::<Option<_>>()?.unwrap_or_default();
                self.metadata = self.raw_metadata.parse().map_err(A::Error::custom)?;
            } else {
                self.fields.0.insert(key, map.next_value()?);
            }
        }
        Ok(self)
    }
}

impl<'de> Visitor<'de> for RawMeta<'de> {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object's metadata")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(key) = map.next_key::<Key<'_>>()? {
            match &*key.0 {
                "labels" => self.labels = map.next_value::<Option<_>>()?.unwrap_or_default(),
                "annotations" => self.annotations = map.next_value::<Option<_>>()?.unwrap_or_default(),
                _ => drop(self.others.0.insert(key, map.next_value()?)),
            }
        }
        Ok(self)
    }
}

impl<'de> Deserialize<'de> for RawObject<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Deserialize<'de> for RawMeta<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}
