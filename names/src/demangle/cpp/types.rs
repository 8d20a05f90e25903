//! Parses types and template arguments.

use std::mem;

use super::{Node, NodeId, Parser};

const BUILT_IN: [(&str, &str); 32] = [
    ("v", "void"),
    ("w", "wchar_t"),
    ("b", "bool"),
    ("c", "char"),
    ("a", "signed char"),
    ("h", "unsigned char"),
    ("s", "short"),
    ("t", "unsigned short"),
    ("i", "int"),
    ("j", "unsigned int"),
    ("l", "long"),
    ("m", "unsigned long"),
    ("x", "long long"),
    ("y", "unsigned long long"),
    ("n", "__int128"),
    ("o", "unsigned __int128"),
    ("f", "float"),
    ("d", "double"),
    ("e", "long double"),
    ("g", "__float128"),
    ("z", "..."),
    ("Da", "auto"),
    ("Dc", "decltype(auto)"),
    ("Dd", "decimal64"),
    ("De", "decimal128"),
    ("Df", "decimal32"),
    ("Dh", "half"),
    ("Di", "char32_t"),
    ("Dn", "decltype(nullptr)"),
    ("Ds", "char16_t"),
    ("Du", "char8_t"),
    ("DF16b", "std::bfloat16_t"),
];

impl Parser<'_> {
    pub(super) fn type_(&mut self) -> Option<NodeId> {
        if let Some(name) = self.choose(&BUILT_IN) {
            return Some(self.text(name));
        }
        if self.eat("DF") {
            let bits = self.digits();
            let extended = self.choose(&[("_", ""), ("x", "x")])?;
            return Some(self.text(format!("_Float{bits}{extended}")));
        }
        let node = if self.starts("S") && !self.starts("St") {
            let known = self.substitution()?;
            if !self.starts("I") {
                return Some(known);
            }
            self.with_arguments(known)?
        } else {
            self.nested(Self::compound_type)?
        };
        Some(self.remember(node))
    }

    fn compound_type(&mut self) -> Option<NodeId> {
        let qualifiers = self.qualifiers();
        if self.starts_any(&["F", "Do", "DO", "Dw", "Dx"]) {
            return self.function_type(&qualifiers);
        }
        if !qualifiers.is_empty() {
            let inner = self.type_()?;
            return Some(qualifiers.iter().fold(inner, |t, q| self.add(Node::Qualified(t, q))));
        }
        let node = if let Some(sign) = self.choose(&[("P", "*"), ("R", "&"), ("O", "&&")]) {
            Node::Pointer(self.type_()?, sign)
        } else if let Some(word) = self.choose(&[("C", " _Complex"), ("G", " _Imaginary")]) {
            Node::Qualified(self.type_()?, word)
        } else if self.eat("A") {
            Node::Array { length: self.length()?, element: self.type_()? }
        } else if self.eat("M") {
            Node::MemberPointer { class: self.type_()?, member: self.type_()? }
        } else if self.eat("Dp") {
            Node::Expansion(self.type_()?)
        } else {
            return self.named_type();
        };
        Some(self.add(node))
    }

    fn named_type(&mut self) -> Option<NodeId> {
        if self.eat("Dt") || self.eat("DT") {
            let expression = self.expression()?;
            self.expect("E")?;
            Some(self.fill("decltype (@)", &[expression]))
        } else if self.eat("Dv") {
            self.eat("_");
            let length = self.length()?;
            let element = self.type_()?;
            Some(self.fill("@ __vector(@)", &[element, length]))
        } else if let Some(pattern) =
            self.choose(&[("DB", "_BitInt(@)"), ("DU", "unsigned _BitInt(@)")])
        {
            let bits = self.length()?;
            Some(self.fill(pattern, &[bits]))
        } else if let Some(pattern) = self.choose(&[
            ("Ts", "struct @"),
            ("Tu", "union @"),
            ("Te", "enum @"),
            ("Dk", "@ auto"),
            ("DK", "@ decltype(auto)"),
        ]) {
            let name = self.name()?.node;
            Some(self.fill(pattern, &[name]))
        } else if self.starts("T") {
            let parameter = self.template_parameter()?;
            if !self.starts("I") || self.in_conversion {
                return Some(parameter);
            }
            self.remember(parameter);
            self.with_arguments(parameter)
        } else if self.eat("u") {
            self.vendor_name()
        } else if !self.starts_any(&["Ut", "Ul"]) && self.eat("U") {
            let qualifier = self.vendor_name()?;
            let inner = self.type_()?;
            Some(self.fill("@ @", &[inner, qualifier]))
        } else {
            Some(self.name()?.node)
        }
    }

    fn vendor_name(&mut self) -> Option<NodeId> {
        let name = self.source_name()?;
        self.with_any_arguments(name)
    }

    /// A number, an expression or nothing, and then `_`.
    fn length(&mut self) -> Option<NodeId> {
        let length = match self.digits() {
            "" if !self.starts("_") => self.expression()?,
            digits => self.text(digits),
        };
        self.expect("_")?;
        Some(length)
    }

    /// In the order in which they are printed.
    pub(super) fn qualifiers(&mut self) -> Vec<&'static str> {
        let all = [("r", " restrict"), ("V", " volatile"), ("K", " const")];
        let mut found: Vec<_> = std::iter::from_fn(|| self.choose(&all)).collect();
        found.reverse();
        found
    }

    fn function_type(&mut self, qualifiers: &[&'static str]) -> Option<NodeId> {
        let mut after = Vec::new();
        while !self.eat("F") {
            let plain = [("Do", " noexcept"), ("Dx", " transaction_safe")];
            after.push(if let Some(word) = self.choose(&plain) {
                self.text(word)
            } else if self.eat("DO") {
                let condition = self.list("E", Self::expression)?;
                self.fill(" noexcept(@)", &[condition])
            } else {
                self.expect("Dw")?;
                let thrown = self.list("E", Self::type_)?;
                self.fill(" throw(@)", &[thrown])
            });
        }
        self.eat("Y");
        let result = Some(self.type_()?);
        let parameters = self.parameters()?;
        let reference = self.choose(&[("RE", " &"), ("OE", " &&"), ("E", "")])?;
        after.extend(qualifiers.iter().chain([&reference]).map(|&word| self.text(word)));
        let qualifiers = self.add(Node::Sequence(after));
        Some(self.add(Node::Signature { result, parameters, qualifiers }))
    }

    pub(super) fn parameters(&mut self) -> Option<NodeId> {
        let is_void = self.eat("v");
        let mut types = Vec::new();
        while !self.rest.is_empty() && !self.starts_any(&["E", ".", "Q", "RE", "OE"]) {
            types.push(self.type_()?);
        }
        (is_void || !types.is_empty()).then(|| self.add(Node::List(types)))
    }

    pub(super) fn template_parameter(&mut self) -> Option<NodeId> {
        self.expect("T")?;
        // The level of one inside a generic lambda.
        if self.eat("L") {
            self.index(10)?;
        }
        let index = self.index(10)?;
        Some(self.add(Node::Parameter(index)))
    }

    pub(super) fn with_any_arguments(&mut self, name: NodeId) -> Option<NodeId> {
        if self.starts("I") { self.with_arguments(name) } else { Some(name) }
    }

    pub(super) fn with_arguments(&mut self, name: NodeId) -> Option<NodeId> {
        self.expect("I")?;
        let class = self.last_name;
        let in_conversion = mem::take(&mut self.in_conversion);
        let arguments = self.list("E", Self::argument)?;
        self.last_name = class;
        self.in_conversion = in_conversion;
        Some(self.add(Node::Template(name, arguments)))
    }

    pub(super) fn argument(&mut self) -> Option<NodeId> {
        while self.starts_declaration() {
            self.declaration()?;
        }
        let argument = if self.eat("X") {
            let expression = self.expression()?;
            self.expect("E")?;
            expression
        } else if self.eat("J") || self.eat("I") {
            let elements = self.nested(|parser| parser.until("E", Self::argument))?;
            self.add(Node::Pack(elements))
        } else if self.starts("L") {
            self.expression()?
        } else {
            self.type_()?
        };
        self.skip_constraint()?;
        Some(argument)
    }

    /// Passes over a `requires` clause.
    pub(super) fn skip_constraint(&mut self) -> Option<()> {
        if self.eat("Q") {
            self.expression()?;
        }
        Some(())
    }

    pub(super) fn starts_declaration(&self) -> bool {
        self.starts_any(&["Ty", "Tk", "Tn", "Tt", "Tp"])
    }

    /// The kind of a template parameter.
    pub(super) fn declaration(&mut self) -> Option<NodeId> {
        if self.eat("Ty") {
            Some(self.text("typename"))
        } else if self.eat("Tk") {
            Some(self.name()?.node)
        } else if self.eat("Tn") {
            self.type_()
        } else if self.eat("Tt") {
            let inner = self.nested(|parser| parser.list("E", Self::declaration))?;
            Some(self.fill("template<@> class", &[inner]))
        } else {
            self.expect("Tp")?;
            let element = self.nested(Self::declaration)?;
            Some(self.fill("@...", &[element]))
        }
    }
}
