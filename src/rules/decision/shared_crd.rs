//! A profile with no controller guards CRDs that many charts bundle. Those charts must go on installing.

use super::Facts;
use crate::{
    config::{Profile, Record, record::CONFIRM},
    rules::{Change, Request, Subject},
};

/// True if a write that is otherwise harmless has to be judged, because of what it does to the owner record.
///
/// A record that is only on the CRD would be lost. A declared one is put back, so then only the commands' writes
/// count.
pub fn changes_the_record(profile: &Profile, request: &Request) -> bool {
    let Subject::Crd { change, .. } = &request.subject else { return false };
    request.object.name == profile.crd
        && if profile.is_declared() {
            request.is_status_inquiry() || change.differs(|crd| crd.annotation(CONFIRM))
        } else {
            change.differs(|crd| Record::read(profile, Some(crd)))
        }
}

/// True for a create of a shared CRD that has an owner. It passes, and ends in the AlreadyExists that Helm 3
/// expects.
pub fn is_bundled_again(Facts { profile, record, .. }: Facts<'_>, request: &Request) -> bool {
    matches!(request.subject, Subject::Crd { change: Change::Create(_), .. })
        && !profile.has_controller()
        && record.owner.is_some()
        && !request.is_status_inquiry()
}
