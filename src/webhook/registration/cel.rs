//! CEL conditions, built with `&`, `|` and `!`, and the tests of a request that many of them share.
//!
//! A field that may be absent is read with `.?` or `[?]`. Unless it is a string, its default is `null`: Kubernetes 1.37
//! takes `""` for equal to any list, when both are elements of lists.

use std::{
    fmt,
    ops::{BitAnd, BitOr, Not},
};

use serde::Serialize;

use crate::config::{CONTROL_PLANE_ACCOUNTS, CONTROL_PLANE_PROGRAMS, Exemptions, Identity};

/// A condition. Constants are folded away, so one that can never hold equals [`FALSE`].
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cel {
    Text(String),
    Not(Box<Self>),
    All(Vec<Self>),
    Any(Vec<Self>),
}

pub const TRUE: Cel = Cel::All(Vec::new());
pub const FALSE: Cel = Cel::Any(Vec::new());

pub fn text(source: impl Into<String>) -> Cel {
    Cel::Text(source.into())
}

/// True if any term is. The API server evaluates them in order, so put the cheap and the likely ones first.
///
/// Terms that end alike share that end: `a && x || b && x` becomes `(a || b) && x`. Many profiles, each with the same
/// list of writers, would not fit otherwise.
pub fn any(terms: impl IntoIterator<Item = Cel>) -> Cel {
    let mut alternatives = Vec::<Cel>::new();
    let mut add =
        |term: Cel| match alternatives.iter_mut().find(|it| it.factors().last() == term.factors().last()) {
            Some(earlier) => *earlier = with_shared_end(earlier.factors(), term.factors()),
            None => alternatives.push(term),
        };
    for term in terms {
        match term {
            Cel::Any(inner) => inner.into_iter().for_each(&mut add),
            _ if term == TRUE => return TRUE,
            _ => add(term),
        }
    }
    single_or(alternatives, Cel::Any)
}

/// Either of two terms, each given by its factors, of which at least the last is the same.
fn with_shared_end(one: &[Cel], other: &[Cel]) -> Cel {
    let shared = one.iter().rev().zip(other.iter().rev()).take_while(|(left, right)| left == right).count();
    let beginning = |factors: &[Cel]| all(factors[..factors.len() - shared].iter().cloned());
    any([beginning(one), beginning(other)]) & all(one[one.len() - shared..].iter().cloned())
}

pub fn all(terms: impl IntoIterator<Item = Cel>) -> Cel {
    let mut factors = Vec::new();
    let mut add = |term: Cel| {
        if !factors.contains(&term) {
            factors.push(term);
        }
    };
    for term in terms {
        match term {
            Cel::All(inner) => inner.into_iter().for_each(&mut add),
            _ if term == FALSE => return FALSE,
            _ => add(term),
        }
    }
    single_or(factors, Cel::All)
}

fn single_or(mut terms: Vec<Cel>, combine: fn(Vec<Cel>) -> Cel) -> Cel {
    if terms.len() == 1 { terms.remove(0) } else { combine(terms) }
}

impl Cel {
    /// `self & !other`, with the factors that the two share written only once.
    pub fn unless(self, other: &Self) -> Self {
        let rest = all(other.factors().iter().filter(|it| !self.factors().contains(it)).cloned());
        self & !rest
    }

    fn factors(&self) -> &[Self] {
        if let Self::All(factors) = self { factors } else { std::slice::from_ref(self) }
    }

    /// `if self { then } else { otherwise }`
    pub fn choose(&self, then: &Self, otherwise: &Self) -> Self {
        text(format!("({self}) ? ({then}) : ({otherwise})"))
    }

    /// Gives `value` a name within this condition. CEL has no variables, but `exists` names a list's element.
    pub fn given(&self, name: &str, value: &str) -> Self {
        text(format!("[{value}].exists({name}, {self})"))
    }
}

impl From<bool> for Cel {
    fn from(holds: bool) -> Self {
        if holds { TRUE } else { FALSE }
    }
}

impl BitAnd for Cel {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        all([self, other])
    }
}

impl BitOr for Cel {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        any([self, other])
    }
}

impl Not for Cel {
    type Output = Self;

    fn not(self) -> Self {
        match self {
            Self::Not(inner) => *inner,
            term if term == TRUE => FALSE,
            term if term == FALSE => TRUE,
            term => Self::Not(Box::new(term)),
        }
    }
}

impl fmt::Display for Cel {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (terms, operator, if_empty) = match self {
            Self::Text(source) => return formatter.write_str(source),
            Self::Not(inner) => return write!(formatter, "!({inner})"),
            Self::All(terms) => (terms, " && ", "true"),
            Self::Any(terms) => (terms, " || ", "false"),
        };
        for (position, term) in terms.iter().enumerate() {
            formatter.write_str(if position == 0 { "" } else { operator })?;
            match term {
                Self::Any(_) => write!(formatter, "({term})")?,
                Self::Text(source) if source.contains(" ? ") || source.contains(" || ") => {
                    write!(formatter, "({term})")?;
                }
                _ => write!(formatter, "{term}")?,
            }
        }
        formatter.write_str(if terms.is_empty() { if_empty } else { "" })
    }
}

/// A value as a CEL literal. JSON's escapes are all valid in CEL, so whatever a name holds stays text.
pub fn literal(value: impl Serialize) -> String {
    serde_json::to_string(&value).unwrap_or_default()
}

pub fn equals(value: &str, expected: &str) -> Cel {
    text(format!("{value} == {}", literal(expected)))
}

pub fn is_in<T: Serialize>(value: &str, list: impl IntoIterator<Item = T>) -> Cel {
    let list: Vec<_> = list.into_iter().collect();
    Cel::from(!list.is_empty()) & text(format!("{value} in {}", literal(list)))
}

pub fn starts_with(value: &str, prefix: &str) -> Cel {
    text(format!("{value}.startsWith({})", literal(prefix)))
}

/// The object's name. `request.name` would be empty when a whole collection is deleted.
pub const NAME: &str = "(object != null ? object : oldObject).metadata.name";
pub const OLD_NAME: &str = "oldObject.metadata.name";
pub const OLD_NAMESPACE: &str = r#"oldObject.metadata.?namespace.orValue("")"#;
pub const RESOURCE: &str = "request.resource.resource";
pub const FIELD_MANAGER: &str = r#"request.?options.?fieldManager.orValue("")"#;
pub const USER_NAME: &str = r#"request.userInfo.?username.orValue("")"#;
pub const GROUPS: &str = "request.userInfo.?groups.orValue([])";

pub fn is_creation() -> Cel {
    text("oldObject == null")
}

pub fn is_deletion() -> Cel {
    text("object == null")
}

pub fn is_subresource() -> Cel {
    text(r#"request.?subResource.orValue("") != """#)
}

pub fn is_terminating() -> Cel {
    text("has(oldObject.metadata.deletionTimestamp)")
}

/// True for an object of this resource. It is given as `PLURAL.GROUP`, which is how a CRD is named.
pub fn is_resource_of(resource: &str) -> Cel {
    equals(r#"request.resource.resource + "." + request.resource.group"#, resource)
}

/// The value of one label or annotation, or `""`.
pub fn entry(object: &str, map: &str, key: &str) -> String {
    format!("{object}.metadata.?{map}[?{}].orValue(\"\")", literal(key))
}

pub fn entry_changes(map: &str, key: &str) -> Cel {
    text(format!("{} != {}", entry("object", map, key), entry("oldObject", map, key)))
}

/// True if an update changes the field at this dotted path.
pub fn changes(path: &str) -> Cel {
    let path = path.replace('.', ".?");
    text(format!("object.?{path}.orValue(null) != oldObject.?{path}.orValue(null)"))
}

pub fn labels_change() -> Cel {
    changes("metadata.labels")
}

/// Whether `value` is a name that one of these identities matches.
pub fn is_matched<'a>(value: &str, identities: impl IntoIterator<Item = &'a Identity>) -> Cel {
    let (wildcards, exact): (Vec<_>, Vec<_>) = identities.into_iter().partition(|it| it.prefix().is_some());
    let prefixes: Vec<_> = wildcards.into_iter().filter_map(Identity::prefix).collect();
    let by_prefix = text(format!("{}.exists(p, ({value}).startsWith(p))", literal(&prefixes)));
    is_in(value, exact.into_iter().map(Identity::name)) | (Cel::from(!prefixes.is_empty()) & by_prefix)
}

/// `group_matches` is a test of the variable `g`.
fn is_in_a_group(group_matches: &Cel) -> Cel {
    Cel::from(*group_matches != FALSE) & text(format!("{GROUPS}.exists(g, {group_matches})"))
}

/// Whether the request comes from one of these identities.
pub fn is_by<'a>(identities: impl IntoIterator<Item = &'a Identity>) -> Cel {
    let (users, groups): (Vec<_>, Vec<_>) = identities.into_iter().partition(|it| it.user_name().is_some());
    is_matched(USER_NAME, users) | is_in_a_group(&is_matched("g", groups))
}

pub fn is_exempt(Exemptions { users, groups }: &Exemptions) -> Cel {
    is_in(USER_NAME, users) | is_in_a_group(&is_in("g", groups))
}

/// `is_control_plane`, in CEL.
pub fn is_by_the_control_plane() -> Cel {
    let accounts = literal(CONTROL_PLANE_ACCOUNTS.split(' ').collect::<Vec<_>>());
    is_in(USER_NAME, CONTROL_PLANE_PROGRAMS)
        | text(format!(r#"{accounts}.exists(a, {USER_NAME} == "system:serviceaccount:kube-system:" + a)"#))
}
