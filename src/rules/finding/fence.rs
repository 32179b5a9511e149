//! Findings about the fence: rivals, a gate that has failed open, and a `runsAs` that is not confirmed.

use super::{Code, Finding};
use crate::{
    rules::{decision::Facts, fence::Gate},
    text::clipped,
};

pub fn fence(facts @ Facts { profile, learnt, .. }: Facts<'_>) -> Vec<Finding> {
    let mut findings = Vec::from_iter((!learnt.rivals.is_empty()).then(|| rivals(facts, &learnt.rivals)));
    if learnt.fence.has_failed_open() {
        findings.push(failed_open(facts));
    } else if !learnt.fence.confirmed().is_superset(&Gate::all(profile)) {
        let message = format!(
            "the guard has not yet seen the owner's {} write as runsAs says, so the fence is not confirmed",
            profile.name
        );
        findings.push(Finding::new(Code::Unconfirmed, &message));
    }
    findings
}

pub fn rivals(facts: Facts<'_>, names: &[String]) -> Finding {
    let message =
        format!("A copy of {} that is not the owner's runs as {}", facts.profile.name, whom(facts, names));
    Finding::new(Code::Rival, &message)
}

pub fn failed_open(facts: Facts<'_>) -> Finding {
    let names: Vec<_> = facts.learnt.fence.admitted().into_iter().cloned().collect();
    let message = format!(
        "The owner's {} has never written as runsAs says, so the fence has failed open for {} \
         If the owner's controller is waiting behind that copy, set owner.fence to strict.",
        facts.profile.name,
        whom(facts, &names)
    );
    Finding::new(Code::FenceGivenWay, &message)
}

/// The quoted names, as the end of a sentence, and then a sentence on how to add one to `runsAs`.
fn whom(facts: Facts<'_>, names: &[String]) -> String {
    const MOST_NAMED: usize = 5;
    let quoted: Vec<_> = names.iter().take(MOST_NAMED).map(|name| format!("\"{}\"", clipped(name))).collect();
    let more = if names.len() > MOST_NAMED {
        format!(" and {} more", names.len() - MOST_NAMED)
    } else {
        String::new()
    };
    let (which, name) = if let [only] = names { ("it", only.as_str()) } else { ("one", "NAME") };
    format!("{}{more}. If {which} is the owner's, {}.", quoted.join(", "), facts.how_to_record(name))
}
