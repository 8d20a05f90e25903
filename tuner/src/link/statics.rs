//! Pairs the static variables of one version with those of another, so that both use one copy.

use std::collections::{BTreeMap, HashMap};

use super::object::{Object, Role, Scope, Symbol};

/// A variable's stem, and its place in the source.
pub type Key<'a> = (&'a str, Option<(u64, u64)>);

/// What a section of a version stands for in the host.
pub enum Match {
    Section(usize),
    /// The two keep this variable in different forms.
    Conflict(String),
}

/// A variable's name without what the compiler appends.
pub fn stem(mut name: &str) -> &str {
    while let Some((rest, suffix)) = name.rsplit_once('.')
        && (suffix.parse::<u64>().is_ok() || ["body", "init"].contains(&suffix))
    {
        name = rest;
    }
    name
}

impl Object {
    pub fn variables(&self) -> impl Iterator<Item = &Symbol> {
        let writable =
            (0..self.sections.len()).filter(|&i| self.sections[i].role == Role::Variable);
        writable.filter_map(|index| self.owner(index))
    }

    pub(super) fn variable_key(&self, section: usize) -> Key<'_> {
        let name = self.owner(section).map_or(&self.sections[section].name, |owner| &owner.name);
        (stem(name), self.sections[section].declared)
    }

    /// The variables and named constants by their keys. clang may split one into several.
    fn statics(&self) -> BTreeMap<Key<'_>, Vec<usize>> {
        let mut statics: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for index in (0..self.sections.len()).filter(|&index| self.has_identity(index)) {
            statics.entry(self.variable_key(index)).or_default().push(index);
        }
        let name = |&index: &usize| self.owner(index).map(|owner| (owner.name.len(), &owner.name));
        statics.values_mut().for_each(|parts| parts.sort_by_key(name));
        statics
    }

    /// Whether the program could tell a copy of the section from the section itself.
    fn has_identity(&self, index: usize) -> bool {
        let section = &self.sections[index];
        // A table of labels belongs to its own version's code.
        let holds_labels = section.relocations.iter().any(|relocation| {
            let symbol = &self.symbols[relocation.symbol];
            let is_code = symbol.section.is_some_and(|to| self.sections[to].role == Role::Code);
            is_code && symbol.scope == Scope::Local && relocation.addend != 0
        });
        // The names of the compiler's own tables have a dot.
        let is_named = self.owner(index).is_some_and(|owner| !owner.name.contains('.'));
        !holds_labels
            && (section.role == Role::Variable || section.role == Role::Constant && is_named)
    }

    /// A variable that the host lacks is never written or never read, so a copy does no harm.
    pub(super) fn match_statics(&self, host: &Self) -> HashMap<usize, Match> {
        let theirs = host.statics();
        let mut matches = HashMap::new();
        let sizes = |object: &Self, parts: &[usize]| -> Vec<u64> {
            parts.iter().map(|&part| object.sections[part].size).collect()
        };
        for (key, own) in self.statics() {
            match theirs.get(&key) {
                Some(other) if sizes(self, &own) == sizes(host, other) => {
                    matches.extend(own.into_iter().zip(other.iter().copied().map(Match::Section)));
                }
                Some(_) => {
                    let variables =
                        own.into_iter().filter(|&i| self.sections[i].role == Role::Variable);
                    matches.extend(variables.map(|part| (part, Match::Conflict(key.0.into()))));
                }
                None => {}
            }
        }
        matches
    }
}
