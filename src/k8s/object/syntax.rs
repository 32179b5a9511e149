//! What Kubernetes accepts as a name or a label.

pub const LABEL_VALUE_RULE: &str =
    "use up to 63 letters, digits, '-', '_' and '.', with a letter or digit at each end";
pub const DNS_LABEL_RULE: &str =
    "use up to 63 lower-case letters, digits and '-', with a letter or digit at each end";

fn is_word(text: &str, at_ends: fn(char) -> bool, inside: &str) -> bool {
    text.len() <= 63
        && text.starts_with(at_ends)
        && text.ends_with(at_ends)
        && text.chars().all(|character| at_ends(character) || inside.contains(character))
}

/// The form of a namespace's name.
pub fn is_dns_label(text: &str) -> bool {
    is_word(text, |character| character.is_ascii_lowercase() || character.is_ascii_digit(), "-")
}

/// The form of most objects' names.
pub fn is_dns_subdomain(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(is_dns_label)
}

/// As Kubernetes checks a workload's name: a part between dots may be longer than a DNS label.
pub fn is_object_name(text: &str) -> bool {
    let is_part = |part: &str| {
        let is_plain = |character: char| character.is_ascii_lowercase() || character.is_ascii_digit();
        part.starts_with(is_plain)
            && part.ends_with(is_plain)
            && part.chars().all(|each| is_plain(each) || each == '-')
    };
    text.len() <= 253 && text.split('.').all(is_part)
}

/// A label value that is not empty.
pub fn is_label_value(text: &str) -> bool {
    is_word(text, |character| character.is_ascii_alphanumeric(), "-_.")
}

pub fn is_label_key(text: &str) -> bool {
    match text.split_once('/') {
        Some((prefix, name)) => is_dns_subdomain(prefix) && is_label_value(name),
        None => is_label_value(text),
    }
}
