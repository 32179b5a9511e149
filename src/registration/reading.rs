//! Reading a stored registration back, whichever release wrote it.

use k8s_openapi::api::admissionregistration::v1::ValidatingWebhook;

use super::{WEBHOOK_SUFFIX, cel::literal};
use crate::{object::User, policy::Profile};

fn conditions<'a>(webhooks: &'a [ValidatingWebhook], entry: &str) -> impl Iterator<Item = &'a str> {
    let webhook = webhooks.iter().find(|each| each.name == format!("{entry}{WEBHOOK_SUFFIX}"));
    webhook
        .into_iter()
        .flat_map(|each| each.match_conditions.iter().flatten())
        .map(|each| each.expression.as_str())
}

pub fn guards(webhooks: &[ValidatingWebhook], profile: &Profile) -> bool {
    conditions(webhooks, "ownership").any(|condition| condition.contains(&literal(&profile.crd)))
}

/// The entry for protected objects names no one but the exempt.
pub fn exempts(webhooks: &[ValidatingWebhook], user: &User) -> bool {
    let lists = conditions(webhooks, "protected")
        .flat_map(|condition| condition.match_indices("[\"").map(|(at, _)| &condition[at..]));
    let mut names = lists
        .filter_map(|text| serde_json::Deserializer::from_str(text).into_iter::<Vec<String>>().next()?.ok())
        .flatten();
    names.any(|name| name == user.name || user.groups.contains(&name))
}
