use rewake_formats::trace::{SymbolKind::*, *};

use super::*;

/// A trace with one module, in which site N is at address N.
fn trace(path: &str, symbols: &[(SymbolKind, u64, u64, &str)], lines: Lines) -> Trace {
    let symbols = (symbols.iter())
        .map(|&(kind, address, size, name)| Symbol { kind, address, size, name: name.into() })
        .collect();
    let functions = vec![(40, 10), (50, 10)];
    let module = Module { path: path.into(), symbols, functions, ..Module::default() };
    let (lengths, bytes) = (vec![1; 100], vec![0x90; 100]);
    let run = CodeRun { module: Some((ModuleId(0), 0)), lengths, bytes, ..CodeRun::default() };
    let mut writer = TraceWriter::new(Vec::new(), &Header::default()).unwrap();
    for metadata in [
        Metadata::Space(SpaceStart { copy_of: None }),
        Metadata::Module(module),
        Metadata::Lines(lines),
        Metadata::Code(CodeRuns { space: SpaceId(0), runs: vec![run] }),
    ] {
        writer.metadata(&metadata).unwrap();
    }
    Trace::from_bytes(writer.finish().unwrap()).unwrap()
}

#[test]
fn a_symbol_names_only_its_own_code() {
    let symbols = [
        (Function, 0, 10, "__libc_free"),
        (Function, 0, 10, "free"),
        (Function, 0, 10, "cfree"),
        (Function, 20, 10, "whole"),
        (Function, 22, 2, "part"),
        (Data, 30, 10, "table"),
        (Resolved, 40, 0, "memcpy"),
        (Function, 70, 0, "bare"),
    ];
    let trace = trace("/lib/libc.so.6", &symbols, Lines::default());
    let names = Names::new(&trace);
    for address in 0..100 {
        let expected = match address {
            0..10 => Some("free"),
            22..24 => Some("part"),
            20..30 => Some("whole"),
            40..50 => Some("memcpy"),
            70 => Some("bare"),
            _ => None,
        };
        let name = names.of(SiteId(address));
        assert_eq!((name.function, name.outer_function), (expected, expected), "{address}");
        assert_eq!((name.module, name.line, name.in_loader), (Some("libc.so.6"), None, false));
    }
}

#[test]
fn inline_frames_give_both_ends() {
    let frame = |function, file, line| InlineFrame { function, file, line };
    let lines = Lines {
        module: ModuleId(0),
        names: ["", "_ZN1a5innerEi", "a.h", "middle", "__GI_outer", "a.cc"]
            .map(String::from)
            .into(),
        rows: vec![
            LineRow { address: 8, size: 1, frames: vec![frame(0, 5, 0)] },
            LineRow {
                address: 4,
                size: 2,
                frames: vec![frame(1, 2, 3), frame(3, 2, 9), frame(4, 5, 7)],
            },
        ],
    };
    let trace = trace("/lib64/ld-linux-x86-64.so.2", &[(Function, 0, 10, "outer")], lines);
    let names = Names::new(&trace);
    let expected = SiteName {
        module: Some("ld-linux-x86-64.so.2"),
        function: Some("a::inner(int)"),
        file: Some("a.h"),
        line: Some(3),
        outer_function: Some("outer"),
        outer_file: Some("a.cc"),
        outer_line: Some(7),
        in_loader: true,
    };
    assert_eq!(names.of(SiteId(5)), expected);
    assert_eq!(names.of(SiteId(6)).file, None);
    let nameless = names.of(SiteId(8));
    assert_eq!(
        (nameless.function, nameless.file, nameless.line),
        (Some("outer"), Some("a.cc"), None)
    );
}

#[test]
fn names_are_demangled() {
    for (raw, readable) in [
        ("f", "f"),
        ("_Z", "_Z"),
        ("_Znwm@plt", "operator new(unsigned long)@plt"),
        ("_ZN4core3fmt5write17h0123456789abcdefE", "core::fmt::write"),
        ("_RNvCs1234_5crate4main", "crate::main"),
        ("__grid_MOD_relax", "grid::relax"),
        ("grid_mp_relax_", "grid::relax"),
        ("_QMgridPrelax", "grid::relax"),
    ] {
        assert_eq!(Name::new(raw).readable(), readable);
    }
}

#[test]
fn a_name_that_doubles_at_each_step_loses_its_inner_arguments() {
    let steps: String = ('0'..='9').chain('A'..='Y').map(|n| format!("S_IS{n}_S{n}_E")).collect();
    let raw = format!("_Z1f1pIiiE{steps}");
    let name = Name::new(&raw);
    let readable = name.readable();
    assert!(readable.starts_with("f(p<int, int>, p<p<int, int>, p<int, int> >, "), "{readable}");
    assert!(readable.ends_with(", p<p<p<...>, p<...> >, p<p<...>, p<...> > >)"), "{readable}");
}

#[test]
fn an_enormous_name_is_cut_between_characters() {
    let (long, cut) = ("€".repeat(5000), "€".repeat(4096 / 3));
    let trace = trace(&long, &[(Function, 0, 10, &long)], Lines::default());
    let names = Names::new(&trace);
    let name = names.of(SiteId(0));
    assert_eq!((name.module, name.function), (Some(&*cut), Some(&*cut)));
}
