//! What every export keeps track of as it goes: how far it is, and how much it has written.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use super::table::{Cell, Schema, Sink};
use crate::base::error::Result;
use crate::output_limit::OutputLimit;
use crate::scan::Scan;

/// The files of an export are measured after this many bytes of rows.
const BYTES_PER_MEASUREMENT: usize = 32 << 20;

pub(super) struct Progress<'a> {
    report: Option<&'a (dyn Fn(f64) + 'a)>,
    span: RangeInclusive<u64>,
    count: u64,
    pub(super) limit: &'a OutputLimit<'a>,
}

impl<'a> Progress<'a> {
    pub(super) fn new(
        scan: &Scan<'_>,
        report: Option<&'a (dyn Fn(f64) + 'a)>,
        limit: &'a OutputLimit<'a>,
    ) -> Progress<'a> {
        let span = report.and_then(|_| scan.span()).unwrap_or(0..=0);
        Progress {
            report,
            span,
            count: 0,
            limit,
        }
    }

    /// Counts a row, and reports its time once in many rows.
    #[inline]
    pub(super) fn reach(&mut self, time: u64) {
        self.count += 1;
        if self.count.is_multiple_of(1 << 14) {
            self.show(time);
        }
    }

    pub(super) fn show(&self, time: u64) {
        let Some(report) = self.report else {
            return;
        };
        let done = time.saturating_sub(*self.span.start());
        let length = self.span.end() - self.span.start();
        report((done as f64 / length.max(1) as f64).min(1.0));
    }
}

/// Holds a sink that writes files of its own to the limit on output.
pub(super) struct Measured<'a, S> {
    sink: S,
    path: PathBuf,
    limit: &'a OutputLimit<'a>,
    unmeasured: usize,
}

impl<'a, S: Sink> Measured<'a, S> {
    /// `path` is the file or folder that the sink writes.
    pub(super) fn new(sink: S, path: PathBuf, limit: &'a OutputLimit<'a>) -> Self {
        Measured {
            sink,
            path,
            limit,
            unmeasured: 0,
        }
    }

    fn measure(&mut self) -> Result<()> {
        self.limit.add_work(std::mem::take(&mut self.unmeasured))?;
        self.limit.set_written(size_of(&self.path)?)
    }
}

impl<S: Sink> Sink for Measured<'_, S> {
    fn table(&mut self, schema: Schema) -> Result<usize> {
        self.sink.table(schema)
    }

    fn row(&mut self, table: usize, cells: &[Cell<'_>]) -> Result<usize> {
        let size = self.sink.row(table, cells)?;
        self.unmeasured += size;
        if self.unmeasured >= BYTES_PER_MEASUREMENT {
            self.measure()?;
        }
        Ok(size)
    }

    fn finish(&mut self) -> Result<()> {
        self.sink.finish()?;
        self.measure()
    }
}

/// The bytes of a file, or of all files in a folder.
fn size_of(path: &Path) -> Result<u64> {
    if !path.is_dir() {
        return Ok(path.metadata()?.len());
    }
    path.read_dir()?.map(|entry| size_of(&entry?.path())).sum()
}
