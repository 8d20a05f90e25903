//! Parses the expressions in template arguments and in `decltype`.

use super::{Node, NodeId, Parser};

#[rustfmt::skip]
const UNARY: [(&str, &str); 13] = [
    ("ad", "&"), ("co", "~"), ("de", "*"), ("ng", "-"), ("nt", "!"), ("ps", "+"),
    ("aw", "co_await "), ("az", "alignof "), ("da", "delete[] "), ("dl", "delete "),
    ("nx", "noexcept "), ("sz", "sizeof "), ("tw", "throw "),
];
#[rustfmt::skip]
const BINARY: [(&str, &str); 35] = [
    ("aN", "&="), ("aS", "="), ("aa", "&&"), ("an", "&"), ("cm", ","), ("dV", "/="), ("ds", ".*"),
    ("dt", "."), ("dv", "/"), ("eO", "^="), ("eo", "^"), ("eq", "=="), ("ge", ">="), ("gt", ">"),
    ("lS", "<<="), ("le", "<="), ("ls", "<<"), ("lt", "<"), ("mI", "-="), ("mL", "*="),
    ("mi", "-"), ("ml", "*"), ("ne", "!="), ("oR", "|="), ("oo", "||"), ("or", "|"), ("pL", "+="),
    ("pl", "+"), ("pm", "->*"), ("pt", "->"), ("rM", "%="), ("rS", ">>="), ("rm", "%"),
    ("rs", ">>"), ("ss", "<=>"),
];
#[rustfmt::skip]
const OTHER_OPERATORS: [(&str, &str); 7] = [
    ("cl", "()"), ("ix", "[]"), ("mm", "--"), ("na", "new[]"), ("nw", "new"), ("pp", "++"),
    ("qu", "?"),
];
/// The types whose literals have a suffix, where others have a cast.
const SUFFIXES: [(&str, &str); 6] =
    [("i", ""), ("j", "u"), ("l", "l"), ("m", "ul"), ("x", "ll"), ("y", "ull")];

#[derive(Clone, Copy)]
enum Part {
    Type,
    Expression,
    Operand,
    /// Expressions up to an `E`.
    List,
    Identifier,
}

/// Expressions that are a fixed row of parts.
const FORMS: [(&str, (&str, &[Part])); 24] = {
    use Part::*;
    [
        ("at", ("alignof (@)", &[Type])),
        ("cc", ("const_cast<@>(@)", &[Type, Expression])),
        ("cl", ("@(@)", &[Operand, List])),
        ("dX", ("[@ ... @]=@", &[Expression, Expression, Operand])),
        ("dc", ("dynamic_cast<@>(@)", &[Type, Expression])),
        ("di", (".@=@", &[Identifier, Operand])),
        ("dx", ("[@]=@", &[Expression, Operand])),
        ("gs", ("::@", &[Expression])),
        ("gt", ("(@>@)", &[Operand, Operand])),
        ("il", ("{@}", &[List])),
        ("ix", ("@[@]", &[Operand, Expression])),
        ("mm_", ("--@", &[Operand])),
        ("mm", ("@--", &[Operand])),
        ("pp_", ("++@", &[Operand])),
        ("pp", ("@++", &[Operand])),
        ("qu", ("@?@ : @", &[Operand, Operand, Operand])),
        ("rc", ("reinterpret_cast<@>(@)", &[Type, Expression])),
        ("sc", ("static_cast<@>(@)", &[Type, Expression])),
        ("st", ("sizeof (@)", &[Type])),
        ("te", ("typeid (@)", &[Expression])),
        ("ti", ("typeid (@)", &[Type])),
        ("tl", ("@{@}", &[Type, List])),
        ("tr", ("throw", &[])),
        ("dn", ("~@", &[Type])),
    ]
};

impl Parser<'_> {
    pub(super) fn operator_sign(&mut self) -> Option<&'static str> {
        [&UNARY[..], &BINARY, &OTHER_OPERATORS].into_iter().find_map(|table| self.choose(table))
    }

    pub(super) fn expression(&mut self) -> Option<NodeId> {
        self.nested(|parser| match parser.peek()? {
            'L' => parser.literal(),
            'T' => parser.template_parameter(),
            'f' => parser.function_parameter_or_fold(),
            '0'..='9' => parser.dependent_name(None),
            _ if parser.starts("on") => parser.dependent_name(None),
            _ => parser.operation(),
        })
    }

    fn operand(&mut self) -> Option<NodeId> {
        let expression = self.expression()?;
        Some(self.add(Node::Operand(expression)))
    }

    fn part(&mut self, part: Part) -> Option<NodeId> {
        match part {
            Part::Type => self.type_(),
            Part::Expression => self.expression(),
            Part::Operand => self.operand(),
            Part::List => self.list("E", Self::expression),
            Part::Identifier => self.source_name(),
        }
    }

    fn operation(&mut self) -> Option<NodeId> {
        let node = if let Some((pattern, parts)) = self.choose(&FORMS) {
            let parts: Vec<_> = parts.iter().map(|&part| self.part(part)).collect::<Option<_>>()?;
            return Some(self.fill(pattern, &parts));
        } else if let Some(sign) = self.choose(&UNARY) {
            let mut operand = self.expression()?;
            // The address of a member function is written without its parameters.
            if let Node::Function(name, _) = self.tree[operand]
                && matches!(self.tree[name], Node::Scoped(..))
            {
                operand = name;
            }
            Node::Sequence(vec![self.text(sign), self.add(Node::Operand(operand))])
        } else if let Some(sign) = self.choose(&BINARY) {
            Node::Sequence(vec![self.operand()?, self.text(sign), self.operand()?])
        } else if self.eat("sp") {
            Node::Expansion(self.expression()?)
        } else if self.eat("sZ") {
            Node::PackSize(self.expression()?)
        } else if self.eat("sr") {
            let has_path = !self.has_old_scopes && self.peek()?.is_ascii_digit();
            let scope = if has_path { self.path(false)?.node } else { self.type_()? };
            return self.dependent_name(Some(scope));
        } else {
            return self.irregular_operation();
        };
        Some(self.add(node))
    }

    fn irregular_operation(&mut self) -> Option<NodeId> {
        if self.eat("cv") {
            let target = self.type_()?;
            let (pattern, part) =
                if self.eat("_") { ("(@)(@)", Part::List) } else { ("(@)@", Part::Operand) };
            let value = self.part(part)?;
            Some(self.fill(pattern, &[target, value]))
        } else if self.eat("nw") || self.eat("na") {
            self.allocation()
        } else if self.eat("sP") {
            let elements = self.list("E", Self::argument)?;
            Some(self.fill("sizeof...(@)", &[elements]))
        } else {
            self.expect("u")?;
            let name = self.source_name()?;
            let arguments = self.list("E", Self::argument)?;
            Some(self.fill("@(@)", &[name, arguments]))
        }
    }

    fn allocation(&mut self) -> Option<NodeId> {
        let pattern = if self.starts("_") { "new @@@" } else { "new (@) @@" };
        let placement = self.list("_", Self::expression)?;
        let made = self.type_()?;
        let initializer = if self.eat("E") {
            self.text("")
        } else if self.eat("pi") {
            let arguments = self.list("E", Self::expression)?;
            self.fill("(@)", &[arguments])
        } else {
            self.expression()?
        };
        Some(self.fill(pattern, &[placement, made, initializer]))
    }

    fn dependent_name(&mut self, scope: Option<NodeId>) -> Option<NodeId> {
        let name = self.member_of(scope)?.node;
        self.with_any_arguments(name)
    }

    fn function_parameter_or_fold(&mut self) -> Option<NodeId> {
        if self.eat("fpT") {
            return Some(self.text("this"));
        }
        let after_level = self.rest.strip_prefix("fL").unwrap_or_default();
        if self.starts("fp") || after_level.starts_with(|c: char| c.is_ascii_digit()) {
            self.take_while(|c| c != 'p');
            self.expect("p")?;
            self.qualifiers();
            let number = self.index(10)? + 1;
            return Some(self.text(format!("{{parm#{number}}}")));
        }
        let side = self.choose(&[("fl", 'l'), ("fr", 'r'), ("fL", 'b'), ("fR", 'b')])?;
        let sign = self.choose(&BINARY)?;
        let sign = self.text(sign);
        let first = self.operand()?;
        Some(match side {
            'l' => self.fill("(...@@)", &[sign, first]),
            'r' => self.fill("(@@...)", &[first, sign]),
            _ => {
                let second = self.operand()?;
                self.fill("(@@...@@)", &[first, sign, sign, second])
            }
        })
    }

    fn literal(&mut self) -> Option<NodeId> {
        self.expect("L")?;
        let words = [("b0E", "false"), ("b1E", "true"), ("DnE", "decltype(nullptr)")];
        if let Some(word) = self.choose(&words) {
            return Some(self.fill(word, &[]));
        }
        let literal = if self.eat("_Z") || self.eat("Z") {
            self.encoding()?
        } else if let Some(suffix) = self.choose(&SUFFIXES) {
            let parts = vec![self.value(), self.text(suffix)];
            self.add(Node::Sequence(parts))
        } else {
            // A floating-point number comes as its bits.
            let pattern = if self.starts_any(&["f", "d", "e", "g"]) { "(@)[@]" } else { "(@)@" };
            let parts = [self.type_()?, self.value()];
            self.fill(pattern, &parts)
        };
        self.expect("E")?;
        Some(literal)
    }

    fn value(&mut self) -> NodeId {
        let sign = if self.eat("n") { "-" } else { "" };
        let digits = self.take_while(|c| c != 'E');
        self.text(format!("{sign}{digits}"))
    }
}
