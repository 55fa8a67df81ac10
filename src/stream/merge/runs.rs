//! Merges sorted runs of words, two at a time, until one is left.

use std::ops::Range;

use super::portable::{self, MergeTwo, PADDING};

/// Each run has [`PADDING`] zeros before it and as many of the greatest word after it. A merge can
/// therefore read past either end of a run instead of testing for it.
#[derive(Default)]
pub(super) struct Runs {
    words: Vec<u64>,
    /// Where each run lies, without its padding.
    runs: Vec<Range<usize>>,
    /// Where the run starts that has not been ended yet.
    open_run: Option<usize>,
    /// What a round of merges writes to.
    spare: Vec<u64>,
}

impl Runs {
    pub(super) fn clear(&mut self) {
        self.words.clear();
        self.runs.clear();
    }

    /// Adds to the last run, or starts one. The words must rise.
    #[inline]
    pub(super) fn extend_run(&mut self, words: impl ExactSizeIterator<Item = u64>) {
        if words.len() > 0 && self.open_run.is_none() {
            self.words.extend([0; PADDING]);
            self.open_run = Some(self.words.len());
        }
        self.words.extend(words);
    }

    pub(super) fn end_run(&mut self) {
        if let Some(start) = self.open_run.take() {
            self.runs.push(start..self.words.len());
            self.words.extend([u64::MAX; PADDING]);
        }
    }

    /// A word of the result of [`merge`](Self::merge).
    #[inline(always)]
    pub(super) fn get(&self, position: usize) -> Option<u64> {
        self.words.get(position + PADDING).copied()
    }

    pub(super) fn merge(&mut self) {
        self.merge_with(fastest_merge());
    }

    fn merge_with(&mut self, merge_two: MergeTwo) {
        let padded = |run: &Range<usize>| run.start - PADDING..run.end + PADDING;
        self.spare.resize(self.words.len(), 0);
        while self.runs.len() > 1 {
            let pairs = self.runs.len().div_ceil(2);
            let mut start = PADDING;
            for pair in 0..pairs {
                let first = &self.runs[2 * pair];
                let second = self.runs.get(2 * pair + 1);
                let merged = start..start + first.len() + second.map_or(0, Range::len);
                let out = &mut self.spare[padded(&merged)];
                match second {
                    Some(second) => {
                        merge_two(&self.words[padded(first)], &self.words[padded(second)], out);
                        out[..PADDING].fill(0);
                        out[PADDING + merged.len()..].fill(u64::MAX);
                    }
                    None => out.copy_from_slice(&self.words[padded(first)]),
                }
                start = merged.end + 2 * PADDING;
                self.runs[pair] = merged;
            }
            self.runs.truncate(pairs);
            std::mem::swap(&mut self.words, &mut self.spare);
        }
        self.words
            .truncate(self.runs.first().map_or(0, |run| run.end));
    }
}

fn fastest_merge() -> MergeTwo {
    #[cfg(target_arch = "x86_64")]
    if let Some(merge) = super::avx512::merge_if_supported() {
        return merge;
    }
    portable::merge
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 1000, ..ProptestConfig::default() })]

        /// Each number from 0 goes to one of the runs, so the result must be those numbers.
        #[test]
        fn every_way_of_merging_sorts(owners in prop::collection::vec(0..7usize, 0..150), skew in 1..8usize) {
            for merge_two in [portable::merge, fastest_merge()] {
                let mut runs = Runs::default();
                for run in 0..7 {
                    let is_owned = |&word: &u64| owners[word as usize].min(skew) == run;
                    let words: Vec<_> = (0..owners.len() as u64).filter(is_owned).collect();
                    runs.extend_run(words.into_iter());
                    runs.end_run();
                }
                runs.merge_with(merge_two);
                let merged: Vec<_> = (0..).map_while(|position| runs.get(position)).collect();
                prop_assert_eq!(merged, Vec::from_iter(0..owners.len() as u64));
            }
        }
    }
}
