//! Reads the names of the Itanium C++ ABI, and spells them as `c++filt` does, less the return type.
//!
//! `cpp_demangle` refuses or misprints several names in a hundred. GNU's own demangler is C code
//! under another licence, and names in a trace are untrusted.

mod expressions;
mod names;
mod print;
mod tree;
mod types;

use std::borrow::Cow;

use tree::{Node, NodeId, Tree};

/// How deep the parser and the printer recurse.
const MAX_DEPTH: usize = 256;
/// No compiler writes a longer symbol than this.
const MAX_MANGLED: usize = 1 << 20;

pub fn demangle(symbol: &str) -> Option<String> {
    let mangled = symbol.strip_prefix("_Z").filter(|rest| rest.len() <= MAX_MANGLED)?;
    [false, true].into_iter().find_map(|has_old_scopes| {
        let mut parser = Parser { rest: mangled, has_old_scopes, ..Parser::default() };
        let root = parser.symbol()?;
        print::print(&parser.tree, root)
    })
}

#[derive(Default)]
struct Parser<'m> {
    rest: &'m str,
    tree: Tree<'m>,
    /// What `S_`, `S0_` and so on stand for.
    substitutions: Vec<NodeId>,
    /// The class that a constructor would be named for.
    last_name: &'m str,
    /// In `operator T<int>`, the arguments are the operator's and not those of `T`.
    in_conversion: bool,
    /// Older compilers end the scopes of a dependent name with no `E`. Only a failure shows that.
    has_old_scopes: bool,
    depth: usize,
}

impl<'m> Parser<'m> {
    fn symbol(&mut self) -> Option<NodeId> {
        let mut parts = vec![self.encoding()?];
        while self.eat(".") {
            let start = self.rest;
            let word = self.take_while(|c| c.is_ascii_alphanumeric() || c == '_');
            if word.is_empty() {
                return None;
            }
            while self.starts(".") && self.rest[1..].starts_with(|c: char| c.is_ascii_digit()) {
                self.eat(".");
                self.digits();
            }
            let suffix = &start[..start.len() - self.rest.len()];
            parts.push(self.text(format!(" [clone .{suffix}]")));
        }
        self.rest.is_empty().then(|| self.add(Node::Sequence(parts)))
    }

    /// Every cycle of the grammar passes through here.
    fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        self.depth += 1;
        let parsed = if self.depth > MAX_DEPTH { None } else { parse(self) };
        self.depth -= 1;
        parsed
    }

    fn peek(&self) -> Option<char> {
        self.rest.chars().next()
    }

    fn starts(&self, code: &str) -> bool {
        self.rest.starts_with(code)
    }

    fn starts_any(&self, codes: &[&str]) -> bool {
        codes.iter().any(|code| self.starts(code))
    }

    fn eat(&mut self, code: &str) -> bool {
        self.rest.strip_prefix(code).map(|rest| self.rest = rest).is_some()
    }

    fn expect(&mut self, code: &str) -> Option<()> {
        self.eat(code).then_some(())
    }

    /// Takes the first of the table's codes that comes next, and gives its meaning.
    fn choose<T: Copy>(&mut self, table: &[(&str, T)]) -> Option<T> {
        table.iter().find(|(code, _)| self.eat(code)).map(|&(_, meaning)| meaning)
    }

    fn take_while(&mut self, wanted: impl Fn(char) -> bool) -> &'m str {
        let end = self.rest.find(|c| !wanted(c)).unwrap_or(self.rest.len());
        let (taken, rest) = self.rest.split_at(end);
        self.rest = rest;
        taken
    }

    fn digits(&mut self) -> &'m str {
        self.take_while(|c| c.is_ascii_digit())
    }

    /// `_` is 0, `0_` is 1, and so on.
    fn index(&mut self, radix: u32) -> Option<usize> {
        let digits = self.take_while(|c| c.is_digit(radix) && !c.is_lowercase());
        self.expect("_")?;
        match digits {
            "" => Some(0),
            _ => Some(usize::from(u16::from_str_radix(digits, radix).ok()?) + 1),
        }
    }

    /// Items up to `end`, which is taken too.
    fn until(&mut self, end: &str, item: fn(&mut Self) -> Option<NodeId>) -> Option<Vec<NodeId>> {
        let mut items = Vec::new();
        while !self.eat(end) {
            items.push(item(self)?);
        }
        Some(items)
    }

    fn list(&mut self, end: &str, item: fn(&mut Self) -> Option<NodeId>) -> Option<NodeId> {
        let items = self.until(end, item)?;
        Some(self.add(Node::List(items)))
    }

    fn add(&mut self, node: Node<'m>) -> NodeId {
        self.tree.add(node)
    }

    fn text(&mut self, text: impl Into<Cow<'m, str>>) -> NodeId {
        self.add(Node::Text(text.into()))
    }

    /// The pattern, with a node for each `@`.
    fn fill(&mut self, pattern: &'static str, nodes: &[NodeId]) -> NodeId {
        let mut parts = Vec::new();
        for (index, text) in pattern.split('@').enumerate() {
            parts.push(self.text(text));
            parts.extend(nodes.get(index));
        }
        self.add(Node::Sequence(parts))
    }

    /// Lets later parts of the symbol refer to a node.
    fn remember(&mut self, node: NodeId) -> NodeId {
        self.substitutions.push(node);
        node
    }
}
