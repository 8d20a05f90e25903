//! Finds, for the instructions of one run, the same instructions in another build of the program.
//!
//! Functions are paired by name. Within a pair, the instructions are put in source order and aligned
//! as the lines of two texts are. Line numbers and addresses only order them, so both may shift.

use std::{
    collections::{BTreeMap, HashMap},
    ops::Range,
};

use imara_diff::{Algorithm, intern::InternedInput};
use rewake_formats::tables::SiteRow;
use rewake_names::{FunctionName, demangle};

use crate::{places::tail, run::Run};

/// The id of an old site, and that of the new one that it has become.
pub(super) type SiteMap = HashMap<i64, i64>;

/// The sites of a function that the compiler emitted, or all of a module's that have no name.
type Body<'r> = Vec<&'r SiteRow>;

/// The most pairs of an old and a new site that one exact alignment weighs.
const MAX_CELLS: usize = 1 << 22;

/// How closely the names of two functions must agree. Results of different versions of Rewake spell
/// some differently.
#[derive(Clone, Copy, PartialEq)]
enum Agreement {
    Exact,
    /// Without arguments and parameters.
    Outline,
    /// Without scopes too, which one side lacks.
    Own,
}

pub(super) fn sites(old: &Run, new: &Run) -> SiteMap {
    let mut map = SiteMap::new();
    let mut unpaired = [bodies(old), bodies(new)];
    // The source file or the executable may have been renamed, or both.
    let exact = [(true, true), (true, false), (false, true), (false, false)];
    let exact = exact.map(|(by_file, by_module)| (Agreement::Exact, by_file, by_module));
    let loose = [(Agreement::Outline, true, false), (Agreement::Own, true, false)];
    for (agreement, by_file, by_module) in exact.into_iter().chain(loose) {
        let mut namesakes = BTreeMap::<_, [Vec<Body>; 2]>::new();
        for (side, bodies) in unpaired.iter_mut().enumerate() {
            for body in bodies.drain(..) {
                let (name, file, module) = names(body[0]);
                let name = name.map(|name| reduced(name, agreement));
                let key = (name, file.filter(|_| by_file), module.filter(|_| by_module));
                namesakes.entry(key).or_default()[side].push(body);
            }
        }
        for mut sides in namesakes.into_values() {
            if !are_pairs(&sides, agreement) {
                let [old, new] = sides;
                unpaired[0].extend(old);
                unpaired[1].extend(new);
                continue;
            }
            for bodies in &mut sides {
                // Functions without their scopes are one body where they have one name.
                if agreement == Agreement::Own {
                    *bodies = vec![bodies.concat()];
                    in_source_order(&mut bodies[0]);
                }
                bodies.sort_by_key(|body| (body[0].site.outer_line, body[0].address));
            }
            for (old, new) in sides[0].iter().zip(&sides[1]) {
                let ids = |(old, new): Pair| old.site.site_id.zip(new.site.site_id);
                map.extend(function(old, new).into_iter().filter_map(ids));
            }
        }
    }
    map
}

/// Whether the old and the new functions of one name are the same ones.
fn are_pairs([old, new]: &[Vec<Body>; 2], agreement: Agreement) -> bool {
    let name = |body: &Body| names(body[0]).0.map(|name| FunctionName::new(name).is_bare());
    let all_are_bare = |bodies: &[Body]| bodies.iter().all(|body| name(body) == Some(true));
    !old.is_empty()
        && !new.is_empty()
        && match agreement {
            Agreement::Exact => old.len() == 1 && new.len() == 1,
            Agreement::Outline => old.len() == new.len() && name(&old[0]).is_some(),
            Agreement::Own => all_are_bare(old) || all_are_bare(new),
        }
}

fn reduced(name: &str, agreement: Agreement) -> String {
    if agreement == Agreement::Exact {
        return name.into();
    }
    let readable = demangle(name);
    let name = FunctionName::new(readable.as_deref().unwrap_or(name));
    let text = if agreement == Agreement::Own { name.own().into() } else { name.outline() };
    // Fortran's `rows_` is `rows`.
    text.replace("_::", "::").trim_end_matches('_').into()
}

/// A site's innermost function.
fn inner_function(row: &SiteRow) -> String {
    reduced(row.site.function.as_deref().map(unnumbered).unwrap_or_default(), Agreement::Own)
}

/// The emitted function, its file's name, and its module.
fn names(row: &SiteRow) -> (Option<&str>, Option<&str>, Option<&str>) {
    let file = row.site.outer_file.as_deref().map(|path| tail(path, 1));
    (row.site.outer_function.as_deref().map(unnumbered), file, row.site.module.as_deref())
}

/// A name without the suffix of a compiler's copy, whose number changes from build to build.
fn unnumbered(name: &str) -> &str {
    const SUFFIXES: [&str; 6] = [" [clone ", ".constprop", ".isra", ".part.", ".llvm.", ".cold"];
    &name[..SUFFIXES.iter().filter_map(|suffix| name.find(suffix)).min().unwrap_or(name.len())]
}

fn bodies<'r>(run: &'r Run) -> Vec<Body<'r>> {
    let mut bodies = BTreeMap::<_, Body>::new();
    for row in run.sites() {
        bodies.entry(names(row)).or_default().push(row);
    }
    bodies.values_mut().for_each(in_source_order);
    bodies.into_values().collect()
}

/// A small edit can make the compiler reorder a whole function, but not its source.
fn in_source_order(body: &mut Body) {
    body.sort_by_key(|row| (row.site.outer_line, row.site.line, row.address, row.site.site_id));
}

type Pair<'r> = (&'r SiteRow, &'r SiteRow);

/// Pairs the sites of two versions of a function, keeping their order.
fn function<'r>(old: &[&'r SiteRow], new: &[&'r SiteRow]) -> Vec<Pair<'r>> {
    let mut numbers = HashMap::new();
    let mut number = |text: String| {
        let next = numbers.len();
        *numbers.entry(text).or_insert(next)
    };
    let [old, new] = [old, new].map(|body| {
        let token = |&row| Token { row, text: number(text(row)), shape: number(shape(row)) };
        body.iter().map(token).collect::<Vec<_>>()
    });
    if old.iter().map(|token| token.text).eq(new.iter().map(|token| token.text)) {
        return old.iter().zip(&new).map(|(old, new)| (old.row, new.row)).collect();
    }
    aligned(&old, &new)
}

/// A site, with numbers that stand for its [`text`] and its [`shape`].
struct Token<'r> {
    row: &'r SiteRow,
    text: usize,
    shape: usize,
}

/// Too long a stretch is first cut at the sites whose shapes a text diff finds equal.
fn aligned<'r>(old: &[Token<'r>], new: &[Token<'r>]) -> Vec<Pair<'r>> {
    if let Some(pairs) = best(old, new) {
        return pairs;
    }
    let mut input = InternedInput::default();
    input.update_before(old.iter().map(|token| token.shape));
    input.update_after(new.iter().map(|token| token.shape));
    let mut gaps = Vec::new();
    imara_diff::diff(Algorithm::Myers, &input, |old: Range<u32>, new: Range<u32>| {
        gaps.push([old, new].map(|gap| gap.start as usize..gap.end as usize));
    });
    gaps.push([old.len()..old.len(), new.len()..new.len()]);

    let mut pairs = Vec::new();
    let mut from_old = 0;
    let mut from_new = 0;
    for [old_gap, new_gap] in gaps {
        let same = old[from_old..old_gap.start].iter().zip(&new[from_new..]);
        pairs.extend(same.map(|(old, new)| (old.row, new.row)));
        from_old = old_gap.end;
        from_new = new_gap.end;
        // The diff skips frequent shapes where it is unsure.
        pairs.extend(best(&old[old_gap], &new[new_gap]).unwrap_or_default());
    }
    pairs
}

/// The alignment with the highest score, by dynamic programming; none if that costs too much.
fn best<'r>(old: &[Token<'r>], new: &[Token<'r>]) -> Option<Vec<Pair<'r>>> {
    if old.len().saturating_mul(new.len()) > MAX_CELLS {
        return None;
    }
    // Equal operands and counts tell apart the copies of a repeated sequence.
    let score = |old: &Token, new: &Token| {
        let text = old.text == new.text;
        let count = old.row.executions == new.row.executions;
        if old.shape == new.shape { 2 + u32::from(text) + u32::from(count) } else { 0 }
    };
    // The best score of the sites from each old and new one on.
    let mut rest = vec![vec![0; new.len() + 1]; old.len() + 1];
    for i in (0..old.len()).rev() {
        for j in (0..new.len()).rev() {
            let paired = rest[i + 1][j + 1] + score(&old[i], &new[j]);
            rest[i][j] = paired.max(rest[i + 1][j]).max(rest[i][j + 1]);
        }
    }
    let mut pairs = Vec::new();
    let mut i = 0;
    let mut j = 0;
    while i < old.len() && j < new.len() {
        let gain = score(&old[i], &new[j]);
        if gain > 0 && rest[i][j] == rest[i + 1][j + 1] + gain {
            pairs.push((old[i].row, new[j].row));
            i += 1;
            j += 1;
        } else if rest[i][j] == rest[i + 1][j] {
            i += 1;
        } else {
            j += 1;
        }
    }
    Some(pairs)
}

/// The instruction and its innermost function, without what depends on where code and data lie.
fn text(row: &SiteRow) -> String {
    let is_address = |word: &str| word.starts_with("0x") && !word.contains('(');
    let words = row.disassembly.split(' ').map(|word| match word.contains("(%rip)") {
        true => "(%rip)",
        false if is_address(word) => "address",
        false => word,
    });
    let function = inner_function(row);
    words.chain([function.as_str()]).collect::<Vec<_>>().join(" ")
}

/// The same without registers and offsets, which an edit nearby makes the compiler choose anew.
fn shape(row: &SiteRow) -> String {
    let mut shape = String::new();
    let mut in_memory = false;
    for word in row.disassembly.split(' ') {
        // A memory operand spans words: `8(%rax, %rbx, 4),`.
        let continues = in_memory;
        in_memory = (in_memory || word.contains('(')) && !word.contains(')');
        shape += match word {
            _ if continues => continue,
            _ if word.contains("(%rip)") => "global",
            _ if word.contains('(') => "memory",
            _ if word.starts_with('%') => "register",
            _ if word.starts_with("0x") => "address",
            _ => word,
        };
        shape += " ";
    }
    shape + &inner_function(row)
}
