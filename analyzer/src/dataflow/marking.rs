//! Finds the work that becomes dead in a block, given the shortcuts that its operands allowed.
//!
//! A forward pass picks a shortcut for each node, and follows known values to the nodes whose
//! conditions they imply. A backward pass finds the nodes whose results nothing needs any more.

use std::ops::BitOr;

use super::{
    Graph, Locations,
    graph::{Node, Value},
};

/// A value that can decide a result.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Constant {
    Zero,
    One,
    /// All bits set.
    Ones,
}

impl Constant {
    /// The value as an integer that occupies the bits of `mask`.
    #[inline]
    pub fn bits(self, mask: u64) -> u64 {
        match self {
            Self::Zero => 0,
            Self::One => mask & mask.wrapping_neg(),
            Self::Ones => mask,
        }
    }
}

/// A way to get an instruction's result without running it.
#[derive(Clone, Copy, Debug)]
pub struct Shortcut {
    /// The operands whose values allow it.
    pub tested: Locations,
    /// If that is one value of one operand: the operand, the value, and how many bytes have it.
    pub equals: Option<(Locations, Constant, usize)>,
    /// The operands that the result no longer depends on.
    pub ignored: Locations,
    pub outcome: Outcome,
}

/// The result that a [`Shortcut`] gives.
#[derive(Clone, Copy, Debug)]
pub enum Outcome {
    Constant(Constant),
    /// One of the operands, as it is.
    Operand(Locations),
    /// Something cheaper to compute.
    Other,
}

/// Why a node is dead.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reason {
    /// Its own condition holds.
    Root,
    /// An earlier condition decides its result.
    Chain,
    /// Only dead nodes read its result.
    Steps,
}

/// A node that need not run.
pub struct Dead {
    pub node: usize,
    pub reason: Reason,
    /// The roots whose conditions must all hold for that.
    pub roots: Roots,
    /// Whether its memory operand must still be read or written.
    pub keeps_access: bool,
}

/// What one set of shortcuts does to a block.
pub struct Marking {
    /// The nodes with a condition that no earlier one implies. Each takes its first shortcut.
    pub roots: Vec<usize>,
    pub dead: Vec<Dead>,
}

/// A set of nodes.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Roots([u64; Graph::MAX_NODES / 64]);

impl Roots {
    fn only(node: usize) -> Self {
        let mut roots = Self::default();
        roots.0[node / 64] = 1 << (node % 64);
        roots
    }

    fn has(&self, node: usize) -> bool {
        self.0[node / 64] >> (node % 64) & 1 != 0
    }

    pub fn first(&self) -> Option<usize> {
        let word = self.0.iter().position(|&word| word != 0)?;
        Some(64 * word + self.0[word].trailing_zeros() as usize)
    }

    pub fn count(&self) -> u64 {
        self.0.iter().map(|word| u64::from(word.count_ones())).sum()
    }
}

impl BitOr for Roots {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(std::array::from_fn(|word| self.0[word] | other.0[word]))
    }
}

/// A value that is a constant when some conditions hold.
#[derive(Clone, Copy)]
struct Known {
    constant: Constant,
    /// If a condition tests it, in how many bytes. A result is known in all.
    tested_bytes: Option<usize>,
    roots: Roots,
}

/// What the conditions so far say about each value.
struct Facts {
    known: Vec<Option<Known>>,
    /// The earlier value that it equals.
    same: Vec<Option<(Value, Roots)>>,
}

/// A node that the forward pass found dead.
#[derive(Clone, Copy)]
struct Skip {
    roots: Roots,
    /// For a root, the operands that its guard reads.
    guarded: Option<Locations>,
    /// The operands that its result comes from.
    sources: Locations,
    /// Whether it would store what memory holds already.
    stores_back: bool,
}

/// Marks a block. `shortcuts` has those of each node, all equally good, and `live` the registers that
/// are read after the block.
pub fn mark(graph: &Graph, shortcuts: &[Vec<Shortcut>], live: Locations) -> Marking {
    let mut facts = Facts { known: vec![None; graph.values], same: vec![None; graph.values] };
    let mut roots = Vec::new();
    let skip = |(index, (node, shortcuts)): (usize, (&Node, &Vec<Shortcut>))| {
        let Some(first) = shortcuts.first() else { return facts.skip_move(node) };
        let implied = shortcuts.iter().find_map(|s| Some((s, facts.implies(node, s)?)));
        let (shortcut, causes) = implied.unwrap_or_else(|| {
            roots.push(index);
            (first, facts.assume(index, node, first))
        });
        facts.conclude(node, shortcut.outcome, causes);
        let stores_back = facts.stores_back(node);
        Some(Skip {
            roots: causes | stores_back.unwrap_or_default(),
            guarded: implied.is_none().then_some(shortcut.tested),
            sources: node.effects.reads - shortcut.ignored,
            stores_back: stores_back.is_some(),
        })
    };
    let skips: Vec<_> = graph.nodes.iter().zip(shortcuts).enumerate().map(skip).collect();
    Marking { roots, dead: slice(graph, &skips, live) }
}

impl Facts {
    fn constant(&self, value: Value) -> Option<Known> {
        self.known[value].or_else(|| {
            let (earlier, roots) = self.same[value]?;
            self.known[earlier].map(|known| Known { roots: known.roots | roots, ..known })
        })
    }

    /// The roots that make a shortcut's condition hold, if there are any.
    fn implies(&self, node: &Node, shortcut: &Shortcut) -> Option<Roots> {
        let (operand, constant, bytes) = shortcut.equals?;
        let known = self.constant(node.value(operand)?)?;
        let is_wide_enough = known.tested_bytes.is_none_or(|tested| tested >= bytes);
        (known.constant == constant && is_wide_enough).then_some(known.roots)
    }

    /// Makes a node a root.
    fn assume(&mut self, index: usize, node: &Node, shortcut: &Shortcut) -> Roots {
        let roots = Roots::only(index);
        if let Some((operand, constant, bytes)) = shortcut.equals
            && let Some(value) = node.value(operand)
        {
            self.known[value] = Some(Known { constant, tested_bytes: Some(bytes), roots });
        }
        roots
    }

    fn conclude(&mut self, node: &Node, outcome: Outcome, roots: Roots) {
        match (outcome, &node.results[..]) {
            (Outcome::Constant(constant), results) => {
                for &result in results {
                    self.known[result] = Some(Known { constant, tested_bytes: None, roots });
                }
            }
            (Outcome::Operand(operand), &[result]) => {
                let Some(value) = node.value(operand) else { return };
                let (earliest, causes) = self.same[value].unwrap_or((value, roots));
                self.same[result] = Some((earliest, causes | roots));
                self.known[result] =
                    self.known[value].map(|known| Known { roots: known.roots | roots, ..known });
            }
            _ => {}
        }
    }

    /// The roots that make a node store the value that it overwrites.
    fn stores_back(&self, node: &Node) -> Option<Roots> {
        let (earlier, roots) = self.same[*node.results.last()?]?;
        (node.overwrites == Some(earlier)).then_some(roots)
    }

    /// A move is dead if it loads a known result into a register, or stores a value back.
    fn skip_move(&self, node: &Node) -> Option<Skip> {
        let value = node.value(node.effects.copies?)?;
        let stores_back = node.effects.has_side_effect;
        let roots = if stores_back {
            self.stores_back(node)?
        } else {
            self.constant(value).filter(|known| known.tested_bytes.is_none())?.roots
        };
        let sources = node.effects.reads - node.effects.copies?;
        Some(Skip { roots, guarded: None, sources, stores_back })
    }
}

/// The backward pass.
fn slice(graph: &Graph, skips: &[Option<Skip>], live: Locations) -> Vec<Dead> {
    // For each node: whether something needs its result, and the roots that took its readers away.
    let mut demand = vec![(false, Roots::default()); skips.len()];
    let mut dead = Vec::new();
    let mut relied_on = Roots::default();
    for (index, (node, skip)) in graph.nodes.iter().zip(skips).enumerate().rev() {
        let (is_read, freed_by) = demand[index];
        let must_store = node.effects.has_side_effect && !skip.is_some_and(|s| s.stores_back);
        let is_needed = is_read || must_store || node.survivors.overlaps(live);
        let is_sliced = !is_needed && freed_by.first().is_some();
        // A root that a later one cuts off needs no guard, unless other nodes rely on its condition.
        let skip = skip.filter(|s| !is_sliced || s.guarded.is_none() || relied_on.has(index));
        let (reason, roots, kept) = match skip {
            Some(Skip { roots, guarded, sources, .. }) => {
                let reason = if guarded.is_some() { Reason::Root } else { Reason::Chain };
                let sources = if is_needed { sources } else { Locations::NONE };
                (Some(reason), roots, guarded.unwrap_or_default() | sources)
            }
            None if is_sliced => (Some(Reason::Steps), freed_by, Locations::NONE),
            None => (None, Roots::default(), node.effects.reads),
        };
        let keeps_access = reason.is_none() || must_store || kept.overlaps(Locations::MEMORY);
        for used in &node.uses {
            let Some(producer) = used.producer else { continue };
            let is_source = skip.is_some_and(|skip| match used.is_address {
                true => skip.sources.overlaps(Locations::MEMORY),
                false => skip.sources.overlaps(used.place),
            });
            let (is_read, freed) = &mut demand[producer];
            *is_read |= if used.is_address { keeps_access } else { kept.overlaps(used.place) };
            *freed = *freed | roots | if is_source { freed_by } else { Roots::default() };
        }
        relied_on = relied_on | roots;
        let has_access = (node.effects.reads | node.effects.writes).overlaps(Locations::MEMORY);
        let keeps_access = keeps_access && has_access;
        dead.extend(reason.map(|reason| Dead { node: index, reason, roots, keeps_access }));
    }
    dead
}
