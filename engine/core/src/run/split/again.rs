//! Chooses the sentences of a long text that are read again, each by itself.
//!
//! Among thousands of tokens a small model skips some items of a list, and makes up others from values that stand far apart.

use std::collections::BTreeSet;

use qwen_run_format::{Doubt, DoubtKind};
use qwen_run_learn::Passages;

use super::cut::Excerpt;
use super::tree::{Item, Tree};

/// The values of one item seldom have more sentences than this between them.
const NEAR: usize = 3;
/// Items count as standing in one sentence each if at least so many do, and one in so many.
const COMPACT: (usize, usize) = (3, 3);

pub struct Again {
    passages: Passages,
    /// The most bytes of a sentence.
    longest: usize,
    /// The sentences that have a whole item, and those that have been chosen.
    found: BTreeSet<usize>,
    chosen: BTreeSet<usize>,
    /// Those with a value of an item that is scattered or doubtful.
    suspect: Vec<usize>,
    /// The fewest values of a whole item.
    least_values: usize,
}

impl Again {
    /// Marks the items of the parts' `trees` that are scattered where most are not, so that a second reading prevails.
    pub fn new(text: &str, longest: usize, trees: &mut [(usize, Tree)]) -> Self {
        let passages = Passages::of(text);
        let items = trees.iter_mut().flat_map(|(_, tree)| tree.items());
        let mut items: Vec<_> =
            items.map(|item| (places(&passages, item), item)).filter(|it| !it.0.is_empty()).collect();
        let compact = items.iter().filter(|(places, _)| places.len() == 1);
        let counts: Vec<_> = compact.map(|(_, item)| item.tree.leaves().len()).filter(|&count| count > 1).collect();
        let are_compact = counts.len() >= COMPACT.0 && COMPACT.1 * counts.len() >= items.len();
        let least_values = counts.into_iter().min().filter(|_| are_compact).unwrap_or(1);
        let (mut found, mut suspect) = (BTreeSet::new(), Vec::new());
        for (places, item) in &mut items {
            if !are_compact || places.len() == 1 && !item.tree.has_doubts() {
                found.extend(places.iter().filter(|_| item.tree.leaves().len() >= least_values));
                continue;
            }
            suspect.extend(&*places);
            if places[places.len() - 1] - places[0] > NEAR {
                let reason = "the values of this item stand far apart in the text, unlike those of the others";
                item.tree.distrust(&mut Some(Doubt::new(DoubtKind::Conflict, "", reason)));
            } else if item.tree.has_doubts() {
                item.tree.distrust(&mut None);
            }
        }
        Self { passages, longest, found, chosen: BTreeSet::new(), suspect, least_values }
    }

    /// The suspect sentences, and those most like the ones with items, up to as many as have some.
    pub fn choose(&mut self) -> Vec<Excerpt> {
        let is_new = |it: &usize| !self.found.contains(it) && !self.chosen.contains(it);
        let alike = self.passages.like(&self.found).into_iter().filter(is_new).take(self.found.len());
        let mut next: BTreeSet<_> = self.suspect.drain(..).filter(is_new).chain(alike).collect();
        let all = next.iter().map(|&it| self.passages.all[it].clone()).filter(|[bytes, _]| bytes.len() <= self.longest);
        let excerpts = all.map(|[bytes, chars]| Excerpt { bytes, chars, tokens: 0 }).collect();
        self.chosen.append(&mut next);
        excerpts
    }

    /// The whole items in the answer to a sentence, if it has any.
    pub fn take(&mut self, sentence: &Excerpt, tree: Tree) -> Option<Tree> {
        let tree = tree.only_items(self.least_values);
        (!tree.leaves().is_empty()).then(|| {
            self.found.insert(self.passages.at(sentence.chars.start));
            tree
        })
    }
}

/// The sentences that have an item's values, in order.
fn places(passages: &Passages, item: &Item) -> Vec<usize> {
    let starts = item.tree.starts(item.field.as_deref()).into_iter();
    Vec::from_iter(BTreeSet::from_iter(starts.map(|start| passages.at(start))))
}
