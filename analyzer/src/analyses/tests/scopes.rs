//! The scopes of redundant loads, on random programs whose loops are known from how they were made.

use std::collections::{BTreeMap, HashMap};

use fastrand::Rng;
use rewake_formats::{tables::RedundancyRow, trace::AccessKind};

use super::script::{Item, Part, Script, Thread, only, stamp, touch};
use crate::{
    Options,
    events::{CallKind, Event},
};

pub const STACK_TOP: u64 = 1 << 40;
const FUNCTIONS: usize = 3;
/// Every site has this size, so that a jump's distance follows from the sites' numbers.
const SIZE: usize = 6;

const LOAD: [u8; SIZE] = [0x8b, 0x83, 0, 0, 0, 0];
const NOP: [u8; SIZE] = [0x66, 0x0f, 0x1f, 0x44, 0, 0];
const RETURN: [u8; SIZE] = [0x2e, 0x2e, 0x2e, 0x2e, 0x2e, 0xc3];
const CALL: [u8; 2] = [0x2e, 0xe8];
const JUMP: [u8; 2] = [0x2e, 0xe9];
const BRANCH: [u8; 2] = [0x0f, 0x85];

/// A statement with the numbers of its sites.
enum Statement {
    Plain(u32),
    Load(u32),
    Call(u32, usize),
    /// Its test skips the body.
    If(u32, Vec<Statement>),
    /// A loop: what runs before its test, the test, and what runs after that unless the loop ends.
    Loop(Vec<Statement>, u32, Vec<Statement>),
}

struct Maker {
    rng: Rng,
    code: Vec<Vec<u8>>,
}

impl Maker {
    fn emit(&mut self, bytes: [u8; SIZE]) -> u32 {
        self.code.push(bytes.into());
        self.code.len() as u32 - 1
    }

    /// Turns a site into a jump.
    fn aim(&mut self, site: u32, opcode: [u8; 2], target: usize) {
        let distance = (target as i32 - site as i32 - 1) * SIZE as i32;
        self.code[site as usize] = [&opcode[..], &distance.to_le_bytes()].concat();
    }

    fn block(&mut self, depth: u32) -> Vec<Statement> {
        let mut block = Vec::new();
        for _ in 0..self.rng.usize(1..4) {
            match self.rng.u8(..if depth == 0 { 5 } else { 10 }) {
                0..4 => block.push(Statement::Load(self.emit(LOAD))),
                4 => {
                    let site = self.emit(NOP);
                    self.aim(site, CALL, 1 << 20);
                    block.push(Statement::Call(site, self.rng.usize(..FUNCTIONS)));
                }
                5 => {
                    let (test, body) = (self.emit(NOP), self.block(depth - 1));
                    self.aim(test, BRANCH, self.code.len());
                    block.push(Statement::If(test, body));
                }
                _ => self.add_loop(depth - 1, &mut block),
            }
        }
        // So that no two loops share a head or a test.
        block.push(Statement::Plain(self.emit(NOP)));
        block
    }

    /// Adds a loop in one of the three layouts that compilers use.
    fn add_loop(&mut self, depth: u32, block: &mut Vec<Statement>) {
        let (entry, top) = (self.emit(NOP), self.code.len());
        let layout = self.rng.u8(..3);
        let mut after = if layout == 0 { self.block(depth) } else { Vec::new() };
        let head = self.code.len();
        // A test at the top is the first branch there.
        let before = if layout == 2 {
            vec![Statement::Load(self.emit(LOAD))]
        } else {
            self.block(depth * u32::from(layout))
        };
        let test = self.emit(NOP);
        self.aim(test, BRANCH, top);
        if layout == 0 {
            self.aim(entry, JUMP, head);
        } else if layout == 2 {
            after = self.block(depth);
            let back = self.emit(NOP);
            after.push(Statement::Plain(back));
            self.aim(back, JUMP, top);
            self.aim(test, BRANCH, self.code.len());
        }
        block.extend([Statement::Plain(entry), Statement::Loop(before, test, after)]);
    }
}

/// An open loop: its test, a number for this run of it, and its iteration.
type Open = (u32, usize, usize);

/// Counts by the two sites and the scope.
pub type Found = BTreeMap<(i64, i64, Option<i64>), i64>;

struct Runner<'p> {
    rng: Rng,
    functions: &'p [(Vec<Statement>, u32)],
    items: Vec<Item>,
    open: Vec<Open>,
    /// By address: the site of its last load, and the loops that were open then.
    loaded: HashMap<u64, (u32, Vec<Open>)>,
    expected: Found,
}

impl Runner<'_> {
    fn retire(&mut self, site: u32) {
        self.items.push(Item::Retire(site, Box::default()));
    }

    fn run(&mut self, block: &[Statement], depth: u64) {
        for statement in block {
            if self.rng.u8(..12) == 0 {
                self.items.extend([stamp(self.items.len() as u64), Item::Cut]);
            }
            match *statement {
                Statement::Plain(site) => self.retire(site),
                Statement::Load(site) => self.load(site),
                Statement::Call(site, function) => {
                    let (slot, (body, end)) =
                        (STACK_TOP - 8 - 64 * depth, &self.functions[function]);
                    self.retire(site);
                    self.items.push(Item::Call(CallKind::Call, slot));
                    if depth < 3 && self.items.len() < 4000 {
                        self.run(body, depth + 1);
                    }
                    self.retire(*end);
                    self.items.push(Item::Call(CallKind::Return, slot));
                }
                Statement::If(test, ref body) => {
                    self.retire(test);
                    if self.rng.bool() {
                        self.run(body, depth);
                    }
                }
                Statement::Loop(ref before, test, ref after) => {
                    let (run, last) = (self.items.len(), self.rng.usize(..4));
                    for iteration in 0..=last {
                        self.open.push((test, run, iteration));
                        self.run(before, depth);
                        self.retire(test);
                        self.run(if iteration < last { after } else { &[] }, depth);
                        self.open.pop();
                    }
                }
            }
        }
    }

    fn load(&mut self, site: u32) {
        let address = 4 * self.rng.u64(..12);
        self.items.push(touch(site, AccessKind::Load, address, 4, 1, 1));
        self.retire(site);
        if let Some((other, then)) = self.loaded.insert(address, (site, self.open.clone())) {
            let mut common = then.iter().zip(&self.open).take_while(|(a, b)| a.1 == b.1);
            let scope = common.find(|(a, b)| a.2 != b.2).map(|(open, _)| open.0.into());
            *self.expected.entry((site.into(), other.into(), scope)).or_default() += 1;
        }
    }
}

/// A run of one thread in several segments, and its findings.
pub fn random(seed: u64) -> (Script, Found) {
    let mut maker = Maker { rng: Rng::with_seed(seed), code: Vec::new() };
    let functions = [(); FUNCTIONS].map(|()| (maker.block(3), maker.emit(RETURN)));
    let (items, open, loaded, expected) = Default::default();
    let mut runner =
        Runner { rng: maker.rng, functions: &functions, items, open, loaded, expected };
    for (function, &(_, end)) in functions.iter().enumerate() {
        runner.run(&[Statement::Call(end, function)], 0);
    }
    let mut segments = vec![Part::default()];
    for item in runner.items {
        let last = segments.last_mut().unwrap();
        match (&item, last.items.last()) {
            (Item::Cut, Some(&Item::Event(Event::Stamp(time)))) if last.items.len() > 300 => {
                segments.push(Part { round: segments.len() as u32, time, items: Vec::new() });
            }
            _ => last.items.push(item),
        }
    }
    let threads = vec![Thread { space: 0, segments }];
    let stack = STACK_TOP - 4096..STACK_TOP;
    (Script { code: maker.code, threads, stack, ..Script::default() }, runner.expected)
}

#[test]
fn scopes_equal_those_of_the_program_as_written() {
    let (mut scoped, mut unscoped) = (0, 0);
    for seed in 0..80 {
        let (script, expected) = random(seed);
        let mut found = Found::new();
        // Only in long slices does the scout skim any of these short segments.
        let slice_length = [None, Some(500)][seed as usize / 40];
        let options = Options { slice_length, ..only(&["redundant_load"]) };
        let tables = script.analyze(1 + seed as usize % 3, &options);
        for row in tables.rows::<RedundancyRow>() {
            let key = (row.site.site_id.unwrap(), row.other_site_id.unwrap(), row.scope_site_id);
            *found.entry(key).or_default() += row.count;
        }
        assert_eq!(found, expected, "seed {seed}");
        scoped += expected.keys().filter(|key| key.2.is_some()).count();
        unscoped += expected.keys().filter(|key| key.2.is_none()).count();
    }
    assert!(scoped > 1000 && unscoped > 1000, "{scoped} and {unscoped}");
}
