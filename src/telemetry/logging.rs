//! Log lines, written to standard error by a thread of their own.

use std::io::{self, BufWriter};

use tracing::level_filters::LevelFilter;
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

/// When the writer is this far behind, requests wait for it: a denial is never left out of the log.
const BUFFERED_LINES: usize = 1024;

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

/// Dropping the result flushes the log.
pub fn start(format: Format, level: LevelFilter) -> WorkerGuard {
    let (writer, flush) = NonBlockingBuilder::default()
        .lossy(false)
        .buffered_lines_limit(BUFFERED_LINES)
        .finish(BufWriter::new(io::stderr()));
    let lines = fmt::layer().with_writer(writer).with_target(false);
    let lines = match format {
        Format::Text => lines.boxed(),
        Format::Json => lines.json().flatten_event(true).boxed(),
    };
    // The guard reports its dependencies' failures itself. Their own lines can hold whole objects.
    let ours = Targets::new().with_target(env!("CARGO_CRATE_NAME"), level);
    tracing_subscriber::registry().with(lines).with(ours).init();
    flush
}
