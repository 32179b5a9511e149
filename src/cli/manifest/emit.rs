//! From a tree to block-style YAML.

use std::fmt::{Result, Write};

use super::node::{Mapping, Node, Scalar};

/// YAML wants a longer key announced with `?`.
const LONGEST_SIMPLE_KEY: usize = 1000;

pub fn mapping(out: &mut String, mapping: &Mapping, indent: usize) -> Result {
    for (position, (key, node)) in mapping.0.values().enumerate() {
        if position > 0 {
            write!(out, "{:indent$}", "")?;
        }
        let key = inline(key);
        if key.len() > LONGEST_SIMPLE_KEY {
            write!(out, "? {key}\n{:indent$}:", "")?;
        } else {
            write!(out, "{key}:")?;
        }
        let inner = match node {
            Node::Mapping(mapping) if !mapping.0.is_empty() => Some(indent + 2),
            Node::Sequence(items) if !items.is_empty() => Some(indent),
            _ => None,
        };
        match inner {
            Some(inner) => write!(out, "\n{:inner$}", "")?,
            None => out.push(' '),
        }
        value(out, node, inner.unwrap_or(indent + 2))?;
    }
    Ok(())
}

/// Starts where `out` ends, and finishes its last line.
fn value(out: &mut String, node: &Node, indent: usize) -> Result {
    match node {
        Node::Mapping(entries) if entries.0.is_empty() => writeln!(out, "{{}}"),
        Node::Mapping(entries) => mapping(out, entries, indent),
        Node::Sequence(items) if items.is_empty() => writeln!(out, "[]"),
        Node::Sequence(items) => items.iter().enumerate().try_for_each(|(position, item)| {
            write!(out, "{:1$}- ", "", if position == 0 { 0 } else { indent })?;
            value(out, item, indent + 2)
        }),
        Node::Scalar(Scalar::Text(text) | Scalar::Plain(text)) if fits_a_block(text) => {
            writeln!(out, "|{}", if text.ends_with('\n') { "" } else { "-" })?;
            text.lines().try_for_each(|line| {
                writeln!(out, "{:1$}{line}", "", if line.is_empty() { 0 } else { indent })
            })
        }
        Node::Scalar(scalar) => writeln!(out, "{}", inline(scalar)),
    }
}

fn needs_escape(character: char) -> bool {
    crate::text::is_control(character) || matches!(character, '\u{feff}' | '\u{fffe}' | '\u{ffff}')
}

fn fits_a_block(text: &str) -> bool {
    text.contains('\n')
        && !text.starts_with([' ', '\n'])
        && !text.ends_with("\n\n")
        && !text.chars().any(|character| character != '\n' && needs_escape(character))
        && !text.lines().any(|line| line.ends_with(' '))
}

fn inline(scalar: &Scalar) -> String {
    match scalar {
        Scalar::Plain(text) if text.is_empty() || text == "~" => "null".to_owned(),
        Scalar::Plain(text) if stands_unquoted(text) => text.clone(),
        Scalar::Tagged { tag, text }
            if tag.starts_with("tag:yaml.org,2002:")
                && !tag.contains(|c: char| !c.is_ascii_alphanumeric() && !":.,".contains(c)) =>
        {
            format!("!<{tag}> {}", quoted(text))
        }
        // kubectl reads a scalar with any other tag as text.
        other => quoted(other.text()),
    }
}

/// What fails this test is text in any case, so quoting it changes nothing.
fn stands_unquoted(text: &str) -> bool {
    let is_marker = matches!(text, "-" | "?" | "<<")
        || ["- ", "? ", "--- ", "... "].iter().any(|start| text.starts_with(start));
    !is_marker && !text.ends_with(':') && !text.contains(": ") && !text.chars().any(needs_escape)
}

fn quoted(text: &str) -> String {
    let escape = |character: char| match character {
        '"' | '\\' | '\n' | '\t' => character.escape_default().to_string(),
        _ if needs_escape(character) => format!("\\u{:04x}", u32::from(character)),
        _ => character.to_string(),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}
