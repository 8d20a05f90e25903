//! Each function wastes its own number of stores.

use std::hint::black_box;

#[inline(always)]
fn waste(times: usize) {
    let mut cell = 0;
    for i in 0..=times {
        // SAFETY: It is a local variable.
        unsafe { std::ptr::write_volatile(&mut cell, i) };
    }
}

struct Grid<T>(T);

trait Clear {
    fn clear(&self);
}

impl<T> Grid<T> {
    #[inline(never)]
    fn fill(&self) {
        black_box(&self.0);
        waste(black_box(1000));
    }
}

impl<T> Clear for Grid<T> {
    #[inline(never)]
    fn clear(&self) {
        waste(black_box(2000));
    }
}

#[inline(never)]
fn scale<T>(factor: T) {
    black_box(factor);
    waste(black_box(3000));
}

fn main() {
    Grid(1.5).fill();
    Grid(1.5).clear();
    scale(1.5);
}
