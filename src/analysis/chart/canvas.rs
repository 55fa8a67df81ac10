//! What the charts share: the page, text, a legend, and the time axis.

use std::fmt::Write;
use std::ops::{Range, RangeInclusive};

use crate::base::strings::printable;
use crate::{Clock, Scan};

pub(super) const PLOT_LEFT: usize = 176;
pub(super) const PLOT_TOP: usize = 64;
pub(super) const PLOT_WIDTH: usize = 1000;

const LEGEND_PITCH: usize = 18;

pub(super) struct Canvas {
    svg: String,
    pub(super) times: RangeInclusive<u64>,
    plot_height: usize,
}

fn escaped(text: &str) -> String {
    let text = printable(text.as_bytes()).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
    text.replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
}

impl Canvas {
    pub(super) fn new(
        title: &str,
        scan: &Scan<'_>,
        times: RangeInclusive<u64>,
        plot_height: usize,
        legend_rows: usize,
    ) -> Canvas {
        let width = PLOT_LEFT + PLOT_WIDTH + 40;
        let height = PLOT_TOP + plot_height + 52 + legend_rows * LEGEND_PITCH;
        let svg = format!(
            "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{width}\" height=\"{height}\" viewBox=\"0 0 {width} {height}\" \
             font-family=\"sans-serif\" font-size=\"12\" fill=\"#24292f\">\n<rect width=\"{width}\" height=\"{height}\" fill=\"#fff\"/>\n"
        );
        let mut canvas = Canvas {
            svg,
            times,
            plot_height,
        };
        let file = scan
            .traces()
            .first()
            .and_then(|trace| trace.path()?.file_name())
            .map(|name| format!(": {}", name.display()));
        canvas.text(
            PLOT_LEFT,
            24,
            "font-size=\"16\" font-weight=\"bold\"",
            &format!("{title}{}", file.unwrap_or_default()),
        );
        canvas.time_axis(scan.clock());
        canvas
    }

    pub(super) fn text(&mut self, x: usize, y: usize, attributes: &str, text: &str) {
        _ = writeln!(
            self.svg,
            "<text x=\"{x}\" y=\"{y}\" {attributes}>{}</text>",
            escaped(text)
        );
    }

    pub(super) fn label(&mut self, y: usize, text: &str) {
        self.text(PLOT_LEFT - 8, y + 4, "text-anchor=\"end\"", text);
    }

    pub(super) fn path(&mut self, colour: &str, width: usize, attributes: &str, commands: &str) {
        if !commands.is_empty() {
            _ = writeln!(
                self.svg,
                "<path stroke=\"{colour}\" stroke-width=\"{width}\" fill=\"none\" {attributes} d=\"{commands}\"/>"
            );
        }
    }

    pub(super) fn grid_line(&mut self, commands: &str) {
        self.path("#d8dee4", 1, "shape-rendering=\"crispEdges\"", commands);
    }

    /// A line of colours with their names, above the plot.
    pub(super) fn legend<'a>(&mut self, entries: impl IntoIterator<Item = (&'a str, &'a str)>) {
        self.legend_at(44, entries);
    }

    /// One of the lines below the plot, with the lanes that it explains.
    pub(super) fn legend_below<'a>(
        &mut self,
        row: usize,
        lanes: &str,
        entries: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) {
        let y = PLOT_TOP + self.plot_height + 58 + row * LEGEND_PITCH;
        self.label(y, lanes);
        self.legend_at(y, entries);
    }

    fn legend_at<'a>(&mut self, y: usize, entries: impl IntoIterator<Item = (&'a str, &'a str)>) {
        let mut x = PLOT_LEFT;
        for (colour, name) in entries {
            let name: String = name.chars().take(24).collect();
            self.path(colour, 11, "", &format!("M{x} {y}h11"));
            self.text(x + 15, y + 4, "", &name);
            x += 30 + 7 * name.chars().count();
        }
    }

    pub(super) fn area(&mut self, colour: &str, commands: &str) {
        _ = writeln!(
            self.svg,
            "<path fill=\"{colour}\" shape-rendering=\"crispEdges\" d=\"{commands}\"/>"
        );
    }

    /// A part of the plot that shows `text` while the pointer is over it.
    pub(super) fn tooltip(&mut self, xs: Range<f64>, ys: Range<usize>, text: &str) {
        _ = writeln!(
            self.svg,
            "<rect x=\"{:.1}\" y=\"{}\" width=\"{:.1}\" height=\"{}\" fill-opacity=\"0\"><title>{}</title></rect>",
            PLOT_LEFT as f64 + xs.start,
            ys.start,
            xs.end - xs.start,
            ys.len(),
            escaped(text)
        );
    }

    /// The place of a time on a scale from 0 to `width`.
    #[inline]
    pub(super) fn position(&self, time: u64, width: usize) -> f64 {
        let length = (self.times.end() - self.times.start()).max(1);
        (time.saturating_sub(*self.times.start()) as f64 * (width as f64 / length as f64))
            .min(width as f64)
    }

    /// Long times are shown from a round origin, which the caption gives.
    fn time_axis(&mut self, clock: &Clock) {
        let first = *self.times.start();
        let last = *self.times.end();
        let bottom = PLOT_TOP + self.plot_height;
        // The step is the least of 1, 2, 5, 10, 20 and so on that gives about ten ticks at most.
        let mut steps = (0..19).flat_map(|power| [1, 2, 5].map(|factor| factor * 10u64.pow(power)));
        let step = steps
            .find(|step| (last - first) / step <= 9)
            .unwrap_or(u64::MAX);
        let (unit, caption) = if clock.is_nanoseconds() {
            (1_000_000_000, "time in seconds".to_owned())
        } else {
            (1, format!("count of the clock {clock}"))
        };
        let roundness = step
            .saturating_mul(10)
            .ilog10()
            .max(u64::ilog10(unit))
            .min(18);
        let origin = if last / step.min(unit) >= 100_000_000_000 {
            first - first % 10u64.pow(roundness + 1)
        } else {
            0
        };
        for tick in (first.div_ceil(step)..=last / step).map(|count| count * step) {
            let x = PLOT_LEFT + self.position(tick, PLOT_WIDTH) as usize;
            let mut text = clock.format_time(tick - origin);
            if clock.is_nanoseconds() {
                text.truncate(text.len() - step.ilog10().min(9) as usize);
            }
            self.grid_line(&format!("M{x} {PLOT_TOP}V{}", bottom + 4));
            self.text(
                x,
                bottom + 18,
                "text-anchor=\"middle\"",
                text.trim_end_matches('.'),
            );
        }
        let after = if origin > 0 {
            format!(", after {}", origin / unit)
        } else {
            String::new()
        };
        self.text(
            PLOT_LEFT + PLOT_WIDTH / 2,
            bottom + 40,
            "text-anchor=\"middle\"",
            &(caption + &after),
        );
    }

    pub(super) fn finish(self) -> String {
        self.svg + "</svg>\n"
    }
}
