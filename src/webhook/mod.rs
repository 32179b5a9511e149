//! The contract with the API server: which requests it sends, how they are read, and what it gets back.
//!
//! `registration` builds the webhook configuration and the admission policy. `review` parses an AdmissionReview
//! into a request for the rules, and `response` turns their verdict into the answer. Nothing here does I/O.

pub mod probe;
pub mod registration;
pub mod report;
pub mod response;
pub mod review;
