//! A YAML tree that keeps each scalar as it was written.
//!
//! kubectl reads YAML 1.1, where `on` is true and `0644` is 420. By never turning an unquoted scalar
//! into a value and back, `stamp` cannot change what it means.

use indexmap::IndexMap;
use serde_json::{Number, Value};

#[derive(Debug, Clone, PartialEq)]
pub enum Node {
    Scalar(Scalar),
    Sequence(Vec<Node>),
    Mapping(Mapping),
}

#[derive(Debug, Clone, PartialEq)]
pub enum Scalar {
    /// Quoted, or a block: text whatever it looks like.
    Text(String),
    /// Unquoted, so its spelling gives its type.
    Plain(String),
    Tagged {
        tag: String,
        text: String,
    },
}

/// By the key as JSON would have it, in the order written.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Mapping(pub IndexMap<String, (Scalar, Node)>);

impl Mapping {
    pub fn insert(&mut self, key: Scalar, value: Node) {
        let name = match key.to_json() {
            Value::String(name) => name,
            other => other.to_string(),
        };
        self.0.insert(name, (key, value));
    }

    pub fn text(&self, key: &str) -> Option<&str> {
        match self.0.get(key)? {
            (_, node @ Node::Scalar(scalar)) if !node.is_null() => Some(scalar.text()),
            _ => None,
        }
    }

    /// The mapping under `key`, made if it is absent or null. `None` if something else is there.
    pub fn mapping_mut(&mut self, key: &str) -> Option<&mut Self> {
        let empty = || Node::Mapping(Self::default());
        let (_, node) = self.0.entry(key.to_owned()).or_insert_with(|| (Scalar::string(key), empty()));
        if node.is_null() {
            *node = empty();
        }
        match node {
            Node::Mapping(mapping) => Some(mapping),
            _ => None,
        }
    }

    pub fn to_json(&self) -> Value {
        self.0.iter().map(|(name, (_, value))| (name.clone(), value.to_json())).collect()
    }
}

impl Scalar {
    /// A string, unquoted only where no reader of YAML could take it for anything else.
    pub fn string(text: &str) -> Self {
        let is_word = text.starts_with(|first: char| first.is_ascii_alphabetic())
            && text.chars().all(|character| character.is_ascii_alphanumeric() || "-_./".contains(character));
        if is_word && resolve(text).is_string() {
            Self::Plain(text.to_owned())
        } else {
            Self::Text(text.to_owned())
        }
    }

    pub fn text(&self) -> &str {
        let (Self::Text(text) | Self::Plain(text) | Self::Tagged { text, .. }) = self;
        text
    }

    fn to_json(&self) -> Value {
        match self {
            Self::Plain(text) => resolve(text),
            Self::Tagged { tag, text }
                if [":null", ":bool", ":int", ":float"].iter().any(|end| tag.ends_with(end)) =>
            {
                resolve(text)
            }
            _ => Value::String(self.text().to_owned()),
        }
    }
}

fn resolve(plain: &str) -> Value {
    match plain {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" | "true" | "True" | "TRUE" => {
            Value::Bool(true)
        }
        "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" | "false" | "False" | "FALSE" => {
            Value::Bool(false)
        }
        _ => number(plain).map_or_else(|| Value::String(plain.to_owned()), Value::Number),
    }
}

fn number(plain: &str) -> Option<Number> {
    if !plain.starts_with(|first: char| first.is_ascii_digit() || "+-.".contains(first)) {
        return None;
    }
    let digits = plain.replace('_', "");
    let (sign, unsigned) = digits.split_at(usize::from(digits.starts_with(['+', '-'])));
    let (radix, rest) = [("0x", 16), ("0o", 8), ("0b", 2), ("0", 8)]
        .into_iter()
        .find_map(|(prefix, radix)| {
            Some((radix, unsigned.strip_prefix(prefix).filter(|rest| !rest.is_empty())?))
        })
        .unwrap_or((10, unsigned));
    let integer = i64::from_str_radix(&format!("{sign}{rest}"), radix).ok();
    integer.map(Number::from).or_else(|| Number::from_f64(digits.parse().ok()?))
}

impl Node {
    pub fn is_null(&self) -> bool {
        matches!(self, Self::Scalar(scalar) if scalar.to_json().is_null())
    }

    pub fn to_json(&self) -> Value {
        match self {
            Self::Scalar(scalar) => scalar.to_json(),
            Self::Sequence(items) => items.iter().map(Self::to_json).collect(),
            Self::Mapping(mapping) => mapping.to_json(),
        }
    }
}

impl From<Value> for Node {
    fn from(value: Value) -> Self {
        match value {
            Value::String(text) => Self::Scalar(Scalar::string(&text)),
            Value::Array(items) => Self::Sequence(items.into_iter().map(Self::from).collect()),
            Value::Object(fields) => {
                let entry =
                    |(key, value): (String, Value)| (key.clone(), (Scalar::string(&key), value.into()));
                Self::Mapping(Mapping(fields.into_iter().map(entry).collect()))
            }
            literal => Self::Scalar(Scalar::Plain(literal.to_string())),
        }
    }
}
