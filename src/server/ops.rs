//! The plain-HTTP port: probes and metrics.

use std::sync::Arc;

use axum::{
    Router,
    extract::State,
    http::{StatusCode, header},
    response::IntoResponse,
    routing::get,
};

use super::{Guard, connection::Phase};
use crate::telemetry::metrics;

pub fn routes(guard: Arc<Guard>) -> Router {
    Router::new()
        .route("/livez", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(scrape))
        .with_state(guard)
}

async fn scrape(State(guard): State<Arc<Guard>>) -> Result<impl IntoResponse, StatusCode> {
    let page = guard.metrics.encode().map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    Ok(([(header::CONTENT_TYPE, metrics::CONTENT_TYPE)], page))
}

/// An API server outage does not make the guard unready. It would hit every replica at once, so
/// there would be nowhere better to send requests, and recovery would wait for the probes.
async fn ready(State(guard): State<Arc<Guard>>) -> (StatusCode, &'static str) {
    let obstacle = if *guard.phase.borrow() != Phase::Serving {
        "shutting down\n"
    } else if guard.certificate.current().is_none() {
        "waiting for a certificate\n"
    } else if !guard.judge.cache.iter().all(|cache| cache.has_listed()) {
        "waiting for the first list of workloads, CRDs and Leases\n"
    } else {
        return (StatusCode::OK, "ok\n");
    };
    (StatusCode::SERVICE_UNAVAILABLE, obstacle)
}
