//! All that differs between a declared owner and one that is only recorded on the CRD.
//!
//! [`Profile::ownership`](super::Profile::ownership) picks one of the two. The rules and the registration then read
//! the property that they depend on, and never ask whether the owner is declared.

#[derive(Debug, Clone, Copy)]
pub struct Ownership {
    /// True if the record on the CRD is the only one. It is then read live before a refusal, guarded against changes,
    /// and corrected with `claim`. Otherwise it is a copy of the guard's configuration.
    pub is_kept_on_the_crd: bool,
    /// True if a writer may install what departs from the record, and never waits for the guard.
    pub trusts_writers: bool,
    /// True if an object is the owner's only while it has the owner's label, unless the record has `protect`.
    pub goes_by_labels: bool,
}

impl Ownership {
    /// A declaration cannot be stale or lost. It can be wrong, and then a writer knows better.
    pub const DECLARED: Self =
        Self { is_kept_on_the_crd: false, trusts_writers: true, goes_by_labels: false };
    pub const RECORDED: Self = Self { is_kept_on_the_crd: true, trusts_writers: false, goes_by_labels: true };
}
