//! The contract with the API server: what it sends, what it gets back, and when it calls.

mod conditions;
pub mod registration;
pub mod response;
pub mod review;
