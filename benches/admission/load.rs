//! A closed-loop HTTP/1.1 load generator that checks every answer.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader};

use crate::harness::{
    Cluster,
    tls::{Dialer, post_header},
};

pub struct Target {
    dialer: Dialer,
    port: u16,
    request: String,
    reason: &'static str,
}

#[derive(Default)]
pub struct Results {
    pub latencies: Vec<Duration>,
    elapsed: Duration,
}

impl Results {
    pub fn per_second(&self) -> f64 {
        f64::from(u32::try_from(self.latencies.len()).unwrap()) / self.elapsed.as_secs_f64()
    }
}

pub fn percentile(latencies: &mut [Duration], percent: usize) -> Duration {
    *latencies.select_nth_unstable(latencies.len() * percent / 100).1
}

impl Target {
    pub fn new(cluster: &Cluster, port: u16, path: &str, review: &str, reason: &'static str) -> Self {
        Self { dialer: Dialer::new(cluster), port, request: post_header(path, review.len()) + review, reason }
    }

    pub fn run(&self, connections: usize, duration: Duration, results: &mut Results) {
        self.run_with_pauses(connections, duration, Duration::ZERO, results);
    }

    pub fn run_with_pauses(
        &self,
        connections: usize,
        duration: Duration,
        pause: Duration,
        results: &mut Results,
    ) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let streams = runtime.block_on(join_all((0..connections).map(|_| self.dialer.connect(self.port))));
        let began = Instant::now();
        let clients = streams.into_iter().map(|stream| async move {
            let (mut stream, mut latencies) = (BufReader::new(stream.unwrap()), Vec::new());
            while began.elapsed() < duration {
                let sent = Instant::now();
                stream.write_all(self.request.as_bytes()).await.unwrap();
                stream.flush().await.unwrap();
                let answer = read_message(&mut stream).await.expect("the connection closed");
                latencies.push(sent.elapsed());
                assert!(answer.contains(r#""allowed":false"#) && answer.contains(self.reason), "{answer}");
                if !pause.is_zero() {
                    tokio::time::sleep(pause).await;
                }
            }
            latencies
        });
        results.latencies.extend(runtime.block_on(join_all(clients)).concat());
        results.elapsed += began.elapsed();
    }
}

/// The body of one request or response that has a Content-Length.
pub async fn read_message(stream: &mut BufReader<impl AsyncRead + Unpin>) -> Option<String> {
    let (mut line, mut length) = (String::new(), 0);
    while line != "\r\n" {
        line.clear();
        stream.read_line(&mut line).await.ok().filter(|count| *count > 0)?;
        if let Some((_, value)) =
            line.split_once(':').filter(|(name, _)| name.eq_ignore_ascii_case("content-length"))
        {
            length = value.trim().parse().unwrap();
        }
    }
    let mut body = vec![0; length];
    stream.read_exact(&mut body).await.ok()?;
    String::from_utf8(body).ok()
}
