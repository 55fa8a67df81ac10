//! Collects each table's rows into chunks, has those encoded on any number of threads, and writes
//! them in order.

use super::column::{Column, row_count};
use super::progress::Progress;
use super::table::{Cell, ColumnType, Schema, Sink, Task};
use crate::Result;
use crate::base::executor::{Executor, Queue};

/// A chunk ends at about this many bytes of columns, however few its rows.
const MOST_CHUNK_BYTES: usize = 16 << 20;
/// When all tables together have this much waiting, the largest is written.
const MOST_WAITING_BYTES: usize = 48 << 20;

/// A sink, as those see it who fill it.
pub(super) trait Tables {
    /// Returns the table's number.
    fn table(&mut self, schema: Schema) -> Result<usize>;

    /// Adds rows, which wait for a [checkpoint](Self::checkpoint).
    fn add_rows(&mut self, table: usize, columns: Vec<Column>);

    /// Ends the chunks that are large enough. Only here does that happen, so the files do not depend
    /// on the pieces in which the rows have come.
    fn checkpoint(&mut self) -> Result<()>;

    /// Adds a row, and ends its table's chunk if that is large enough.
    fn add_row(&mut self, table: usize, cells: &[Cell<'_>]) -> Result<()>;
}

/// The rows of a table that are in no chunk yet.
struct Waiting {
    /// Never empty. Single rows go to the last piece.
    pieces: Vec<Vec<Column>>,
    rows: usize,
    size: usize,
}

/// With its table, and the size of its columns.
type Encoded<S> = (usize, usize, Result<<<S as Sink>::Task as Task>::Encoded>);

pub(super) struct Pipeline<'p, 'env, S: Sink> {
    sink: S,
    jobs: Queue<'p, 'env, Encoded<S>>,
    tables: Vec<Waiting>,
    /// The tables that have become full since the last checkpoint, perhaps more than once.
    full: Vec<usize>,
    waiting_bytes: usize,
    progress: &'p Progress<'p>,
}

impl<'p, 'env, S: Sink> Pipeline<'p, 'env, S> {
    pub(super) fn new(sink: S, executor: &'p Executor<'env>, progress: &'p Progress<'p>) -> Self {
        Pipeline {
            sink,
            jobs: executor.queue(),
            tables: Vec::new(),
            full: Vec::new(),
            waiting_bytes: 0,
            progress,
        }
    }

    pub(super) fn finish(mut self) -> Result<()> {
        for table in 0..self.tables.len() {
            self.end_chunk(table)?;
        }
        while self.write_oldest()? {}
        self.sink.finish()?;
        self.progress.measure_files()
    }

    /// Returns whether there was a chunk to write.
    fn write_oldest(&mut self) -> Result<bool> {
        let Some((table, size, encoded)) = self.jobs.pop() else {
            return Ok(false);
        };
        self.sink.write(table, encoded?)?;
        self.progress.add_columns(size)?;
        Ok(true)
    }

    /// Counts rows that a table has got, and returns whether it is full.
    fn grow(&mut self, table: usize, rows: usize, size: usize) -> bool {
        let waiting = &mut self.tables[table];
        waiting.rows += rows;
        waiting.size += size;
        self.waiting_bytes += size;
        waiting.rows >= S::ROWS || waiting.size >= MOST_CHUNK_BYTES
    }

    fn end_chunk(&mut self, table: usize) -> Result<()> {
        let waiting = &mut self.tables[table];
        if waiting.rows == 0 {
            return Ok(());
        }
        let empty = Waiting::new(waiting.pieces[0].iter().map(|column| column.kind));
        let Waiting { pieces, size, .. } = std::mem::replace(waiting, empty);
        self.waiting_bytes -= size;
        let task = self.sink.task(table)?;
        let job = move || (table, size, task.encode(Column::join_pieces(pieces)));
        self.jobs.push(job);
        if self.jobs.is_full() {
            self.write_oldest()?;
        }
        Ok(())
    }
}

impl Waiting {
    fn new(kinds: impl Iterator<Item = ColumnType>) -> Waiting {
        Waiting {
            pieces: vec![kinds.map(Column::new).collect()],
            rows: 0,
            size: 0,
        }
    }
}

fn size_of(columns: &[Column]) -> usize {
    columns.iter().map(Column::size).sum()
}

impl<S: Sink> Tables for Pipeline<'_, '_, S> {
    fn table(&mut self, schema: Schema) -> Result<usize> {
        let waiting = Waiting::new(schema.columns.iter().map(|(_, kind)| *kind));
        let number = self.sink.table(schema)?;
        self.tables.push(waiting);
        Ok(number)
    }

    fn add_rows(&mut self, table: usize, columns: Vec<Column>) {
        if self.grow(table, row_count(&columns), size_of(&columns)) {
            self.full.push(table);
        }
        self.tables[table].pieces.push(columns);
    }

    fn checkpoint(&mut self) -> Result<()> {
        self.full.sort_unstable();
        for table in std::mem::take(&mut self.full) {
            self.end_chunk(table)?;
        }
        while self.waiting_bytes > MOST_WAITING_BYTES {
            let largest = (0..self.tables.len()).max_by_key(|&table| self.tables[table].size);
            self.end_chunk(largest.unwrap_or(0))?;
        }
        Ok(())
    }

    fn add_row(&mut self, table: usize, cells: &[Cell<'_>]) -> Result<()> {
        let pieces = &mut self.tables[table].pieces;
        let columns = pieces.last_mut().expect("there is always a piece");
        let size_before = size_of(columns);
        for (column, &cell) in columns.iter_mut().zip(cells) {
            column.push(cell);
        }
        let growth = size_of(columns) - size_before;
        if self.grow(table, 1, growth) {
            self.end_chunk(table)?;
        }
        Ok(())
    }
}
