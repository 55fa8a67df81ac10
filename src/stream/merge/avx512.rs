//! Merges two runs sixteen words at a time, with AVX-512.

use std::arch::x86_64::*;

use super::portable::{MergeTwo, PADDING};

const LANES: usize = 8;
/// Two vectors. Each step waits for the one before it, and one vector would leave the processor idle.
const STEP: usize = 2 * LANES;

/// The merge, if this processor has the instructions.
pub(super) fn merge_if_supported() -> Option<MergeTwo> {
    if !is_x86_feature_detected!("avx512f") || !is_x86_feature_detected!("popcnt") {
        return None;
    }
    // SAFETY: the features that `merge` is compiled with were detected just above.
    Some(|a, b, out| unsafe { merge(a, b, out) })
}

/// Hold the next sixteen words of one run against the next sixteen of the other, reversed. The lesser of
/// each pair are then the least sixteen of all, and the count that came from each run says how far to
/// move on in it. Like the portable merge it works from both ends; where they meet, both write the
/// same words.
#[target_feature(enable = "avx512f,popcnt")]
fn merge(a: &[u64], b: &[u64], out: &mut [u64]) {
    let (mut front_a, mut front_b, mut front) = (PADDING, PADDING, PADDING);
    let mut back_a = a.len() - PADDING;
    let mut back_b = b.len() - PADDING;
    let mut back = out.len() - PADDING;
    while front < back {
        let (a0, a1) = (load(a, front_a), load(a, front_a + LANES));
        let (b0, b1) = (reverse(load(b, front_b + LANES)), reverse(load(b, front_b)));
        let taken = count(
            _mm512_cmple_epu64_mask(a0, b0),
            _mm512_cmple_epu64_mask(a1, b1),
        );
        store_sorted(
            out,
            front,
            _mm512_min_epu64(a0, b0),
            _mm512_min_epu64(a1, b1),
        );
        front_a += taken;
        front_b += STEP - taken;
        front += STEP;

        let (a0, a1) = (load(a, back_a - STEP), load(a, back_a - LANES));
        let (b0, b1) = (
            reverse(load(b, back_b - LANES)),
            reverse(load(b, back_b - STEP)),
        );
        let taken = count(
            _mm512_cmpgt_epu64_mask(a0, b0),
            _mm512_cmpgt_epu64_mask(a1, b1),
        );
        store_sorted(
            out,
            back - STEP,
            _mm512_max_epu64(a0, b0),
            _mm512_max_epu64(a1, b1),
        );
        back_a -= taken;
        back_b -= STEP - taken;
        back -= STEP;
    }
}

#[inline]
#[target_feature(enable = "popcnt")]
fn count(first: __mmask8, second: __mmask8) -> usize {
    (first.count_ones() + second.count_ones()) as usize
}

/// Sorts and stores sixteen words that first rise and then fall, or the other way round.
#[inline]
#[target_feature(enable = "avx512f")]
fn store_sorted(out: &mut [u64], at: usize, first: __m512i, second: __m512i) {
    store(out, at, sort_bitonic(_mm512_min_epu64(first, second)));
    store(
        out,
        at + LANES,
        sort_bitonic(_mm512_max_epu64(first, second)),
    );
}

/// Sorts words that first rise and then fall, or the other way round, by comparing those that are
/// four, two and one lanes apart.
#[inline]
#[target_feature(enable = "avx512f")]
fn sort_bitonic(words: __m512i) -> __m512i {
    let words = order_pairs(
        words,
        _mm512_shuffle_i64x2::<0b01_00_11_10>(words, words),
        0b1111_0000,
    );
    let words = order_pairs(
        words,
        _mm512_permutex_epi64::<0b01_00_11_10>(words),
        0b1100_1100,
    );
    order_pairs(
        words,
        _mm512_shuffle_epi32::<0b01_00_11_10>(words),
        0b1010_1010,
    )
}

/// Of each word and its partner, the `upper` lanes get the greater and the others the lesser.
#[inline]
#[target_feature(enable = "avx512f")]
fn order_pairs(words: __m512i, partners: __m512i, upper: __mmask8) -> __m512i {
    _mm512_mask_max_epu64(_mm512_min_epu64(words, partners), upper, words, partners)
}

#[inline]
#[target_feature(enable = "avx512f")]
fn reverse(words: __m512i) -> __m512i {
    _mm512_permutexvar_epi64(_mm512_setr_epi64(7, 6, 5, 4, 3, 2, 1, 0), words)
}

#[inline]
#[target_feature(enable = "avx512f")]
fn load(words: &[u64], at: usize) -> __m512i {
    let words = &words[at..at + LANES];
    // SAFETY: the slice has the 64 bytes that are read, and this load needs no alignment.
    unsafe { _mm512_loadu_si512(words.as_ptr().cast()) }
}

#[inline]
#[target_feature(enable = "avx512f")]
fn store(words: &mut [u64], at: usize, vector: __m512i) {
    let words = &mut words[at..at + LANES];
    // SAFETY: the slice has the 64 bytes that are written, and this store needs no alignment.
    unsafe { _mm512_storeu_si512(words.as_mut_ptr().cast(), vector) }
}
