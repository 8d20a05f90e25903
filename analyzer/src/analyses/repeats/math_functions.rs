//! The pure math functions whose calls are compared.

const ONE_ARGUMENT: [&str; 31] = [
    "exp", "exp2", "exp10", "expm1", "log", "log2", "log10", "log1p", "sqrt", "cbrt", "sin", "cos",
    "tan", "sincos", "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh",
    "erf", "erfc", "tgamma", "lgamma", "j0", "j1", "y0", "y1",
];
const TWO_ARGUMENTS: [&str; 5] = ["pow", "atan2", "hypot", "fmod", "remainder"];

pub struct Function {
    pub name: String,
    pub arguments: usize,
    /// The size of each: that of a `float` or of a `double`.
    pub size: usize,
}

impl Function {
    pub fn of(symbol: &str) -> Option<Self> {
        let name = symbol.strip_prefix("__").and_then(|name| name.strip_suffix("_finite"));
        let name = name.unwrap_or(symbol);
        let arguments = |name| {
            (ONE_ARGUMENT.contains(&name).then_some(1))
                .or(TWO_ARGUMENTS.contains(&name).then_some(2))
        };
        let single = || Some((arguments(name.strip_suffix('f')?)?, 4));
        let (arguments, size) = arguments(name).map(|count| (count, 8)).or_else(single)?;
        Some(Self { name: name.into(), arguments, size })
    }

    /// An argument's value.
    pub fn number(&self, bits: u64) -> f64 {
        if self.size == 4 { f32::from_bits(bits as u32).into() } else { f64::from_bits(bits) }
    }
}
