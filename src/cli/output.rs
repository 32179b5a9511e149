//! Writes a command's output to the terminal or a pipe.

use std::io::{self, ErrorKind, Write};

use anstyle::{AnsiColor, Style};
use anyhow::{Context, Result};

use crate::text::{clipped, is_control, printable};

pub const BAD: Style = AnsiColor::Red.on_default().bold();
pub const NOTABLE: Style = AnsiColor::Yellow.on_default();

/// Prints the text. Colours are kept only on a terminal, and not under `NO_COLOR`. A closed pipe is not an error.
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

pub fn print_json(value: &impl serde::Serialize) -> Result<()> {
    // serde escapes only what JSON requires. That leaves some control characters which a terminal would obey.
    let escape = |character: char| match character {
        '\n' => character.to_string(),
        _ if is_control(character) => format!("\\u{:04x}", u32::from(character)),
        _ => character.to_string(),
    };
    print(&(serde_json::to_string_pretty(value)?.chars().map(escape).collect::<String>() + "\n"))
}

/// Renders aligned columns and a blank line, or `if_empty` if there are no rows.
pub fn table(header: &[&str], rows: impl Iterator<Item = Vec<String>>, if_empty: &str) -> String {
    let mut all = vec![header.iter().map(ToString::to_string).collect::<Vec<_>>()];
    all.extend(rows.map(|row| row.iter().map(|cell| printable(&clipped(cell)).into_owned()).collect()));
    if all.len() == 1 {
        return format!("{if_empty}\n\n");
    }
    let width = |column: usize| all.iter().map(|row| row[column].chars().count()).max().unwrap_or_default();
    let widths: Vec<_> = (0..header.len()).map(width).collect();
    let line = |row: &Vec<String>| {
        let cells: Vec<_> = row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        cells.join("   ").trim_end().to_owned() + "\n"
    };
    all.iter().map(line).collect::<String>() + "\n"
}
