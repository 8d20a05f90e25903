//! Takes a readable name apart, and tells whether a user's spelling means it.

use super::{
    pieces::{ELLIPSIS, Kind, Piece, pieces},
    types,
};

/// The suffixes of a compiler's copies and pieces of a function.
const CLONES: [&str; 8] =
    ["constprop", "isra", "part", "llvm", "lto_priv", "localalias", "cold", "__uniq"];
/// How far Rust's `<<A as B>::C as D>` is followed.
const MAX_NESTING: usize = 8;

/// A function's name, demangled or as a user wrote it.
pub struct FunctionName<'n> {
    pub(super) text: &'n str,
    parts: Vec<Part<'n>>,
}

/// A scope, or the function's own name.
#[derive(Clone, Copy, Default)]
pub(super) struct Part<'n> {
    pub word: &'n str,
    pub arguments: Option<&'n str>,
    parameters: Option<&'n str>,
    is_const: bool,
    /// Of a Rust type, the trait that the function belongs to.
    implements: Option<&'n str>,
}

impl<'n> FunctionName<'n> {
    /// Any text is a name.
    pub fn new(text: &'n str) -> Self {
        Self { text, parts: parts(text, MAX_NESTING) }
    }

    /// Its last part, without arguments.
    pub fn own(&self) -> &'n str {
        self.parts.last().map_or(self.text, |part| part.word)
    }

    /// Its scopes and its own name, without arguments and parameters.
    pub fn outline(&self) -> String {
        self.parts.iter().map(|part| part.word).collect::<Vec<_>>().join("::")
    }

    /// Whether it has neither a scope nor template arguments.
    pub fn is_plain(&self) -> bool {
        matches!(self.parts[..], [] | [Part { arguments: None, .. }])
    }

    /// Whether it has neither a scope nor parameters.
    pub fn is_bare(&self) -> bool {
        matches!(self.parts[..], [Part { parameters: None, .. }])
    }

    /// Whether this spelling means the function `full`. It may leave out outer scopes, template
    /// arguments and parameters, or have `...` in their place.
    pub fn means(&self, full: &FunctionName) -> bool {
        self.means_with(full, is_same_word)
    }

    /// The same for Fortran, which knows no letter case, and whose compilers add an underscore.
    pub fn means_in_fortran(&self, full: &FunctionName) -> bool {
        self.means_with(full, |wanted, word| {
            let plain = |word: &str| word.to_ascii_lowercase().trim_end_matches('_').to_owned();
            is_same_word(&plain(wanted), &plain(word))
        })
    }

    /// This spelling without its scopes, for comparing with a name that has lost its own.
    pub fn unscoped(&self) -> Self {
        Self { text: self.text, parts: Vec::from_iter(self.parts.last().copied()) }
    }

    fn means_with(&self, full: &FunctionName, is_same: fn(&str, &str) -> bool) -> bool {
        let wanted = match &self.parts[..] {
            [] => return self.text == full.text,
            [Part { word: ELLIPSIS, .. }, rest @ ..] if !rest.is_empty() => rest,
            all => all,
        };
        let mut known = full.parts.iter().rev();
        wanted.iter().rev().all(|wanted| {
            let mut next = known.next();
            while next.is_some_and(|part| part.is_inline_namespace() && part.word != wanted.word) {
                next = known.next();
            }
            next.is_some_and(|part| wanted.means(part, is_same))
        })
    }
}

impl<'n> Part<'n> {
    pub fn named(word: &'n str) -> Self {
        Self { word, ..Self::default() }
    }

    fn means(&self, full: &Part, is_same: fn(&str, &str) -> bool) -> bool {
        let is_named = is_same(self.word, full.word) || full.implements == Some(self.word);
        let has_arguments = match (self.arguments, full.arguments) {
            (Some(wanted), Some(known)) => types::are_same_arguments(wanted, known),
            // Rust's older symbols have no arguments, and no parameters either.
            (Some(_), None) => full.parameters.is_none(),
            (None, _) => true,
        };
        let has_parameters =
            (self.parameters.zip(full.parameters)).is_none_or(|(wanted, known)| {
                types::are_same_parameters(wanted, known) && (full.is_const || !self.is_const)
            });
        let has_trait = self.implements.is_none() || self.implements == full.implements;
        is_named && has_arguments && has_parameters && has_trait
    }

    /// The standard libraries' own, which no source spells.
    pub fn is_inline_namespace(&self) -> bool {
        ["__cxx11", "__1"].contains(&self.word)
    }
}

fn is_same_word(wanted: &str, word: &str) -> bool {
    match wanted.strip_suffix(ELLIPSIS) {
        Some(start) if !start.is_empty() => word.starts_with(start),
        _ => wanted.split_whitespace().flat_map(str::chars).eq(word.chars().filter(|&c| c != ' ')),
    }
}

pub(super) fn parts(text: &str, nesting: usize) -> Vec<Part<'_>> {
    let mut parts = Vec::<Part>::new();
    let mut separator = Some("");
    for piece in pieces(text) {
        let starts_part = separator.is_some();
        match (piece.kind, parts.last_mut()) {
            (Kind::Separator, _) => {
                separator = Some(piece.text);
                continue;
            }
            (Kind::Sign, _) => continue,
            (Kind::Word, _) if separator == Some(".") && CLONES.contains(&piece.text) => break,
            (Kind::Word, Some(last)) if !starts_part && last.parameters.is_some() => {
                last.is_const |= piece.text == "const";
            }
            (Kind::Word, _) => parts.push(Part::named(piece.text)),
            (Kind::Group, _) => add_group(&mut parts, piece, starts_part, nesting),
        }
        separator = None;
    }
    parts
}

fn add_group<'n>(parts: &mut Vec<Part<'n>>, group: Piece<'n>, starts_part: bool, nesting: usize) {
    let inside = group.inside();
    let within =
        |text| nesting.checked_sub(1).map_or_else(Vec::new, |left| self::parts(text, left));
    if inside == "anonymous namespace" || inside.starts_with("abi:") {
        return;
    }
    if let Some(suffix) = inside.strip_prefix("clone ") {
        parts.extend(within(suffix));
    } else if group.is_group('{') {
        parts.push(Part::named(group.text));
    } else if group.is_group('<') && (parts.is_empty() || inside.starts_with("impl ")) {
        let (owner, implements) = owner_and_trait(inside);
        let mut owner = within(owner);
        if let Some(last) = owner.last_mut() {
            last.implements = implements.and_then(|name| Some(within(name).last()?.word));
        }
        parts.extend(owner);
    } else if group.is_group('(') && starts_part {
        // Go's receiver, such as `(*Grid)`.
        parts.extend(within(inside));
    } else if let Some(last) = parts.last_mut() {
        match group.is_group('(') {
            true => last.parameters = Some(inside),
            false => last.arguments = Some(inside),
        }
    }
}

/// Of Rust's `Type`, `Type as Trait`, `impl Type` or `impl Trait for Type`.
fn owner_and_trait(text: &str) -> (&str, Option<&str>) {
    let text = text.strip_prefix("impl ").unwrap_or(text);
    match pieces(text).find(|piece| ["as", "for"].contains(&piece.text)) {
        None => (text, None),
        Some(word) => {
            let left = &text[..word.start];
            let right = &text[word.start + word.text.len()..];
            if word.text == "as" { (left, Some(right)) } else { (right, Some(left)) }
        }
    }
}
