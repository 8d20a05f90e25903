//! Floating-point values that are nearly equal.

use crate::subject::Subject;
use iced_x86::MemorySize;
use rewake_formats::trace::SiteId;

/// Compares the values of accesses that hold `float`s or `double`s.
pub struct Tolerance {
    share: f64,
    /// By site: the size of an element, or 0. Empty if only exact matches count.
    element_sizes: Vec<u8>,
}

impl Tolerance {
    pub fn new(subject: &Subject) -> Self {
        let share = subject.options.rel_tolerance;
        let sites = subject.program.instructions().filter(|_| share > 0.0);
        let sizes = sites.map(|(_, instruction)| match instruction.memory_size().element_type() {
            MemorySize::Float32 => 4,
            MemorySize::Float64 => 8,
            _ => 0,
        });
        Self { share, element_sizes: sizes.collect() }
    }

    /// Whether near matches count nowhere.
    #[inline]
    pub fn is_exact(&self) -> bool {
        self.element_sizes.is_empty()
    }

    /// Whether near matches count at a site.
    #[inline]
    pub fn applies(&self, site: SiteId) -> bool {
        self.element_sizes.get(site.index()).is_some_and(|&size| size > 0)
    }

    /// Whether each element of `later` is near that of `earlier`, at a site where that counts.
    pub fn near(&self, site: SiteId, earlier: &[u8], later: &[u8]) -> bool {
        let size = self.element_sizes[site.index()].into();
        earlier.chunks(size).zip(later.chunks(size)).all(|(earlier, later)| {
            let close = |(a, b): (f64, f64)| (a - b).abs() <= self.share * a.abs();
            earlier == later || normal(earlier).zip(normal(later)).is_some_and(close)
        })
    }
}

/// Vector moves also carry integers and pointers, which would read as subnormal numbers or NaNs.
fn normal(bytes: &[u8]) -> Option<f64> {
    match bytes.try_into() {
        Ok(single) => Some(f32::from_le_bytes(single)).filter(|x| x.is_normal()).map(f64::from),
        Err(_) => Some(f64::from_le_bytes(bytes.try_into().ok()?)).filter(|x| x.is_normal()),
    }
}
