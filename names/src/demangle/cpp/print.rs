//! Spells a parsed name, within limits on its size and on the work.

use std::mem;

use super::{
    MAX_DEPTH,
    tree::{Node, NodeId, Tree},
};
use crate::demangle::MAX_DEMANGLED;

/// Empty packs print nothing, so the size of the text does not bound the work.
const MAX_STEPS: usize = 16 * MAX_DEMANGLED;

/// A name that is too long loses its inner template arguments, then all, and then its parameters.
pub fn print(tree: &Tree, root: NodeId) -> Option<String> {
    let attempts = [(usize::MAX, true), (4, true), (2, true), (1, true), (0, true), (0, false)];
    attempts.into_iter().find_map(|(levels, shows_parameters)| {
        let mut printer = Printer {
            tree,
            text: String::new(),
            scopes: Vec::new(),
            template: None,
            element: None,
            lambda: None,
            levels,
            shows_parameters,
            depth: 0,
            steps: 0,
        };
        printer.whole(Bound { node: root, scope: None })?;
        Some(printer.text)
    })
}

/// A node, with the index of the [`Scope`] that its template parameters refer to.
#[derive(Clone, Copy)]
struct Bound {
    node: NodeId,
    scope: Option<usize>,
}

impl Bound {
    fn to(self, node: NodeId) -> Self {
        Self { node, ..self }
    }
}

/// The list of a function's template arguments.
type Scope = Bound;

struct Printer<'t> {
    tree: &'t Tree<'t>,
    text: String,
    scopes: Vec<Scope>,
    /// The arguments of the template whose name is being printed.
    template: Option<Scope>,
    /// Which element of packs is being printed.
    element: Option<usize>,
    /// In a lambda's signature, how many template parameters it declares.
    lambda: Option<usize>,
    /// How many more levels of template arguments are shown.
    levels: usize,
    shows_parameters: bool,
    depth: usize,
    steps: usize,
}

impl Printer<'_> {
    fn write(&mut self, text: &str) -> Option<()> {
        (self.text.len() + text.len() <= MAX_DEMANGLED).then(|| self.text.push_str(text))
    }

    fn step(&mut self) -> Option<()> {
        self.steps += 1;
        (self.steps <= MAX_STEPS).then_some(())
    }

    fn nested(&mut self, print: impl FnOnce(&mut Self) -> Option<()>) -> Option<()> {
        self.step().filter(|()| self.depth < MAX_DEPTH)?;
        self.depth += 1;
        print(self)?;
        self.depth -= 1;
        Some(())
    }

    fn enter(&mut self, scope: Option<Scope>, at: Bound) -> Bound {
        let Some(scope) = scope else { return at };
        self.scopes.push(scope);
        Bound { scope: Some(self.scopes.len() - 1), ..at }
    }

    /// The argument that a template parameter stands for.
    fn argument(&self, at: Bound) -> Option<Bound> {
        let Node::Parameter(index) = self.tree[at.node] else { return None };
        let scope = self.scopes[at.scope.filter(|_| self.lambda.is_none())?];
        let Node::List(arguments) = &self.tree[scope.node] else { return None };
        Some(scope.to(*arguments.get(index)?))
    }

    /// Follows template parameters. It ends, since each argument is bound to an earlier scope.
    fn resolved(&self, mut at: Bound) -> Bound {
        while let Some(argument) = self.argument(at) {
            at = argument;
            if let (Node::Pack(elements), Some(index)) = (&self.tree[at.node], self.element)
                && let Some(&element) = elements.get(index)
            {
                at.node = element;
            }
        }
        at
    }

    /// The length of the first pack that a pattern names.
    fn pack_length(&mut self, pattern: Bound) -> Option<usize> {
        let mut waiting = vec![pattern.node];
        while let Some(node) = waiting.pop() {
            self.step()?;
            match self.tree[node] {
                Node::Parameter(_) => {
                    let argument = self.argument(pattern.to(node)).map(|at| &self.tree[at.node]);
                    if let Some(Node::Pack(elements)) = argument {
                        return Some(elements.len());
                    }
                }
                Node::Sequence(ref all) | Node::List(ref all) | Node::Pack(ref all) => {
                    self.steps += all.len();
                    waiting.extend(all.iter().rev());
                }
                Node::Scoped(first, second)
                | Node::Template(first, second)
                | Node::MemberPointer { class: first, member: second }
                | Node::Array { length: first, element: second } => waiting.extend([second, first]),
                Node::Signature { result, parameters, .. } => {
                    waiting.push(parameters);
                    waiting.extend(result);
                }
                Node::Qualified(inner, _) | Node::Pointer(inner, _) | Node::Operand(inner) => {
                    waiting.push(inner)
                }
                _ => {}
            }
        }
        None
    }

    fn whole(&mut self, at: Bound) -> Option<()> {
        self.before(at)?;
        self.after(at)
    }

    fn list(&mut self, items: impl Iterator<Item = (Bound, Option<usize>)>) -> Option<()> {
        let start = self.text.len();
        let outer_element = self.element;
        for (item, element) in items {
            let end = self.text.len();
            self.write(if end == start { "" } else { ", " })?;
            let item_start = self.text.len();
            self.element = element;
            self.whole(item)?;
            if self.text.len() == item_start {
                self.text.truncate(end);
            }
        }
        self.element = outer_element;
        Some(())
    }

    /// A type is written around the place of a name, as in `void (*name)(int)`. This prints what
    /// comes before that place, which for most nodes is all.
    fn before(&mut self, at: Bound) -> Option<()> {
        self.nested(|printer| printer.before_resolved(printer.resolved(at)))
    }

    fn before_resolved(&mut self, at: Bound) -> Option<()> {
        match self.tree[at.node] {
            Node::Text(ref text) => self.write(text),
            Node::Sequence(ref parts) => parts.iter().try_for_each(|&part| self.whole(at.to(part))),
            Node::List(ref items) | Node::Pack(ref items) => {
                let element = self.element;
                self.list(items.iter().map(|&item| (at.to(item), element)))
            }
            Node::Scoped(scope, name) => {
                self.whole(at.to(scope))?;
                self.write("::")?;
                self.whole(at.to(name))
            }
            Node::Template(name, arguments) => self.template(at.to(name), at.to(arguments)),
            Node::Parameter(index) => match self.lambda.unwrap_or(0) {
                declared if index < declared => self.write(&format!("$T{index}")),
                _ => self.write(&format!("auto:{}", index + 1)),
            },
            Node::Expansion(pattern) => match self.pack_length(at.to(pattern)) {
                Some(length) => self.list((0..length).map(|index| (at.to(pattern), Some(index)))),
                None => self.operand(at.to(pattern)).and_then(|()| self.write("...")),
            },
            Node::PackSize(pack) => {
                let length = self.pack_length(at.to(pack)).unwrap_or(0);
                self.write(&length.to_string())
            }
            Node::Conversion(target) => {
                self.write("operator ")?;
                let target = self.enter(self.template, at.to(target));
                self.whole(target)
            }
            Node::Lambda { declared, signature } => {
                let outer = self.lambda.replace(declared);
                self.whole(at.to(signature))?;
                self.lambda = outer;
                Some(())
            }
            Node::Function(name, signature) => self.function(at.to(name), signature),
            Node::Signature { result: None, .. } => Some(()),
            Node::Signature { result: Some(result), .. } => {
                self.before(at.to(result))?;
                let is_inside = self.text.trim_end_matches(['*', '&']).ends_with('(');
                self.write(if is_inside { "" } else { " " })
            }
            Node::Qualified(inner, word) => {
                self.before(at.to(inner))?;
                self.write(if self.text.ends_with(word) { "" } else { word })
            }
            Node::Pointer(target, sign) => {
                let (target, sign) = self.collapsed(at.to(target), sign)?;
                self.before(target)?;
                let opening = self.opening(target)?;
                self.write(opening)?;
                self.write(sign)
            }
            Node::MemberPointer { class, member } => {
                self.before(at.to(member))?;
                let opening = self.opening(at.to(member))?;
                self.write(if opening.is_empty() { " " } else { opening })?;
                self.whole(at.to(class))?;
                self.write("::*")
            }
            Node::Array { element, .. } => self.before(at.to(element)),
            Node::Operand(expression) => self.operand(at.to(expression)),
        }
    }

    fn after(&mut self, at: Bound) -> Option<()> {
        self.nested(|printer| printer.after_resolved(printer.resolved(at)))
    }

    fn after_resolved(&mut self, at: Bound) -> Option<()> {
        let target = match self.tree[at.node] {
            Node::Signature { result, parameters, qualifiers } => {
                self.write("(")?;
                match self.shows_parameters {
                    true => self.whole(at.to(parameters))?,
                    false => self.write("...")?,
                }
                self.write(")")?;
                self.whole(at.to(qualifiers))?;
                return result.map_or(Some(()), |result| self.after(at.to(result)));
            }
            Node::Array { length, element } => {
                self.write(if self.text.ends_with(']') { "[" } else { " [" })?;
                self.whole(at.to(length))?;
                self.write("]")?;
                return self.after(at.to(element));
            }
            Node::Qualified(inner, _) => return self.after(at.to(inner)),
            Node::Pointer(target, sign) => self.collapsed(at.to(target), sign)?.0,
            Node::MemberPointer { member, .. } => at.to(member),
            _ => return Some(()),
        };
        if !self.opening(target)?.is_empty() {
            self.write(")")?;
        }
        self.after(target)
    }

    /// A reference to a reference is one reference.
    fn collapsed(
        &mut self,
        mut target: Bound,
        mut sign: &'static str,
    ) -> Option<(Bound, &'static str)> {
        loop {
            self.step()?;
            target = self.resolved(target);
            match self.tree[target.node] {
                Node::Pointer(inner, inner_sign) if sign != "*" && inner_sign != "*" => {
                    target.node = inner;
                    sign = sign.min(inner_sign);
                }
                _ => return Some((target, sign)),
            }
        }
    }

    /// What goes before the `*` of a pointer to this type.
    fn opening(&mut self, mut target: Bound) -> Option<&'static str> {
        loop {
            self.step()?;
            target = self.resolved(target);
            match self.tree[target.node] {
                Node::Qualified(inner, _) => target.node = inner,
                Node::Array { .. } => return Some(" ("),
                Node::Signature { .. } => return Some("("),
                _ => return Some(""),
            }
        }
    }

    fn function(&mut self, name: Bound, signature: NodeId) -> Option<()> {
        let lambda = self.lambda.take();
        self.whole(name)?;
        let arguments = self.tree.arguments(name.node).map(|arguments| name.to(arguments));
        let signature = self.enter(arguments, name.to(signature));
        self.whole(signature)?;
        self.lambda = lambda;
        Some(())
    }

    fn template(&mut self, name: Bound, arguments: Bound) -> Option<()> {
        let outer = self.template.replace(arguments);
        self.whole(name)?;
        self.template = outer;
        self.write(if self.text.ends_with('<') { " <" } else { "<" })?;
        let Some(fewer) = self.levels.checked_sub(1) else { return self.write("...>") };
        let levels = mem::replace(&mut self.levels, fewer);
        self.whole(arguments)?;
        self.levels = levels;
        self.write(if self.text.ends_with('>') { " >" } else { ">" })
    }

    fn operand(&mut self, at: Bound) -> Option<()> {
        if matches!(self.tree[at.node], Node::Text(_) | Node::Scoped(..)) {
            return self.whole(at);
        }
        self.write("(")?;
        self.whole(at)?;
        self.write(")")
    }
}
