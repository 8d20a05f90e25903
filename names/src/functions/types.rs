//! Compares lists of types, which sources, compilers and demanglers each spell their own way.

use super::{
    name::{Part, parts},
    pieces::{ELLIPSIS, Kind, pieces},
};

/// Types that are nested deeper than this must be spelled alike.
const MAX_NESTING: usize = 16;
/// The standard library's usual default arguments.
const DEFAULTS: [&str; 6] =
    ["allocator", "char_traits", "default_delete", "equal_to", "hash", "less"];
const ALIASES: [(&str, &str); 4] = [
    ("string", "basic_string"),
    ("string_view", "basic_string_view"),
    ("ostream", "basic_ostream"),
    ("istream", "basic_istream"),
];

pub fn are_same_parameters(wanted: &str, known: &str) -> bool {
    are_same(if wanted.trim() == "void" { "" } else { wanted }, known, MAX_NESTING)
}

pub fn are_same_arguments(wanted: &str, known: &str) -> bool {
    // Go compiles one function for all types of a shape, and Rust's older symbols say `T`.
    let is_generic = |list| items(list).iter().all(|item| is_placeholder(item));
    let has_placeholders = !wanted.is_empty() && is_generic(wanted) != is_generic(known);
    known.contains("go.shape.") || has_placeholders || are_same(wanted, known, MAX_NESTING)
}

fn is_placeholder(item: &str) -> bool {
    matches!(item.as_bytes(), [b'A'..=b'Z' | b'_'])
}

fn are_same(wanted: &str, known: &str, nesting: usize) -> bool {
    if wanted == known || wanted == ELLIPSIS || known == ELLIPSIS {
        return true;
    }
    let wanted = items(wanted);
    let known = items(known);
    let Some((given, left_out)) = known.split_at_checked(wanted.len()) else { return false };
    let is_default = |item: &&str| DEFAULTS.contains(&last_word(&parts(item, 0)));
    nesting > 0
        && left_out.iter().all(is_default)
        && wanted.iter().zip(given).all(|(wanted, known)| is_same_type(wanted, known, nesting - 1))
}

fn items(list: &str) -> Vec<&str> {
    let commas = pieces(list).filter(|piece| piece.text == ",").map(|comma| comma.start);
    let mut start = 0;
    let all = commas.chain([list.len()]).map(|end| {
        let item = list[start..end].trim();
        start = end + 1;
        item
    });
    all.filter(|item| !item.is_empty()).collect()
}

fn is_same_type(wanted: &str, known: &str, nesting: usize) -> bool {
    if let Some((wanted, known)) = number(wanted).zip(number(known)) {
        return wanted == known;
    }
    let wanted = terms(wanted);
    let known = terms(known);
    let is_same_term = |(wanted, known): (&Vec<Part>, &Vec<Part>)| {
        wanted.len() <= known.len()
            && wanted.iter().rev().zip(known.iter().rev()).all(|(wanted, known)| {
                let arguments = wanted.arguments.zip(known.arguments);
                wanted.word == known.word
                    && arguments.is_none_or(|(wanted, known)| are_same(wanted, known, nesting))
            })
    };
    wanted.len() == known.len() && wanted.iter().zip(&known).all(is_same_term)
}

/// The value of `3`, `3ul` or `(unsigned long)3`.
fn number(item: &str) -> Option<i128> {
    let cast = pieces(item).next().filter(|piece| piece.is_group('('));
    item[cast.map_or(0, |cast| cast.text.len())..].trim_end_matches(['u', 'l']).parse().ok()
}

/// The names and signs of a type, sorted: `const long int*` is `long const*`.
fn terms(item: &str) -> Vec<Vec<Part<'_>>> {
    let mut terms = Vec::<Vec<Part>>::new();
    let mut is_joined = false;
    for piece in pieces(item).filter(|piece| piece.text != " ") {
        let part = Part::named(piece.text);
        match terms.last_mut() {
            _ if piece.kind == Kind::Separator => {}
            Some(term) if piece.is_group('<') => {
                term.last_mut().into_iter().for_each(|last| last.arguments = Some(piece.inside()));
            }
            _ if part.is_inline_namespace() => {}
            Some(term) if is_joined => term.push(unaliased(part)),
            _ => terms.push(vec![unaliased(part)]),
        }
        is_joined = piece.kind == Kind::Separator;
    }
    if terms.iter().any(|term| ["long", "short", "unsigned"].contains(&last_word(term))) {
        terms.retain(|term| last_word(term) != "int");
    }
    terms.sort_by_key(|term| last_word(term));
    terms
}

fn unaliased(part: Part) -> Part {
    ALIASES.iter().find(|alias| alias.0 == part.word).map_or(part, |alias| Part::named(alias.1))
}

fn last_word<'n>(parts: &[Part<'n>]) -> &'n str {
    parts.last().map_or("", |part| part.word)
}
