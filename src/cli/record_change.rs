//! What `claim`, `transfer` and `release` print.

use crate::{
    config::{Identity, Profile, Record},
    rules::handover::Handover,
    text::printable,
};

pub struct RecordChange<'a> {
    pub profile: &'a Profile,
    pub server: String,
    pub before: &'a Record,
    pub after: &'a Record,
    pub dry_run: bool,
}

impl RecordChange<'_> {
    pub fn text(&self, handover: &Handover) -> String {
        let Self { profile, server, before, after, dry_run } = self;
        let verb = match (before == after, dry_run) {
            (true, _) => "unchanged",
            (false, true) => "would change (dry run)",
            (false, false) => "changed",
        };
        let mut lines = vec![format!("Owner record of {} {verb}, at {server}", profile.crd)];
        for ((part, old), (_, new)) in
            before.parts().into_iter().zip(after.parts()).filter(|(old, new)| old != new)
        {
            let [old, new] = [old, new].map(|value| value.unwrap_or_else(|| "(none)".to_owned()));
            lines.push(format!("  {part:<9}  {old} -> {new}"));
        }
        let dropped = list(before.writers.difference(&after.writers));
        if matches!(handover, Handover::Claim(terms) if !terms.given.writers.is_empty())
            && !dropped.is_empty()
        {
            lines
                .push(format!("--writer replaces the list, which dropped {dropped}. --add-writer keeps it."));
        }
        if after.owner.is_some() && after.writers.is_empty() {
            lines.push("No writers are listed, so anyone who copies the owner's label counts as the owner, and anyone can".to_owned());
            lines.push(
                "change the CRD's schema or hand the record over. To close that, add --writer.".to_owned(),
            );
        }
        if let Handover::Transfer { from, .. } = handover {
            lines.extend(self.how_to_install(from.as_str()));
        }
        lines.iter().map(|line| printable(line).into_owned() + "\n").collect()
    }

    fn how_to_install(&self, former: &str) -> Vec<String> {
        let Record { owner: Some(owner), namespace, instance, writers, .. } = self.after else {
            return Vec::new();
        };
        let identity = match instance {
            Some(name) => format!(
                "name its Helm release {name}, or label its workloads app.kubernetes.io/instance={name}"
            ),
            None => format!(
                "pass its manifests through `node-readiness-guard stamp {owner}`, or for Helm first run `claim {owner} --instance RELEASE`"
            ),
        };
        let steps = [
            (self.before.owner.as_ref() != Some(owner)).then(|| {
                format!("see that {former}'s controller has stopped, unless it is taking that one over")
            }),
            namespace.as_ref().map(|name| format!("use the namespace {name}")),
            (!writers.is_empty()).then(|| format!("act as one of {}", list(writers.iter()))),
            Some(identity),
        ];
        [format!("To install, {owner} has to:")]
            .into_iter()
            .chain(steps.into_iter().flatten().map(|step| format!("  - {step}")))
            .collect()
    }
}

fn list<'a>(writers: impl Iterator<Item = &'a Identity>) -> String {
    writers.map(Identity::to_string).collect::<Vec<_>>().join(", ")
}
