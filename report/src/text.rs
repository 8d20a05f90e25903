//! Numbers and foreign text, as a terminal should show them.

/// Spells out the characters that a terminal would obey, so that text from a trace stays text.
pub fn escape(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if is_unprintable(character) {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}

/// The same for JSON text, which may hold some of those characters as they are.
pub fn escape_json(json: &str) -> String {
    crate::json::escape(json, is_unprintable)
}

/// Control characters, and those that break lines or change the direction of text.
pub(crate) fn is_unprintable(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Cuts text that has more than `most` characters.
pub(crate) fn shorten(text: &str, most: usize) -> String {
    match text.char_indices().nth(most) {
        Some((cut, _)) => format!("{}...", &text[..cut]),
        None => text.into(),
    }
}

/// A count to three digits: `950`, `12.3K`, `4.56G`.
pub fn count(value: u64) -> String {
    scaled(value, 1000.0, ["", "K", "M", "G", "T", "P", "E"])
}

/// A size to three digits: `64 B`, `32 KiB`, `1.5 MiB`.
pub fn size(bytes: u64) -> String {
    scaled(bytes, 1024.0, [" B", " KiB", " MiB", " GiB", " TiB", " PiB", " EiB"])
}

fn scaled(value: u64, step: f64, units: [&str; 7]) -> String {
    let mut value = value as f64;
    let mut unit = 0;
    while value.round() >= step {
        value /= step;
        unit += 1;
    }
    let decimals = usize::from(value < 100.0) + usize::from(value < 10.0);
    let rounded: f64 = format!("{value:.decimals$}").parse().unwrap_or(value);
    format!("{rounded}{}", units[unit])
}

/// `part` as a percentage of `whole`. Only none is `0%`, and only all is `100%`.
pub fn percent(part: u64, whole: u64) -> String {
    match 100.0 * part as f64 / whole as f64 {
        _ if part == 0 || whole == 0 => "0%".into(),
        ..0.1 => "<0.1%".into(),
        99.95.. if part < whole => ">99.9%".into(),
        share @ (..9.95 | 99.5..100.0) => format!("{share:.1}%"),
        share => format!("{share:.0}%"),
    }
}

/// A count with its noun: `1 thread`, `2 threads`.
pub fn plural(value: u64, noun: &str) -> String {
    let ending = match value {
        1 => "",
        _ if noun.ends_with('s') => "es",
        _ => "s",
    };
    format!("{} {noun}{ending}", count(value))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_spelled_out() {
        assert_eq!(escape("é<\x1b[2J\n\u{9b}\u{202e}"), r"é<\u{1b}[2J\n\u{9b}\u{202e}");
    }

    #[test]
    fn numbers_keep_three_digits() {
        assert_eq!(
            [0, 999, 12_345, 999_999, u64::MAX].map(count),
            ["0", "999", "12.3K", "1M", "18.4E"]
        );
        assert_eq!([64, 32 << 10, 3 << 19].map(size), ["64 B", "32 KiB", "1.5 MiB"]);
        let shares = [0, 1, 150, 5000, 9970, 9999, 10_000].map(|part| percent(part, 10_000));
        assert_eq!(shares, ["0%", "<0.1%", "1.5%", "50%", "99.7%", ">99.9%", "100%"]);
    }
}
