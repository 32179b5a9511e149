//! Makes text from users safe to put into a message, a header or a terminal.

use std::borrow::Cow;

use aws_lc_rs::digest;

/// Escapes whatever could start a new line, drive a terminal or reorder the text around it.
pub fn printable(text: &str) -> Cow<'_, str> {
    let is_plain_ascii = text.bytes().fold(true, |plain, byte| plain & matches!(byte, b' '..=b'~'));
    if is_plain_ascii || !text.chars().any(is_control) {
        return Cow::Borrowed(text);
    }
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if is_control(character) {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    Cow::Owned(escaped)
}

pub fn is_control(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// A hint to add to a YAML syntax error on that line, or an empty string.
///
/// Text pasted from a web page may hold non-breaking spaces, which YAML reads as letters.
pub fn odd_space_hint(text: &str, line: usize) -> String {
    let mut near = text.lines().zip(1..).take(line).skip(line.saturating_sub(3));
    near.find_map(|(text, number)| {
        let odd = u32::from(text.chars().find(|each| each.is_whitespace() && !each.is_ascii())?);
        Some(format!(" (line {number} has U+{odd:04X}, which only looks like a space; type a plain one)"))
    })
    .unwrap_or_default()
}

/// A 128-bit hash in hexadecimal. It is stored, so it must stay the same in every release.
pub fn fingerprint(bytes: &[u8]) -> String {
    hex::encode(&digest::digest(&digest::SHA256, bytes).as_ref()[..16])
}

/// Shortens text that has no length limit of its own, such as an annotation.
pub fn clipped(text: &str) -> Cow<'_, str> {
    const LONGEST: usize = 200;
    if text.len() <= LONGEST {
        return Cow::Borrowed(text);
    }
    match text.char_indices().nth(LONGEST) {
        Some((end, _)) => Cow::Owned(format!("{}...", &text[..end])),
        None => Cow::Borrowed(text),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_become_visible() {
        assert_eq!(printable("a\n\u{1b}[2J\u{202e}é"), "a\\n\\u{1b}[2J\\u{202e}é");
    }

    #[test]
    fn long_text_is_cut_between_characters() {
        assert_eq!(clipped(&"é".repeat(300)), "é".repeat(200) + "...");
        assert_eq!(clipped("short"), "short");
    }
}
