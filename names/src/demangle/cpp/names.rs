//! Parses the names of functions, variables and classes.

use std::mem;

use super::{Node, NodeId, Parser};

/// What the compiler makes for a type.
const FOR_TYPES: [(&str, &str); 6] = [
    ("TV", "vtable for @"),
    ("TT", "VTT for @"),
    ("TI", "typeinfo for @"),
    ("TS", "typeinfo name for @"),
    ("TF", "typeinfo fn for @"),
    ("TJ", "java Class for @"),
];
const FOR_VARIABLES: [(&str, &str); 3] = [
    ("TH", "TLS init function for @"),
    ("TW", "TLS wrapper function for @"),
    ("GV", "guard variable for @"),
];
const FOR_FUNCTIONS: [(&str, &str); 3] = [
    ("GA", "hidden alias for @"),
    ("GTt", "transaction clone for @"),
    ("GTn", "non-transaction clone for @"),
];

/// The kinds of constructors and destructors.
const STRUCTORS: [char; 6] = ['0', '1', '2', '3', '4', '5'];

/// Classes of the standard library: the short name, the class, and the full name.
const STANDARD: [(&str, [&str; 3]); 6] = [
    ("Sa", ["std::allocator", "allocator", "std::allocator"]),
    ("Sb", ["std::basic_string", "basic_string", "std::basic_string"]),
    (
        "Ss",
        [
            "std::string",
            "basic_string",
            "std::basic_string<char, std::char_traits<char>, std::allocator<char> >",
        ],
    ),
    ("Si", ["std::istream", "basic_istream", "std::basic_istream<char, std::char_traits<char> >"]),
    ("So", ["std::ostream", "basic_ostream", "std::basic_ostream<char, std::char_traits<char> >"]),
    (
        "Sd",
        ["std::iostream", "basic_iostream", "std::basic_iostream<char, std::char_traits<char> >"],
    ),
];

/// A name, with what it says of the function that it may belong to.
pub(super) struct Name {
    pub node: NodeId,
    qualifiers: Vec<NodeId>,
    /// Constructors, destructors and conversions have no return type, even as templates.
    is_untyped: bool,
}

impl Name {
    fn plain(node: NodeId) -> Self {
        Self { node, qualifiers: Vec::new(), is_untyped: false }
    }
}

impl<'m> Parser<'m> {
    /// A function with its type, a variable, or something that the compiler made.
    pub(super) fn encoding(&mut self) -> Option<NodeId> {
        if self.starts_any(&["T", "G"]) {
            return self.nested(Self::special);
        }
        let name = self.name()?;
        if matches!(self.peek(), None | Some('E' | '.')) {
            return Some(name.node);
        }
        if self.eat("Ua9enable_ifI") {
            self.until("E", Self::argument)?;
        }
        if self.eat("J") || !name.is_untyped && self.tree.arguments(name.node).is_some() {
            self.type_()?;
        }
        let parameters = self.parameters()?;
        self.skip_constraint()?;
        let qualifiers = self.add(Node::Sequence(name.qualifiers));
        let signature = self.add(Node::Signature { result: None, parameters, qualifiers });
        Some(self.add(Node::Function(name.node, signature)))
    }

    fn special(&mut self) -> Option<NodeId> {
        let (pattern, subject) = if let Some(pattern) = self.choose(&FOR_TYPES) {
            (pattern, self.type_()?)
        } else if let Some(pattern) = self.choose(&FOR_VARIABLES) {
            (pattern, self.name()?.node)
        } else if let Some(pattern) = self.choose(&FOR_FUNCTIONS) {
            (pattern, self.encoding()?)
        } else if self.eat("TA") {
            ("template parameter object for @", self.argument()?)
        } else if self.eat("GI") {
            ("initializer for module @", self.module()?)
        } else if self.eat("GR") {
            let name = self.name()?.node;
            let number = self.index(36).unwrap_or(0).to_string();
            let number = self.text(number);
            return Some(self.fill("reference temporary #@ for @", &[number, name]));
        } else if self.eat("TC") {
            let derived = self.type_()?;
            self.skip_offset()?;
            let base = self.type_()?;
            return Some(self.fill("construction vtable for @-in-@", &[base, derived]));
        } else {
            (self.thunk()?, self.encoding()?)
        };
        Some(self.fill(pattern, &[subject]))
    }

    fn thunk(&mut self) -> Option<&'static str> {
        self.expect("T")?;
        let (pattern, adjustments) = match self.peek()? {
            'h' => ("non-virtual thunk to @", 1),
            'v' => ("virtual thunk to @", 1),
            _ => self.choose(&[("c", ("covariant return thunk to @", 2))])?,
        };
        for _ in 0..adjustments {
            for _ in 0..self.choose(&[("h", 1), ("v", 2)])? {
                self.skip_offset()?;
            }
        }
        Some(pattern)
    }

    fn skip_offset(&mut self) -> Option<()> {
        self.eat("n");
        self.digits();
        self.expect("_")
    }

    pub(super) fn name(&mut self) -> Option<Name> {
        self.nested(|parser| match parser.peek()? {
            'N' => parser.qualified_name(),
            'Z' => parser.local_name(),
            _ => parser.global_name(),
        })
    }

    fn global_name(&mut self) -> Option<Name> {
        let is_substituted = self.starts("S") && !self.starts("St");
        let mut name = if is_substituted {
            Name::plain(self.substitution()?)
        } else {
            let scope = self.eat("St").then(|| self.text("std"));
            self.member_of(scope)?
        };
        if self.starts("I") {
            if !is_substituted {
                self.remember(name.node);
            }
            name.node = self.with_arguments(name.node)?;
        }
        Some(name)
    }

    fn qualified_name(&mut self) -> Option<Name> {
        self.expect("N")?;
        self.eat("H");
        let mut qualifiers: Vec<_> = self.qualifiers().into_iter().map(|q| self.text(q)).collect();
        qualifiers.extend(self.choose(&[("R", " &"), ("O", " &&")]).map(|q| self.text(q)));
        Some(Name { qualifiers, ..self.path(true)? })
    }

    /// Scopes and a name, up to an `E`.
    pub(super) fn path(&mut self, remembers_scopes: bool) -> Option<Name> {
        let mut path: Option<Name> = None;
        while !self.eat("E") {
            let scope = path.as_ref().map(|name| name.node);
            // It marks the variable that a lambda initialises.
            if self.eat("M") {
                continue;
            }
            let is_remembered = self.starts_any(&["S", "Dt", "DT"]);
            let longer = match self.peek()? {
                'I' => Name { node: self.with_arguments(scope?)?, ..path? },
                'T' => Name::plain(self.template_parameter()?),
                'S' if self.eat("St") => Name::plain(self.text("std")),
                'S' => Name::plain(self.substitution()?),
                'D' if is_remembered => Name::plain(self.type_()?),
                _ => self.member_of(scope)?,
            };
            if remembers_scopes && !is_remembered && !self.starts("E") {
                self.remember(longer.node);
            }
            path = Some(longer);
        }
        path
    }

    fn local_name(&mut self) -> Option<Name> {
        self.expect("Z")?;
        let mut scope = self.encoding()?;
        self.expect("E")?;
        if self.eat("d") {
            let number = self.index(10)? + 1;
            let argument = self.text(format!("{{default arg#{number}}}"));
            scope = self.add(Node::Scoped(scope, argument));
        }
        let name =
            if self.eat("s") { Name::plain(self.text("string literal")) } else { self.name()? };
        self.skip_discriminator();
        Some(Name { node: self.add(Node::Scoped(scope, name.node)), ..name })
    }

    /// It tells local things of one name apart.
    fn skip_discriminator(&mut self) {
        if self.eat("__") {
            self.digits();
            self.eat("_");
        } else if self.eat("_") {
            self.digits();
        }
    }

    /// One part of a name, in its scope.
    pub(super) fn member_of(&mut self, scope: Option<NodeId>) -> Option<Name> {
        let module = if self.starts("W") { Some(self.module()?) } else { None };
        // It marks a friend that is defined in the class.
        self.eat("F");
        let is_untyped = self.starts_any(&["C", "D", "cv"]);
        let mut node = self.own_name()?;
        if let Some(module) = module {
            let at = self.text("@");
            node = self.add(Node::Sequence(vec![node, at, module]));
        }
        node = self.with_tags(node)?;
        if let Some(scope) = scope {
            node = self.add(Node::Scoped(scope, node));
        }
        Some(Name { is_untyped, ..Name::plain(node) })
    }

    fn module(&mut self) -> Option<NodeId> {
        let mut module = None;
        while let Some(pattern) = self.choose(&[("WP", "@:@"), ("W", "@.@")]) {
            let part = self.source_name()?;
            let longer = module.map_or(part, |outer| self.fill(pattern, &[outer, part]));
            module = Some(self.remember(longer));
        }
        module
    }

    fn own_name(&mut self) -> Option<NodeId> {
        if self.eat("L") {
            let name = self.source_name()?;
            self.skip_discriminator();
            Some(name)
        } else if self.eat("DC") {
            let bindings = self.list("E", Self::source_name)?;
            Some(self.fill("[@]", &[bindings]))
        } else if self.eat("CI") {
            self.choose(&[("1", ()), ("2", ()), ("5", ())])?;
            self.type_()?;
            Some(self.text(self.last_name))
        } else if let Some(sign) = self.choose(&[("C", ""), ("D", "~")]) {
            self.rest = self.rest.strip_prefix(STRUCTORS)?;
            Some(self.text(format!("{sign}{}", self.last_name)))
        } else if self.eat("Ut") {
            let number = self.index(10)? + 1;
            Some(self.text(format!("{{unnamed type#{number}}}")))
        } else if self.eat("Ul") {
            self.lambda()
        } else if self.peek()?.is_ascii_digit() {
            self.source_name()
        } else {
            self.operator_name()
        }
    }

    fn lambda(&mut self) -> Option<NodeId> {
        let mut declarations = Vec::new();
        while self.starts_declaration() {
            let kind = self.declaration()?;
            let name = self.add(Node::Parameter(declarations.len()));
            declarations.push(self.fill("@ @", &[kind, name]));
        }
        self.skip_constraint()?;
        let parameters = self.parameters()?;
        self.skip_constraint()?;
        self.expect("E")?;
        let declared = declarations.len();
        let declarations = self.add(Node::List(declarations));
        let number = (self.index(10)? + 1).to_string();
        let number = self.text(number);
        let pattern = if declared == 0 { "{lambda@(@)#@}" } else { "{lambda<@>(@)#@}" };
        let signature = self.fill(pattern, &[declarations, parameters, number]);
        Some(self.add(Node::Lambda { declared, signature }))
    }

    fn operator_name(&mut self) -> Option<NodeId> {
        self.eat("on");
        if self.eat("cv") {
            let outer = mem::replace(&mut self.in_conversion, true);
            let target = self.type_()?;
            self.in_conversion = outer;
            return Some(self.add(Node::Conversion(target)));
        }
        let named = [("li", "operator\"\" @"), ("v1", "operator @"), ("v2", "operator @")];
        if let Some(pattern) = self.choose(&named) {
            let name = self.source_name()?;
            return Some(self.fill(pattern, &[name]));
        }
        let sign = self.operator_sign()?.trim_end();
        let space = if sign.starts_with(char::is_alphabetic) { " " } else { "" };
        Some(self.text(format!("operator{space}{sign}")))
    }

    fn with_tags(&mut self, mut name: NodeId) -> Option<NodeId> {
        while self.eat("B") {
            let tag = self.identifier()?;
            let tag = self.text(tag);
            name = self.fill("@[abi:@]", &[name, tag]);
        }
        Some(name)
    }

    fn identifier(&mut self) -> Option<&'m str> {
        let length = self.digits().parse().ok().filter(|&length| length > 0)?;
        let (identifier, rest) = self.rest.split_at_checked(length)?;
        self.rest = rest;
        Some(identifier)
    }

    pub(super) fn source_name(&mut self) -> Option<NodeId> {
        let identifier = self.identifier()?;
        let is_anonymous = identifier.starts_with("_GLOBAL__N");
        self.last_name = if is_anonymous { "(anonymous namespace)" } else { identifier };
        Some(self.text(self.last_name))
    }

    pub(super) fn substitution(&mut self) -> Option<NodeId> {
        let Some([short, class, full]) = self.choose(&STANDARD) else {
            self.expect("S")?;
            let index = self.index(36)?;
            return self.substitutions.get(index).copied();
        };
        self.last_name = class;
        let has_constructor =
            self.rest.strip_prefix(['C', 'D']).is_some_and(|kind| kind.starts_with(STRUCTORS));
        let name = self.text(if has_constructor { full } else { short });
        if !self.starts("B") {
            return Some(name);
        }
        let tagged = self.with_tags(name)?;
        Some(self.remember(tagged))
    }
}
