//! Which operand values make an instruction trivial.

use iced_x86::{Instruction, Mnemonic};

use super::rule::{Condition, Guard, Kind, Lane, Operand, Rule, Value};
use crate::dataflow::plain_name;
use {Guard::*, Kind::*, Value::*};

/// An operation: its name, the roles of its operands, and its conditions by operand number, with
/// those that save most first.
pub struct Operation {
    pub name: &'static str,
    pub roles: &'static [&'static str],
    pub conditions: &'static [Condition],
}

macro_rules! operations {
    ($($id:ident $name:literal $roles:tt: $($kind:ident $operand:literal $value:ident $($guard:expr)?),*;)*) => {$(
        pub const $id: Operation = Operation {
            name: $name,
            roles: &$roles,
            conditions: &[$(Condition {
                kind: $kind,
                operand: $operand,
                value: $value,
                guard: [$($guard,)? Always][0],
            }),*],
        };
    )*};
}

operations! {
    AND "and" ["operand", "operand"]: Absorbing 0 Zero, Absorbing 1 Zero, Identical 0 Ones, Identical 1 Ones;
    AND_NOT "and not" ["inverted operand", "operand"]: Absorbing 0 Ones, Absorbing 1 Zero, Identical 0 Zero, Identical 1 Ones;
    OR "or" ["operand", "operand"]: Absorbing 0 Ones, Absorbing 1 Ones, Identical 0 Zero, Identical 1 Zero;
    XOR "xor" ["operand", "operand"]: Identical 0 Zero, Identical 1 Zero;
    ADD "add" ["addend", "addend"]: Identical 0 Zero, Identical 1 Zero;
    SUBTRACT "subtract" ["minuend", "subtrahend"]: Identical 1 Zero;
    MULTIPLY "multiply" ["factor", "factor"]:
        Absorbing 0 Zero Finite(1), Absorbing 1 Zero Finite(0), Identical 0 One, Identical 1 One;
    MULTIPLY_PART "multiply" ["factor", "factor"]: Absorbing 0 Zero, Absorbing 1 Zero;
    FUSED "multiply-add" ["factor", "factor", "addend"]:
        Absorbing 0 Zero Finite(1), Absorbing 1 Zero Finite(0), Identical 0 One, Identical 1 One,
        Identical 2 Zero SoundProduct;
    DIVIDE "divide" ["dividend", "divisor"]: Absorbing 0 Zero Divides(1), Identical 1 One;
    SHIFT "shift" ["value", "count"]: Absorbing 0 Zero, Identical 1 Zero;
    SIGNED_SHIFT "shift" ["value", "count"]: Absorbing 0 Zero, Absorbing 0 Ones, Identical 1 Zero;
    ROTATE "rotate" ["value", "count"]: Absorbing 0 Zero, Absorbing 0 Ones, Identical 1 Zero;
    SHIFT_IN "shift" ["count"]: Identical 0 Zero;
    SQUARE_ROOT "square root" ["operand"]: Functional 0 Zero, Functional 0 One;
    ROUND "round" ["operand"]: Functional 0 Zero, Functional 0 One;
    CONVERT "convert" ["operand"]: Functional 0 Zero, Functional 0 One;

    AT_ZERO "call" ["argument"]: Functional 0 Zero;
    AT_ONE "call" ["argument"]: Functional 0 One;
    AT_ZERO_OR_ONE "call" ["argument"]: Functional 0 Zero, Functional 0 One;
    POWER "call" ["base", "exponent"]:
        Functional 1 Zero, Functional 0 One, Functional 0 Zero Positive(1), Identical 1 One;
}

/// The math functions, by the names of their `double` forms.
pub const FUNCTIONS: &[(&[&str], &Operation)] = &[
    (&["exp", "exp2", "exp10", "expm1", "log1p"], &AT_ZERO),
    (&["sin", "cos", "tan", "sincos", "asin", "atan", "sinh", "cosh", "tanh"], &AT_ZERO),
    (&["log", "log2", "log10", "acos"], &AT_ONE),
    (&["sqrt", "cbrt"], &AT_ZERO_OR_ONE),
    (&["pow"], &POWER),
];

/// What to call one execution of an instruction with this rule.
pub fn noun(rule: &Rule) -> &'static str {
    match rule.operation.name {
        "and" | "and not" | "or" | "xor" => "bit operation",
        "add" => "addition",
        "subtract" => "subtraction",
        "multiply" => "multiplication",
        "divide" => "division",
        "rotate" => "rotation",
        "round" => "rounding",
        "convert" => "conversion",
        name => name,
    }
}

/// The rule for an instruction, if it can be trivial and replay knows its operands.
pub fn rule(instruction: &Instruction) -> Option<Rule> {
    // An atomic operation is there for its ordering, whatever it adds.
    if instruction.has_lock_prefix() {
        return None;
    }
    let is_vector = (0..instruction.op_count())
        .any(|operand| instruction.op_register(operand).is_vector_register());
    let name = plain_name(instruction.mnemonic());
    if is_vector || name.starts_with("cvt") {
        vector(instruction, &name)
    } else {
        integer(instruction)
    }
}

fn integer(instruction: &Instruction) -> Option<Rule> {
    use Mnemonic::*;
    use iced_x86::Register;
    let operation = match instruction.mnemonic() {
        And => &AND,
        Test if Operand::of(instruction, 1)? != Operand::Immediate => &AND,
        Andn => &AND_NOT,
        Or => &OR,
        Xor => &XOR,
        Add => &ADD,
        Sub => &SUBTRACT,
        Mul | Imul | Mulx => &MULTIPLY,
        Div | Idiv => &DIVIDE,
        Shl | Sal | Shr | Shlx | Shrx => &SHIFT,
        Sar | Sarx => &SIGNED_SHIFT,
        Rol | Ror | Rorx => &ROTATE,
        Shld | Shrd | Rcl | Rcr => &SHIFT_IN,
        _ => return None,
    };
    let size = match Operand::of(instruction, 0)? {
        Operand::Register(register) => register.size(),
        _ => instruction.memory_size().size(),
    };
    let sized = |registers: [Register; 4]| registers[size.ilog2() as usize % 4];
    let low = sized([Register::AL, Register::AX, Register::EAX, Register::RAX]);
    let high = sized([Register::AH, Register::DX, Register::EDX, Register::RDX]);
    let last = Operand::of(instruction, instruction.op_count() - 1)?;
    let operands = match (instruction.mnemonic(), instruction.op_count()) {
        (Div | Idiv, _) => vec![Operand::Pair(high, low), last],
        (Mul | Imul, 1) => vec![Operand::Register(low), last],
        (Mulx, _) => vec![Operand::Register(high), last],
        _ => last_operands(instruction, operation.roles.len(), 0)?,
    };
    let mut rule = Rule::new(operation, instruction, operands, Lane::Integer(size), 1)?;
    if operation.roles.ends_with(&["count"]) {
        let is_rotate = operation.name == ROTATE.name;
        rule.count_mask = Some(if is_rotate { 8 * size - 1 } else { 8 * size.max(4) - 1 } as u64);
    }
    Some(rule)
}

fn vector(instruction: &Instruction, name: &str) -> Option<Rule> {
    if instruction.op_mask() != iced_x86::Register::None || instruction.is_broadcast() {
        return None;
    }
    let width = instruction.op0_register().size();
    if let Some(conversion) = name.strip_prefix("cvt") {
        return convert(instruction, conversion.strip_prefix('t').unwrap_or(conversion));
    }
    if let Some((operation, size)) = packed_integer(name) {
        let operands = last_operands(instruction, 2, 0)?;
        let mut rule =
            Rule::new(operation, instruction, operands, Lane::Integer(size), width / size)?;
        rule.one_count = operation.roles.ends_with(&["count"]) && !name.contains('v');
        rule.low_halves = matches!(name, "pmuldq" | "pmuludq");
        return Some(rule);
    }
    let (stem, form) = name.split_at_checked(name.len().checked_sub(2)?)?;
    let (size, lanes) = match form {
        "ss" => (4, 1),
        "sd" => (8, 1),
        "ps" => (4, width / 4),
        "pd" => (8, width / 8),
        _ => return None,
    };
    let (operation, lane) = match stem {
        "and" => (&AND, Lane::Integer(size)),
        "andn" => (&AND_NOT, Lane::Integer(size)),
        "or" => (&OR, Lane::Integer(size)),
        "xor" => (&XOR, Lane::Integer(size)),
        "add" => (&ADD, Lane::Float(size)),
        "sub" | "addsub" => (&SUBTRACT, Lane::Float(size)),
        "mul" => (&MULTIPLY, Lane::Float(size)),
        "div" => (&DIVIDE, Lane::Float(size)),
        "sqrt" | "rsqrt" => (&SQUARE_ROOT, Lane::Float(size)),
        "round" => (&ROUND, Lane::Float(size)),
        _ => return fused(instruction, stem, Lane::Float(size), lanes),
    };
    let operands = last_operands(instruction, operation.roles.len(), (stem == "round").into())?;
    Rule::new(operation, instruction, operands, lane, lanes)
}

/// The operation and the size of a lane.
fn packed_integer(name: &str) -> Option<(&'static Operation, usize)> {
    Some(match name {
        "pand" | "pandd" | "pandq" => (&AND, 8),
        "pandn" | "pandnd" | "pandnq" => (&AND_NOT, 8),
        "por" | "pord" | "porq" => (&OR, 8),
        "pxor" | "pxord" | "pxorq" => (&XOR, 8),
        "pmuldq" | "pmuludq" => (&MULTIPLY, 8),
        "pmulhw" | "pmulhuw" | "pmulhrsw" | "pmaddubsw" => (&MULTIPLY_PART, 2),
        "pmaddwd" => (&MULTIPLY_PART, 4),
        _ => {
            let (stem, letter) = name.split_at_checked(name.len().checked_sub(1)?)?;
            let operation = match stem {
                "padd" | "padds" | "paddus" => &ADD,
                "psub" | "psubs" | "psubus" => &SUBTRACT,
                "pmull" => &MULTIPLY,
                "psll" | "psrl" | "psllv" | "psrlv" => &SHIFT,
                "psra" | "psrav" => &SIGNED_SHIFT,
                _ => return None,
            };
            (operation, 1 << "bwdq".find(letter)?)
        }
    })
}

/// The digits of a fused form name its factors, and then its addend.
fn fused(instruction: &Instruction, stem: &str, lane: Lane, lanes: usize) -> Option<Rule> {
    let (name, digits) = stem.split_at_checked(stem.len().checked_sub(3)?)?;
    let names = ["fmadd", "fmsub", "fnmadd", "fnmsub", "fmaddsub", "fmsubadd"];
    let operand = |digit: char| Operand::of(instruction, digit.to_digit(4)?.checked_sub(1)?);
    let operands =
        names.contains(&name).then(|| digits.chars().map(operand).collect::<Option<_>>());
    let rule = Rule::new(&FUSED, instruction, operands??, lane, lanes)?;
    Some(Rule { negates_addend: name.contains("sub"), ..rule })
}

/// `name` is what follows `cvt`, such as `ps2pd`.
fn convert(instruction: &Instruction, name: &str) -> Option<Rule> {
    let source =
        Operand::of(instruction, if name == "ps2ph" { 1 } else { instruction.op_count() - 1 })?;
    let width = match source {
        Operand::Register(register) => register.size(),
        _ => instruction.memory_size().size(),
    };
    let widened = instruction.op0_register().size() / 8;
    let (lane, lanes) = match name {
        "si2ss" | "si2sd" => (Lane::Integer(width), 1),
        "ss2sd" | "ss2si" => (Lane::Float(4), 1),
        "sd2ss" | "sd2si" => (Lane::Float(8), 1),
        "dq2ps" => (Lane::Integer(4), width / 4),
        "dq2pd" => (Lane::Integer(4), widened),
        "ps2dq" | "ps2ph" => (Lane::Float(4), width / 4),
        "ps2pd" => (Lane::Float(4), widened),
        "pd2dq" | "pd2ps" => (Lane::Float(8), width / 8),
        _ => return None,
    };
    let is_known = |operand| Operand::of(instruction, operand).is_some();
    Rule::new(&CONVERT, instruction, vec![source], lane, lanes).filter(|_| is_known(0))
}

/// The sources of an instruction come last, whether or not the first is also its destination.
fn last_operands(instruction: &Instruction, count: usize, ignored: u32) -> Option<Vec<Operand>> {
    let end = instruction.op_count().checked_sub(ignored)?;
    (end.checked_sub(count as u32)?..end).map(|operand| Operand::of(instruction, operand)).collect()
}
