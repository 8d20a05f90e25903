//! The words of a candidate, and what they mean for floating-point results.

/// The words of flags that [`join`] wrote.
pub fn split(flags: &str) -> Vec<String> {
    shlex::split(flags).unwrap_or_default()
}

/// Quotes only what [`split`] would misread, so that `-march=native` stays as people write it.
pub fn join(words: &[String]) -> String {
    let quoted = |word: &String| match shlex::try_quote(word) {
        Ok(quoted) if split(word) != std::slice::from_ref(word) => quoted.into_owned(),
        _ => word.clone(),
    };
    words.iter().map(quoted).collect::<Vec<_>>().join(" ")
}

/// The first flag that lets the compiler change floating-point results.
pub fn changes_math(flags: &str) -> Option<String> {
    const PREFIXES: [&str; 20] = [
        "-Ofast",
        "-ffast-math",
        "-funsafe-math-optimizations",
        "-fassociative-math",
        "-freciprocal-math",
        "-ffinite-math-only",
        "-fno-signed-zeros",
        "-fno-honor-",
        "-fapprox-func",
        "-fcx-limited-range",
        "-fno-protect-parens",
        "-fsingle-precision-constant",
        "-ffp-contract=fast",
        "-ffp-model=fast",
        "-fveclib=",
        "-force-vector-width=",
        "-mfpmath=387",
        "-mrecip",
        "-use_fast_math",
        "--use_fast_math",
    ];
    split(flags).into_iter().find(|word| PREFIXES.iter().any(|prefix| word.starts_with(prefix)))
}

/// Whether a compile command lets the compiler fuse multiplications and additions.
pub fn fuses(command: &str) -> bool {
    const WITHOUT_FMA: &str = "x86-64 x86-64-v2 nocona core2 penryn nehalem corei7 westmere \
        sandybridge corei7-avx ivybridge core-avx-i atom bonnell silvermont slm goldmont \
        goldmont-plus tremont k8 k8-sse3 opteron opteron-sse3 athlon64 athlon64-sse3 athlon-fx \
        amdfam10 barcelona btver1 btver2";
    // The last of each kind counts, and a feature's own option outweighs the machine.
    let options = || command.rsplit([' ', '"', '\'', '=']);
    let feature = options().find_map(|option| match option {
        "-mno-fma" | "-mno-avx" => Some(false),
        "-mfma" | "-mfma4" => Some(true),
        _ => option.starts_with("-mavx512").then_some(true),
    });
    let machine = options().zip(options().skip(1)).find(|&(_, before)| before == "-march");
    let has_fma = |(name, _)| WITHOUT_FMA.split(' ').all(|old| old != name);
    feature.unwrap_or_else(|| machine.is_some_and(has_fma))
}
