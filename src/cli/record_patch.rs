//! Writes the owner record as one JSON Patch, which fails if the CRD has changed since it was read.

use json_patch::{AddOperation, PatchOperation, RemoveOperation, TestOperation, jsonptr::PointerBuf};
use kube::api::Patch;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};

use crate::{
    config::{Profile, Record, record::CONFIRM},
    k8s::{
        client::{Api, ApiError},
        object::Meta,
    },
};

pub async fn write(api: &Api, profile: &Profile, read: &Value, wanted: &Record) -> Result<(), ApiError> {
    let patch = Patch::Json(patch(profile, &read["metadata"], wanted));
    api.patch::<IgnoredAny>(&profile.crd_ref(), &patch).await.map(drop)
}

fn patch(profile: &Profile, metadata: &Value, wanted: &Record) -> json_patch::Patch {
    let pointer = |tokens: &[&str]| PointerBuf::from_tokens(["metadata"].iter().chain(tokens).copied());
    let test = |field| {
        PatchOperation::Test(TestOperation { path: pointer(&[field]), value: metadata[field].clone() })
    };
    let add = |tokens: &[&str], value| PatchOperation::Add(AddOperation { path: pointer(tokens), value });

    let mut operations = vec![test("uid"), test("resourceVersion")];
    for map in ["labels", "annotations"].into_iter().filter(|map| metadata[map].is_null()) {
        operations.push(add(&[map], json!({})));
    }
    operations.push(add(&["annotations", CONFIRM], metadata["resourceVersion"].clone()));
    for (map, key, value) in wanted.entries(profile, &Meta::deserialize(metadata).unwrap_or_default()) {
        match value {
            Some(value) => operations.push(add(&[map, key], json!(value))),
            None if metadata[map][key].is_null() => {}
            None => operations.push(PatchOperation::Remove(RemoveOperation { path: pointer(&[map, key]) })),
        }
    }
    json_patch::Patch(operations)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{crd, profile, record};

    #[test]
    fn it_replaces_the_whole_record_but_only_at_the_version_that_was_read() {
        let mut stored = crd("old", &[("writers", "junk"), ("contact", "x")]);
        stored["metadata"]["uid"] = json!("1");
        let wanted = record(&crd("new", &[("instance", "ours")]));
        let patch = patch(&profile(), &stored["metadata"], &wanted);

        let mut moved_on = stored.clone();
        moved_on["metadata"]["resourceVersion"] = json!("8");
        assert!(json_patch::patch(&mut moved_on, &patch).is_err());
        json_patch::patch(&mut stored, &patch).unwrap();
        assert_eq!(record(&stored), wanted);
    }
}
