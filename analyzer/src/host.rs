//! Lets hot loops use what this CPU has beyond the baseline that the program is built for.
#![allow(unsafe_code)]

/// Runs `work`, compiled for AVX2 and the bit instructions if the CPU has them. That holds only for
/// what is inlined into it, so mark the closure and what it calls `#[inline(always)]`.
///
/// `state` is an argument, not a capture, since the compiler then knows that nothing else changes it.
#[inline(always)]
pub fn tuned<S: ?Sized, R>(state: &mut S, work: impl FnOnce(&mut S) -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::is_x86_feature_detected as has;

        #[target_feature(enable = "avx2,bmi1,bmi2,lzcnt,popcnt")]
        fn modern<S: ?Sized, R>(state: &mut S, work: impl FnOnce(&mut S) -> R) -> R {
            work(state)
        }

        if has!("avx2") && has!("bmi1") && has!("bmi2") && has!("lzcnt") && has!("popcnt") {
            // SAFETY: The CPU has each feature that the function is compiled for.
            return unsafe { modern(state, work) };
        }
    }
    work(state)
}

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
