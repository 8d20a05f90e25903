//! The programs that the benchmark runs, and their inputs.

use std::{
    fs::{self, File},
    io::{BufWriter, Write},
    path::Path,
};

use anyhow::Result;

use crate::process;

/// A program to measure.
pub struct Case {
    pub name: &'static str,
    pub group: Group,
    /// What must be installed.
    pub tools: &'static [&'static str],
    input: Input,
    command: &'static [&'static str],
    /// The number of OpenMP threads.
    pub threads: u32,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Group {
    /// One of the six workloads whose means are the headline figures.
    Mean,
    /// A row of the same table that does not count in the means.
    Extra,
    /// The same, but it runs only when it is named.
    Long,
    /// A large program that does next to nothing.
    StartUp,
    /// One with much code, many threads or many processes. It runs only when it is named.
    Wide,
}

enum Input {
    None,
    /// `input.txt`, of this many bytes.
    Text(usize),
    /// `unit.c`: so many copies of `programs/unit.c.in`, each with its number in place of `@`.
    Unit(usize),
    /// A file of `programs/`.
    Script(&'static str),
    /// The same, compiled by this command.
    Source(&'static str, &'static [&'static str]),
}

const CC: &[&str] = &["cc", "-O3", "-g", "-march=x86-64-v3", "-fopenmp", "-o", "program"];

/// The system's own: the one on the path may be a version manager's shell script.
const PYTHON: &str = "/usr/bin/python3";

const fn case(
    name: &'static str,
    group: Group,
    tools: &'static [&'static str],
    input: Input,
    command: &'static [&'static str],
) -> Case {
    Case { name, group, tools, input, command, threads: 2 }
}

#[rustfmt::skip]
pub const CASES: [Case; 22] = {
    use {Group::*, Input::*};
    [
        case("gzip", Mean, &["gzip"], Text(6_500_000), &["gzip", "-6", "-c", "input.txt"]),
        case("xz", Mean, &["xz"], Text(1_200_000), &["xz", "-6", "-T1", "-c", "input.txt"]),
        case("python", Mean, &[PYTHON], Script("count.py"), &[PYTHON, "count.py"]),
        case("sqlite", Mean, &["sqlite3"], Script("load.sql"), &["sqlite3", ":memory:", ".read load.sql"]),
        case("matmul", Mean, &["cc"], Source("matmul.c", CC), &["./program"]),
        case("jacobi", Mean, &["cc"], Source("jacobi.c", CC), &["./program"]),
        Case { threads: 8, ..case("jacobi-8", Extra, &["cc"], Source("jacobi.c", CC), &["./program"]) },
        Case { threads: 16, ..case("jacobi-16", Extra, &["cc"], Source("jacobi.c", CC), &["./program"]) },
        case("jacobi-short", Extra, &["cc"], Source("jacobi.c", CC), &["./program", "1500", "20"]),
        case("stages", Extra, &["cc"], Source("stages.c", CC), &["./program"]),
        case("gzip-long", Long, &["gzip"], Text(56_000_000), &["gzip", "-6", "-c", "input.txt"]),
        case("jacobi-long", Long, &["cc"], Source("jacobi.c", CC), &["./program", "1500", "2000"]),
        case("sort-long", Long, &["cc"], Source("sort.c", CC), &["./program"]),
        case("python-start", StartUp, &[PYTHON], None, &[PYTHON, "-c", "pass"]),
        case("node-start", StartUp, &["node"], None, &["node", "-e", "0"]),
        case("java-start", StartUp, &["java", "javac"], Source("Hello.java", &["javac"]), &["java", "-cp", ".", "Hello"]),
        case("gcc", Wide, &["gcc"], Unit(10), &["gcc", "-O2", "-S", "-o", "-", "unit.c"]),
        case("numpy", Wide, &[PYTHON], Script("diffuse.py"), &[PYTHON, "diffuse.py"]),
        case("java", Wide, &["java", "javac"], Source("Hello.java", &["javac"]), &["java", "-cp", ".", "Hello"]),
        case("threads-live", Wide, &["cc"], Source("threads.c", CC), &["./program", "live", "400"]),
        case("threads-short", Wide, &["cc"], Source("threads.c", CC), &["./program", "short", "30000"]),
        case("make", Wide, &["make"], Script("children.mk"), &["make", "-f", "children.mk"]),
    ]
};

impl Case {
    /// Puts what the case needs in `directory`, and returns the command to run there.
    pub fn prepare(&self, directory: &Path) -> Result<&'static [&'static str]> {
        let programs = Path::new(env!("CARGO_MANIFEST_DIR")).join("benches/workloads/programs");
        let copy = |name| fs::copy(programs.join(name), directory.join(name)).map(drop);
        match self.input {
            Input::None => {}
            Input::Text(size) => write_text(&directory.join("input.txt"), size)?,
            Input::Unit(copies) => {
                let template = fs::read_to_string(programs.join("unit.c.in"))?;
                let copies = (1..=copies).map(|number| template.replace('@', &number.to_string()));
                fs::write(directory.join("unit.c"), String::from_iter(copies))?;
            }
            Input::Script(name) => copy(name)?,
            Input::Source(name, compiler) => {
                copy(name)?;
                process::run(directory, &[compiler, &[name]].concat(), self.threads)?;
            }
        }
        Ok(self.command)
    }
}

/// Writes made-up words whose frequencies follow Zipf's law, as those of prose do.
fn write_text(path: &Path, size: usize) -> Result<()> {
    const LETTERS: &[u8] = b"etaoinshrdlucmfwypvb";
    let mut random = fastrand::Rng::with_seed(1);
    let (mut words, mut total) = (Vec::new(), 0.0);
    for rank in 1..=20_000 {
        let letters = (0..random.usize(2..=9)).map(|_| LETTERS[random.usize(..LETTERS.len())]);
        total += 1.0 / f64::from(rank);
        words.push((total, letters.chain([b' ']).collect::<Vec<_>>()));
    }
    let (mut out, mut left) = (BufWriter::new(File::create(path)?), size);
    while left > 0 {
        let point = random.f64() * total;
        let word = &words[words.partition_point(|word| word.0 < point)].1;
        let piece = &word[..word.len().min(left)];
        out.write_all(piece)?;
        left -= piece.len();
    }
    Ok(out.flush()?)
}
