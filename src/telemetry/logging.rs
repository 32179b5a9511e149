//! Log lines, written to standard error by a thread of their own, which nothing waits for.

use std::{
    io::{self, BufWriter, Stderr, Write},
    panic,
    sync::mpsc,
    thread,
    time::Duration,
};

use tracing::level_filters::LevelFilter;
use tracing_appender::non_blocking::{ErrorCounter, NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

/// When the writer is this far behind, lines are dropped and counted.
const BUFFERED_LINES: usize = 2048;
const BATCH_BYTES: usize = 64 * 1024;
const BETWEEN_BATCHES: Duration = Duration::from_millis(2);
const FLUSH_DEADLINE: Duration = Duration::from_millis(900);

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

pub struct Log {
    pub dropped: ErrorCounter,
    writer: WorkerGuard,
}

/// It rests after each batch, so that in a flood no review has to wake the writer's thread.
struct Batching(BufWriter<Stderr>);

impl Write for Batching {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.0.write(line)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush().inspect(|()| thread::sleep(BETWEEN_BATCHES))
    }
}

impl Log {
    pub fn start(format: Format, level: LevelFilter) -> Self {
        let (sink, writer) = NonBlockingBuilder::default()
            .buffered_lines_limit(BUFFERED_LINES)
            .finish(Batching(BufWriter::with_capacity(BATCH_BYTES, io::stderr())));
        let dropped = sink.error_counter();
        let lines = fmt::layer().with_writer(sink).with_target(false);
        let lines = match format {
            Format::Text => lines.boxed(),
            Format::Json => lines.json().flatten_event(true).with_span_list(false).boxed(),
        };
        // The guard reports its dependencies' failures itself. Their own lines can hold whole objects.
        let ours = Targets::new().with_target(env!("CARGO_CRATE_NAME"), level);
        tracing_subscriber::registry().with(lines).with(ours).init();
        panic::set_hook(Box::new(|panic| tracing::error!(cause = panic.to_string(), "panicked")));
        Self { dropped, writer }
    }

    /// Flushes. False if nobody reads standard error, so that any further write to it would hang.
    pub fn finish(self) -> bool {
        let (done, flushed) = mpsc::channel();
        thread::spawn(move || {
            drop(self.writer);
            drop(io::stderr().lock());
            done.send(())
        });
        flushed.recv_timeout(FLUSH_DEADLINE).is_ok()
    }
}
