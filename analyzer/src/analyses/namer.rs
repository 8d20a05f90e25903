//! Gives the rows of a large table their texts, without a copy of each for each row.

use rewake_formats::{
    tables::{SiteColumns, Text},
    trace::SiteId,
};
use rustc_hash::FxHashMap;

use crate::names::Names;

/// Each task has its own, so that no two cores count the holders of one text.
pub struct Namer<'a> {
    names: &'a Names<'a>,
    sites: FxHashMap<SiteId, SiteColumns>,
    texts: FxHashMap<&'a str, Text>,
}

impl<'a> Namer<'a> {
    pub fn new(names: &'a Names<'a>) -> Self {
        Self { names, sites: FxHashMap::default(), texts: FxHashMap::default() }
    }

    pub fn site(&mut self, site: SiteId) -> &SiteColumns {
        let columns =
            || self.names.of(site).columns_with(Some(site), |it| shared(&mut self.texts, it));
        self.sites.entry(site).or_insert_with(columns)
    }

    pub fn text(&mut self, text: &'a str) -> Text {
        shared(&mut self.texts, text)
    }
}

fn shared<'a>(texts: &mut FxHashMap<&'a str, Text>, text: &'a str) -> Text {
    texts.entry(text).or_insert_with(|| text.into()).clone()
}
