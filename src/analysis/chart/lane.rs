//! One lane of a time chart. Each column of it stacks what happened then, by its share of the time.

use std::fmt::Write;
use std::ops::Range;

use super::canvas::{Canvas, PLOT_LEFT, PLOT_WIDTH};

/// Heights are drawn in steps of half a pixel.
const STEPS_PER_PIXEL: usize = 2;

/// A colour, and what it stands for.
pub(super) type Series = (&'static str, String);

/// How much detail each lane may have, so that a picture's size is bounded.
#[derive(Clone, Copy)]
pub(super) struct Detail {
    pub(super) columns: usize,
    /// A span of at least this many pixels has a tooltip of its own.
    pub(super) named_width: f64,
    /// For the other spans, a tooltip sums up this many columns.
    pub(super) columns_per_summary: usize,
}

pub(super) struct Lane {
    detail: Detail,
    series_count: usize,
    /// For each column, the share of it that each series fills. It is empty until something is added.
    shares: Vec<f32>,
    /// In pixels from the left of the plot.
    tooltips: Vec<(Range<f64>, String)>,
}

impl Lane {
    pub(super) fn new(detail: Detail, series_count: usize) -> Lane {
        Lane {
            detail,
            series_count,
            shares: Vec::new(),
            tooltips: Vec::new(),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.shares.is_empty()
    }

    /// Adds a span at `pixels` that fills `weight` of the lane's height.
    #[inline]
    pub(super) fn add(
        &mut self,
        series: usize,
        pixels: Range<f64>,
        weight: f64,
        describe: impl FnOnce() -> String,
    ) {
        let columns = self.detail.columns;
        self.shares.resize(columns * self.series_count, 0.0);
        let scale = columns as f64 / PLOT_WIDTH as f64;
        let (start, end) = (pixels.start * scale, pixels.end * scale);
        for column in (start as usize).min(columns - 1)..=(end as usize).min(columns - 1) {
            let share = end.min(column as f64 + 1.0) - start.max(column as f64);
            self.shares[column * self.series_count + series] += (weight * share.max(0.0)) as f32;
        }
        let has_room = (self.tooltips.len() as f64) < PLOT_WIDTH as f64 / self.detail.named_width;
        if pixels.end - pixels.start >= self.detail.named_width && has_room {
            self.tooltips.push((pixels, describe()));
        }
    }

    /// The first series is at the bottom. `subject` starts the tooltips that sum up.
    pub(super) fn draw(
        &self,
        canvas: &mut Canvas,
        ys: Range<usize>,
        series: &[Series],
        subject: &str,
    ) {
        let steps = ys.len() * STEPS_PER_PIXEL;
        let columns: Vec<_> = self
            .shares
            .chunks(self.series_count)
            .map(|shares| stacked(shares, steps))
            .collect();
        for (index, (colour, _)) in series.iter().enumerate() {
            let floor = |tops: &Vec<usize>| if index == 0 { 0 } else { tops[index - 1] };
            let bands: Vec<_> = columns
                .iter()
                .map(|tops| floor(tops)..tops[index])
                .collect();
            let commands = outline(&bands, ys.end);
            if !commands.is_empty() {
                canvas.area(colour, &commands);
            }
        }
        self.draw_summaries(canvas, &ys, series, subject);
        for (xs, text) in &self.tooltips {
            canvas.tooltip(xs.clone(), ys.clone(), text);
        }
    }

    fn draw_summaries(
        &self,
        canvas: &mut Canvas,
        ys: &Range<usize>,
        series: &[Series],
        subject: &str,
    ) {
        let Detail {
            columns,
            columns_per_summary,
            ..
        } = self.detail;
        let width = (columns_per_summary * PLOT_WIDTH / columns) as f64;
        for (position, shares) in self
            .shares
            .chunks(columns_per_summary * self.series_count)
            .enumerate()
        {
            let xs = position as f64 * width..(position + 1) as f64 * width;
            let mut parts = Vec::new();
            for (index, (_, name)) in series.iter().enumerate() {
                let percent = 100.0
                    * shares
                        .iter()
                        .skip(index)
                        .step_by(self.series_count)
                        .sum::<f32>()
                    / columns_per_summary as f32;
                if percent >= 0.5 {
                    parts.push(format!("{name} {percent:.0}%"));
                }
            }
            let is_hidden = self
                .tooltips
                .iter()
                .any(|(own, _)| own.start <= xs.start && xs.end <= own.end);
            if !parts.is_empty() && !is_hidden {
                canvas.tooltip(xs, ys.clone(), &format!("{subject}: {}", parts.join(", ")));
            }
        }
    }
}

/// The top of each series in a column, in steps. Whatever is there gets a step, while there is room.
fn stacked(shares: &[f32], steps: usize) -> Vec<usize> {
    let (mut total, mut top) = (0.0, 0);
    let top_of = |&share: &f32| {
        total += share;
        top = ((total * steps as f32).round() as usize)
            .max(top + usize::from(share > 0.0))
            .min(steps);
        top
    };
    shares.iter().map(top_of).collect()
}

/// A rectangle for each run of columns with the same band, whose steps count up from `bottom`.
fn outline(bands: &[Range<usize>], bottom: usize) -> String {
    let pixels = |steps: usize| steps as f64 / STEPS_PER_PIXEL as f64;
    let mut commands = String::new();
    let mut x = PLOT_LEFT;
    for run in bands.chunk_by(|a, b| a == b) {
        let width = run.len() * PLOT_WIDTH / bands.len();
        if !run[0].is_empty() {
            let y = bottom as f64 - pixels(run[0].end);
            _ = write!(
                commands,
                "M{x} {y}h{width}v{}h-{width}z",
                pixels(run[0].len())
            );
        }
        x += width;
    }
    commands
}
