//! What `claim`, `transfer` and `release` make of the record, and when they refuse.

use super::{Controller, installations};
use crate::{
    config::{Identity, Owner, Record},
    k8s::object::User,
};

#[derive(Debug)]
pub enum Handover {
    Claim(Terms),
    Transfer { from: Owner, to: Terms },
    Release(Owner),
}

#[derive(Debug)]
pub struct Terms {
    /// The owner, and the parts of the record that were given.
    pub given: Record,
    pub added_writers: Vec<Identity>,
    pub removed_writers: Vec<Identity>,
    pub adopt: bool,
    pub force: bool,
}

impl Handover {
    pub fn terms(&self) -> Option<&Terms> {
        match self {
            Self::Claim(terms) | Self::Transfer { to: terms, .. } => Some(terms),
            Self::Release(_) => None,
        }
    }

    /// Refuses if the record names someone other than this command expects.
    pub fn check_owner(&self, stored: &Record) -> Result<(), String> {
        match (self, &stored.owner) {
            (Self::Claim(terms), Some(owner)) if terms.given.owner != stored.owner && !stored.is_implicit => {
                Err(format!("\"{owner}\" has to hand it over first, with `transfer` or `release`."))
            }
            (Self::Transfer { from: expected, .. } | Self::Release(expected), owner)
                if owner.as_ref() != Some(expected) =>
            {
                Err(format!("It is not \"{expected}\"'s to give up."))
            }
            _ => Ok(()),
        }
    }

    /// Returns the whole record to write, or why the command refuses.
    pub fn plan(&self, stored: &Record, existing: &[Controller], caller: &User) -> Result<Record, String> {
        let Some(terms) = self.terms() else {
            return Ok(Record::default());
        };
        let mut wanted = terms.given.clone();
        if terms.adopt {
            adopt(&mut wanted, existing)?;
        }
        if matches!(self, Self::Claim(_)) && stored.owner.is_some() {
            wanted.namespace = wanted.namespace.or_else(|| stored.namespace.clone());
            wanted.contact = wanted.contact.or_else(|| stored.contact.clone());
            wanted.protects = stored.protects;
            if !terms.adopt {
                wanted.instance = wanted.instance.or_else(|| stored.instance.clone());
            }
            if wanted.writers.is_empty() {
                wanted.writers.clone_from(&stored.writers);
            }
            if wanted.runs_as.is_empty() {
                wanted.runs_as.clone_from(&stored.runs_as);
            }
        }
        if let Some(stranger) = terms.removed_writers.iter().find(|each| !wanted.writers.remove(each)) {
            return Err(format!("{stranger} is not one of its writers."));
        }
        wanted.writers.extend(terms.added_writers.iter().cloned());
        if wanted.writers.is_empty() && !wanted.runs_as.is_empty() {
            return Err("--runs-as has no effect without writers. Add --writer.".to_owned());
        }
        if terms.force {
            return Ok(wanted);
        }
        let turns_foreign = |each: &&Controller| !stored.is_foreign(each) && wanted.is_foreign(each);
        let stranded: Vec<_> = existing.iter().filter(turns_foreign).collect();
        if !stranded.is_empty() {
            return Err(format!(
                "The new record would make this foreign: {}. If it is the new owner's, add --adopt; if not, uninstall it or add --force.",
                list(&stranded)
            ));
        }
        if wanted.writers != stored.writers && wanted.shuts_out(caller) {
            let name = &caller.name;
            let flag = if terms.given.writers.is_empty() { "--add-writer" } else { "--writer" };
            return Err(format!(
                "These writers would lock you (\"{name}\") out. Add {flag} user:{name}, or --force."
            ));
        }
        Ok(wanted)
    }
}

fn adopt(wanted: &mut Record, existing: &[Controller]) -> Result<(), String> {
    let mut candidates = installations(existing);
    candidates.retain(|each| {
        wanted.allows_namespace(&each.installation.namespace)
            && (wanted.instance.is_none() || wanted.instance == each.installation.instance)
    });
    let only = match candidates.as_slice() {
        [only] => only,
        [] => return Err("There is no such installation to adopt.".to_owned()),
        several => {
            let list = list(several);
            return Err(format!(
                "There are several to adopt: {list}. Pick one with --controller-namespace or --instance."
            ));
        }
    };
    wanted.namespace = Some(only.installation.namespace.clone());
    wanted.instance =
        wanted.instance.take().or_else(|| only.installation.distinctive_instance().map(str::to_owned));
    if wanted.is_foreign(only) {
        let present = only.installation.managed_by.as_ref().map_or("LABEL", Owner::as_str);
        let owner = wanted.owner.as_ref().map_or("OWNER", Owner::as_str);
        return Err(format!(
            "{only} carries no instance of its own, so only its label can identify it. Either claim under that label \
             (`claim {present} --adopt`), or first apply its manifests through `stamp {owner}`."
        ));
    }
    Ok(())
}

fn list(controllers: &[&Controller]) -> String {
    controllers.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{crd, record, user};

    #[test]
    fn a_claim_changes_only_the_parts_that_it_is_given() {
        let parts = [
            ("namespace", "a"),
            ("instance", "nrc"),
            ("writers", "user:provider"),
            ("runs-as", "user:nrc"),
            ("protect", "true"),
        ];
        let stored = record(&crd("acme", &parts));
        let given = record(&crd("acme", &[("contact", "desk")]));
        let terms =
            Terms { given, added_writers: vec![], removed_writers: vec![], adopt: false, force: false };

        let planned = Handover::Claim(terms).plan(&stored, &[], &user("provider")).unwrap();
        assert_eq!(planned, Record { contact: Some("desk".to_owned()), ..stored });
    }
}
