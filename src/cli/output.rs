//! Writing to the terminal or a pipe.

use std::io::{self, ErrorKind, Write};

use anstyle::{AnsiColor, Style};
use anyhow::{Context, Result};

use crate::text::printable;

pub const BAD: Style = AnsiColor::Red.on_default().bold();

/// Colours reach only a terminal, and not under `NO_COLOR`. A reader that has left is no error.
pub fn print(text: &str) -> Result<()> {
    let mut stdout = anstream::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to standard output"),
    }
}

pub fn complain(label: &str, message: &str) {
    let _: io::Result<()> = writeln!(anstream::stderr(), "{BAD}{label}:{BAD:#} {}", printable(message));
}
