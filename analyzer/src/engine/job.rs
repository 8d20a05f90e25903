//! Hides each computation's types, so that one replay can serve them all.

use std::{any::Any, io, sync::Arc};

use parking_lot::Mutex;

use super::{Counts, Edges, Keys, Lookout, Outbox, Owner, Sheet, Sliced, Start, Worker};
use crate::{
    events::{Steps, Wants},
    subject::Subject,
};

/// The counts or edges of some computation.
pub type Parcel = Box<dyn Any + Send>;

/// Edges on their way to one of their computation's owners.
pub struct Letter {
    pub owner: usize,
    pub size: usize,
    pub edges: Parcel,
}

/// A computation with the total of its counts.
pub trait Job: Sync {
    fn is_interleaved(&self) -> bool;
    fn is_ordered(&self) -> bool;
    fn want(&self, wants: &mut Wants);
    fn lookout<'a>(
        &'a self,
        subject: &'a Subject,
        wants: &'a Wants,
    ) -> Box<dyn AnyLookout<'a> + 'a>;
    fn owners<'a>(&'a self, subject: &'a Subject, room: Option<u64>)
    -> Vec<Box<dyn AnyOwner + 'a>>;
    fn measure(&self, counts: &Parcel, subject: &Subject, sheet: &mut Sheet);
    /// Adds counts to the total, so many times.
    fn add(&self, counts: Parcel, weight: u64);
    /// Gives up the total.
    fn save_counts(&self) -> Vec<u8>;
    fn load_counts(&self, saved: &[u8], keys: &Keys) -> postcard::Result<Parcel>;
    fn save_edges(&self, edges: Parcel) -> Vec<u8>;
    fn load_edges(&self, saved: &[u8], keys: &Keys) -> postcard::Result<Parcel>;
}

pub trait AnyLookout<'a>: Send {
    fn feed(&mut self, steps: &Steps);
    fn worker(&mut self, start: &Start) -> Box<dyn AnyWorker + 'a>;
}

pub trait AnyWorker: Send {
    fn feed(&mut self, steps: &Arc<Steps>, letters: &mut Vec<Letter>);
    fn finish(self: Box<Self>, letters: &mut Vec<Letter>) -> Parcel;
}

pub trait AnyOwner: Send {
    fn is_downstream(&self) -> bool;
    /// Adds what it forwards to `letters`.
    fn join(&mut self, edges: Parcel, letters: &mut Vec<Letter>) -> io::Result<()>;
    fn harvest(&mut self) -> Parcel;
    fn finish(self: Box<Self>) -> io::Result<Parcel>;
}

/// The [`Job`] of a computation.
pub struct Running<S: Sliced> {
    pub computation: S,
    total: Mutex<S::Counts>,
}

impl<S: Sliced> Running<S> {
    pub fn new(computation: S) -> Self {
        Self { computation, total: Mutex::default() }
    }

    /// Looks at what it has found so far.
    pub fn with_total<R>(&self, look: impl FnOnce(&S::Counts) -> R) -> R {
        look(&self.total.lock())
    }

    /// Gives that up.
    pub fn take_total(&self) -> S::Counts {
        std::mem::take(&mut self.total.lock())
    }
}

fn open<T: 'static>(parcel: Parcel) -> T {
    *parcel.downcast().expect("a parcel stays with its computation")
}

fn save(value: &impl serde::Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("counts and edges have only plain data")
}

impl<S: Sliced> Job for Running<S> {
    fn is_interleaved(&self) -> bool {
        S::INTERLEAVED
    }

    fn is_ordered(&self) -> bool {
        S::ORDERED
    }

    fn want(&self, wants: &mut Wants) {
        self.computation.want(wants);
    }

    fn lookout<'a>(
        &'a self,
        subject: &'a Subject,
        wants: &'a Wants,
    ) -> Box<dyn AnyLookout<'a> + 'a> {
        Box::new(self.computation.lookout(subject, wants))
    }

    fn owners<'a>(
        &'a self,
        subject: &'a Subject,
        room: Option<u64>,
    ) -> Vec<Box<dyn AnyOwner + 'a>> {
        let owners = self.computation.owners(subject, room);
        owners.into_iter().map(|owner| Box::new(owner) as _).collect()
    }

    fn measure(&self, counts: &Parcel, subject: &Subject, sheet: &mut Sheet) {
        let counts = counts.downcast_ref().expect("a parcel stays with its computation");
        self.computation.measure(counts, subject, sheet);
    }

    fn add(&self, counts: Parcel, weight: u64) {
        let mut counts: S::Counts = open(counts);
        if weight > 1 {
            counts.scale(weight);
        }
        if weight > 0 {
            self.total.lock().merge(counts);
        }
    }

    fn save_counts(&self) -> Vec<u8> {
        save(&self.take_total())
    }

    fn load_counts(&self, saved: &[u8], keys: &Keys) -> postcard::Result<Parcel> {
        let mut counts: S::Counts = postcard::from_bytes(saved)?;
        counts.translate(keys);
        Ok(Box::new(counts))
    }

    fn save_edges(&self, edges: Parcel) -> Vec<u8> {
        save(&open::<S::Edges>(edges))
    }

    fn load_edges(&self, saved: &[u8], keys: &Keys) -> postcard::Result<Parcel> {
        let mut edges: S::Edges = postcard::from_bytes(saved)?;
        edges.translate(keys);
        Ok(Box::new(edges))
    }
}

impl<'a, C: Counts, E: Edges> AnyLookout<'a> for Box<dyn Lookout<'a, C, E> + 'a> {
    fn feed(&mut self, steps: &Steps) {
        Lookout::feed(&mut **self, steps);
    }

    fn worker(&mut self, start: &Start) -> Box<dyn AnyWorker + 'a> {
        Box::new(Lookout::worker(&mut **self, start))
    }
}

fn post<E: Edges>(outbox: Outbox<E>, letters: &mut Vec<Letter>) {
    let letter =
        |(owner, edges): (usize, E)| Letter { owner, size: edges.size(), edges: Box::new(edges) };
    letters.extend(outbox.into_iter().map(letter));
}

impl<C: Counts, E: Edges> AnyWorker for Box<dyn Worker<C, E> + '_> {
    fn feed(&mut self, steps: &Arc<Steps>, letters: &mut Vec<Letter>) {
        let mut outbox = Vec::new();
        Worker::feed(&mut **self, steps, &mut outbox);
        post(outbox, letters);
    }

    fn finish(self: Box<Self>, letters: &mut Vec<Letter>) -> Parcel {
        let mut outbox = Vec::new();
        let counts = Worker::finish(*self, &mut outbox);
        post(outbox, letters);
        Box::new(counts)
    }
}

impl<C: Counts, E: Edges> AnyOwner for Box<dyn Owner<C, E> + '_> {
    fn is_downstream(&self) -> bool {
        Owner::is_downstream(&**self)
    }

    fn join(&mut self, edges: Parcel, letters: &mut Vec<Letter>) -> io::Result<()> {
        Owner::join(&mut **self, open(edges))?;
        let mut outbox = Vec::new();
        self.forward(&mut outbox);
        post(outbox, letters);
        Ok(())
    }

    fn harvest(&mut self) -> Parcel {
        Box::new(Owner::harvest(&mut **self))
    }

    fn finish(self: Box<Self>) -> io::Result<Parcel> {
        Ok(Box::new(Owner::finish(*self)?))
    }
}
