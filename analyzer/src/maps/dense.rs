//! A map from small ids to values, without hashing.

const PAGE: usize = 64;

/// Values by id. A program runs few of its sites, in clusters, so values come in small pages.
pub struct DenseMap<T> {
    pages: Vec<Option<Box<[T; PAGE]>>>,
    /// How many of them exist.
    made: usize,
}

impl<T> Default for DenseMap<T> {
    fn default() -> Self {
        Self { pages: Vec::new(), made: 0 }
    }
}

impl<T: Default> DenseMap<T> {
    /// The value for an id; the default at first.
    #[inline(always)]
    pub fn entry(&mut self, id: u32) -> &mut T {
        let page = id as usize / PAGE;
        if page >= self.pages.len() {
            self.grow(page);
        }
        let values = self.pages[page].get_or_insert_with(|| Self::new_page(&mut self.made));
        &mut values[id as usize % PAGE]
    }

    /// The bytes that its values take.
    pub fn size(&self) -> usize {
        self.made * size_of::<[T; PAGE]>()
    }

    /// The same, unless no id near it was asked for.
    #[inline(always)]
    pub fn existing(&mut self, id: u32) -> Option<&mut T> {
        Some(&mut self.pages.get_mut(id as usize / PAGE)?.as_mut()?[id as usize % PAGE])
    }

    /// All values that were asked for, among some that are still the default.
    pub fn iter(&self) -> impl Iterator<Item = (u32, &T)> {
        let pages = (0..).step_by(PAGE).zip(&self.pages);
        pages.filter_map(|(first, page)| Some((first..).zip(page.as_deref()?))).flatten()
    }

    /// The same by value.
    pub fn into_entries(self) -> impl Iterator<Item = (u32, T)> {
        let pages = (0..).step_by(PAGE).zip(self.pages);
        pages.filter_map(|(first, page)| Some((first..).zip(*page?))).flatten()
    }

    #[cold]
    fn grow(&mut self, page: usize) {
        self.pages.resize_with(page + 1, || None);
    }

    #[cold]
    fn new_page(made: &mut usize) -> Box<[T; PAGE]> {
        *made += 1;
        Box::new(std::array::from_fn(|_| T::default()))
    }
}
