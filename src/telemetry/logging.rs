//! Writes log lines to standard error from a separate thread, so that a slow log reader never delays a review.

use std::{
    io::{self, Write},
    panic,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
        mpsc,
    },
    thread,
    time::Duration,
};

use tracing::level_filters::LevelFilter;
use tracing_appender::non_blocking::{ErrorCounter, NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

/// When the writer is this many lines behind, further lines are dropped and counted.
const BUFFERED_LINES: usize = 2048;
const FLUSH_DEADLINE: Duration = Duration::from_millis(900);

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

pub struct Log {
    pub dropped: DroppedLines,
    writer: WorkerGuard,
}

/// Counts the lines that never reached standard error.
#[derive(Clone)]
pub struct DroppedLines {
    /// Lines dropped because the buffer was full.
    overflowed: ErrorCounter,
    /// Lines whose write failed, as it does on a closed pipe or a full disk.
    unwritten: Arc<AtomicUsize>,
}

impl DroppedLines {
    pub fn count(&self) -> usize {
        self.overflowed.dropped_lines() + self.unwritten.load(Relaxed)
    }
}

/// Standard error, with a count of the lines that it did not take.
struct Stderr {
    unwritten: Arc<AtomicUsize>,
}

impl Write for Stderr {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        if io::stderr().write_all(line).is_err() {
            self.unwritten.fetch_add(1, Relaxed);
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Log {
    pub fn start(format: LogFormat, level: LevelFilter) -> Self {
        let unwritten = Arc::<AtomicUsize>::default();
        let (sink, writer) = NonBlockingBuilder::default()
            .buffered_lines_limit(BUFFERED_LINES)
            .finish(Stderr { unwritten: Arc::clone(&unwritten) });
        let dropped = DroppedLines { overflowed: sink.error_counter(), unwritten };
        let lines = fmt::layer().with_writer(sink).with_target(false);
        let lines = match format {
            LogFormat::Text => lines.boxed(),
            LogFormat::Json => lines.json().flatten_event(true).with_span_list(false).boxed(),
        };
        // Dependencies' own lines can hold whole objects, so they are left out. The guard reports their failures
        // itself.
        let ours = Targets::new().with_target(env!("CARGO_CRATE_NAME"), level);
        tracing_subscriber::registry().with(lines).with(ours).init();
        panic::set_hook(Box::new(|panic| tracing::error!(cause = panic.to_string(), "panicked")));
        Self { dropped, writer }
    }

    /// Flushes the log. Returns false if nobody reads standard error, in which case any further write to it would
    /// hang.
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
