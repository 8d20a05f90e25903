//! Cuts a readable name into words, bracketed groups and what lies between them.

/// Stands for text that was left out.
pub const ELLIPSIS: &str = "...";

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// An identifier, an operator's whole name, or an ellipsis.
    Word,
    /// `::`, or Go's `.` and `/`.
    Separator,
    /// From an opening bracket to its partner.
    Group,
    /// Any other character.
    Sign,
}

#[derive(Clone, Copy)]
pub struct Piece<'n> {
    pub kind: Kind,
    pub text: &'n str,
    /// Its offset in the name.
    pub start: usize,
}

impl<'n> Piece<'n> {
    /// What is between a group's brackets.
    pub fn inside(self) -> &'n str {
        let rest = &self.text[1..];
        rest.strip_suffix(['>', ')', ']', '}']).unwrap_or(rest)
    }

    pub fn is_group(self, bracket: char) -> bool {
        self.kind == Kind::Group && self.text.starts_with(bracket)
    }
}

pub fn pieces(name: &str) -> impl Iterator<Item = Piece<'_>> {
    let mut start = 0;
    std::iter::from_fn(move || {
        let rest = &name[start..];
        let (kind, length) = match rest.chars().next()? {
            _ if rest.starts_with(ELLIPSIS) => (Kind::Word, ELLIPSIS.len()),
            _ if rest.starts_with("::") => (Kind::Separator, 2),
            '.' | '/' => (Kind::Separator, 1),
            '<' | '(' | '[' | '{' => (Kind::Group, group_length(rest)),
            first if is_in_word(first) => (Kind::Word, word_length(rest)),
            other => (Kind::Sign, other.len_utf8()),
        };
        let piece = Piece { kind, text: &rest[..length], start };
        start += length;
        Some(piece)
    })
}

fn is_in_word(character: char) -> bool {
    character.is_alphanumeric() || "_~$@#".contains(character)
}

fn identifier_length(text: &str) -> usize {
    text.find(|c| !is_in_word(c)).unwrap_or(text.len())
}

fn word_length(text: &str) -> usize {
    let length = identifier_length(text);
    let (word, rest) = text.split_at(length);
    if word != "operator" {
        return length + if rest.starts_with(ELLIPSIS) { ELLIPSIS.len() } else { 0 };
    }
    match sign_length(rest) {
        // A conversion, `new` or a literal's suffix reaches to the parameters.
        0 if rest.starts_with([' ', '"']) => length + rest.find('(').unwrap_or(rest.len()),
        sign => length + sign,
    }
}

/// The length of what follows `operator`, if that is a sign.
fn sign_length(text: &str) -> usize {
    let sign = text.trim_start();
    let long = ["()", "[]", "<=>", "<<=", ">>=", "->*", "<<", ">>", "->", "++", "--", "&&", "||"];
    let length = match long.iter().find(|long| sign.starts_with(**long)) {
        Some(long) => long.len(),
        None => match sign.strip_prefix(|c| "+-*/%^&|~!=<>,".contains(c)) {
            Some(rest) => 1 + usize::from(rest.starts_with('=')),
            None => return 0,
        },
    };
    text.len() - sign.len() + length
}

/// A group that is never closed reaches to the end.
fn group_length(text: &str) -> usize {
    // Inside other brackets, `<` and `>` may be comparisons.
    let mut angles = 0u32;
    let mut others = 0u32;
    let mut at = 0;
    while let Some(character) = text[at..].chars().next() {
        let (before, rest) = text.split_at(at);
        at += character.len_utf8();
        match character {
            '(' | '[' | '{' => others += 1,
            ')' | ']' | '}' => others = others.saturating_sub(1),
            '<' if others == 0 && !before.ends_with(')') => angles += 1,
            '>' if others == 0 && !before.ends_with('-') => angles = angles.saturating_sub(1),
            'o' if rest.starts_with("operator") && !before.ends_with(is_in_word) => {
                at = before.len() + "operator".len();
                at += sign_length(&text[at..]);
            }
            _ => {}
        }
        if angles == 0 && others == 0 {
            break;
        }
    }
    at
}
