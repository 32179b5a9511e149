//! The plain-HTTP port: health checks, metrics and a fleet's `/tenants`.

use std::sync::Arc;

use axum::{
    Router,
    extract::State,
    http::{StatusCode, header},
    response::IntoResponse,
    routing::get,
};
use prometheus_client::encoding::prometheus_text::CONTENT_TYPE;
use tokio::sync::watch;

use super::{Clusters, Guard, connection::Phase, metrics};
use crate::text::printable;

pub fn routes(service: Arc<Guard>, phase: watch::Receiver<Phase>) -> Router {
    let live = async |State(service): State<Arc<Guard>>| health_check(service.failure());
    let ready = move |State(service): State<Arc<Guard>>| {
        std::future::ready(health_check(not_ready_reason(&service, *phase.borrow())))
    };
    Router::new()
        .route("/livez", get(live))
        .route("/readyz", get(ready))
        .route("/metrics", get(scrape))
        .route("/tenants", get(tenants))
        .with_state(service)
}

async fn tenants(State(service): State<Arc<Guard>>) -> Result<impl IntoResponse, StatusCode> {
    let Clusters::Fleet(fleet) = &service.clusters else { return Err(StatusCode::NOT_FOUND) };
    Ok(([(header::CONTENT_TYPE, "application/json")], serde_json::json!(fleet.reports()).to_string()))
}

async fn scrape(State(service): State<Arc<Guard>>) -> Result<impl IntoResponse, StatusCode> {
    // A fleet's page is long, and must not hold up the reviews on this thread.
    let page = tokio::task::spawn_blocking(|| metrics::page(service)).await;
    let page = page.ok().and_then(Result::ok).ok_or(StatusCode::INTERNAL_SERVER_ERROR)?;
    Ok(([(header::CONTENT_TYPE, CONTENT_TYPE)], page))
}

fn not_ready_reason(service: &Guard, phase: Phase) -> Option<String> {
    if phase != Phase::Serving {
        Some("shutting down".to_owned())
    } else if service.certificate.current().is_none() {
        Some("waiting for a certificate".to_owned())
    } else {
        service.failure().or_else(|| service.clusters.not_ready_reason())
    }
}

fn health_check(fault: Option<String>) -> (StatusCode, String) {
    match fault {
        Some(fault) => (StatusCode::SERVICE_UNAVAILABLE, format!("{}\n", printable(&fault))),
        None => (StatusCode::OK, "ok\n".to_owned()),
    }
}
