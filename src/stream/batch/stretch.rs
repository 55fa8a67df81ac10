use std::ops::Range;

use super::cut::Cut;

/// Some consecutive blocks of a stream.
#[derive(Clone, Debug)]
pub(crate) struct Stretch {
    /// A position in the plan's recordings.
    pub(crate) recording: usize,
    /// A position in that recording's streams.
    pub(crate) stream: usize,
    /// An end of `usize::MAX` is the end of the stream.
    pub(crate) blocks: Range<usize>,
    /// Whether another reader has the blocks just before. A gap or a call chain may then reach over
    /// the border.
    pub(crate) continues_another: bool,
    /// Set if only the rows in a slice of time are wanted.
    pub(crate) cut: Option<Cut>,
}

impl Stretch {
    /// Cuts the stretches into at most `count` parts with equally many blocks, keeping their order.
    /// There is always one part. `block_count` gives the length of a stretch's whole stream.
    pub(crate) fn share_out(
        stretches: Vec<Stretch>,
        block_count: impl Fn(&Stretch) -> usize,
        count: usize,
    ) -> Vec<Vec<Stretch>> {
        let length =
            |stretch: &Stretch| stretch.blocks.end.min(block_count(stretch)) - stretch.blocks.start;
        let share = stretches.iter().map(length).sum::<usize>().div_ceil(count);
        let mut parts = Vec::new();
        let mut part = Vec::new();
        let mut room = share;
        for mut rest in stretches {
            while length(&rest) > room {
                if room > 0 {
                    let border = rest.blocks.start + room;
                    part.push(Stretch {
                        blocks: rest.blocks.start..border,
                        ..rest
                    });
                    rest.blocks.start = border;
                    rest.continues_another = true;
                }
                parts.push(std::mem::take(&mut part));
                room = share;
            }
            room -= length(&rest);
            part.push(rest);
        }
        parts.push(part);
        parts
    }
}
