//! Shortens a name so that it still says which function it is, and still works in options.

use super::{
    FunctionName,
    pieces::{ELLIPSIS, Kind, Piece, pieces},
};

/// At most this many levels of template arguments stay in a name that is too long.
const MAX_LEVELS: usize = 3;
/// A function's own name is cut only if it is this many times too long.
const PATIENCE: usize = 3;

impl<'n> FunctionName<'n> {
    /// The name up to its last list of parameters.
    pub fn without_parameters(&self) -> &'n str {
        let all: Vec<_> = pieces(self.text).collect();
        let own = all.rsplit(|piece| piece.kind == Kind::Separator).next().unwrap_or_default();
        let is_attached = |pair: &&[Piece]| pair[0].kind != Kind::Sign && pair[1].is_group('(');
        own.windows(2).find(is_attached).map_or(self.text, |pair| &self.text[..pair[1].start])
    }

    /// The name in `most` characters. It loses its template arguments from the inside out, then
    /// its outer scopes.
    pub fn shortened(&self, most: usize) -> String {
        let fits = |text: &String| text.chars().count() <= most;
        let mut text = self.text.to_owned();
        for levels in (0..=MAX_LEVELS).rev() {
            if fits(&text) {
                return text;
            }
            text = elided(self.text, levels, MAX_LEVELS + 1);
        }
        let mut shortest = text.clone();
        let all: Vec<_> = pieces(&text).collect();
        for pair in all.windows(2).filter(|pair| pair[0].kind == Kind::Separator) {
            // Rust writes arguments after a separator.
            if !fits(&shortest) && !pair[1].is_group('<') {
                shortest = format!("{ELLIPSIS}{}", &text[pair[0].start..]);
            }
        }
        match shortest.char_indices().nth(PATIENCE * most) {
            Some((cut, _)) => format!("{}{ELLIPSIS}", &shortest[..cut]),
            None => shortest,
        }
    }
}

/// The text with only so many levels of arguments and parameters.
fn elided(text: &str, levels: usize, nesting: usize) -> String {
    let mut shown = String::new();
    for piece in pieces(text) {
        if !piece.is_group('<') && !piece.is_group('(') || nesting == 0 {
            shown += piece.text;
            continue;
        }
        let opening = &piece.text[..1];
        let inside = piece.inside();
        let closing = &piece.text[1 + inside.len()..];
        // Such a group is a scope: `<Type as Trait>`, `(*Receiver)` or `(anonymous namespace)`.
        let is_scope = shown.is_empty()
            || inside.starts_with("impl ")
            || piece.is_group('(') && shown.ends_with([':', '.']);
        let short = match levels.checked_sub(usize::from(!is_scope)) {
            Some(levels) => elided(inside, levels, nesting - 1),
            None if inside.len() <= ELLIPSIS.len() => inside.into(),
            None => ELLIPSIS.into(),
        };
        shown.extend([opening, &short, closing]);
    }
    shown
}
