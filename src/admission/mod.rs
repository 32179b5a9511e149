//! The contract with the API server: what it sends, and what it gets back.

mod edit;
pub mod probe;
mod raw;
pub mod report;
pub mod response;
pub mod review;
mod schema;
pub mod write;
