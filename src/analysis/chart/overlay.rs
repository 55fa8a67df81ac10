//! Draws a critical path over the lanes of a time chart's tasks.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::ops::Range;

use super::canvas::{Canvas, PLOT_LEFT, PLOT_WIDTH};

pub(super) const PATH_COLOUR: &str = "#0550ae";
/// That of a task's lane.
const HEIGHT: usize = 20;

pub(in crate::analysis) struct Overlay {
    pub(in crate::analysis) machine: usize,
    /// The tasks that are to have lanes, from the top.
    pub(in crate::analysis) pids: Vec<i32>,
    pub(in crate::analysis) segments: Vec<Segment>,
    /// Each has the waker, the woken task and the time.
    pub(in crate::analysis) wakeups: Vec<(i32, i32, u64)>,
}

pub(in crate::analysis) struct Segment {
    pub(in crate::analysis) pid: i32,
    pub(in crate::analysis) times: Range<u64>,
    pub(in crate::analysis) label: String,
}

impl Overlay {
    /// `top_of` gives the top of a task's lane. What falls on the same pixels is drawn once.
    pub(super) fn draw(&self, canvas: &mut Canvas, top_of: impl Fn(i32) -> Option<usize>) {
        let x_of =
            |canvas: &Canvas, time| PLOT_LEFT + canvas.position(time, PLOT_WIDTH).round() as usize;
        let mut frames = BTreeSet::new();
        for Segment { pid, times, label } in &self.segments {
            let Some(top) = top_of(*pid) else { continue };
            let (left, right) = (x_of(canvas, times.start), x_of(canvas, times.end));
            frames.insert((top, left, right));
            if right - left > 7 * label.chars().count() + 8 {
                let halo = "stroke=\"#fff\" stroke-width=\"3\" paint-order=\"stroke\" pointer-events=\"none\"";
                canvas.text(left + 4, top + 14, halo, label);
            }
        }
        let mut commands = String::new();
        for (top, left, right) in frames {
            _ = write!(
                commands,
                "M{left} {top}H{right}M{left} {}H{right}",
                top + HEIGHT
            );
        }
        canvas.path(PATH_COLOUR, 3, "", &commands);

        let visible = self
            .wakeups
            .iter()
            .filter(|(.., time)| canvas.times.contains(time));
        let arrows = visible.filter_map(|&(waker, woken, time)| {
            Some((x_of(canvas, time), top_of(waker)?, top_of(woken)?))
        });
        let mut commands = String::new();
        for (x, from, to) in BTreeSet::from_iter(arrows) {
            let (tail, tip, back) = (
                from + HEIGHT / 2,
                to + HEIGHT / 2,
                if from < to { -7 } else { 7 },
            );
            _ = write!(commands, "M{x} {tail}V{tip}l-4 {back}M{x} {tip}l4 {back}");
        }
        canvas.path(PATH_COLOUR, 2, "", &commands);
    }
}
