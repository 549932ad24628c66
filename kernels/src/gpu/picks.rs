//! Picks as words in a device buffer, and the candidates that come back.

use super::Bucket;
use crate::{Candidate, HeadRows, Pick, TokenId};

/// Where the picks of one selection are:
///
/// | At | Words |
/// |---|---|
/// | 0 | for each pick, `[row of the step, k, repeat penalty, presence penalty]`, the last two as f32 bits |
/// | [`union_at`](Self::union_at) | the union of the masks |
/// | [`masks_at`](Self::masks_at) | for each pick, its mask, then a mask of its penalized tokens |
///
/// Picks past the true count are all zero: they name row 0 and allow nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PickLayout {
    /// The most picks, rounded up as the rows of a [`Bucket`] are.
    pub picks: usize,
    /// The length of each mask, padded with zeros to a multiple of four.
    pub mask_words: usize,
}

impl PickLayout {
    /// The layout that serves `picks` picks among `vocab` logits.
    pub fn new(vocab: usize, picks: usize) -> Self {
        Self { picks: Bucket::round_rows(picks), mask_words: vocab.div_ceil(32).next_multiple_of(4) }
    }

    /// Where the records end and the union begins.
    pub fn union_at(&self) -> usize {
        4 * self.picks
    }

    /// Where the first pick's masks begin.
    pub fn masks_at(&self) -> usize {
        self.union_at() + self.mask_words
    }

    /// The length of the whole.
    pub fn words(&self) -> usize {
        self.masks_at() + self.picks * 2 * self.mask_words
    }

    /// Replaces `words` with records that only name `rows`.
    pub(super) fn encode_rows(&self, rows: &[usize], words: &mut Vec<u32>) {
        words.clear();
        words.extend(rows.iter().flat_map(|&row| [row as u32, 0, 0, 0]));
        words.resize(self.union_at(), 0);
    }

    /// Replaces `words` with `picks`, whose outputs are the rows `outputs`. Returns whether skipping head rows pays.
    pub(super) fn encode(&self, picks: &[Pick<'_>], outputs: &[usize], words: &mut Vec<u32>) -> HeadRows {
        words.clear();
        for Pick { output, k, penalties, .. } in picks {
            words.extend([
                outputs[*output] as u32,
                *k as u32,
                penalties.repeat.to_bits(),
                penalties.presence.to_bits(),
            ]);
        }
        words.resize(self.words(), 0);
        let (union, masks) = words[self.union_at()..].split_at_mut(self.mask_words);
        for (pick, masks) in picks.iter().zip(masks.chunks_mut(2 * self.mask_words)) {
            let (mask, penalized) = masks.split_at_mut(self.mask_words);
            mask[..pick.mask.len()].copy_from_slice(pick.mask);
            union.iter_mut().zip(pick.mask).for_each(|(union, word)| *union |= word);
            pick.penalized.iter().for_each(|token| penalized[token.index() / 32] |= 1 << (token.0 % 32));
        }
        let empty = union.iter().filter(|&&word| word == 0).count();
        if empty * 4 >= union.len() { HeadRows::Allowed } else { HeadRows::All }
    }
}

/// A candidate as a kernel writes it. One whose logit is not finite is padding.
#[derive(Clone, Copy, Debug, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct CandidateWords {
    /// The token.
    pub token: u32,
    /// Its logit after penalties.
    pub logit: f32,
}

/// The best `k` of `found`, best first.
pub(super) fn decode(found: &[CandidateWords], k: usize) -> Vec<Candidate> {
    let real = found.iter().filter(|found| found.logit.is_finite());
    let mut best: Vec<_> = real.map(|found| Candidate { token: TokenId(found.token), logit: found.logit }).collect();
    if best.len() > k {
        best.select_nth_unstable_by(k, Candidate::rank);
        best.truncate(k);
    }
    best.sort_unstable_by(Candidate::rank);
    best
}
