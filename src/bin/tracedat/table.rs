//! Aligned columns for people to read.

use std::io::{self, Write};

use tracedat::printable;

const WIDEST: usize = 64;

pub(crate) struct Table {
    /// How many columns, from the left, hold text. The others hold numbers, and are aligned to the
    /// right.
    text_columns: usize,
    /// Each cell ends in a tab and each row in a newline; a cell's own are escaped.
    text: String,
    widths: Vec<usize>,
}

impl Table {
    pub(crate) fn new(text_columns: usize, headings: &[&str]) -> Table {
        let mut table = Table {
            text_columns,
            text: String::new(),
            widths: Vec::new(),
        };
        if !headings.is_empty() {
            table.add(headings);
        }
        table
    }

    pub(crate) fn add(&mut self, cells: impl IntoIterator<Item = impl AsRef<str>>) {
        for (column, cell) in cells.into_iter().enumerate() {
            let cell = printable(cell.as_ref().as_bytes());
            self.widths.resize(self.widths.len().max(column + 1), 0);
            self.widths[column] = cell.chars().count().clamp(self.widths[column], WIDEST);
            self.text.extend([&cell, "\t"]);
        }
        self.text.push('\n');
    }

    pub(crate) fn print(&self) -> io::Result<()> {
        let mut out = io::BufWriter::new(io::stdout().lock());
        let mut line = String::new();
        let spaces = " ".repeat(WIDEST);
        for row in self.text.lines() {
            line.clear();
            for (column, (cell, width)) in row.split_terminator('\t').zip(&self.widths).enumerate()
            {
                let padding = &spaces[..width.saturating_sub(cell.chars().count())];
                line.extend(if column < self.text_columns {
                    [cell, padding, "  "]
                } else {
                    [padding, cell, "  "]
                });
            }
            writeln!(out, "{}", line.trim_end())?;
        }
        out.flush()
    }
}

pub(crate) fn print_line(text: impl AsRef<str>) -> io::Result<()> {
    writeln!(io::stdout(), "{}", printable(text.as_ref().as_bytes()))
}
