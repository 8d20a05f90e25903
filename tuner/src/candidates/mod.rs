//! The flags to try, with their speed-ups on the training programs, and the file that holds both.

mod flags;
mod order;
mod train;

use std::{fmt, path::Path};

pub(crate) use flags::{changes_math, split};

use crate::{TuneError, error::refuse, text};

/// Separates a line's flags from its speed-ups.
const ARROW: &str = "=>";

/// A list of ways to compile. It prints as the file that [`read`](Self::read) takes.
#[derive(Clone, Debug, PartialEq)]
pub struct Candidates(Vec<Candidate>);

#[derive(Clone, Debug, PartialEq)]
struct Candidate {
    flags: String,
    /// The logarithm of its speed-up on each training program; empty if it is untrained.
    gains: Vec<f64>,
}

/// The compilers that have built-in candidates.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Family {
    Gcc,
    Clang,
}

impl Candidates {
    /// Reads a file with one candidate on each line.
    pub fn read(path: &Path) -> Result<Self, TuneError> {
        match Self::parse(&text::read(path)?) {
            Ok(candidates) => Ok(candidates),
            Err(problem) => refuse!("{}: {problem}", path.display()),
        }
    }

    /// Each candidate's flags.
    pub fn flags(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|candidate| candidate.flags.as_str())
    }

    pub(crate) fn built_in(family: Family, all: bool, fast_math: bool) -> Self {
        let [trained, pool] = match family {
            Family::Gcc => {
                [include_str!("../../data/gcc-trained.txt"), include_str!("../../data/gcc.txt")]
            }
            Family::Clang => {
                [include_str!("../../data/clang-trained.txt"), include_str!("../../data/clang.txt")]
            }
        };
        let inexact = include_str!("../../data/fast-math.txt");
        let lists = [trained, if all { pool } else { "" }, if fast_math { inexact } else { "" }];
        Self::parse(&lists.join("\n")).expect("the built-in lists are valid")
    }

    /// Built-in ones forbid fused operations, which changes results if the original has those.
    pub(crate) fn fitted_to(mut self, command: &str) -> Self {
        if flags::fuses(command) {
            for candidate in &mut self.0 {
                candidate.flags = candidate.flags.replace(" -ffp-contract=off", "");
            }
        }
        self
    }

    fn parse(text: &str) -> Result<Self, String> {
        let mut list: Vec<Candidate> = Vec::new();
        for (number, line) in (1..).zip(text.replace("\r\n", "\n").split(['\n', '\r'])) {
            let line = line.trim();
            if line.is_empty() || line.starts_with('#') {
                continue;
            }
            let candidate =
                Candidate::parse(line).map_err(|why| format!("line {number}: {why}"))?;
            let counts = list.iter().map(|earlier| earlier.gains.len());
            let expected = counts.max().unwrap_or(0);
            let count = candidate.gains.len();
            if expected != 0 && count != 0 && count != expected {
                return Err(format!("line {number} has {count} speed-ups, and others {expected}"));
            }
            if list.iter().all(|earlier| earlier.flags != candidate.flags) {
                list.push(candidate);
            }
        }
        if list.is_empty() {
            return Err("it has no candidates; write the flags of one on each line".into());
        }
        Ok(Self(list))
    }
}

impl Candidate {
    fn parse(line: &str) -> Result<Self, String> {
        let (flags, speedups) = line.rsplit_once(ARROW).unwrap_or((line, ""));
        let words = shlex::split(flags).ok_or("a quote is not closed")?;
        let is_flag = |word: &String| word.starts_with(['-', '@']) || word.starts_with("passes=");
        if !words.first().is_some_and(is_flag) || flags.contains(['\0', '\u{fffd}']) {
            return Err("expected flags such as -O3 -funroll-loops, or passes=LIST".into());
        }
        let gain = |word: &str| {
            let gain = word.parse().map(f64::ln).ok().filter(|gain| gain.is_finite());
            gain.ok_or_else(|| format!("{word:?} is no speed-up; write one as 1.25"))
        };
        let speedups = speedups.split_whitespace().take_while(|word| !word.starts_with('#'));
        Ok(Self {
            flags: flags::join(&words),
            gains: speedups.map(gain).collect::<Result<_, _>>()?,
        })
    }
}

impl fmt::Display for Candidates {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        writeln!(
            out,
            "# Written by `rewake train`: flags {ARROW} their speed-up on each program."
        )?;
        for Candidate { flags, gains } in &self.0 {
            write!(out, "{flags} {ARROW}")?;
            gains.iter().try_for_each(|gain| write!(out, " {:.3}", gain.exp().max(0.001)))?;
            writeln!(out)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests;
