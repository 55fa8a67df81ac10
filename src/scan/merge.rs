//! The k-way merge. It knows nothing of files.
//!
//! The rule: the stream whose next time is smallest leads; of equal times, the stream with the lowest number.
//!
//! It is a loser tree whose keys pack a time above a stream number, so that a match is one comparison without a
//! branch. Times need all 64 bits, so a key holds the distance from a base. A time before the base belongs to the
//! leader and still leads; a time too far beyond it is set aside until the base is moved up to it.

const FINISHED: u64 = u64::MAX;
const UNANNOUNCED: u64 = 0;

#[derive(Clone, Copy)]
struct Packing {
    stream_bits: u32,
    base: u64,
}

impl Packing {
    /// Distances below this fit a key.
    #[inline(always)]
    fn reach(self) -> u64 {
        (u64::MAX >> self.stream_bits) - 2
    }

    #[inline(always)]
    fn pack(self, rank: u64, stream: usize) -> u64 {
        rank << self.stream_bits | stream as u64
    }

    #[inline(always)]
    fn near_key(self, stream: usize, time: Option<u64>) -> u64 {
        match time.map(|time| time.wrapping_sub(self.base)) {
            Some(distance) if distance < self.reach() => self.pack(distance + 1, stream),
            _ => UNANNOUNCED,
        }
    }
}

/// Plays `key` up from its leaf, and returns the winner.
#[inline(always)]
fn replay(losers: &mut [u64], stream: usize, mut key: u64) -> u64 {
    let leaves = losers.len();
    for level in 1..=leaves.trailing_zeros() {
        let loser = &mut losers[(leaves + stream) >> level];
        (key, *loser) = (key.min(*loser), key.max(*loser));
    }
    key
}

pub(super) struct Merge {
    winner: u64,
    /// The loser of each match; the final is at 1.
    losers: Box<[u64]>,
    /// By stream, the key after the one in the tree.
    upcoming: Box<[u64]>,
    /// By stream, the time of one that is set aside.
    far_times: Box<[u64]>,
    packing: Packing,
}

impl Merge {
    /// Takes each stream's first time, or `None` for an empty one.
    pub(super) fn new(times: &[Option<u64>]) -> Merge {
        let leaves = times.len().next_power_of_two();
        let by_leaf = |value| vec![value; leaves].into_boxed_slice();
        let packing = Packing {
            stream_bits: leaves.trailing_zeros(),
            base: 0,
        };
        let mut merge = Merge {
            winner: FINISHED,
            losers: by_leaf(FINISHED),
            upcoming: by_leaf(UNANNOUNCED),
            far_times: by_leaf(0),
            packing,
        };
        merge.rebuild(times);
        merge
    }

    /// The stream to take from, or `None` once all are finished.
    pub(super) fn leader(&self) -> Option<usize> {
        (self.winner != FINISHED).then(|| self.stream_of(self.winner))
    }

    fn stream_of(&self, key: u64) -> usize {
        key as usize & (self.losers.len() - 1)
    }

    /// Tells the time after the one that `stream` has in the tree, which lets [`run`](Self::run) take from it.
    pub(super) fn announce(&mut self, stream: usize, time: Option<u64>) {
        self.upcoming[stream] = self.packing.near_key(stream, time);
    }

    /// Takes from the leader for as long as its next time has been announced, up to once per slot, and returns how
    /// many slots it has used. `take` announces the time after that.
    ///
    /// Each winner depends on the one before, so the length of that chain sets the speed of a scan. Knowing the next
    /// key in advance leaves one load and the matches in it.
    #[inline(always)]
    pub(super) fn run<T>(
        &mut self,
        slots: &mut [T],
        take: impl FnMut(usize, &mut T) -> Option<u64>,
    ) -> usize {
        match self.losers.len() {
            1 => self.run_with(1, slots, take),
            2 => self.run_with(2, slots, take),
            4 => self.run_with(4, slots, take),
            8 => self.run_with(8, slots, take),
            16 => self.run_with(16, slots, take),
            32 => self.run_with(32, slots, take),
            64 => self.run_with(64, slots, take),
            128 => self.run_with(128, slots, take),
            256 => self.run_with(256, slots, take),
            leaves => self.run_with(leaves, slots, take),
        }
    }

    /// Inlined with a constant, the matches unroll and lose their bounds checks.
    #[inline(always)]
    fn run_with<T>(
        &mut self,
        leaves: usize,
        slots: &mut [T],
        mut take: impl FnMut(usize, &mut T) -> Option<u64>,
    ) -> usize {
        let (losers, upcoming) = (&mut self.losers[..leaves], &mut self.upcoming[..leaves]);
        let packing = Packing {
            stream_bits: leaves.trailing_zeros(),
            base: self.packing.base,
        };
        let (mut winner, mut used) = (self.winner, 0);
        while let Some(slot) = slots.get_mut(used) {
            let stream = winner as usize & (leaves - 1);
            let key = upcoming[stream];
            if key == UNANNOUNCED {
                break;
            }
            upcoming[stream] = packing.near_key(stream, take(stream, slot));
            winner = replay(losers, stream, key);
            used += 1;
        }
        self.winner = winner;
        used
    }

    /// Gives the leader its next time, or finishes it.
    pub(super) fn advance(&mut self, time: Option<u64>) {
        let stream = self.stream_of(self.winner);
        let key = self.key(stream, time);
        self.upcoming[stream] = UNANNOUNCED;
        self.winner = replay(&mut self.losers, stream, key);
        if (self.packing.pack(self.packing.reach() + 1, 0)..FINISHED).contains(&self.winner) {
            let mut times = vec![None; self.losers.len()];
            for &key in self.losers[1..]
                .iter()
                .chain([&self.winner])
                .filter(|&&key| key != FINISHED)
            {
                times[self.stream_of(key)] = Some(self.far_times[self.stream_of(key)]);
            }
            self.rebuild(&times);
        }
    }

    fn key(&mut self, stream: usize, time: Option<u64>) -> u64 {
        let Some(time) = time else { return FINISHED };
        self.far_times[stream] = time;
        let rank = time
            .checked_sub(self.packing.base)
            .map_or(0, |distance| distance.min(self.packing.reach()) + 1);
        self.packing.pack(rank, stream)
    }

    fn rebuild(&mut self, times: &[Option<u64>]) {
        let leaves = self.losers.len();
        let earliest = times.iter().flatten().copied().min().unwrap_or(0);
        // Near the top of the range, a wrapped distance could otherwise pass for a small one.
        self.packing.base = earliest.min(u64::MAX - (self.packing.reach() - 1));
        self.upcoming.fill(UNANNOUNCED);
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
        prop_oneof![
            0..8u64,
            any::<u64>(),
            u64::MAX - 4..,
            (0..8u64, 0..3u64).prop_map(|(high, low)| high << 61 | low)
        ]
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..ProptestConfig::default() })]

        #[test]
        fn always_takes_the_earliest_head(streams in prop::collection::vec(prop::collection::vec(time(), 0..8), 0..12)) {
            let mut taken = vec![0; streams.len()];
            let mut expected = Vec::new();
            while let Some((_, stream)) = (0..streams.len()).filter_map(|n| Some((*streams[n].get(taken[n])?, n))).min() {
                taken[stream] += 1;
                expected.push(stream);
            }

            let mut rests: Vec<_> = streams.iter().map(Vec::as_slice).collect();
            let mut merge = Merge::new(&rests.iter().map(|rest| rest.first().copied()).collect::<Vec<_>>());
            let mut order = Vec::new();
            while let Some(stream) = merge.leader() {
                order.push(stream);
                rests[stream] = &rests[stream][1..];
                merge.advance(rests[stream].first().copied());
                merge.announce(stream, rests[stream].get(1).copied());
                let mut slots = [0; 3];
                let used = merge.run(&mut slots, |stream, slot| {
                    (*slot, rests[stream]) = (stream, &rests[stream][1..]);
                    rests[stream].get(1).copied()
                });
                order.extend(&slots[..used]);
            }
            prop_assert_eq!(order, expected);
        }
    }
}
