//! Compares made-up builds of a program, whose changes are known by construction.

use rewake_formats::tables::*;
use serde_json::Value;

use crate::{Diff, Filter, Run, SummaryOptions, sections};

/// An instruction, and the bytes of dead stores at it.
#[derive(Clone, Debug)]
struct Instruction {
    function: &'static str,
    file: &'static str,
    line: Option<i64>,
    text: String,
    executions: i64,
    dead: i64,
}

fn at(line: i64, text: &str, dead: i64) -> Instruction {
    let line = Some(line);
    let text = text.into();
    Instruction { function: "f", file: "demo.c", line, text, executions: 1000, dead }
}

/// Writes the tables of a build. Its name is its module's and its directory's.
fn build(name: &str, code: &[Instruction]) -> (tempfile::TempDir, Results) {
    let site = |id: usize| {
        let function = Some(Text::from(code[id].function)).filter(|name| !name.is_empty());
        let file = code[id].line.map(|_| format!("/{name}/{}", code[id].file).into());
        let line = code[id].line;
        SiteColumns {
            site_id: Some(id as i64),
            module: Some(name.into()),
            outer_function: function.clone(),
            outer_file: file.clone(),
            outer_line: line,
            function,
            file,
            line,
        }
    };
    let folder = tempfile::tempdir().unwrap();
    let mut writer = ResultWriter::create(folder.path(), name, false).unwrap();
    let stored = MetricRow { name: metric::BYTES_STORED.into(), value: 1_000_000 };
    writer.write([stored]).unwrap();
    let sites = code.iter().enumerate().map(|(id, instruction)| SiteRow {
        site: site(id),
        address: 4 * id as i64,
        disassembly: instruction.text.clone(),
        executions: instruction.executions,
        ..SiteRow::default()
    });
    writer.write(sites).unwrap();
    let dead = (0..code.len()).filter(|&id| code[id].dead > 0).map(|id| RedundancyRow {
        kind: "dead_store".into(),
        class: "data".into(),
        exact: true,
        site: site(id),
        count: code[id].dead / 8,
        bytes: code[id].dead,
        ..RedundancyRow::default()
    });
    writer.write(dead).unwrap();
    let command = vec![format!("./{name}")];
    let analyses = vec!["dead_store".into()];
    writer.finish(RunInfo { command, analyses, ..RunInfo::default() }).unwrap();
    let results = Results::open(folder.path()).unwrap();
    (folder, results)
}

fn compare<T>(old: &[Instruction], new: &[Instruction], look: impl Fn(&Diff) -> T) -> T {
    let builds = [build("old", old), build("new", new)];
    let [old, new] = [0, 1].map(|side| Run::read(&builds[side].1, Filter::default()).unwrap());
    let found = [sections(&old, usize::MAX).unwrap(), sections(&new, usize::MAX).unwrap()];
    look(&Diff::new([&old, &new], [&found[0], &found[1]]))
}

/// Each change as its status, its old line and its new line.
fn changes(old: &[Instruction], new: &[Instruction]) -> Vec<String> {
    let json: Value = compare(old, new, |diff| diff.json(None, None).parse().unwrap());
    let words = |c: &Value| {
        format!("{} {} {}", c["status"].as_str().unwrap(), c["old"]["line"], c["new"]["line"])
    };
    json["kinds"][0]["changes"].as_array().unwrap().iter().map(words).collect()
}

#[test]
fn a_removed_finding_is_not_mistaken_for_the_one_that_takes_its_line() {
    let old = [
        at(1, "pushq %rbx", 0),
        at(2, "movq $0, 0x2e93(%rip)", 80_000),
        at(3, "movq %rax, 8(%rdi, %rcx, 8)", 40_000),
    ];
    let new = [at(1, "pushq %rbx", 0), at(2, "movq %rdx, 16(%rsi)", 40_000)];
    assert_eq!(changes(&old, &new), ["removed 2 null"]);
    assert_eq!(changes(&new, &old), ["added null 2"]);
}

#[test]
fn counts_tell_which_of_two_equal_stores_is_gone() {
    let store = |line, executions| Instruction {
        executions,
        ..at(line, "movq %rax, (%rdi)", 8 * executions)
    };
    let old = [store(1, 5000), store(2, 9000)];
    assert_eq!(changes(&old, &[store(1, 9000)]), ["removed 1 null"]);
    assert_eq!(changes(&old, &[store(1, 5000)]), ["removed 2 null"]);
    // With another input, equal counts are chance.
    assert_eq!(changes(&old, &[store(1, 9000), store(2, 20_000)]), ["grown 2 2", "grown 1 1"]);
}

#[test]
fn a_split_line_and_other_instructions_for_a_line_are_no_change() {
    let one_line = [at(5, "movq %rax, (%rdi)", 80_000), at(5, "movl $1, (%rsi)", 40_000)];
    let two_lines = [at(5, "movq %rax, (%rdi)", 80_000), at(6, "movl $1, (%rsi)", 40_000)];
    let vectorised = [at(9, "vmovups %ymm0, (%rdi)", 120_000)];
    for (old, new) in [(&one_line[..], &two_lines[..]), (&two_lines, &one_line)] {
        assert_eq!(changes(old, new), [""; 0]);
    }
    assert_eq!(changes(&one_line, &vectorised), [""; 0]);
}

#[test]
fn equal_code_in_another_function_is_another_finding() {
    let named = |function| [Instruction { function, ..at(1, "movq %rax, (%rdi)", 80_000) }];
    assert_eq!(changes(&named("f"), &named("g")), ["removed 1 null", "added null 1"]);
    let moved = named("f").map(|instruction| Instruction { file: "other.c", ..instruction });
    assert_eq!(changes(&named("f"), &moved), [""; 0]);
    assert_eq!(changes(&named("f.isra.0"), &named("f.constprop.1")), [""; 0]);
}

#[test]
fn a_function_that_is_only_spelled_anew_is_the_same() {
    let named = |functions: &[&'static str]| -> Vec<_> {
        let store =
            |(&function, line)| Instruction { function, ..at(line, "movq %rax, (%rdi)", 80_000) };
        functions.iter().zip(1..).map(store).collect()
    };
    for (old, new) in [
        (&["rows_", "rows_._omp_fn.0"][..], &["rows", "rows._omp_fn.0"][..]),
        (&["_ZN4MeshIdE5solveEi"], &["Mesh<double>::solve(int)"]),
        (&["f<(unsigned long)9>()", "f<(unsigned long)3>()"], &["f<9ul>()", "f<3ul>()"]),
        (&["go", "go"], &["Left::go()", "Right::go()"]),
        (&["go", "run<int>"], &["Left::go()", "run<int>()"]),
    ] {
        assert_eq!(changes(&named(old), &named(new)), [""; 0], "{old:?}");
    }
    let renamed = changes(&named(&["Left::go()"]), &named(&["Right::go()"]));
    assert_eq!(renamed, ["removed 1 null", "added null 1"]);
}

#[test]
fn random_edits_change_only_the_findings_that_they_touch() {
    for seed in 0..30 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut numbers = 0..;
        let mut instruction = |random: &mut fastrand::Rng| {
            let dead = if random.bool() { random.i64(8..9000) } else { 0 };
            let text = match dead {
                0 => ["addq $1, %rax", "jne 0x1040", "movq (%rsi), %rax"][random.usize(..3)].into(),
                _ => format!("movq ${}, (%rax)", numbers.next().unwrap()),
            };
            at(0, &text, dead)
        };
        // The last ones are too long to align in one piece.
        let length = if seed < 26 { 60 } else { 3000 };
        let mut old: Vec<_> = (0..length).map(|_| instruction(&mut random)).collect();
        let mut new = Vec::new();
        let mut expected = [0, 0];
        let edited = random.usize(..50);
        for (index, kept) in old.iter().enumerate() {
            if !(edited..edited + 3).contains(&index) {
                let text = kept.text.replace("%rax", "%rbx").replace("0x1040", "0x1080");
                new.push(Instruction { text, ..kept.clone() });
            } else if seed % 2 == 0 {
                expected[0] += usize::from(kept.dead > 0);
            } else {
                new.extend([kept.clone(), instruction(&mut random)]);
                expected[1] += usize::from(new[new.len() - 1].dead > 0);
            }
        }
        // A third of the builds are stripped.
        for (code, first) in [(&mut old, 10), (&mut new, 17)] {
            for (instruction, line) in code.iter_mut().zip(first..) {
                (instruction.function, instruction.line) =
                    if seed % 3 == 0 { ("", None) } else { ("f", Some(line)) };
            }
        }
        let changes = changes(&old, &new);
        let count = |status| changes.iter().filter(|change| change.starts_with(status)).count();
        assert_eq!([count("removed"), count("added")], expected, "seed {seed}: {changes:?}");
        assert_eq!(changes.len(), expected[0] + expected[1], "seed {seed}: {changes:?}");
    }
}

#[test]
fn the_threshold_holds_for_each_finding_and_for_the_total() {
    let stores = |dead: [i64; 3]| {
        [0, 1, 2].map(|index| at(index as i64 + 1, &format!("movq ${index}, (%rdi)"), dead[index]))
    };
    let exceeds = |new, limit| {
        compare(&stores([50_000; 3]), &stores(new), |diff| diff.exceeding(limit) == ["dead_store"])
    };
    assert!(!exceeds([50_000; 3], 0.0) && !exceeds([60_000, 50_000, 50_000], 0.01));
    assert!(exceeds([60_008, 8, 8], 0.01), "a fix elsewhere hides the growth");
    assert!(exceeds([54_000; 3], 0.01), "growth is spread thin");
}

#[test]
fn the_summary_gives_each_change_with_its_place() {
    let hostile = |instruction| Instruction { function: "operator<\x1b[2J", ..instruction };
    let old = [
        at(11, "movq $1, (%rdi)", 200_000),
        at(12, "movq $2, (%rdi)", 100_000),
        at(13, "movq $3, (%rdi)", 50_000),
        at(14, "movq $4, (%rdi)", 16),
    ];
    let new = [
        at(21, "movq $2, (%rdi)", 20_000),
        at(22, "movq $3, (%rdi)", 55_000),
        hostile(at(40, "movb $5, (%rsi)", 30_000)),
    ];
    let options = SummaryOptions { top: None, width: 100, color: false };
    let summary = compare(&old, &new, |diff| diff.summary(options, Some(0.02)));
    assert_eq!(summary, include_str!("../snapshots/diff.txt"), "\n{summary}");
}
