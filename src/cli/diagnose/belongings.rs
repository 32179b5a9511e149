//! The objects that make up an installation, found from its controller outwards.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::{SelectingWorkload, Survey, service_selector};
use crate::{
    k8s::{
        client::ApiError,
        object::{Binding, Kind, Meta, ObjectRef},
    },
    rules::edit::BOOTSTRAPPING,
};

/// Names that belong to everyone, even if an installation uses them.
const SHARED: [&str; 6] = ["default", "kube-system", "cluster-admin", "admin", "edit", "view"];

/// The controller, its namespace and service account, that account's roles and bindings, and its Services.
pub async fn of(
    survey: &mut Survey<'_>,
    controller: &SelectingWorkload,
) -> Result<BTreeMap<ObjectRef, Meta>, ApiError> {
    let workload = &controller.workload;
    let account = &controller.workload.service_account;
    let namespace = &workload.meta.namespace;
    let mut found = BTreeMap::from([(workload.to_ref(), workload.meta.clone())]);
    let mut named = vec![
        ObjectRef::cluster_scoped(Kind::Namespace, namespace),
        ObjectRef { kind: Kind::ServiceAccount, namespace: namespace.clone(), name: account.clone() },
    ];

    let names_it = |binding: &Binding| {
        binding.subjects.iter().any(|each| binding.account(each) == Some((namespace, account)))
    };
    for kind in Kind::BINDINGS {
        for binding in survey.list(kind, None, |binding| Some(binding).filter(names_it)).await? {
            named.push(binding.role());
            found.insert(binding.metadata.to_ref(kind), binding.metadata);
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
