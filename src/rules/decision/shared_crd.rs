//! A profile with no controller guards CRDs that many charts bundle. Those charts must go on installing.

use super::Facts;
use crate::{
    config::{Profile, Record, record::CONFIRM},
    rules::{Change, Request, Subject},
};

/// True if an otherwise harmless apply of a shared CRD has to be judged for what it does to the owner record.
///
/// A declared record is put back, so there only the commands' writes count. One that is only on the CRD would be lost.
pub fn changes_the_record(profile: &Profile, request: &Request) -> bool {
    let Subject::Crd { change, .. } = &request.subject else { return false };
    request.object.name == profile.crd
        && if profile.ownership().is_kept_on_the_crd {
            change.differs(|crd| Record::read(profile, Some(crd)))
        } else {
            request.is_status_inquiry() || change.differs(|crd| crd.annotation(CONFIRM))
        }
}

/// It ends in AlreadyExists, which Helm 3 expects. A declared owner's CRD may be missing, and then does no harm.
pub fn is_bundled_again(Facts { profile, record, .. }: Facts<'_>, request: &Request) -> bool {
    matches!(request.subject, Subject::Crd { change: Change::Create(_), .. })
        && !profile.has_controller()
        && record.owner.is_some()
        && !request.is_status_inquiry()
}
