//! A parsed name. Substitutions share nodes, so it can be far smaller than its text.

use std::{borrow::Cow, ops::Index};

#[derive(Clone, Copy)]
pub struct NodeId(usize);

pub enum Node<'m> {
    /// A name, or other text that needs no parentheses as an operand.
    Text(Cow<'m, str>),
    /// Printed one after the other.
    Sequence(Vec<NodeId>),
    /// Printed with commas.
    List(Vec<NodeId>),
    /// A scope, and a name in it.
    Scoped(NodeId, NodeId),
    /// A name, and the list of its arguments.
    Template(NodeId, NodeId),
    /// A template parameter. Which template it belongs to depends on where it is printed.
    Parameter(usize),
    /// One argument that stands for any number.
    Pack(Vec<NodeId>),
    /// A pattern that is repeated for each element of the pack in it.
    Expansion(NodeId),
    /// The number of elements of a pack.
    PackSize(NodeId),
    /// The operator that converts to a type.
    Conversion(NodeId),
    /// What a lambda takes. Of its template parameters, those after the declared ones are `auto`.
    Lambda {
        declared: usize,
        signature: NodeId,
    },
    /// A function's name, and its type.
    Function(NodeId, NodeId),
    /// A function's type.
    Signature {
        result: Option<NodeId>,
        parameters: NodeId,
        qualifiers: NodeId,
    },
    Qualified(NodeId, &'static str),
    /// A type with `*`, `&` or `&&`.
    Pointer(NodeId, &'static str),
    MemberPointer {
        class: NodeId,
        member: NodeId,
    },
    Array {
        length: NodeId,
        element: NodeId,
    },
    /// An expression inside another.
    Operand(NodeId),
}

#[derive(Default)]
pub struct Tree<'m>(Vec<Node<'m>>);

impl<'m> Tree<'m> {
    pub fn add(&mut self, node: Node<'m>) -> NodeId {
        self.0.push(node);
        NodeId(self.0.len() - 1)
    }

    /// The template arguments of a name's last part.
    pub fn arguments(&self, mut name: NodeId) -> Option<NodeId> {
        loop {
            match self[name] {
                Node::Template(_, arguments) => return Some(arguments),
                Node::Scoped(_, inner) => name = inner,
                _ => return None,
            }
        }
    }
}

impl<'m> Index<NodeId> for Tree<'m> {
    type Output = Node<'m>;

    fn index(&self, id: NodeId) -> &Node<'m> {
        &self.0[id.0]
    }
}
