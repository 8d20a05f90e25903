//! Builds one small program in many ways, and reads it back.

use std::{fs, process::Command};

use rewake_formats::trace::{ModuleId, Symbol, SymbolKind};
use tempfile::TempDir;

use super::*;

const SOURCE: &str = r#"#include <stdio.h>
volatile int counter; __thread int per_thread;
static inline __attribute__((always_inline)) void inner(void) {
    counter = 7;
}
__attribute__((noinline)) void outer(void) {
    inner();
}
static void *choose(void) { return outer; }
void chosen(void) __attribute__((ifunc("choose")));
__asm__(".text\nlabel: nop\nnop\nnext_label: ret");
int main(void) { outer(); chosen(); return puts("") + per_thread; }
"#;

/// Compiles the source to `program` in a new folder, then runs `script` there.
fn build(flags: &str, script: &str) -> (TempDir, PathBuf) {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("source.c"), SOURCE).unwrap();
    let script = format!("cc -O1 {flags} source.c -o program\n{script}");
    let status = Command::new("sh").args(["-ec", &script]).current_dir(&folder).status().unwrap();
    assert!(status.success(), "{script}");
    let path = folder.path().join("program");
    (folder, path)
}

fn open(path: &Path) -> ModuleFile {
    ModuleFile::open(&File::open(path).unwrap(), path).unwrap()
}

fn only<'s>(symbols: &'s [Symbol], name: &str) -> &'s Symbol {
    let found: Vec<_> = symbols.iter().filter(|symbol| symbol.name == name).collect();
    assert_eq!(found.len(), 1, "{name}: {found:?}");
    found[0]
}

fn assert_finds_inlined_store(path: &Path) {
    let module = open(path);
    let debug = DebugInfo::load(&module).expect("debugging information");
    let symbols = [module.describe().symbols, debug.symbols()].concat();
    let outer = only(&symbols, "outer");
    let range = outer.address..outer.address + outer.size;
    let lines = debug.lines(ModuleId(3), &[range.clone(), range]);
    assert_eq!(lines.module, ModuleId(3));
    assert_eq!(lines.rows.iter().map(|row| u64::from(row.size)).sum::<u64>(), outer.size);
    let inlined = lines.rows.iter().find(|row| row.frames.len() == 2).expect("an inlined row");
    let name = |id: u32| &*lines.names[id as usize];
    let frames: Vec<_> = inlined.frames.iter().map(|f| (name(f.function), f.line)).collect();
    assert_eq!(frames, [("inner", 4), ("outer", 7)]);
    assert!(name(inlined.frames[0].file).ends_with("/source.c"));
}

#[test]
fn each_kind_of_symbol_is_listed_once() {
    let (_folder, path) = build("-rdynamic -Wl,--build-id=0x0102", "");
    let module = open(&path).describe();
    let kind = |name| only(&module.symbols, name).kind;
    assert_eq!(kind("counter"), SymbolKind::Data);
    assert_eq!(kind("per_thread"), SymbolKind::ThreadLocal);
    assert_eq!(kind("chosen"), SymbolKind::Resolver);
    assert_eq!(only(&module.symbols, "label").size, 2);
    let outer = only(&module.symbols, "outer");
    assert!(module.functions.contains(&(outer.address, outer.size)));
    assert_eq!(module.build_id, [1, 2]);
    assert!(module.sections.iter().any(|section| section.0 == ".bss"));
    assert!(module.sections.iter().all(|section| section.0 != ".symtab"));
}

#[test]
fn stubs_are_named_in_each_layout() {
    for flags in ["", "-Wl,-z,now", "-fcf-protection -Wl,-z,ibtplt"] {
        let (_folder, path) = build(flags, "");
        let module = open(&path).describe();
        for name in ["puts@plt", "chosen@plt"] {
            let stub = only(&module.symbols, name);
            assert_eq!((stub.address % 16, stub.size), (0, 16), "{flags} {name}");
        }
    }
}

#[test]
fn lines_come_from_dwarf_4_and_5_packed_or_not() {
    for flags in ["-gdwarf-4", "-gdwarf-5", "-g -gz"] {
        assert_finds_inlined_store(&build(flags, "").1);
    }
}

#[test]
fn a_linked_debug_file_is_used_only_if_it_matches() {
    let split = "objcopy --only-keep-debug program program.debug
        objcopy --strip-all --add-gnu-debuglink=program.debug program";
    for flags in ["-g -Wl,--build-id", "-g -Wl,--build-id=none"] {
        let (_folder, path) = build(flags, split);
        assert_finds_inlined_store(&path);
        let (_folder, other) = build(&format!("{flags} -O0"), "");
        fs::copy(other, path.with_extension("debug")).unwrap();
        assert!(DebugInfo::load(&open(&path)).is_none());
    }
}

#[test]
fn a_file_may_be_deleted_or_cut_after_it_is_opened() {
    let (_folder, path) = build("-g", "");
    let module = open(&path);
    let writer = File::options().write(true).open(&path).unwrap();
    fs::remove_file(&path).unwrap();
    assert!(DebugInfo::load(&module).is_some());
    writer.set_len(100).unwrap();
    assert!(DebugInfo::load(&module).is_none());
    only(&module.describe().symbols, "main");
}

#[test]
fn other_files_are_no_modules() {
    assert!(ModuleFile::from_bytes(SOURCE.into(), "text").is_none());
    assert!(ModuleFile::from_bytes(Vec::new(), "empty").is_none());
}

#[test]
fn the_bias_follows_the_code_segment_when_segments_share_a_page() {
    let segment =
        |offset, size, address, executable| LoadSegment { offset, size, address, executable };
    // As lld lays a file out.
    let segments = LoadSegments(vec![
        segment(0, 0x600, 0, false),
        segment(0x600, 0x1000, 0x1600, true),
        segment(0x1600, 8, 0x3600, false),
    ]);
    assert_eq!(segments.load_bias(0x7000_1000, 0), Some(0x7000_0000));
    assert_eq!(segments.load_bias(0x7000_2000, 0x1000), Some(0x7000_0000));
    assert_eq!(segments.load_bias(0x7000_3000, 0x2000), None);
}
