//! Edits clang's unoptimised IR, so that no version changes the form of what versions share.
//!
//! LLVM splits a small static array or struct into its fields when it can, which depends on the
//! flags. It also changes how a static function is called. It does neither to a public symbol.

use crate::link::{Object, Scope, stem};

/// LLVM splits nothing into more than 16 parts, and no part is wider than a vector.
const MAX_SPLIT: u64 = 16 * 64;

/// What to make public.
pub struct Exposure {
    function: String,
    variables: Vec<String>,
}

impl Exposure {
    /// Leaves alone the statics that `original` does without: they can still be folded away.
    pub fn new(original: &Object, function: &str) -> Self {
        let small =
            original.variables().filter(|own| own.scope == Scope::Local && own.size <= MAX_SPLIT);
        Self {
            function: function.into(),
            variables: small.map(|own| stem(&own.name).into()).collect(),
        }
    }

    /// Returns the new text, and the symbols that were local.
    pub fn apply(&self, module: &str) -> (String, Vec<String>) {
        let mut text = String::new();
        let mut locals = Vec::new();
        for line in module.lines() {
            let name = line.split_once('@').and_then(|(_, rest)| rest.split([' ', '(']).next());
            let name = name.unwrap_or_default().trim_matches('"');
            let is_function = line.starts_with("define ") && name == self.function;
            // A lone number stays private, which tells the optimiser that no pointer leads to it.
            let is_aggregate = line.starts_with('@')
                && line
                    .split_once(" global ")
                    .is_some_and(|(_, kind)| kind.starts_with(['[', '%', '{', '<']))
                && self.variables.iter().any(|own| own == stem(name));
            if (is_function || is_aggregate) && line.contains(" internal ") {
                locals.push(name.to_owned());
                text += &line.replacen(" internal ", " hidden ", 1);
            } else if is_function {
                text += &line.replacen(" linkonce_odr ", " weak_odr ", 1);
            } else {
                text += line;
            }
            text.push('\n');
        }
        (text, locals)
    }
}
