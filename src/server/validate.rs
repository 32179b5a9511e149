//! `POST /validate`: body, review, verdict, answer.

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    extract::{self, State},
    http::{StatusCode, header},
    response::{IntoResponse, Response},
    routing::post,
};
use tokio::time::{Instant, timeout_at};

use super::{Guard, connection::Activity, outcomes};
use crate::{
    admission::{response, review},
    engine::judge::{Judgement, Undecided},
    registration,
    text::printable,
};

pub fn routes(guard: Arc<Guard>) -> Router {
    Router::new().route(registration::PATH, post(validate)).with_state(guard)
}

async fn validate(State(guard): State<Arc<Guard>>, request: extract::Request) -> Response {
    let began = Instant::now();
    let (parts, body) = request.into_parts();
    let deadline = began + time_to_decide(parts.uri.query());
    let review = match guard.budget.read(body).await.map(|body| review::parse(&body.bytes)) {
        Ok(Ok(review)) => review,
        Ok(Err(error)) => return reject(&guard, StatusCode::BAD_REQUEST, &error),
        Err(error) => return reject(&guard, error.status(), &error),
    };

    let _busy = parts.extensions.get::<Arc<Activity>>().map(|activity| activity.busy());
    let judged = timeout_at(deadline, guard.judge.judge(&review)).await.unwrap_or(Err(Undecided::Deadline));
    let answer = match judged {
        Ok(judgement) => {
            outcomes::verdict(&guard, &review, &judgement);
            answer(&guard, &review.uid, &judgement)
        }
        // An HTTP error leaves the decision to the webhook's failurePolicy. Not 503, whose body the
        // API server hides from the user.
        Err(cause) => {
            outcomes::undecided(&guard, &review, &cause);
            (StatusCode::INTERNAL_SERVER_ERROR, format!("cannot decide: {}\n", printable(&cause.to_string())))
                .into_response()
        }
    };
    guard.metrics.duration.observe(began.elapsed().as_secs_f64());
    answer
}

fn answer(guard: &Guard, uid: &str, judgement: &Judgement<'_>) -> Response {
    match response::encode(uid, judgement.profile_name(), &judgement.verdict, guard.judge.mode) {
        Ok(body) => ([(header::CONTENT_TYPE, "application/json")], body).into_response(),
        Err(error) => reject(guard, StatusCode::INTERNAL_SERVER_ERROR, &error),
    }
}

fn reject(guard: &Guard, status: StatusCode, error: &dyn std::error::Error) -> Response {
    let cause = printable(&error.to_string()).into_owned();
    outcomes::bad_request(guard, status, &cause);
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
