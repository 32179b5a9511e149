//! What must hold for any input to each parser. Built only for `cargo fuzz` and the tests.
#![allow(clippy::missing_panics_doc, clippy::unwrap_used, reason = "a panic is how a fuzz target fails")]

use std::sync::LazyLock;

use serde_json::Value;

use crate::{
    cli::{
        diagnose::Prediction,
        manifest::{self, Manifest},
    },
    config::{self, Mode, Owner, Profile, Record, image, record},
    k8s::object::Meta,
    rules::{decision, inventory::Inventory},
    webhook::{response, review},
};

static PROFILE: LazyLock<Profile> =
    LazyLock::new(|| config::parse(config::BUILT_IN.as_bytes()).unwrap().remove(0));

/// Whatever parses gets an answer, and a denial is one line.
pub fn review(body: &[u8]) {
    let Ok(review @ review::Review { request: Some(request), .. }) = &review::parse(body) else { return };
    let claimed = Record { owner: Some(Owner::new("acme")), ..Record::default() };
    for record in [&claimed, &Record::read(&PROFILE, request.stored_crd(&PROFILE))] {
        let inventory = Inventory::of_controllers(&PROFILE, record, Vec::new());
        let verdict = decision::decide_at_once(decision::Facts::new(&inventory, &[]), request);
        assert!(verdict.denial().is_none_or(|denial| !denial.explanation.contains(char::is_control)));
        response::encode(review, None, &verdict, &[], Mode::Deny).unwrap();
    }
}

/// A registry in front and a digest behind change nothing.
pub fn image(reference: &str) {
    let is_controller = |reference: &str| image::is_one_of(reference, &PROFILE.images);
    let mirrored = format!("mirror.example:5000/{reference}@sha256:0");
    assert!(
        is_controller(reference) == is_controller(&mirrored) || mirrored.len() > image::LONGEST_REFERENCE
    );
}

/// What was read can be written, and reads the same again.
pub fn record(text: &str) {
    let mut crd = Meta::default();
    crd.annotations
        .extend(record::ANNOTATIONS.map(str::to_owned).into_iter().zip(text.split('|').map(str::to_owned)));
    let first = Record::read(&PROFILE, Some(&crd));
    crd.annotations =
        first.annotations().into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))).collect();
    let without_problems = |record| Record { problems: Vec::new(), ..record };
    assert_eq!(without_problems(Record::read(&PROFILE, Some(&crd))), without_problems(first));
}

/// Whatever parses can be checked, and comes through `stamp`'s writer meaning the same.
pub fn manifest(bytes: &[u8]) {
    let values = |manifests: &[Manifest]| {
        // `stamp` writes a missing `labels` as null.
        let without_labels = |mut value: Value| (value["metadata"]["labels"].take(), value);
        manifests.iter().map(|each| without_labels(each.value.clone())).collect::<Vec<_>>()
    };
    for mut document in manifest::parse("input", bytes).unwrap_or_default() {
        let written = document.stamped(&[]);
        let manifests = document.into_manifests();
        if let Ok(mut prediction) = Prediction::offline(&PROFILE, &Owner::new("acme"), &manifests) {
            for each in manifests.iter().chain(&manifests) {
                drop(prediction.apply(each, None));
            }
        }
        if let Ok(written) = written {
            let read_again =
                manifest::parse("output", written.as_bytes()).unwrap().remove(0).into_manifests();
            assert_eq!(values(&read_again), values(&manifests), "{written}");
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, sample::Index};

    use crate::testing::{IMAGE, seeded};

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn the_properties_hold_for_damaged_samples(edits in vec((any::<Index>(), "[ -~\n]"), 0..4)) {
            let damaged = |sample: &str| {
                let mut characters: Vec<_> = sample.chars().map(String::from).collect();
                for (at, text) in &edits {
                    at.get_mut(&mut characters).clone_from(text);
                }
                characters.concat()
            };
            super::image(&damaged(IMAGE));
            super::record(&damaged("a|ours|user:a, group:b:c|desk"));
            super::review(damaged(include_str!("../fuzz/seeds/review/update.json")).as_bytes());
            super::manifest(damaged(include_str!("../tests/fixtures/awkward.yaml")).as_bytes());
        }
    }
}
