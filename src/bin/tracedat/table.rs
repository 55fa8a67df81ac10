//! Aligned columns for people to read.

use std::io::{self, Write};

use tracedat::printable;

const WIDEST: usize = 64;

pub(crate) struct TextTable {
    /// For each column, whether it holds text. The others hold numbers, and are aligned to the right.
    is_text: Vec<bool>,
    /// Each cell ends in a tab and each row in a newline; a cell's own are escaped.
    text: String,
    widths: Vec<usize>,
}

impl TextTable {
    pub(crate) fn with_alignment(is_text: Vec<bool>) -> TextTable {
        TextTable {
            is_text,
            text: String::new(),
            widths: Vec::new(),
        }
    }

    /// A table whose first columns hold text.
    pub(crate) fn new(text_columns: usize, headings: &[&str]) -> TextTable {
        let mut table = TextTable::with_alignment(vec![true; text_columns]);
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
                line.extend(if self.is_text.get(column) == Some(&true) {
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
