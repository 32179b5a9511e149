//! Recognising an image by name, whichever registry, tag or digest it has.

/// No runtime pulls a longer reference. The limit keeps the matching CEL inside its cost budget.
pub const LONGEST_REFERENCE: usize = 1024;

/// Many unrelated programs have an image that ends in one of these.
const GENERIC_NAMES: &str =
    "agent api app cli controller controller-manager core main manager operator proxy server service webhook";

/// True if the image has one of these names.
///
/// A name with no `/` matches the last path segment. It also matches after a `-`, as mirrors flatten paths. A name
/// with a `/` matches whole segments.
pub fn is_one_of(reference: &str, names: &[String]) -> bool {
    let without_digest = reference.split('@').next().unwrap_or_default();
    let segment = without_digest.rsplit('/').next().unwrap_or_default();
    let tag_length = segment.find(':').map_or(0, |colon| segment.len() - colon);
    let repository = &without_digest[..without_digest.len() - tag_length];
    let is_named = |name: &String| {
        repository.strip_suffix(name.as_str()).is_some_and(|rest| {
            rest.is_empty() || rest.ends_with('/') || (rest.ends_with('-') && !name.contains('/'))
        })
    };
    names.iter().any(is_named) && reference.chars().count() <= LONGEST_REFERENCE
}

/// [`is_one_of`] as an RE2 pattern. Of the characters in a valid name only `.` needs escaping.
pub fn pattern(names: &[String]) -> String {
    let (paths, names): (Vec<_>, Vec<_>) =
        names.iter().map(|name| name.replace('.', "[.]")).partition(|name| name.contains('/'));
    let flattened = (!names.is_empty()).then(|| format!("([^/:@]*-)?({})", names.join("|")));
    format!(
        "(?s)^([^@]*/)?({})(:[^/@]*)?(@.*)?$",
        flattened.into_iter().chain(paths).collect::<Vec<_>>().join("|")
    )
}

/// Whether some reference might match both lists.
pub fn may_overlap(names: &[String], others: &[String]) -> bool {
    names.iter().any(|one| others.iter().any(|other| one.ends_with(other) || other.ends_with(one)))
}

pub fn is_valid_name(name: &str) -> bool {
    let is_allowed = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'.' | b'_' | b'-');
    name.split('/').all(|segment| !segment.is_empty() && segment.bytes().all(is_allowed))
}

pub fn is_generic(name: &str) -> bool {
    GENERIC_NAMES.split(' ').any(|each| each == name)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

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

    #[test]
    fn a_path_matches_whole_segments() {
        let is_it = |reference| is_one_of(reference, &["scaler/controller".to_owned()]);
        assert_eq!(["scaler/controller", "a:5000/b/scaler/controller:1@sha256:0"].map(is_it), [true; 2]);
        for other in
            ["ingress/controller", "dns-scaler/controller", "scaler/dns-controller", "scaler/controller/x"]
        {
            assert!(!is_it(other), "{other}");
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
