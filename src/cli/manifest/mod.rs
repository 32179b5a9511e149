//! Reads users' manifests as kubectl does, and writes them back with the same meaning.
//!
//! `source` finds and reads the files, `yaml` and `scalar` turn their text into JSON values, and `document` wraps
//! each object for `check` and `stamp`.

mod document;
mod scalar;
mod source;
mod yaml;

#[cfg(any(test, fuzzing))]
pub use document::parse;
pub use document::{Document, Manifest, Place};
pub use source::read;
