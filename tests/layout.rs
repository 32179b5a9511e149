//! The modules of `src/` form layers, and the rules do no I/O.
#![allow(clippy::unwrap_used, clippy::panic, reason = "a test fails by panicking")]

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

/// A module may use only those before it, so there can be no cycle.
const LAYERS: [&str; 14] = [
    "text",
    "sync",
    "k8s",
    "config",
    "rules",
    "webhook",
    "runtime",
    "telemetry",
    "tls",
    "cluster",
    "fleet",
    "server",
    "cli",
    "fuzzing",
];

/// Each Rust file under `src/PART` with its code, leaving out comments and tests.
fn sources(part: &str) -> Vec<(PathBuf, String)> {
    let mut paths = vec![Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(part)];
    let mut found = Vec::new();
    while let Some(path) = paths.pop() {
        if ["tests", "testing", "simulation"].iter().any(|name| path.file_stem().unwrap() == *name) {
            continue;
        }
        if path.is_dir() {
            paths.extend(fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()));
        } else if path.extension().unwrap() == "rs" {
            let text = fs::read_to_string(&path).unwrap();
            let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap().lines();
            found.push((
                path,
                code.filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join("\n"),
            ));
        }
    }
    found
}

/// The first segment of each path that starts with `crate::`, also within braces.
fn modules_used(code: &str) -> BTreeSet<String> {
    let first_word =
        |text: &str| text.trim_start().chars().take_while(|c| c.is_alphanumeric() || *c == '_').collect();
    let mut used = BTreeSet::new();
    for rest in code.split("crate::").skip(1) {
        used.insert(first_word(rest));
        let mut depth = 0;
        for (at, character) in rest.char_indices() {
            depth += i32::from(character == '{') - i32::from(character == '}');
            match (depth, character) {
                (0, _) => break,
                (1, '{' | ',') => used.extend([first_word(&rest[at + 1..])]),
                _ => {}
            }
        }
    }
    used.remove("");
    used
}

#[test]
fn a_module_uses_only_the_layers_below_it() {
    assert_eq!(
        modules_used("use crate::{a::{b, c}, d,}; crate::e::f()"),
        ["a", "d", "e"].map(str::to_owned).into()
    );
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    for (path, code) in sources("") {
        let top = path
            .strip_prefix(&root)
            .unwrap()
            .iter()
            .next()
            .unwrap()
            .to_str()
            .unwrap()
            .trim_end_matches(".rs");
        if ["lib", "main"].contains(&top) {
            continue;
        }
        let own =
            LAYERS.iter().position(|layer| *layer == top).unwrap_or_else(|| panic!("give {top} a layer"));
        for used in modules_used(&code) {
            assert!(LAYERS[..=own].contains(&used.as_str()), "{} uses {used}", path.display());
        }
    }
}

#[test]
fn the_rules_and_what_they_use_do_no_io() {
    let impure = [
        "async ",
        "tokio",
        "tracing",
        "client::",
        "fs::",
        "io::",
        "net::",
        "env::",
        "process::",
        "thread::",
        "Instant",
        "SystemTime",
        "::now(",
        "fastrand",
        "print!",
        "println!",
    ];
    let pure = ["rules", "config", "webhook", "k8s/object"].map(sources).concat();
    assert!(pure.len() > 50);
    for (path, code) in pure {
        for word in impure {
            assert!(!code.contains(word), "{} has `{word}`", path.display());
        }
    }
}
