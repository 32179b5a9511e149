//! The contract with the API server: what it sends, and what it gets back.

pub mod probe;
pub mod registration;
pub mod report;
pub mod response;
pub mod review;
