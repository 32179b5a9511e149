//! The HTTP responses to a review: an answer, no decision, or a rejection of the request itself.

use super::Guard;
use crate::text::printable;
use axum::{
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};

pub fn reply(service: &Guard, encoded: serde_json::Result<Vec<u8>>) -> Response {
    match encoded {
        Ok(body) => ([(header::CONTENT_TYPE, "application/json")], body).into_response(),
        Err(error) => reject(service, StatusCode::INTERNAL_SERVER_ERROR, &error),
    }
}

/// Answers with HTTP 500, which leaves the decision to the webhook's `failurePolicy`. The API server would hide a
/// 503's body.
pub fn undecided(cause: &str) -> Response {
    (StatusCode::INTERNAL_SERVER_ERROR, format!("cannot decide: {}\n", printable(cause))).into_response()
}

pub fn reject(service: &Guard, status: StatusCode, error: &dyn std::error::Error) -> Response {
    let cause = printable(&error.to_string()).into_owned();
    service.host.counters.bad_requests.get_or_create(&[("status", status.as_u16())]).inc();
    tracing::warn!(status = status.as_u16(), cause, "rejected a request");
    (status, cause + "\n").into_response()
}
