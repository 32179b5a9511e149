//! Helpers that build CEL expressions as text. A field that may be absent is read with `.?` or `[?]`.

use serde::Serialize;
use serde_json::json;

use crate::config::{Exemptions, Identity};

/// A value as a CEL literal. JSON's escapes are all valid in CEL, so whatever a name holds stays text.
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
    let terms: Vec<_> = terms.into_iter().collect();
    if terms.iter().any(|term| term == "false") { "false".to_owned() } else { join(terms, " && ", "true") }
}

pub fn not(term: &str) -> String {
    if term == "false" { "true".to_owned() } else { format!("!({term})") }
}

pub const IS_SUBRESOURCE: &str = r#"request.?subResource.orValue("") != """#;
pub const FIELD_MANAGER: &str = r#"request.?options.?fieldManager.orValue("")"#;
/// The object's name. `request.name` would be empty when a whole collection is deleted.
pub const NAME: &str = "(object != null ? object : oldObject).metadata.name";

pub fn entry(object: &str, map: &str, key: &str) -> String {
    format!("{object}.metadata.?{map}[?{}].orValue(\"\")", literal(key))
}

pub fn changed(map: &str, key: &str) -> String {
    format!("{} != {}", entry("object", map, key), entry("oldObject", map, key))
}

pub const LABELS_CHANGED: &str =
    "object.metadata.?labels.orValue({}) != oldObject.metadata.?labels.orValue({})";

pub const USER_NAME: &str = r#"request.userInfo.?username.orValue("")"#;
pub const GROUPS: &str = "request.userInfo.?groups.orValue([])";

/// Whether `text` is one of `names`, or starts with one of `prefixes`.
fn is_among(text: &str, names: &[&str], prefixes: &[&str]) -> String {
    let by_name = (!names.is_empty()).then(|| format!("{text} in {}", literal(names)));
    let by_prefix =
        (!prefixes.is_empty()).then(|| format!("{}.exists(p, ({text}).startsWith(p))", literal(prefixes)));
    any(by_name.into_iter().chain(by_prefix))
}

/// Whether `text` is a name that one of these identities matches.
pub fn is_matched<'a>(text: &str, identities: impl IntoIterator<Item = &'a Identity>) -> String {
    let (mut names, mut prefixes) = (Vec::new(), Vec::new());
    for identity in identities {
        match identity.prefix() {
            Some(prefix) => prefixes.push(prefix),
            None => names.push(identity.name()),
        }
    }
    is_among(text, &names, &prefixes)
}

/// `group_matches` is a test of the variable `g`.
fn is_user_or_in_group(user_matches: String, group_matches: &str) -> String {
    let by_group = (group_matches != "false").then(|| format!("{GROUPS}.exists(g, {group_matches})"));
    any([user_matches].into_iter().chain(by_group))
}

pub fn is_exempt(Exemptions { users, groups }: &Exemptions) -> String {
    let [users, groups] = [users, groups].map(|names| names.iter().map(String::as_str).collect::<Vec<_>>());
    is_user_or_in_group(is_among(USER_NAME, &users, &[]), &is_among("g", &groups, &[]))
}

/// Whether the request comes from one of these identities.
pub fn is_any_of<'a>(listed: impl IntoIterator<Item = &'a Identity>) -> String {
    let (users, groups): (Vec<_>, Vec<_>) = listed.into_iter().partition(|each| each.user_name().is_some());
    is_user_or_in_group(is_matched(USER_NAME, users), &is_matched("g", groups))
}

/// Like [`is_any_of`], but a very long list is cut short. Use it only where those who are left out are merely sent
/// to the guard.
pub fn is_among_first<'a>(listed: impl IntoIterator<Item = &'a Identity>) -> String {
    let mut length = 0;
    is_any_of(listed.into_iter().take_while(|each| {
        length += each.to_string().len();
        length <= 8192
    }))
}
