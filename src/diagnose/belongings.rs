//! The objects that make up an installation, found from its controller outwards.

use std::collections::BTreeMap;

use k8s_openapi::api::rbac::v1::{RoleRef, Subject};
use serde::Deserialize;
use serde_json::Value;

use super::Survey;
use crate::client::ApiError;
use crate::{
    diagnose::{SelectingWorkload, service_selector},
    object::{Kind, Meta, ObjectRef},
    policy::edit::BOOTSTRAPPING,
};

/// Everyone's, even if an installation happens to use them.
const SHARED: [&str; 6] = ["default", "kube-system", "cluster-admin", "admin", "edit", "view"];

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Binding {
    metadata: Meta,
    role_ref: RoleRef,
    subjects: Option<Vec<Subject>>,
}

/// The controller, its namespace and service account, that account's roles and bindings, and its Services.
pub async fn of(
    survey: &mut Survey<'_>,
    controller: &SelectingWorkload,
) -> Result<BTreeMap<ObjectRef, Meta>, ApiError> {
    let (workload, account) = (&controller.workload, &controller.workload.service_account);
    let namespace = &workload.meta.namespace;
    let mut found = BTreeMap::from([(workload.to_ref(), workload.meta.clone())]);
    let mut named = vec![
        ObjectRef::cluster_scoped(Kind::Namespace, namespace),
        ObjectRef { kind: Kind::ServiceAccount, namespace: namespace.clone(), name: account.clone() },
    ];

    let is_account = |subject: &Subject| {
        subject.kind == "ServiceAccount"
            && subject.name == *account
            && subject.namespace.as_ref() == Some(namespace)
    };
    for kind in [Kind::RoleBinding, Kind::ClusterRoleBinding] {
        let select = |binding: Binding| binding.subjects.iter().flatten().any(is_account).then_some(binding);
        for Binding { metadata, role_ref, .. } in survey.list(kind, None, select).await? {
            named.push(match role_ref.kind.as_str() {
                "Role" => {
                    ObjectRef { kind: Kind::Role, namespace: metadata.namespace.clone(), name: role_ref.name }
                }
                _ => ObjectRef::cluster_scoped(Kind::ClusterRole, &role_ref.name),
            });
            found.insert(metadata.to_ref(kind), metadata);
        }
    }
    let select = |service: Value| {
        let metadata = Meta::deserialize(&service["metadata"]).ok()?;
        (metadata.namespace == *namespace && controller.is_selected_by(&service_selector(&service)?))
            .then_some(metadata)
    };
    for service in survey.list(Kind::Service, None, select).await? {
        found.insert(service.to_ref(Kind::Service), service);
    }

    for object in named.into_iter().filter(|each| !SHARED.contains(&each.name.as_str())) {
        let metadata = survey.api.metadata(&object).await;
        if let Some(metadata) = survey.permitted(object.to_string(), metadata)?.flatten() {
            found.insert(object, metadata);
        }
    }
    found.retain(|_, metadata| metadata.label(BOOTSTRAPPING).is_none());
    Ok(found)
}
