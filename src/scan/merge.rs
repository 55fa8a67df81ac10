//! The k-way merge. It knows nothing of files.
//!
//! The rule: the stream whose next time is smallest leads; of equal times, the stream with the lowest number.
//!
//! It is a loser tree whose keys pack a time above a stream number, so that a match is one comparison without a
//! branch. Times need all 64 bits, so a key holds the distance from a base. A time before the base belongs to the
//! leader and still leads; a time too far beyond it is set aside until the base is moved up to it.

const FINISHED: u64 = u64::MAX;

pub(super) struct Merge {
    winner: u64,
    /// The loser of each match; the final is at 1.
    losers: Box<[u64]>,
    stream_bits: u32,
    stream_mask: u64,
    base: u64,
    /// Distances below this fit a key.
    reach: u64,
    /// The smallest key of a stream that is set aside.
    far_key: u64,
    /// By stream, the time of one that is set aside.
    far_times: Vec<u64>,
}

impl Merge {
    /// Takes each stream's first time, or `None` for an empty one.
    pub(super) fn new(times: &[Option<u64>]) -> Merge {
        let leaves = times.len().next_power_of_two();
        let stream_bits = leaves.trailing_zeros();
        let reach = (u64::MAX >> stream_bits) - 2;
        let mut merge = Merge {
            winner: FINISHED,
            losers: vec![FINISHED; leaves].into(),
            stream_bits,
            stream_mask: leaves as u64 - 1,
            base: 0,
            reach,
            far_key: (reach + 1) << stream_bits,
            far_times: vec![0; leaves],
        };
        merge.rebuild(times);
        merge
    }

    /// Meaningless once all streams are finished.
    #[inline(always)]
    pub(super) fn leader(&self) -> usize {
        (self.winner & self.stream_mask) as usize
    }

    pub(super) fn is_finished(&self) -> bool {
        self.winner == FINISHED
    }

    /// Gives the leader its next time.
    #[inline(always)]
    pub(super) fn advance(&mut self, time: u64) {
        let (stream, distance) = (self.leader(), time.wrapping_sub(self.base));
        if distance < self.reach {
            self.replay(stream, (distance + 1) << self.stream_bits | stream as u64);
        } else {
            self.advance_anywhere(Some(time));
        }
    }

    /// Gives the leader its next time, or finishes it.
    #[inline(never)]
    pub(super) fn advance_anywhere(&mut self, time: Option<u64>) {
        let stream = self.leader();
        let key = self.key(stream, time);
        self.replay(stream, key);
        if self.winner >= self.far_key && !self.is_finished() {
            let mut times = vec![None; self.losers.len()];
            for &key in self.losers[1..].iter().chain([&self.winner]).filter(|&&key| key != FINISHED) {
                let stream = (key & self.stream_mask) as usize;
                times[stream] = Some(self.far_times[stream]);
            }
            self.rebuild(&times);
        }
    }

    #[inline(always)]
    fn replay(&mut self, stream: usize, mut key: u64) {
        let mut node = (self.losers.len() + stream) / 2;
        while node > 0 {
            let other = self.losers[node];
            self.losers[node] = other.max(key);
            key = other.min(key);
            node /= 2;
        }
        self.winner = key;
    }

    fn key(&mut self, stream: usize, time: Option<u64>) -> u64 {
        let Some(time) = time else { return FINISHED };
        self.far_times[stream] = time;
        let rank = time.checked_sub(self.base).map_or(0, |distance| distance.min(self.reach) + 1);
        rank << self.stream_bits | stream as u64
    }

    fn rebuild(&mut self, times: &[Option<u64>]) {
        let leaves = self.losers.len();
        self.base = times.iter().flatten().copied().min().unwrap_or(0);
        // Near the top of the range, a wrapped distance could otherwise pass for a small one.
        self.base = self.base.min(u64::MAX - (self.reach - 1));
        let mut winners = vec![FINISHED; 2 * leaves];
        for (stream, &time) in times.iter().enumerate() {
            winners[leaves + stream] = self.key(stream, time);
        }
        for node in (1..leaves).rev() {
            let (left, right) = (winners[2 * node], winners[2 * node + 1]);
            (winners[node], self.losers[node]) = (left.min(right), left.max(right));
        }
        self.winner = winners[1];
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::Merge;

    fn time() -> impl Strategy<Value = u64> {
        prop_oneof![0..8u64, any::<u64>(), u64::MAX - 4.., (0..8u64, 0..3u64).prop_map(|(high, low)| high << 61 | low)]
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..ProptestConfig::default() })]

        #[test]
        fn always_takes_the_earliest_head(streams in prop::collection::vec(prop::collection::vec(time(), 0..8), 0..12)) {
            let mut taken = vec![0; streams.len()];
            let mut merge = Merge::new(&streams.iter().map(|times| times.first().copied()).collect::<Vec<_>>());
            while let Some((_, earliest)) = (0..streams.len()).filter_map(|n| Some((*streams[n].get(taken[n])?, n))).min() {
                prop_assert!(!merge.is_finished());
                prop_assert_eq!(merge.leader(), earliest);
                taken[earliest] += 1;
                match streams[earliest].get(taken[earliest]) {
                    Some(&time) => merge.advance(time),
                    None => merge.advance_anywhere(None),
                }
            }
            prop_assert!(merge.is_finished());
        }
    }
}
