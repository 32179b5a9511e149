//! Reads request bodies, with a size limit for each and a memory budget for all.

use std::time::Duration;

use axum::{
    body::{Body, HttpBody},
    http::StatusCode,
};
use http_body_util::BodyExt;
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::timeout,
};

const MIB: usize = 1024 * 1024;
/// A review holds two objects, of up to 3 MiB each.
const LARGEST: usize = 7 * MIB;
/// Bodies up to this size have a budget of their own, so that large ones cannot starve them.
pub const ORDINARY: usize = 128 * 1024;
const ORDINARY_BUDGET: usize = 32 * MIB;
const LARGE_BUDGET: usize = 3 * LARGEST;
/// The deadline for the whole body, including any wait for budget.
const DEADLINE: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub enum BodyError {
    #[error("the body is larger than {} MiB", LARGEST / MIB)]
    TooLarge,
    #[error("the body did not arrive within {DEADLINE:?}")]
    TooSlow,
    #[error("too many bodies are being read; try again")]
    Overloaded,
    #[error("the body broke off: {0}")]
    Broken(axum::Error),
}

impl BodyError {
    pub fn status(&self) -> StatusCode {
        match self {
            Self::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Self::TooSlow => StatusCode::REQUEST_TIMEOUT,
            Self::Overloaded => StatusCode::SERVICE_UNAVAILABLE,
            Self::Broken(_) => StatusCode::BAD_REQUEST,
        }
    }
}

pub struct Budget {
    ordinary: Semaphore,
    large: Semaphore,
}

/// A body, and its share of the budget.
pub struct Buffered<'a> {
    pub bytes: Vec<u8>,
    share: Option<SemaphorePermit<'a>>,
    room: usize,
}

impl Default for Budget {
    fn default() -> Self {
        Self { ordinary: Semaphore::new(ORDINARY_BUDGET), large: Semaphore::new(LARGE_BUDGET) }
    }
}

impl Budget {
    pub async fn read(&self, mut body: Body) -> Result<Buffered<'_>, BodyError> {
        let mut lateness = BodyError::TooSlow;
        let outcome = timeout(DEADLINE, self.fill(&mut body, &mut lateness)).await.unwrap_or(Err(lateness));
        if matches!(outcome, Err(BodyError::TooLarge | BodyError::Overloaded)) {
            // Drain the body. Otherwise a client that is still sending would get a connection reset and never see
            // the answer.
            tokio::spawn(timeout(DEADLINE, async move { while let Some(Ok(_)) = body.frame().await {} }));
        }
        outcome
    }

    /// Reads the body. It keeps `lateness` set to the error to report if the deadline passes at that moment.
    async fn fill(&self, body: &mut Body, lateness: &mut BodyError) -> Result<Buffered<'_>, BodyError> {
        let declared = body.size_hint().exact().map(|length| usize::try_from(length).unwrap_or(usize::MAX));
        if declared.is_some_and(|length| length > LARGEST) {
            return Err(BodyError::TooLarge);
        }
        let mut buffered = Buffered { bytes: Vec::new(), share: None, room: 0 };
        while let Some(frame) = body.frame().await {
            let Ok(data) = frame.map_err(BodyError::Broken)?.into_data() else { continue };
            let needed = buffered.bytes.len() + data.len();
            if needed > LARGEST {
                return Err(BodyError::TooLarge);
            }
            if needed > buffered.room {
                // Reserve all the memory at once. Bodies that each held a part could wait for each other forever.
                let room =
                    declared.unwrap_or(if needed <= ORDINARY { ORDINARY } else { LARGEST }).max(needed);
                *lateness = BodyError::Overloaded;
                buffered.share = Some(self.share(room).await?);
                *lateness = BodyError::TooSlow;
                buffered.bytes.reserve_exact(room - buffered.bytes.len());
                buffered.room = room;
            }
            buffered.bytes.extend_from_slice(&data);
        }
        Ok(buffered)
    }

    async fn share(&self, bytes: usize) -> Result<SemaphorePermit<'_>, BodyError> {
        let pool = if bytes <= ORDINARY { &self.ordinary } else { &self.large };
        let permits = u32::try_from(bytes).map_err(|_| BodyError::TooLarge)?;
        pool.acquire_many(permits).await.map_err(|_| BodyError::Overloaded)
    }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use futures_util::{StreamExt, stream};

    use super::*;

    fn chunked(chunks: usize) -> impl stream::Stream<Item = Result<Vec<u8>, Infallible>> {
        stream::repeat(Ok(vec![b' '; 64 * 1024])).take(chunks)
    }

    #[tokio::test(start_paused = true)]
    async fn a_body_of_unknown_length_has_the_same_limits() {
        let budget = Budget::default();
        assert_eq!(budget.read(Body::from_stream(chunked(112))).await.unwrap().bytes.len(), LARGEST);
        assert!(matches!(budget.read(Body::from_stream(chunked(113))).await, Err(BodyError::TooLarge)));
        let stalled = Body::from_stream(chunked(1).chain(stream::pending()));
        assert!(matches!(budget.read(stalled).await, Err(BodyError::TooSlow)));
    }

    #[tokio::test(start_paused = true)]
    async fn large_bodies_wait_for_each_other_but_not_ordinary_ones() {
        let budget = Budget::default();
        let read = |length| budget.read(Body::from(vec![0; length]));
        let held = [read(LARGEST).await.unwrap(), read(LARGEST).await.unwrap(), read(LARGEST).await.unwrap()];
        assert!(matches!(read(ORDINARY + 1).await, Err(BodyError::Overloaded)));
        assert!(read(ORDINARY).await.is_ok());
        drop(held);
        assert!(read(LARGEST).await.is_ok());
    }
}
