use super::demangle;

#[test]
fn cpp_names_are_spelled_as_by_cxxfilt_less_the_return_type() {
    for (symbol, expected) in NAMES {
        assert_eq!(demangle(symbol).as_deref(), Some(expected));
    }
}

#[test]
fn damaged_names_end_in_an_answer() {
    let mut random = fastrand::Rng::with_seed(1);
    for (symbol, _) in NAMES {
        for _ in 0..200 {
            let mut damaged = symbol.to_owned();
            let at = random.usize(2..symbol.len());
            damaged.replace_range(at..=at, random.choice(["é", "S_", "T_", "I", "E", ""]).unwrap());
            assert!(demangle(&damaged).is_none_or(|name| !name.is_empty()), "{damaged}");
        }
    }
    for level in ["P", "N1aI", "Z", "DTng", "1aIJ", "FvF"] {
        assert_eq!(demangle(&format!("_Z1f{}", level.repeat(10_000))), None);
    }
}

const NAMES: [(&str, &str); 14] = [
    (
        "_ZSt9__fill_a1IPddEN9__gnu_cxx11__enable_ifIXsrSt11__is_scalarIT0_E7__valueEvE6__typeET_S8_RKS4_",
        "std::__fill_a1<double*, double>(double*, double*, double const&)",
    ),
    ("_ZN12_GLOBAL__N_15countE", "(anonymous namespace)::count"),
    ("_ZN1AIiEC2IdEEOT_", "A<int>::A<double>(double&&)"),
    ("_ZN1AD5Ev", "A::~A()"),
    ("_ZNK1AcvPT_IiEEv", "A::operator int*<int>() const"),
    ("_Z1fIJRicEEvDpOT_", "f<int&, char>(int&, char&&)"),
    ("_Z1fIiJEEvT_DpT0_", "f<int>(int)"),
    ("_Z1fPFPA3_iiEM1AKFvvE", "f(int (*(*)(int)) [3], void (A::*)() const)"),
    ("_Z1fILm3ELb1ELin2EEvv", "f<3ul, true, -2>()"),
    ("_Z1fIiEvDTplfp_Li1EE", "f<int>(decltype ({parm#1}+(1)))"),
    ("_ZZ4mainENKUlT_E0_clIiEEDaS_", "main::{lambda(auto:1)#2}::operator()<int>(int) const"),
    ("_Z1fB5cxx11v.isra.0.cold", "f[abi:cxx11]() [clone .isra.0] [clone .cold]"),
    ("_ZThn8_N1A1fEv", "non-virtual thunk to A::f()"),
    ("_Z1fITk1CiQ1DIT_EEvi", "f<int>(int)"),
];
