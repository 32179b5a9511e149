//! `POST /validate`: body, review, verdict, answer.

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    extract::{self, State},
    http::{StatusCode, header},
    response::{IntoResponse, Response},
    routing::post,
};
use tokio::time::Instant;

use super::{Service, body::Budget, connection::Activity};
use crate::{
    admission::{response, review},
    registration,
    text::printable,
};

struct Desk {
    service: Arc<Service>,
    budget: Budget,
}

pub fn routes(service: Arc<Service>) -> Router {
    let desk = Desk { service, budget: Budget::default() };
    Router::new().route(registration::PATH, post(validate)).with_state(Arc::new(desk))
}

async fn validate(State(desk): State<Arc<Desk>>, request: extract::Request) -> Response {
    let (began, service, engine) = (Instant::now(), &*desk.service, &desk.service.engine);
    let (parts, body) = request.into_parts();
    let review = match desk.budget.read(body).await.map(|body| review::parse(&body.bytes)) {
        Ok(Ok(review)) => review,
        Ok(Err(error)) => return reject(service, StatusCode::BAD_REQUEST, &error),
        Err(error) => return reject(service, error.status(), &error),
    };

    let _busy = parts.extensions.get::<Arc<Activity>>().map(|activity| activity.busy());
    let answer = match engine.review(&review, began + time_to_decide(parts.uri.query())).await {
        Ok(judgement) => {
            let (profile, mode) = (judgement.profile_name(), engine.mode());
            match response::encode(&review.uid, profile, &judgement.verdict, &judgement.findings, mode) {
                Ok(body) => ([(header::CONTENT_TYPE, "application/json")], body).into_response(),
                Err(error) => reject(service, StatusCode::INTERNAL_SERVER_ERROR, &error),
            }
        }
        // An HTTP error leaves the decision to the webhook's failurePolicy. Not 503, whose body the
        // API server hides from the user.
        Err(cause) => {
            (StatusCode::INTERNAL_SERVER_ERROR, format!("cannot decide: {}\n", printable(&cause.to_string())))
                .into_response()
        }
    };
    service.counters.duration.observe(began.elapsed().as_secs_f64());
    answer
}

fn reject(service: &Service, status: StatusCode, error: &dyn std::error::Error) -> Response {
    let cause = printable(&error.to_string()).into_owned();
    service.counters.bad_requests.get_or_create(&[("status", status.as_u16())]).inc();
    tracing::warn!(status = status.as_u16(), cause, "rejected a request");
    (status, cause + "\n").into_response()
}

/// The API server names its patience as `timeout=10s`. The last fifth is left for the answer's way back.
fn time_to_decide(query: Option<&str>) -> Duration {
    let seconds = query
        .into_iter()
        .flat_map(|query| query.split('&'))
        .find_map(|pair| pair.strip_prefix("timeout=")?.strip_suffix('s')?.parse::<u64>().ok());
    Duration::from_secs(seconds.unwrap_or(10).clamp(1, 30)) * 4 / 5
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_deadline_lies_inside_the_webhooks_timeout() {
        let millis = |query| time_to_decide(query).as_millis();
        assert_eq!(millis(Some("a=b&timeout=2s")), 1600);
        assert_eq!(millis(Some("timeout=18446744073709551615s")), 24_000);
        assert_eq!([millis(None), millis(Some("timeout=soon"))], [8000; 2]);
    }
}
