//! The entry for what the owner's controller needs, where that has no protect label. It fails open.

use std::collections::BTreeSet;

use super::{
    Guarded, Registration,
    cel::{all, any, entry, literal, not},
    entry::{Entry, filled},
};
use crate::{
    object::{Kind, SERVICE_ACCOUNTS, service_account},
    policy::{PROTECT, Record, Standing, Writer, dependencies},
};

/// With more names than these an expression would grow too long, so it selects every object of the kind.
const MOST_NAMES: usize = 32;

impl Registration<'_> {
    pub(super) fn dependencies(&self) -> Option<Entry> {
        let protecting = self
            .guarded
            .iter()
            .filter_map(|each| Some(each.needs(each.record.filter(|record| record.protects)?)));
        let names: Vec<_> = self.guarded.iter().map(|each| &each.profile.name).collect();
        // The entry for labelled objects has these, and the one for removals has a Namespace's deletion.
        let is_labelled = format!("{} in {}", entry("oldObject", "labels", PROTECT), literal(names));
        let entry = Entry::new("dependencies", all([any(filled(protecting.collect())?), not(&is_labelled)]));
        Some(entry.on(&["UPDATE"], &[Kind::Namespace]).on(&["UPDATE", "DELETE"], &dependencies::KINDS[1..]))
    }
}

impl Guarded<'_> {
    fn needs(self, record: &Record) -> String {
        let own = self.controllers.iter().filter(|each| record.standing(each) == Standing::Owner);
        let recorded = record.runs_as.iter().map(|(Writer::User(name) | Writer::Group(name))| name.as_str());
        let accounts =
            recorded.clone().chain(own.map(|each| each.user_name.as_str())).filter_map(service_account);
        let namespaces =
            recorded.clone().filter_map(|name| name.strip_prefix(SERVICE_ACCOUNTS)?.strip_prefix(':'));
        let subjects = recorded.clone().chain(recorded.filter_map(|name| Some(service_account(name)?.1)));
        let is_subject = any([
            is_among("s.name", subjects),
            is_among("s.?namespace.orValue(request.?namespace.orValue(\"\"))", namespaces),
        ]);
        let is_role = self.bound_roles.map_or_else(
            || "true".to_owned(),
            |roles| is_among("oldObject.metadata.name", roles.iter().map(|role| role.name.as_str())),
        );
        let is_account = is_among("oldObject.metadata.name", accounts.flat_map(<[_; 2]>::from));
        let is_needed = format!(
            "(request.resource.group == \"\" ? {is_account} : request.resource.resource.endsWith(\"roles\") ? {is_role} \
             : oldObject.?subjects.orValue([]).exists(s, {is_subject}))"
        );
        all([is_needed, not(&self.by_writer())])
    }
}

fn is_among<'a>(value: &str, names: impl Iterator<Item = &'a str>) -> String {
    match names.collect::<BTreeSet<_>>() {
        names if names.is_empty() => "false".to_owned(),
        names if names.len() > MOST_NAMES || names.iter().any(|name| name.len() > 253) => "true".to_owned(),
        names => format!("{value} in {}", literal(names)),
    }
}
