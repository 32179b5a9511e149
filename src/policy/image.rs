//! Recognising an image by name, whichever registry, tag or digest it has.

/// No runtime pulls a longer reference. The limit keeps the matching CEL inside its cost budget.
pub const LONGEST_REFERENCE: usize = 1024;

/// Whether the last path segment is one of `names`, or ends in `-NAME` as mirrors flatten paths.
pub fn is_one_of(reference: &str, names: &[String]) -> bool {
    let without_digest = reference.split('@').next().unwrap_or_default();
    let segment = without_digest.rsplit('/').next().unwrap_or_default();
    let repository = segment.split(':').next().unwrap_or_default();
    let is_named = |name: &String| {
        repository.strip_suffix(name.as_str()).is_some_and(|rest| rest.is_empty() || rest.ends_with('-'))
    };
    names.iter().any(is_named) && reference.chars().count() <= LONGEST_REFERENCE
}

/// [`is_one_of`] as an RE2 pattern. Of the characters in a valid name only `.` needs escaping.
pub fn pattern(names: &[String]) -> String {
    format!("(?s)^([^@]*/)?([^/:@]*-)?({})(:[^/@]*)?(@.*)?$", names.join("|").replace('.', "[.]"))
}

pub fn is_valid_name(name: &str) -> bool {
    !name.is_empty()
        && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'.' | b'_' | b'-'))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::policy::testing::seeded;

    fn is_operator(reference: &str) -> bool {
        is_one_of(reference, &["operator".to_owned()])
    }

    #[test]
    fn only_the_last_segment_counts() {
        for reference in
            ["operator", "a:5000/b/operator:1", "a/team-operator@sha256:0", "operator:1@sha256:0"]
        {
            assert!(is_operator(reference), "{reference}");
        }
        for reference in
            ["", "operator/reporter", "operator:5000/x", "cooperator", "operator-x", "x:operator"]
        {
            assert!(!is_operator(reference), "{reference}");
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn registry_tag_and_digest_change_nothing(
            path in "([a-z.]{1,9}(:[0-9]{2,5})?/(operator/)?)?",
            name in "(operator|x-operator|xoperator|reporter)",
            rest in "(:(v1|operator|a-operator))?(@sha256:[0-9a-f]{8})?",
        ) {
            let expected = name == "operator" || name == "x-operator";
            prop_assert_eq!(is_operator(&format!("{path}{name}{rest}")), expected);
        }
    }
}
