//! Compares what a run wrote with what the original did.

use std::io::{self, BufRead};

use crate::Checks;

/// Says where `own` first differs from `reference`, if it does.
pub fn difference(
    reference: impl BufRead,
    own: impl BufRead,
    checks: &Checks,
) -> io::Result<Option<String>> {
    let mut reference = lines(reference, checks);
    let mut own = lines(own, checks);
    loop {
        match (reference.next().transpose()?, own.next().transpose()?) {
            (None, None) => return Ok(None),
            (Some((_, a)), Some((_, b))) if a == b || are_close(&a, &b, checks.tolerance) => {}
            (expected, got) => {
                let number = got.as_ref().or(expected.as_ref()).map_or(0, |line| line.0);
                return Ok(Some(format!(
                    "line {number} is {}, not {}",
                    shown(got),
                    shown(expected)
                )));
            }
        }
    }
}

/// A line with its number.
type Line = (u64, Vec<u8>);

fn lines(text: impl BufRead, checks: &Checks) -> impl Iterator<Item = io::Result<Line>> {
    let counts = |line: &[u8]| {
        let line = String::from_utf8_lossy(line);
        !checks.ignore.iter().any(|text| line.contains(text))
    };
    (1..)
        .zip(text.split(b'\n'))
        .map(|(number, line)| Ok((number, line?)))
        .filter(move |line| line.as_ref().map_or(true, |(_, line)| counts(line)))
}

fn shown(line: Option<Line>) -> String {
    let start = |(_, line): Line| String::from_utf8_lossy(&line).trim().chars().take(60).collect();
    line.map(start).map_or("the end".into(), |start: String| format!("{start:?}"))
}

fn are_close(a: &[u8], b: &[u8], tolerance: f64) -> bool {
    let (Ok(a), Ok(b), true) = (str::from_utf8(a), str::from_utf8(b), tolerance > 0.0) else {
        return false;
    };
    let a: Vec<_> = words(a).collect();
    let b: Vec<_> = words(b).collect();
    let close = |(a, b): (&&str, &&str)| match (number(a), number(b)) {
        (Some(x), Some(y)) => (x - y).abs() <= tolerance * x.abs().max(y.abs()),
        _ => a == b,
    };
    a.len() == b.len() && a.iter().zip(&b).all(close)
}

fn words(line: &str) -> impl Iterator<Item = &str> {
    line.split(|c: char| c.is_whitespace() || ",;:=()[]{}\"".contains(c)).filter(|w| !w.is_empty())
}

/// Fortran writes `1.0D+03`.
fn number(word: &str) -> Option<f64> {
    word.replace('D', "E").parse().ok().filter(|number: &f64| number.is_finite())
}

/// The sum of the numbers that follow `label` in `text`, such as the 1.5 of `time: 1.5ms`.
pub fn printed_time(text: &str, label: &str) -> Option<f64> {
    let after = |line: &str| {
        let word = words(line.split_once(label)?.1).next()?;
        number(word.trim_end_matches(|c: char| !c.is_ascii_digit()))
    };
    Some(text.lines().filter_map(after).sum()).filter(|&sum| sum > 0.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_the_user_allows_may_differ() {
        let lenient = Checks { ignore: vec!["took".into()], tolerance: 1e-3, files: Vec::new() };
        for (a, b, strictly, leniently) in [
            ("x=1.0\n", "x=1.0\n", true, true),
            ("took 1\nx\n", "took 2\nx\n", false, true),
            ("x=1.0000D+03, y", "x= 1000.5, y", false, true),
            ("x=1.0", "x=1.1", false, false),
            ("x=1.0", "x=inf", false, false),
            ("x=1.0", "y=1.0", false, false),
            ("x\ny\n", "x\n", false, false),
        ] {
            let same = |checks| difference(a.as_bytes(), b.as_bytes(), checks).unwrap().is_none();
            assert_eq!((same(&Checks::default()), same(&lenient)), (strictly, leniently), "{b}");
        }
    }

    #[test]
    fn printed_times_add_up() {
        assert_eq!(printed_time("kernel: 1.5ms\nsum 7\nkernel = 2e0 ms", "kernel"), Some(3.5));
        assert_eq!(printed_time("kernel done", "kernel"), None);
    }
}
