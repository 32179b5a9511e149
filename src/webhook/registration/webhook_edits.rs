//! What a write does to a webhook configuration, in CEL, for the admission policy.
//!
//! The API server checks the policy's types against each kind that it covers. `dyn` lets a Secret pass that check.

use std::collections::BTreeSet;

use super::cel::{self, any, literal};
use crate::{config::Profile, k8s::object::Kind, rules::edit::KeySet};

const NEW: &str = "dyn(object).?webhooks.orValue([])";
const OLD: &str = "dyn(oldObject).?webhooks.orValue([])";

/// Every field of a webhook but its `caBundle`, which CA injectors write.
const WEBHOOK_FIELDS: [&str; 13] = [
    "name",
    "clientConfig.?url",
    "clientConfig.?service",
    "rules",
    "failurePolicy",
    "matchPolicy",
    "matchConditions",
    "namespaceSelector",
    "objectSelector",
    "sideEffects",
    "timeoutSeconds",
    "admissionReviewVersions",
    "reinvocationPolicy",
];

/// The opposite of `Edit::is_harmless`, for an update of a webhook configuration.
pub fn is_harmful(profile: &Profile) -> String {
    let fields = WEBHOOK_FIELDS.map(|field| format!("dyn(w.?{field}.orValue(\"\"))")).join(", ");
    let changes_webhooks = format!("{NEW}.map(w, [{fields}]) != {OLD}.map(w, [{fields}])");
    let changes_owners =
        "object.metadata.?ownerReferences.orValue([]) != oldObject.metadata.?ownerReferences.orValue([])";

    let kind = Kind::ValidatingWebhookConfiguration;
    let is_ownership_key = is_in(&KeySet::of_ownership(profile, kind));
    let is_owners_key = is_in(&KeySet::of_the_owner(profile, kind));
    let changes_keys = ["labels", "annotations"].map(|map| {
        let [new, old] =
            ["object", "oldObject"].map(|object| format!("{object}.metadata.?{map}.orValue({{}})"));
        format!(
            "{new}.exists(k, !(k in {old}) && {is_ownership_key}) \
             || {old}.exists(k, {is_owners_key} && !(k in {new} && {new}[k] == {old}[k]))"
        )
    });
    any([changes_webhooks, changes_owners.to_owned(), comes_to_share_webhooks()]
        .into_iter()
        .chain(changes_keys))
}

/// True if the key `k` is in the set.
fn is_in(KeySet { keys, domains }: &KeySet<'_>) -> String {
    let pattern = format!("^([^/]*[.])?({})/", domains.join("|").replace('.', "[.]"));
    format!("(k in {} || k.matches({}))", literal(keys), literal(pattern))
}

/// True for a manager's first server-side apply of whole webhooks. Those all have `sideEffects`, and a CA injector's do not.
fn comes_to_share_webhooks() -> String {
    let [now, before] = ["object", "oldObject"].map(|object| {
        format!(
            "dyn({object}).metadata.?managedFields.orValue([]).exists(m, m.operation == \"Apply\" && m.manager == {} \
             && [m.fieldsV1[?\"f:webhooks\"].orValue({{}})].exists(all, all.exists(w, \"f:sideEffects\" in all[w])))",
            cel::FIELD_MANAGER
        )
    });
    format!("{now} && !{before}")
}

/// True if the write adds a webhook with one of these names.
pub fn adds_any_of(names: &[String]) -> String {
    if names.is_empty() {
        return "false".to_owned();
    }
    let was_there = format!("oldObject != null && {OLD}.exists(o, o.name == w.name)");
    format!("object != null && {NEW}.exists(w, w.name in {} && !({was_there}))", literal(names))
}

/// True if a webhook that called a Service in one of these namespaces now calls the same name in none of them.
pub fn moves_a_service_out_of(namespaces: &BTreeSet<&str>) -> String {
    if namespaces.is_empty() {
        return "false".to_owned();
    }
    let service = |webhook, field| format!("{webhook}.clientConfig.?service.?{field}.orValue(\"\")");
    let homes = literal(namespaces);
    format!(
        "object != null && oldObject != null && {OLD}.exists(o, {} in {homes} \
         && {NEW}.exists(w, w.name == o.name && {} == {} && !({} in {homes})))",
        service("o", "namespace"),
        service("w", "name"),
        service("o", "name"),
        service("w", "namespace"),
    )
}
