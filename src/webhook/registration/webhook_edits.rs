//! What a write does to a webhook configuration, in CEL, for the admission policy.

use std::collections::BTreeSet;

use super::cel::{self, Cel, any, is_in, literal, text};
use crate::{config::Profile, k8s::object::Kind, rules::edit::KeySet};

const NEW: &str = "object.?webhooks.orValue([])";
const OLD: &str = "oldObject.?webhooks.orValue([])";

/// Every field of a webhook but its `caBundle`, which CA injectors write, and its `namespaceSelector`, with which
/// platforms spare their own namespaces.
const WEBHOOK_FIELDS: [&str; 12] = [
    "name",
    "clientConfig.?url",
    "clientConfig.?service",
    "rules",
    "failurePolicy",
    "matchPolicy",
    "matchConditions",
    "objectSelector",
    "sideEffects",
    "timeoutSeconds",
    "admissionReviewVersions",
    "reinvocationPolicy",
];

/// The opposite of `Edit::is_harmless`, for an update of a webhook configuration.
pub fn is_harmful(profile: &Profile) -> Cel {
    let fields = WEBHOOK_FIELDS.map(|field| format!("dyn(w.?{field}.orValue(null))")).join(", ");
    let changes_webhooks = text(format!("{NEW}.map(w, [{fields}]) != {OLD}.map(w, [{fields}])"));

    let kind = Kind::ValidatingWebhookConfiguration;
    let is_ownership_key = is_among(&KeySet::of_ownership(profile, kind));
    let is_owners_key = is_among(&KeySet::of_the_owner(profile, kind));
    let changes_keys = ["labels", "annotations"].map(|map| {
        let [new, old] =
            ["object", "oldObject"].map(|object| format!("{object}.metadata.?{map}.orValue({{}})"));
        text(format!("{new}.exists(k, !(k in {old}) && {is_ownership_key})"))
            | text(format!("{old}.exists(k, {is_owners_key} && !(k in {new} && {new}[k] == {old}[k]))"))
    });
    changes_webhooks | cel::changes("metadata.ownerReferences") | comes_to_share_a_field() | any(changes_keys)
}

/// True if the key `k` is in the set.
fn is_among(KeySet { keys, domains }: &KeySet<'_>) -> String {
    let pattern = format!("^([^/]*[.])?({})/", domains.join("|").replace('.', "[.]"));
    format!("(k in {} || k.matches({}))", literal(keys), literal(pattern))
}

/// True if a server-side apply comes to manage one of the [`WEBHOOK_FIELDS`]. The owner's next apply of a new value
/// would conflict. A webhook's name does not count, as it is the key of the list.
fn comes_to_share_a_field() -> Cel {
    let [now, before] = ["object", "oldObject"].map(|object| {
        format!(
            "{object}.metadata.?managedFields.orValue([]).filter(m, m.operation == \"Apply\" && m.manager == {})\
             .map(m, m.?fieldsV1[?\"f:webhooks\"].orValue({{}}))",
            cel::FIELD_MANAGER
        )
    });
    // `tree` has the fields of each webhook `w`, and `f` is one of them.
    let is_shared = |tree: &str| {
        let open = literal([".", "f:name", "f:namespaceSelector", "f:caBundle"]);
        format!("(f == \"f:clientConfig\" ? {tree}[w][f].exists(g, !(g in {open})) : !(f in {open}))")
    };
    let was_shared = format!("{before}.exists(old, w in old && f in old[w] && {})", is_shared("old"));
    text(format!("{now}.exists(new, new.exists(w, new[w].exists(f, {} && !{was_shared})))", is_shared("new")))
}

/// True if the write adds a webhook with one of these names.
pub fn adds_any_of(names: &[String]) -> Cel {
    let was_there = !cel::is_creation() & text(format!("{OLD}.exists(o, o.name == w.name)"));
    Cel::from(!names.is_empty())
        & !cel::is_deletion()
        & text(format!("{NEW}.exists(w, {})", is_in("w.name", names) & !was_there))
}

/// True if a webhook that called a Service in one of these namespaces now calls the same name in none of them.
pub fn moves_a_service_out_of(homes: &BTreeSet<&str>) -> Cel {
    let service = |webhook, field| format!("{webhook}.clientConfig.?service.?{field}.orValue(\"\")");
    let is_its_twin =
        text(format!("w.name == o.name && {} == {}", service("w", "name"), service("o", "name")))
            & !is_in(&service("w", "namespace"), homes);
    let is_moved = is_in(&service("o", "namespace"), homes) & text(format!("{NEW}.exists(w, {is_its_twin})"));
    Cel::from(!homes.is_empty())
        & !cel::is_deletion()
        & !cel::is_creation()
        & text(format!("{OLD}.exists(o, {is_moved})"))
}
