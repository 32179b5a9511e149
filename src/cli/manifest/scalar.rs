//! What a YAML scalar means to kubectl.
//!
//! serde-saphyr reads some in another way: `oN` as true, the commit hash `1234e567` as infinity, `!custom 5` as a
//! number, and `1_0.5` as text.

use serde_json::{Number, Value};

/// Only the tags of YAML's own types count. With any other, the scalar is text.
pub fn tagged(tag_suffix: &str, text: &str) -> Value {
    let type_name = tag_suffix.rsplit(':').next().unwrap_or_default();
    match type_name {
        "null" | "bool" | "int" | "float" => unquoted(text),
        "binary" => {
            let base64: String = text.split_whitespace().collect();
            let bytes = serde_json::from_value::<k8s_openapi::ByteString>(base64.into());
            bytes.map_or_else(|_| text.into(), |bytes| String::from_utf8_lossy(&bytes.0).into())
        }
        _ => text.into(),
    }
}

/// A key as JSON has it, so an unquoted `on` is "true". `None` for a list or a mapping.
pub fn key(value: Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text),
        Value::Number(number) if number.is_f64() => Some(number.as_f64()?.to_string()),
        Value::Array(_) | Value::Object(_) => None,
        other => Some(other.to_string()),
    }
}

pub fn unquoted(plain: &str) -> Value {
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
    let digits = plain.replace('_', "").to_ascii_lowercase();
    let (sign, unsigned) = digits.split_at(usize::from(digits.starts_with(['+', '-'])));
    let (radix, rest) = [("0x", 16), ("0o", 8), ("0b", 2), ("0", 8)]
        .into_iter()
        .find_map(|(prefix, radix)| {
            Some((radix, unsigned.strip_prefix(prefix).filter(|rest| !rest.is_empty())?))
        })
        .unwrap_or((10, unsigned));
    let integer = i64::from_str_radix(&format!("{sign}{rest}"), radix).ok();
    integer
        .map(Number::from)
        .or_else(|| digits.parse::<u64>().ok().map(Number::from))
        .or_else(|| Number::from_f64(digits.parse().ok()?))
}
