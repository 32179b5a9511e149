//! Pieces of CEL. A field that may be absent is read with `.?` or `[?]`.

use serde::Serialize;
use serde_json::json;

use crate::policy::{Exemptions, Writer};

/// JSON's escapes are all CEL's too, so whatever a name holds stays text.
pub fn literal(value: impl Serialize) -> String {
    json!(value).to_string()
}

fn join(terms: impl IntoIterator<Item = String>, operator: &str, if_none: &str) -> String {
    let mut distinct = Vec::new();
    for term in terms {
        if term != if_none && !distinct.contains(&term) {
            distinct.push(term);
        }
    }
    if distinct.is_empty() { if_none.to_owned() } else { format!("({})", distinct.join(operator)) }
}

pub fn any(terms: impl IntoIterator<Item = String>) -> String {
    join(terms, " || ", "false")
}

pub fn all(terms: impl IntoIterator<Item = String>) -> String {
    join(terms, " && ", "true")
}

pub fn not(term: &str) -> String {
    if term == "false" { "true".to_owned() } else { format!("!({term})") }
}

pub const IS_SUBRESOURCE: &str = r#"request.?subResource.orValue("") != """#;
pub const FIELD_MANAGER: &str = r#"request.?options.?fieldManager.orValue("")"#;
/// A collection delete has no `request.name`.
pub const NAME: &str = "(object != null ? object : oldObject).metadata.name";

pub fn entry(object: &str, map: &str, key: &str) -> String {
    format!("{object}.metadata.?{map}[?{}].orValue(\"\")", literal(key))
}

pub fn changed(map: &str, key: &str) -> String {
    format!("{} != {}", entry("object", map, key), entry("oldObject", map, key))
}

pub const LABELS_CHANGED: &str =
    "object.metadata.?labels.orValue({}) != oldObject.metadata.?labels.orValue({})";

fn is_user(users: &[&String], groups: &[&String]) -> String {
    let by_name = format!("request.userInfo.?username.orValue(\"\") in {}", literal(users));
    let by_group = format!("{}.exists(g, g in request.userInfo.?groups.orValue([]))", literal(groups));
    any([(!users.is_empty()).then_some(by_name), (!groups.is_empty()).then_some(by_group)]
        .into_iter()
        .flatten())
}

pub fn is_exempt(Exemptions { users, groups }: &Exemptions) -> String {
    is_user(&Vec::from_iter(users), &Vec::from_iter(groups))
}

pub fn is_any_of<'a>(listed: impl IntoIterator<Item = &'a Writer>) -> String {
    let (mut users, mut groups) = (Vec::new(), Vec::new());
    for each in listed {
        match each {
            Writer::User(name) => users.push(name),
            Writer::Group(name) => groups.push(name),
        }
    }
    is_user(&users, &groups)
}

/// For sparing someone a review. So it may stop short of a list that would make the expression too long.
pub fn is_among_first<'a>(listed: impl IntoIterator<Item = &'a Writer>) -> String {
    let mut length = 0;
    is_any_of(listed.into_iter().take_while(|each| {
        length += each.to_string().len();
        length <= 8192
    }))
}
