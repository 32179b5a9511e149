//! An object whose fields are still JSON text. Comparing two of those needs no parsing.
//!
//! Skipping JSON is most of what a review costs. So the bulk is passed over only once, and by jiter, which
//! does that twice as fast as serde. It refuses what is nested more than 200 levels deep.

use std::{borrow::Cow, collections::BTreeMap};

use jiter::{Jiter, JiterError, Peek};
use serde::de::{DeserializeOwned, Error};
use serde_json::Result;

use crate::k8s::object::{Labels, Meta};

/// Most objects in a review have no more fields than this.
const USUAL_FIELDS: usize = 16;

pub struct Reader<'a> {
    text: &'a str,
    /// It reads `text` from `offset` on.
    json: Jiter<'a>,
    offset: usize,
    /// An update's two objects often share their longest value, and comparing is much cheaper than skipping.
    longest_skipped: Option<&'a str>,
}

/// The fields of one JSON object, each as its text.
#[derive(Default, Clone)]
pub struct Fields<'a> {
    /// In the order of the JSON. Only a few fixed names are ever looked up, so a map would cost more than it saves.
    texts: Vec<(Cow<'a, str>, &'a str)>,
    /// The fields of `spec`, if they were noted while it was skipped. That saves skipping it again.
    spec: Option<Box<Self>>,
}

#[derive(Default)]
pub struct RawObject<'a> {
    pub metadata: Meta,
    pub raw_metadata: RawMeta<'a>,
    /// The object's other fields, without `metadata`.
    pub fields: Fields<'a>,
}

#[derive(Default)]
pub struct RawMeta<'a> {
    pub labels: Fields<'a>,
    pub annotations: Fields<'a>,
    pub others: Fields<'a>,
}

/// The value of a JSON string that jiter has passed as valid. Nearly all have no escape, and need no parser.
fn unquoted(text: &str) -> Result<Cow<'_, str>> {
    let inside = text.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    match inside.filter(|inside| !inside.as_bytes().contains(&b'\\')) {
        Some(plain) => Ok(plain.into()),
        None => serde_json::from_str(text).map(Cow::Owned),
    }
}

impl<'a> Fields<'a> {
    pub fn text(&self, key: &str) -> Option<&'a str> {
        self.texts.iter().rfind(|(name, _)| name == key).map(|(_, text)| *text).filter(|text| *text != "null")
    }

    pub fn string(&self, key: &str) -> Result<Option<Cow<'a, str>>> {
        self.text(key).map(unquoted).transpose()
    }

    /// The fields of the object under `key`. Empty if there is no such field, or it is not an object.
    pub fn nested(&self, key: &str) -> Self {
        match &self.spec {
            Some(spec) if key == "spec" => (**spec).clone(),
            _ => self.text(key).and_then(|text| Reader::whole(text, Reader::plain).ok()).unwrap_or_default(),
        }
    }

    pub fn parse<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        self.text(key).map(serde_json::from_str).transpose()
    }

    /// Gives the keys whose values differ, each with whether only `new` has it. A null is the same as no value.
    pub fn changed<'f>(&'f self, new: &'f Self) -> impl Iterator<Item = (&'f str, bool)> {
        let mut pairs = BTreeMap::<&str, [Option<&str>; 2]>::new();
        for (side, fields) in [self, new].into_iter().enumerate() {
            for (name, text) in &fields.texts {
                pairs.entry(name).or_default()[side] = Some(text);
            }
        }
        let differing =
            pairs.into_iter().filter(|(_, [old, new])| old.unwrap_or("null") != new.unwrap_or("null"));
        differing.map(|(key, [old, _])| (key, old.is_none()))
    }

    fn strings(&self, is_wanted: fn(&str) -> bool) -> Result<Labels> {
        let mut strings = Labels::new();
        for (name, text) in self.texts.iter().filter(|(name, _)| is_wanted(name)) {
            let value = if *text == "null" { String::new() } else { unquoted(text)?.into_owned() };
            strings.insert(name.clone().into_owned(), value);
        }
        Ok(strings)
    }
}

impl RawMeta<'_> {
    /// Gives what `Meta`'s own `Deserialize` would, without a second pass over the text.
    fn parse(&self) -> Result<Meta> {
        let string = |key| self.others.string(key).map(|value| value.map(Cow::into_owned));
        Ok(Meta {
            name: string("name")?.unwrap_or_default(),
            namespace: string("namespace")?.unwrap_or_default(),
            uid: string("uid")?.unwrap_or_default(),
            resource_version: string("resourceVersion")?.unwrap_or_default(),
            labels: self.labels.strings(|_| true)?,
            annotations: self.annotations.strings(Meta::keeps_annotation)?,
            creation_timestamp: string("creationTimestamp")?,
            deletion_timestamp: self.others.parse("deletionTimestamp")?,
            owner_references: self.others.parse("ownerReferences")?.unwrap_or_default(),
        })
    }
}

impl<'a> Reader<'a> {
    /// Runs `read` on the text, and fails if anything is left over.
    pub fn whole<T>(text: &'a str, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let mut reader = Self { text, json: Jiter::new(text.as_bytes()), offset: 0, longest_skipped: None };
        let value = read(&mut reader)?;
        reader.json.finish().map_err(malformed)?;
        Ok(value)
    }

    /// Reads a JSON object, or null as an empty one. `takes` may read a field's value itself, and then returns
    /// true.
    pub fn fields(&mut self, mut takes: impl FnMut(&mut Self, &str) -> Result<bool>) -> Result<Fields<'a>> {
        let mut fields = Fields::default();
        if self.skip_null()? {
            return Ok(fields);
        }
        fields.texts.reserve(USUAL_FIELDS);
        let mut start = self.position();
        let mut has_more = self.json.next_object_bytes().map_err(malformed)?.is_some();
        while has_more {
            let key = self.key_since(start)?;
            if !takes(self, &key)? {
                fields.texts.push((key, self.skip()?));
            }
            start = self.position();
            has_more = self.json.next_key_bytes().map_err(malformed)?.is_some();
        }
        Ok(fields)
    }

    pub fn object(&mut self) -> Result<Option<RawObject<'a>>> {
        if self.skip_null()? {
            return Ok(None);
        }
        let mut raw_metadata = RawMeta::default();
        let mut spec = None;
        let mut fields = self.fields(|reader, key| {
            match key {
                "metadata" => raw_metadata = reader.metadata()?,
                "spec" if reader.json.peek().map_err(malformed)? == Peek::Object => {
                    let start = reader.position();
                    spec = Some((reader.plain()?, reader.since(start)));
                }
                _ => return Ok(false),
            }
            Ok(true)
        })?;
        if let Some((its_fields, text)) = spec {
            fields.texts.push(("spec".into(), text));
            fields.spec = Some(Box::new(its_fields));
        }
        Ok(Some(RawObject { metadata: raw_metadata.parse()?, raw_metadata, fields }))
    }

    fn metadata(&mut self) -> Result<RawMeta<'a>> {
        let (mut labels, mut annotations) = Default::default();
        let others = self.fields(|reader, key| {
            match key {
                "labels" => labels = reader.plain()?,
                "annotations" => annotations = reader.plain()?,
                _ => return Ok(false),
            }
            Ok(true)
        })?;
        Ok(RawMeta { labels, annotations, others })
    }

    fn plain(&mut self) -> Result<Fields<'a>> {
        self.fields(|_, _| Ok(false))
    }

    fn skip(&mut self) -> Result<&'a str> {
        let kind = self.json.peek().map_err(malformed)?;
        let start = self.position();
        if let Some(known) = self.longest_skipped
            && let Some(rest) = self.text.get(start..).and_then(|text| text.strip_prefix(known))
        {
            self.offset = start + known.len();
            self.json = Jiter::new(rest.as_bytes());
            return Ok(known);
        }
        self.json.known_skip(kind).map_err(malformed)?;
        let value = self.since(start);
        // Unlike a number, an object or array is never the beginning of another value.
        if matches!(kind, Peek::Object | Peek::Array)
            && self.longest_skipped.is_none_or(|known| known.len() < value.len())
        {
            self.longest_skipped = Some(value);
        }
        Ok(value)
    }

    fn skip_null(&mut self) -> Result<bool> {
        let is_null = self.json.peek().map_err(malformed)? == Peek::Null;
        if is_null {
            self.json.known_null().map_err(malformed)?;
        }
        Ok(is_null)
    }

    /// The key that has just been read. The text since `start` also has the punctuation around it.
    fn key_since(&self, start: usize) -> Result<Cow<'a, str>> {
        let text = self.since(start);
        let opening = text.bytes().position(|byte| byte == b'"').unwrap_or_default();
        let closing = text.bytes().rposition(|byte| byte == b'"').unwrap_or_default();
        unquoted(text.get(opening..=closing).unwrap_or_default())
    }

    fn position(&self) -> usize {
        self.offset + self.json.current_index()
    }

    fn since(&self, start: usize) -> &'a str {
        self.text.get(start..self.position()).unwrap_or_default()
    }
}

/// Converts jiter's error without its position, which counts from `offset` and would mislead.
fn malformed(JiterError { error_type, .. }: JiterError) -> serde_json::Error {
    Error::custom(error_type)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spaces_escapes_and_nulls_read_as_in_plain_json() {
        let text = r#" { "metadata" : { "name":"\u0061", "annotations" : null, "labels": { "a\/\"b" : "é" } } ,
            "spec" : { "" : [ 1 , {"}": "\\"} ] } , "status" : null } "#;
        let object = Reader::whole(text, Reader::object).unwrap().unwrap();
        assert_eq!((object.metadata.name.as_str(), object.metadata.label("a/\"b")), ("a", Some("é")));
        assert_eq!(object.fields.nested("spec").text(""), Some(r#"[ 1 , {"}": "\\"} ]"#));
        assert_eq!(object.fields.text("status"), None);
    }

    #[test]
    fn a_value_that_repeats_or_begins_like_an_earlier_one_is_read_whole() {
        let values = ["12", "123", r#"{"a":1}"#, r#"{"a":1}"#, r#"{"a":12}"#, r#"{"a":12}"#, r#"{"a":1}"#];
        let fields: Vec<_> =
            values.iter().enumerate().map(|(key, value)| format!(r#""{key}": {value}"#)).collect();
        let text = format!("{{{}}}", fields.join(","));
        let read = Reader::whole(&text, Reader::plain).unwrap();
        assert_eq!(read.texts.into_iter().map(|(_, text)| text).collect::<Vec<_>>(), values);
        assert!(Reader::whole(r#"{"a":{},"b":{}}}"#, Reader::plain).is_err());
    }

    #[test]
    fn nesting_past_the_limit_is_an_error() {
        let read = |depth| {
            let text = format!(r#"{{"spec":{}{}}}"#, "[".repeat(depth), "]".repeat(depth));
            Reader::whole(&text, Reader::object).map(drop)
        };
        read(200).unwrap();
        assert!(read(100_000).unwrap_err().to_string().contains("recursion limit"));
    }

    #[test]
    fn metadata_reads_the_same_in_a_review_as_from_the_api_server() {
        let whole = serde_json::json!({
            "name": "nrc", "namespace": "a", "uid": "1", "resourceVersion": "2", "generation": 3,
            "labels": {"app": "nrc", "empty": null},
            "annotations": {"meta.helm.sh/release-name": "nrc", "example.com/unread": "x"},
            "creationTimestamp": "2026-01-01T00:00:00Z", "deletionTimestamp": "2026-01-02T00:00:00Z",
            "ownerReferences": [{"kind": "Deployment"}],
        });
        let nulls = whole.as_object().unwrap().keys().map(|key| (key, ())).collect();
        for metadata in [whole, nulls, serde_json::json!({})] {
            let text = format!(r#"{{"metadata":{metadata}}}"#);
            let in_a_review = Reader::whole(&text, Reader::object).unwrap().unwrap().metadata;
            let from_the_api_server: Meta = serde_json::from_value(metadata).unwrap();
            assert_eq!(format!("{in_a_review:?}"), format!("{from_the_api_server:?}"));
        }
    }
}
