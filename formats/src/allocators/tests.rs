use super::*;

/// The names that are taken for allocators in a module whose functions are these, in order.
fn recognized(names: &str) -> Vec<&str> {
    let names: Vec<_> = names.split(' ').collect();
    let symbol = |(address, name): (u64, &&str)| Symbol {
        kind: SymbolKind::Function,
        address,
        size: 1,
        name: name.to_string(),
    };
    let symbols: Vec<_> = (0..).zip(&names).map(symbol).collect();
    let found = Libraries::of(&symbols).allocators(&symbols);
    found.keys().map(|&address| names[address as usize]).collect()
}

fn call(name: &str, arguments: [u64; ARGUMENTS]) -> Call {
    Call::new(BY_NAME[name][0], arguments, &mut None)
}

fn returned(value: u64) -> Returned {
    Returned { value, string_size: 0 }
}

#[test]
fn a_name_counts_only_beside_its_library() {
    let namesakes = "malloc zalloc valloc mallocx je_malloc mi_malloc tc_new scalable_malloc";
    assert!(recognized(namesakes).is_empty());
    assert_eq!(recognized("tc_new mi_malloc _mi_malloc_generic"), ["mi_malloc"]);
    assert_eq!(recognized("_rjem_mallocx _rjem_je_opt_narenas"), ["_rjem_mallocx"]);
    assert_eq!(recognized("malloc free valloc"), ["malloc", "free", "valloc"]);
    let static_glibc = "cfree free __libc_start_main __libc_malloc malloc free";
    assert_eq!(recognized(static_glibc), ["__libc_malloc", "malloc", "free"]);
}

#[test]
fn only_the_languages_own_operators_count() {
    let own = "_ZnamSt11align_val_t _ZdlPvm __rust_alloc _RNvCs1a_7___rustc14___rust_realloc";
    assert_eq!(recognized(own).join(" "), own);
    let others = "_ZnwmPv _ZnwmR5Arena _ZdlPvR5Arena _Znwm.cold _Znwm@plt my__rust_alloc \
                  __rust_alloc_error_handler";
    assert!(recognized(others).is_empty());
}

#[test]
fn a_failure_keeps_the_old_block_unless_the_function_frees_it() {
    assert_eq!(call("realloc", [64, 9, 0, 0]).outcome(returned(0)), Outcome::Kept(64));
    assert_eq!(call("realloc", [64, 0, 0, 0]).outcome(returned(0)), Outcome::Nothing);
    assert_eq!(call("mi_reallocf", [64, 9, 0, 0]).outcome(returned(0)), Outcome::Nothing);
    for (name, result) in [("mi_expand", 0), ("xallocx", 8)] {
        let call = call(name, [64, 9, 0, 0]);
        assert_eq!((call.given_back(), call.outcome(returned(result))), (None, Outcome::Nothing));
    }
}

#[test]
fn flags_and_extra_bytes_are_read() {
    let made = |name, arguments, result| match call(name, arguments).outcome(returned(result)) {
        Outcome::Allocated(block) => (block.start, block.size, block.is_zeroed),
        other => panic!("{other:?}"),
    };
    assert_eq!(made("mallocx", [9, 6, 0, 0], 64), (64, 9, false));
    assert_eq!(made("mallocx", [9, 0x46, 0, 0], 64), (64, 9, true));
    assert_eq!(made("xallocx", [64, 9, 3, 0], 16), (64, 12, false));
    assert_eq!(made("xallocx", [64, 9, 30, 0], 16), (64, 16, false));
}
