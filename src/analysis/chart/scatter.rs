//! The scatter plot of softirq times.

use std::fmt::Write;

use super::canvas::{Canvas, PLOT_LEFT, PLOT_TOP, PLOT_WIDTH};
use crate::base::faults::ignored_damage;
use crate::{Distribution, InterruptTimes, Result, Scan};

const HEIGHT: usize = 420;
/// The side of a cell in pixels. A cell holds one dot.
const CELL: usize = 2;
const COLOURS: [&str; 10] = [
    "#6e7781", "#0969da", "#1b9aaa", "#2da44e", "#cf222e", "#9a6700", "#e85aad", "#f0a202",
    "#24292f", "#8250df",
];

const COLUMNS: usize = PLOT_WIDTH / CELL + 1;
const ROWS: usize = HEIGHT / CELL + 1;

fn colour_of(vector: usize) -> &'static str {
    COLOURS[vector % COLOURS.len()]
}

/// The vertical axis, which is logarithmic and runs between two powers of ten.
struct DurationAxis {
    lowest_power: u32,
    highest_power: u32,
}

impl DurationAxis {
    fn covering(values: &Distribution) -> DurationAxis {
        DurationAxis {
            lowest_power: values.min().unwrap_or(1).max(1).ilog10(),
            highest_power: values.max().unwrap_or(1).max(1).ilog10() + 1,
        }
    }

    /// The distance of `value` from the top of the plot, in pixels.
    fn depth(&self, value: f64) -> usize {
        let powers_from_top = f64::from(self.highest_power) - value.max(1.0).log10();
        let powers = f64::from(self.highest_power - self.lowest_power);
        (HEIGHT as f64 * powers_from_top / powers) as usize
    }

    fn draw(&self, canvas: &mut Canvas, is_nanoseconds: bool) {
        for power in self.lowest_power..=self.highest_power {
            let y = PLOT_TOP + self.depth(10f64.powi(power as i32));
            let text = if is_nanoseconds {
                let thousands = (power / 3).min(3);
                let unit = ["ns", "µs", "ms", "s"][thousands as usize];
                format!("{} {unit}", 10u64.pow(power - 3 * thousands))
            } else {
                format!("{} counts", 10u64.pow(power))
            };
            canvas.grid_line(&format!("M{} {y}h{}", PLOT_LEFT - 4, PLOT_WIDTH + 4));
            canvas.label(y, &text);
        }
    }
}

/// The SVG path with a dot for each cell that shows `vector`.
fn dots_of(vector: usize, cells: &[Option<u8>]) -> String {
    let mut commands = String::new();
    for (index, &cell) in cells.iter().enumerate() {
        if cell == Some(vector as u8) {
            let x = PLOT_LEFT + index % COLUMNS * CELL;
            let y = PLOT_TOP + index / COLUMNS * CELL;
            _ = write!(commands, "M{x} {y}h0");
        }
    }
    commands
}

impl InterruptTimes {
    /// A scatter plot in SVG of each softirq's time from raise to exit, on a logarithmic scale and
    /// coloured by vector. Without any raise it shows the time from entry to exit. It reads the
    /// trace twice.
    pub fn scatter_svg<'t>(source: impl Into<Scan<'t>>) -> Result<String> {
        let scan = source.into();
        // Damage is left for the second pass to report.
        let times = InterruptTimes::of(scan.clone().skip_damage(ignored_damage()))?;
        let all = times.all_softirqs();
        let has_raises = all.raise_to_exit().count() > 0;
        let (values, title) = if has_raises {
            (all.raise_to_exit(), "Softirqs from raise to exit")
        } else {
            (all.entry_to_exit(), "Softirqs from entry to exit")
        };
        let mut canvas = Canvas::new(title, &scan, scan.span().unwrap_or(0..=0), HEIGHT, 0);
        let axis = DurationAxis::covering(values);
        axis.draw(&mut canvas, scan.clock().is_nanoseconds());

        let mut counts = [0; 32];
        for softirq in times.softirqs() {
            counts[softirq.vector().unwrap_or(0) as usize] = softirq.entry_to_exit().count();
        }
        // Each cell holds the vector that it shows. Where dots meet, that is the rarer one.
        let mut cells = vec![None::<u8>; COLUMNS * ROWS];
        InterruptTimes::with_runs(&scan, |run| {
            let start = if has_raises {
                run.raised()
            } else {
                Some(run.entered())
            };
            let Some(start) = start else { return };
            let duration = run.exited().saturating_sub(start);
            let row = (axis.depth(duration as f64) / CELL).min(ROWS - 1);
            let column = canvas.position(run.exited(), COLUMNS - 1) as usize;
            let cell = &mut cells[row * COLUMNS + column];
            if cell.is_none_or(|other| counts[usize::from(other)] > counts[run.vector() as usize]) {
                *cell = Some(run.vector() as u8);
            }
        })?;

        let is_crowded = cells.iter().flatten().count() > 10_000;
        let dot_size = if is_crowded { 3 } else { 5 };
        let mut shown: Vec<_> = times
            .softirqs()
            .iter()
            .filter_map(|times| Some((times.vector()? as usize, times.name())))
            .collect();
        shown.sort_by_key(|&(vector, _)| std::cmp::Reverse(counts[vector]));
        for &(vector, _) in &shown {
            canvas.path(
                colour_of(vector),
                dot_size,
                "stroke-linecap=\"round\" stroke-opacity=\"0.8\"",
                &dots_of(vector, &cells),
            );
        }
        canvas.legend(
            shown
                .into_iter()
                .map(|(vector, name)| (colour_of(vector), name)),
        );
        Ok(canvas.finish())
    }
}
