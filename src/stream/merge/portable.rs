//! Merges two runs on any processor.

/// The words around each run: as many as the widest merge takes at once.
pub(super) const PADDING: usize = 16;

/// Takes two runs and room for a third, all with their padding.
pub(super) type MergeTwo = fn(&[u64], &[u64], &mut [u64]);

/// Each step depends on the one before it, so a processor would mostly wait. Working from both ends
/// at once gives it two chains of steps to overlap. Neither has a branch on the words.
pub(super) fn merge(a: &[u64], b: &[u64], out: &mut [u64]) {
    let length = out.len() - 2 * PADDING;
    let (front, back) = out[PADDING..PADDING + length].split_at_mut(length.div_ceil(2));
    let (mut front_a, mut front_b) = (PADDING, PADDING);
    let (mut back_a, mut back_b) = (a.len() - PADDING - 1, b.len() - PADDING - 1);
    for (least, greatest) in front.iter_mut().zip(back.iter_mut().rev()) {
        let (from_a, from_b) = (a[front_a], b[front_b]);
        *least = from_a.min(from_b);
        front_a += usize::from(from_a <= from_b);
        front_b += usize::from(from_a > from_b);

        let (from_a, from_b) = (a[back_a], b[back_b]);
        *greatest = from_a.max(from_b);
        back_a -= usize::from(from_a > from_b);
        back_b -= usize::from(from_a <= from_b);
    }
    if length % 2 == 1 {
        front[length / 2] = a[front_a].min(b[front_b]);
    }
}
