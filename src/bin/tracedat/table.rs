//! Aligned columns for people to read.

use std::io::{self, Write};

use tracedat::printable;

pub(crate) struct Table {
    /// How many columns, from the left, hold text. The others hold numbers, and are aligned to the right.
    text_columns: usize,
    rows: Vec<Vec<String>>,
}

impl Table {
    pub(crate) fn new(text_columns: usize, headings: &[&str]) -> Table {
        let mut table = Table { text_columns, rows: Vec::new() };
        if !headings.is_empty() {
            table.add(headings);
        }
        table
    }

    pub(crate) fn add(&mut self, cells: impl IntoIterator<Item = impl AsRef<str>>) {
        self.rows.push(cells.into_iter().map(|cell| printable(cell.as_ref().as_bytes()).into_owned()).collect());
    }

    pub(crate) fn print(&self) -> io::Result<()> {
        const WIDEST: usize = 64;
        let mut widths = Vec::new();
        for row in &self.rows {
            widths.resize(widths.len().max(row.len()), 0);
            widths.iter_mut().zip(row).for_each(|(width, cell)| *width = cell.chars().count().clamp(*width, WIDEST));
        }
        let mut out = io::BufWriter::new(io::stdout().lock());
        for row in &self.rows {
            let cells =
                row.iter().zip(&widths).enumerate().map(|(column, (cell, &width))| match column < self.text_columns {
                    true => format!("{cell:<width$}"),
                    false => format!("{cell:>width$}"),
                });
            writeln!(out, "{}", cells.collect::<Vec<_>>().join("  ").trim_end())?;
        }
        out.flush()
    }
}

pub(crate) fn print_line(text: impl AsRef<str>) -> io::Result<()> {
    writeln!(io::stdout(), "{}", printable(text.as_ref().as_bytes()))
}
