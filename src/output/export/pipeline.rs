//! Collects each table's rows into chunks, has those encoded on any number of threads, and writes
//! them in order.

use super::chunk::Piece;
use super::column::Column;
use super::progress::Progress;
use super::table::{Cell, ColumnType, Schema, Sink, Task};
use crate::Result;
use crate::base::executor::{Executor, Queue};

/// A chunk ends at about this many bytes of columns, however few its rows.
const MOST_CHUNK_BYTES: usize = 16 << 20;
/// When all tables together have this much waiting, the largest is written.
const MOST_WAITING_BYTES: usize = 48 << 20;

/// A sink, as those see it who fill it.
pub(super) trait Tables<'t> {
    /// Returns the table's number.
    fn table(&mut self, schema: Schema) -> Result<usize>;

    /// Adds rows, which wait for a [checkpoint](Self::checkpoint).
    fn add_rows(&mut self, table: usize, piece: Piece<'t>);

    /// Ends the chunks that are large enough. Only here does that happen, so the files do not depend
    /// on the pieces in which the rows have come.
    fn checkpoint(&mut self) -> Result<()>;

    /// Writes all rows so far, if someone may be reading them.
    fn flush(&mut self) -> Result<()>;

    /// Adds a row, and ends its table's chunk if that is large enough.
    fn add_row(&mut self, table: usize, cells: &[Cell<'_>]) -> Result<()>;
}

/// The rows of a table that are in no chunk yet.
#[derive(Default)]
struct Waiting<'t> {
    pieces: Vec<Piece<'t>>,
    rows: usize,
    size: usize,
}

/// With its table, and the size of its columns.
type Encoded<S> = (usize, usize, Result<<<S as Sink>::Task as Task>::Encoded>);

pub(super) struct Pipeline<'p, 'env, S: Sink> {
    sink: S,
    jobs: Queue<'p, 'env, Encoded<S>>,
    /// Each with the types of its columns.
    tables: Vec<(Vec<ColumnType>, Waiting<'env>)>,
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
        self.write_all()?;
        self.sink.finish()?;
        self.progress.measure_files()
    }

    fn write_all(&mut self) -> Result<()> {
        for table in 0..self.tables.len() {
            self.end_chunk(table)?;
        }
        while self.write_oldest()? {}
        Ok(())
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
        let (_, waiting) = &mut self.tables[table];
        waiting.rows += rows;
        waiting.size += size;
        self.waiting_bytes += size;
        waiting.rows >= S::ROWS || waiting.size >= MOST_CHUNK_BYTES
    }

    fn end_chunk(&mut self, table: usize) -> Result<()> {
        let (kinds, waiting) = &mut self.tables[table];
        let Waiting { pieces, rows, size } = std::mem::take(waiting);
        if rows == 0 {
            return Ok(());
        }
        self.waiting_bytes -= size;
        let (task, mut columns) = (self.sink.task(table)?, empty_columns(kinds));
        self.jobs.push(move || {
            columns.iter_mut().for_each(|column| column.reserve(rows));
            pieces
                .into_iter()
                .for_each(|piece| piece.append_to(&mut columns));
            (table, size_of(&columns), task.encode(columns))
        });
        if self.jobs.is_full() {
            self.write_oldest()?;
        }
        Ok(())
    }
}

fn empty_columns(kinds: &[ColumnType]) -> Vec<Column> {
    kinds.iter().copied().map(Column::new).collect()
}

fn size_of(columns: &[Column]) -> usize {
    columns.iter().map(Column::size).sum()
}

impl<'t: 'env, 'env, S: Sink> Tables<'t> for Pipeline<'_, 'env, S> {
    fn table(&mut self, schema: Schema) -> Result<usize> {
        let kinds = schema.columns.iter().map(|(_, kind)| *kind).collect();
        let number = self.sink.table(schema)?;
        self.tables.push((kinds, Waiting::default()));
        Ok(number)
    }

    fn add_rows(&mut self, table: usize, piece: Piece<'t>) {
        let (rows, size) = piece.extent();
        if self.grow(table, rows, size) {
            self.full.push(table);
        }
        self.tables[table].1.pieces.push(piece);
    }

    fn checkpoint(&mut self) -> Result<()> {
        self.full.sort_unstable();
        for table in std::mem::take(&mut self.full) {
            self.end_chunk(table)?;
        }
        while self.waiting_bytes > MOST_WAITING_BYTES {
            let largest = (0..self.tables.len()).max_by_key(|&table| self.tables[table].1.size);
            self.end_chunk(largest.unwrap_or(0))?;
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        if self.sink.stream().is_none() {
            return Ok(());
        }
        self.write_all()?;
        Ok(self.sink.stream().map_or(Ok(()), |out| out.flush())?)
    }

    fn add_row(&mut self, table: usize, cells: &[Cell<'_>]) -> Result<()> {
        let (kinds, Waiting { pieces, .. }) = &mut self.tables[table];
        if !matches!(pieces.last(), Some(Piece::Columns(_))) {
            pieces.push(Piece::Columns(empty_columns(kinds)));
        }
        let mut growth = 0;
        if let Some(Piece::Columns(columns)) = pieces.last_mut() {
            for (column, &cell) in columns.iter_mut().zip(cells) {
                let size_before = column.size();
                column.push(cell);
                growth += column.size() - size_before;
            }
        }
        if self.grow(table, 1, growth) {
            self.end_chunk(table)?;
        }
        Ok(())
    }
}
