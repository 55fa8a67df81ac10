//! The scatter plot of softirq times.

use std::fmt::Write;

use super::canvas::{Canvas, PLOT_LEFT, PLOT_TOP, PLOT_WIDTH};
use crate::analysis::{InterruptTimes, SoftirqRun};
use crate::base::error::Result;
use crate::scan::{DamageLog, Scan};

const HEIGHT: usize = 420;
/// The side of a cell in pixels. A cell holds one dot.
const CELL: usize = 2;
const COLOURS: [&str; 10] = [
    "#6e7781", "#0969da", "#1b9aaa", "#2da44e", "#cf222e", "#9a6700", "#e85aad", "#f0a202",
    "#24292f", "#8250df",
];

impl InterruptTimes {
    /// A scatter plot in SVG of each softirq's time from raise to exit, on a logarithmic scale and coloured by vector.
    /// Without any raise it shows the time from entry to exit. It reads the trace twice.
    pub fn scatter_svg<'t>(source: impl Into<Scan<'t>>) -> Result<String> {
        let (scan, ignored) = (source.into(), DamageLog::new());
        let times = InterruptTimes::of(scan.clone().skip_damage(&ignored))?;
        let (all, has_raises) = (
            times.all_softirqs(),
            times.all_softirqs().raise_to_exit().count() > 0,
        );
        let (values, title) = if has_raises {
            (all.raise_to_exit(), "raise")
        } else {
            (all.entry_to_exit(), "entry")
        };
        let (lowest, highest) = (
            values.min().unwrap_or(1).max(1).ilog10(),
            values.max().unwrap_or(1).max(1).ilog10() + 1,
        );
        let depth = |value: f64| {
            HEIGHT as f64 * (f64::from(highest) - value.max(1.0).log10())
                / f64::from(highest - lowest)
        };

        let mut canvas = Canvas::new(
            &format!("Softirqs from {title} to exit"),
            &scan,
            scan.span().unwrap_or(0..=0),
            HEIGHT,
        );
        for power in lowest..=highest {
            let y = PLOT_TOP + depth(10f64.powi(power as i32)) as usize;
            let unit = (power / 3).min(3);
            let text = match scan.clock().is_nanoseconds() {
                true => format!(
                    "{} {}",
                    10u64.pow(power - 3 * unit),
                    ["ns", "µs", "ms", "s"][unit as usize]
                ),
                false => format!("{} counts", 10u64.pow(power)),
            };
            canvas.grid_line(&format!("M{} {y}h{}", PLOT_LEFT - 4, PLOT_WIDTH + 4));
            canvas.label(y, &text);
        }

        // Where dots meet, the rarer vector shows.
        let mut counts = [0; 32];
        times.softirqs().iter().for_each(|times| {
            counts[times.vector().unwrap_or(0) as usize] = times.entry_to_exit().count()
        });
        let (columns, rows) = (PLOT_WIDTH / CELL + 1, HEIGHT / CELL + 1);
        let mut cells = vec![None::<u8>; columns * rows];
        InterruptTimes::with_runs(&scan, |run: SoftirqRun| {
            let Some(start) = (if has_raises {
                run.raised()
            } else {
                Some(run.entered())
            }) else {
                return;
            };
            let row =
                (depth(run.exited().saturating_sub(start) as f64) as usize / CELL).min(rows - 1);
            let cell =
                &mut cells[row * columns + canvas.position(run.exited(), columns - 1) as usize];
            if cell.is_none_or(|other| counts[usize::from(other)] > counts[run.vector() as usize]) {
                *cell = Some(run.vector() as u8);
            }
        })?;

        let size = if cells.iter().flatten().count() > 10_000 {
            3
        } else {
            5
        };
        let mut shown: Vec<_> = times
            .softirqs()
            .iter()
            .filter_map(|times| Some((times.vector()? as usize, times.name())))
            .collect();
        shown.sort_by_key(|&(vector, _)| std::cmp::Reverse(counts[vector]));
        for &(vector, _) in &shown {
            let mut commands = String::new();
            for (index, _) in cells
                .iter()
                .enumerate()
                .filter(|(_, cell)| **cell == Some(vector as u8))
            {
                _ = write!(
                    commands,
                    "M{} {}h0",
                    PLOT_LEFT + index % columns * CELL,
                    PLOT_TOP + index / columns * CELL
                );
            }
            canvas.path(
                COLOURS[vector % COLOURS.len()],
                size,
                "stroke-linecap=\"round\" stroke-opacity=\"0.8\"",
                &commands,
            );
        }
        canvas.legend(
            shown
                .into_iter()
                .map(|(vector, name)| (COLOURS[vector % COLOURS.len()], name)),
        );
        Ok(canvas.finish())
    }
}
