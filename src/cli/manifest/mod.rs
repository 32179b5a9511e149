//! Manifests as people have them: reading them the way kubectl does, and writing them back unchanged in meaning.

mod document;
mod scalar;
mod source;
mod yaml;

#[cfg(any(test, fuzzing))]
pub use document::parse;
pub use document::{Document, Manifest, Place};
pub use source::read;
