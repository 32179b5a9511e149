//! Manifests as people have them: reading them the way kubectl does, and writing them back unchanged in meaning.

mod document;
mod emit;
mod node;
mod source;
mod yaml;

pub use document::{Document, Manifest, Place, parse};
pub use source::read;
