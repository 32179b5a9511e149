//! One connection: its handshake, its time limits and its end.

use std::{
    pin::pin,
    sync::{Arc, Mutex, OnceLock},
    time::Duration,
};

use axum::{
    Router,
    http::{HeaderValue, Request, Version, header},
};
use futures_util::TryFutureExt;
use hyper::service::{Service, service_fn};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
    service::TowerToHyperService,
};
use tokio::{
    io::{AsyncRead, AsyncWrite, BufReader},
    net::TcpStream,
    sync::{Notify, OwnedSemaphorePermit, Semaphore, watch},
    time::{Instant, sleep_until, timeout},
};
use tokio_rustls::TlsAcceptor;

use crate::sync::lock;

const HANDSHAKE_DEADLINE: Duration = Duration::from_secs(5);
/// The time allowed from the accept to the end of the first request's header.
const FIRST_HEADER_DEADLINE: Duration = Duration::from_secs(10);
/// The time allowed between requests. Go drops idle connections after 90 s. Closing one sooner would race with its
/// reuse.
const IDLE_DEADLINE: Duration = Duration::from_mins(2);
/// Only a connection that has been quiet for this long is evicted. Another may be in the middle of its handshake.
const EVICTABLE_AFTER: Duration = Duration::from_millis(500);
/// Bounds what one HTTP/2 stream may buffer outside the body budget.
const BUFFER_BYTES: u32 = 64 * 1024;
/// The size of the read buffers, which is one TLS record. rustls alone would ask the kernel for a quarter of a TLS record at a time.
const RECORD_BYTES: usize = 17 * 1024;
/// The most streams on one HTTP/2 connection. Beyond that, a client opens another.
const STREAMS: u32 = 32;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Serving,
    /// Unready, but still answering. Clients are asked to reconnect, which takes them elsewhere.
    Leaving,
    Draining,
}

pub async fn draining(mut phase: watch::Receiver<Phase>) {
    drop(phase.wait_for(|phase| *phase == Phase::Draining).await);
}

/// Tracks whether a connection is in use, so that the listener can evict one that only takes up room.
pub struct Activity {
    state: Mutex<ActivityState>,
    /// Set once the connection has a place in the overflow, and so no longer counts against the listener's limit.
    overflow: OnceLock<OwnedSemaphorePermit>,
    /// Asks the client to reconnect once its requests are answered.
    go_away: Notify,
}

#[derive(Clone, Copy)]
struct ActivityState {
    quiet_since: Instant,
    had_request: bool,
    had_review: bool,
    reviews_under_way: usize,
}

/// While this exists, a review on the connection is being judged, and it is not evicted.
pub struct Busy<'a>(&'a Activity);

impl Activity {
    pub fn new() -> Self {
        let state = ActivityState {
            quiet_since: Instant::now(),
            had_request: false,
            had_review: false,
            reviews_under_way: 0,
        };
        Self { state: Mutex::new(state), overflow: OnceLock::new(), go_away: Notify::new() }
    }

    /// Gives the connection a place in `overflow`. If that is full, it is closed after its answer, and this is false.
    pub fn move_to_overflow(&self, overflow: &Arc<Semaphore>) -> bool {
        if !self.is_in_overflow() {
            match Arc::clone(overflow).try_acquire_owned() {
                Ok(place) => drop(self.overflow.set(place)),
                Err(_) => self.go_away.notify_one(),
            }
        }
        self.is_in_overflow()
    }

    pub fn is_in_overflow(&self) -> bool {
        self.overflow.get().is_some()
    }

    pub fn busy(&self) -> Busy<'_> {
        lock(&self.state).reviews_under_way += 1;
        Busy(self)
    }

    /// `None` if it may not be evicted. The lowest rank goes first: one that never sent a review, then the one
    /// quiet for longest.
    pub fn eviction_rank(&self) -> Option<(bool, Instant)> {
        let state = *lock(&self.state);
        (state.reviews_under_way == 0 && state.quiet_since.elapsed() >= EVICTABLE_AFTER)
            .then_some((state.had_review, state.quiet_since))
    }

    fn request_began(&self) {
        let mut state = lock(&self.state);
        (state.quiet_since, state.had_request) = (Instant::now(), true);
    }

    async fn timed_out(&self) {
        loop {
            let state = *lock(&self.state);
            let deadline =
                state.quiet_since + if state.had_request { IDLE_DEADLINE } else { FIRST_HEADER_DEADLINE };
            if deadline <= Instant::now() {
                return;
            }
            sleep_until(deadline).await;
        }
    }
}

impl Drop for Busy<'_> {
    fn drop(&mut self) {
        let mut state = lock(&self.0.state);
        state.reviews_under_way -= 1;
        (state.quiet_since, state.had_review) = (Instant::now(), true);
    }
}

pub async fn serve(
    stream: TcpStream,
    tls: Option<TlsAcceptor>,
    routes: Router,
    activity: Arc<Activity>,
    phase: watch::Receiver<Phase>,
) {
    drop(stream.set_nodelay(true));
    let Some(tls) = tls else {
        return speak_http(stream, routes, activity, phase).await;
    };
    match timeout(HANDSHAKE_DEADLINE, tls.accept(BufReader::with_capacity(RECORD_BYTES, stream))).await {
        Ok(Ok(stream)) => speak_http(stream, routes, activity, phase).await,
        Ok(Err(error)) => tracing::debug!(%error, "TLS handshake failed"),
        Err(_) => tracing::debug!("TLS handshake timed out"),
    }
}

async fn speak_http(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    routes: Router,
    activity: Arc<Activity>,
    phase: watch::Receiver<Phase>,
) {
    let routes = TowerToHyperService::new(routes);
    let service = service_fn(|mut request: Request<_>| {
        activity.request_began();
        request.extensions_mut().insert(Arc::clone(&activity));
        let is_leaving = *phase.borrow() != Phase::Serving;
        let is_last = is_leaving && request.version() < Version::HTTP_2;
        // HTTP/2 has no `Connection: close`.
        if is_leaving && !is_last {
            activity.go_away.notify_one();
        }
        routes.call(request).map_ok(move |mut response| {
            if is_last {
                response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
            }
            response
        })
    });
    let mut builder = auto::Builder::new(TokioExecutor::new());
    builder.http1().max_buf_size(RECORD_BYTES);
    // The connection's window is larger than all streams' together. Otherwise waiting bodies could starve the one
    // being read.
    let mut http2 = builder.http2();
    http2.max_concurrent_streams(STREAMS).initial_stream_window_size(BUFFER_BYTES / 2);
    http2.initial_connection_window_size((STREAMS + 2) * BUFFER_BYTES / 2);
    let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
    tokio::select! {
        _ = connection.as_mut() => {}
        () = activity.timed_out() => {}
        () = async { tokio::select! { () = draining(phase.clone()) => {}, () = activity.go_away.notified() => {} } } => {
            connection.as_mut().graceful_shutdown();
            drop(connection.await);
        }
    }
}
