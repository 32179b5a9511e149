//! Findings about which controllers run and lead.

use super::{Code, Finding};
use crate::rules::{decision::Facts, installations};

/// Copies that admission did not stop: they were there first, or came while the guard was down.
pub fn duplicates(Facts { profile, record, controllers, leaders, .. }: Facts<'_>) -> Vec<Finding> {
    let (foreign, rightful): (Vec<_>, Vec<_>) =
        installations(controllers).into_iter().partition(|each| record.is_foreign(each));
    let mut findings = Vec::new();
    for stranger in foreign {
        let message = format!("{} {stranger} is not the owner's.", record.headline(profile));
        findings.push(Finding::new(Code::ForeignInstallation, &message));
    }
    if let [first, others @ ..] = rightful.as_slice() {
        findings.extend(others.iter().map(|other| {
            let message = format!("{} is installed as {first} and as {other}.", profile.name);
            Finding::new(Code::SecondInstallation, &message)
        }));
    }
    for same in leaders.chunk_by(|one, next| one.name == next.name).filter(|same| same.len() > 1) {
        let namespaces: Vec<_> = same.iter().map(|lease| lease.namespace.as_str()).collect();
        let message =
            format!("{} leads in more than one namespace: {}.", profile.name, namespaces.join(", "));
        findings.push(Finding::new(Code::MultipleLeaders, &message));
    }
    findings
}

/// Reports an owner with no leader. Call it only if `leaders` comes from a complete list.
pub fn nobody_leads(Facts { profile, record, leaders, .. }: Facts<'_>) -> Option<Finding> {
    (record.owner.is_some() && leaders.is_empty() && !profile.leases().is_empty()).then(|| {
        let message = format!(
            "nobody leads {}: the owner's controller is not running, or elects no leader",
            profile.name
        );
        Finding::new(Code::NobodyLeads, &message)
    })
}
