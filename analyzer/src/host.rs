//! Lets hot loops use what this CPU has beyond the baseline that the program is built for.
#![allow(unsafe_code)]

/// Compiles a function twice, once for AVX2 and the bit instructions, and picks one at run time. That
/// holds only for what is inlined into it, so mark what it calls `#[inline(always)]`.
macro_rules! tuned {
    ($($function:tt)*) => {
        #[multiversion::multiversion(targets("x86_64+avx2+bmi1+bmi2+lzcnt+popcnt"))]
        $($function)*
    };
}
pub(crate) use tuned;

/// Asks for a value's cache line ahead of its use.
#[inline(always)]
pub fn prefetch<T>(value: &T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: Every x86-64 CPU has the instruction, and it changes nothing that a program can see.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(std::ptr::from_ref(value).cast());
    }
    let _ = value;
}
