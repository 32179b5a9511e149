//! A profile with no controller guards CRDs that many charts bundle. Those charts must go on installing.

use super::Facts;
use crate::policy::{
    Change, Profile, Record, Request, Subject,
    edit::{KeyChange, LAST_APPLIED},
    record::{CONFIRM, PREFIX},
};

/// Such an apply changes who manages the fields, and may add keys. Controllers read the CRD's version from one.
pub fn leaves_it_as_it_is(profile: &Profile, request: &Request) -> bool {
    let (Subject::Crd { change, .. }, Some(edit)) = (&request.subject, &request.edit) else { return false };
    // A declared record is put back. One that is only on the CRD would be lost.
    let keeps_the_record = request.object.name != profile.crd
        || match profile.owner {
            Some(_) => !change.differs(|crd| crd.annotation(CONFIRM)),
            None => !change.differs(|crd| Record::read(profile, Some(crd))),
        };
    let keeps_its_value = |each: &KeyChange| {
        each.is_additive()
            || each.key == LAST_APPLIED
            || each.key == profile.owner_label
            || each.key.starts_with(PREFIX)
    };
    !profile.has_controller()
        && !edit.changes_content()
        && edit.keys().all(keeps_its_value)
        && !edit.changes_release()
        && keeps_the_record
        && !request.is_probe()
}

/// It ends in AlreadyExists, which Helm 3 expects. A declared owner's CRD may be missing, and then does no harm.
pub fn is_bundled_again(Facts { profile, record, .. }: Facts<'_>, request: &Request) -> bool {
    matches!(request.subject, Subject::Crd { change: Change::Create(_), .. })
        && !profile.has_controller()
        && record.owner.is_some()
        && !request.is_probe()
}
