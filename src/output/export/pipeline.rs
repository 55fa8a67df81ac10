//! Has chunks of tables encoded on any number of threads, and written in order.

use std::collections::VecDeque;

use super::chunk::Chunk;
use super::column::{Column, row_count};
use super::progress::Progress;
use super::table::{Cell, Schema, Sink, Task};
use crate::Result;
use crate::base::pool::{Pool, Ticket};

/// The one thread that scans and writes keeps no more than these busy.
const MOST_THREADS: usize = 8;
/// A chunk ends at about this many bytes of columns, however few its rows.
pub(super) const MOST_CHUNK_BYTES: usize = 16 << 20;

/// A sink, as those see it who fill it.
pub(super) trait Tables<'t> {
    /// Returns the table's number.
    fn table(&mut self, schema: Schema) -> Result<usize>;

    fn rows_per_chunk(&self) -> usize;

    fn add_chunk(&mut self, table: usize, chunk: Chunk<'t>) -> Result<()>;

    /// For a table that gets no chunks after its first row.
    fn add_row(&mut self, table: usize, cells: &[Cell<'_>]) -> Result<()>;
}

type Job<'t, S> = (<S as Sink>::Task, Chunk<'t>);
/// With the size of its columns.
type Done<S> = (usize, Result<<<S as Sink>::Task as Task>::Encoded>);

struct Pipeline<'p, 't, S: Sink> {
    sink: S,
    pool: &'p Pool<Job<'t, S>, Done<S>>,
    /// Each with its table, the oldest first.
    tickets: VecDeque<(usize, Ticket)>,
    most_tickets: usize,
    /// By table, the single rows that are in no chunk yet.
    rows: Vec<Vec<Column>>,
    progress: &'p Progress<'p>,
}

fn encode<S: Sink>((task, chunk): Job<'_, S>) -> Done<S> {
    let columns = chunk.into_columns();
    (columns.iter().map(Column::size).sum(), task.encode(columns))
}

/// Lets `fill` write to `sink`. `threads` includes the caller's.
pub(super) fn run<'t, S: Sink>(
    sink: S,
    threads: usize,
    progress: &Progress<'_>,
    fill: &mut dyn FnMut(&mut dyn Tables<'t>) -> Result<()>,
) -> Result<()> {
    let threads = threads.min(MOST_THREADS);
    let pool = Pool::new(1);
    std::thread::scope(|scope| {
        // The workers must stop before the scope can end, even after a panic.
        let _closer = pool.closer();
        for _ in 1..threads {
            // A thread that cannot be started is done without, since the caller takes jobs too.
            _ = std::thread::Builder::new()
                .name("tracedat-encode".into())
                .spawn_scoped(scope, || pool.serve(encode::<S>));
        }
        let mut pipeline = Pipeline {
            sink,
            pool: &pool,
            tickets: VecDeque::new(),
            most_tickets: 3 * (threads - 1),
            rows: Vec::new(),
            progress,
        };
        // What came before an error of the scan is written all the same.
        let filled = fill(&mut pipeline);
        let finished = pipeline.finish();
        filled.and(finished)
    })
}

impl<S: Sink> Pipeline<'_, '_, S> {
    /// Writes what is ready, and waits until no more than `most_left` chunks are not.
    fn write_ready(&mut self, most_left: usize) -> Result<()> {
        while let Some(&(table, ticket)) = self.tickets.front() {
            let done = if self.tickets.len() > most_left {
                Some(self.pool.collect(ticket, encode::<S>))
            } else {
                self.pool.try_collect(ticket)
            };
            let Some((size, encoded)) = done else {
                break;
            };
            self.tickets.pop_front();
            self.sink.write(table, encoded?)?;
            self.progress.add_columns(size)?;
        }
        Ok(())
    }

    fn flush_rows(&mut self, table: usize) -> Result<()> {
        let columns = &mut self.rows[table];
        if row_count(columns) == 0 {
            return Ok(());
        }
        let full = columns
            .iter_mut()
            .map(|column| std::mem::replace(column, Column::new(column.kind)))
            .collect();
        self.add_chunk(table, Chunk::Columns(full))
    }

    fn finish(&mut self) -> Result<()> {
        for table in 0..self.rows.len() {
            self.flush_rows(table)?;
        }
        self.write_ready(0)?;
        self.sink.finish()?;
        self.progress.measure_files()
    }
}

impl<'t, S: Sink> Tables<'t> for Pipeline<'_, 't, S> {
    fn table(&mut self, schema: Schema) -> Result<usize> {
        let columns = schema
            .columns
            .iter()
            .map(|(_, kind)| Column::new(*kind))
            .collect();
        let number = self.sink.table(schema)?;
        self.rows.push(columns);
        Ok(number)
    }

    fn rows_per_chunk(&self) -> usize {
        S::ROWS
    }

    fn add_chunk(&mut self, table: usize, chunk: Chunk<'t>) -> Result<()> {
        let ticket = self.pool.submit((self.sink.task(table)?, chunk));
        self.tickets.push_back((table, ticket));
        self.write_ready(self.most_tickets)
    }

    fn add_row(&mut self, table: usize, cells: &[Cell<'_>]) -> Result<()> {
        let columns = &mut self.rows[table];
        let mut size = 0;
        for (column, &cell) in columns.iter_mut().zip(cells) {
            column.push(cell);
            size += column.size();
        }
        if row_count(columns) >= S::ROWS || size >= MOST_CHUNK_BYTES {
            self.flush_rows(table)?;
        }
        Ok(())
    }
}
