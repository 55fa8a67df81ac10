//! What every export keeps track of as it goes: how far it is, and how much it has written.

use std::cell::Cell;
use std::ops::RangeInclusive;
use std::path::Path;

use crate::output::limit::OutputLimit;
use crate::{Result, Scan};

/// The files of an export are measured after this many bytes of columns.
const BYTES_PER_MEASUREMENT: usize = 16 << 20;

pub(super) struct Progress<'a> {
    report: Option<&'a (dyn Fn(f64) + 'a)>,
    span: RangeInclusive<u64>,
    pub(super) limit: OutputLimit<'a>,
    /// The file or folder of a sink that writes by itself.
    pub(super) files: Option<&'a Path>,
    unmeasured: Cell<usize>,
}

impl<'a> Progress<'a> {
    pub(super) fn new(scan: &Scan<'a>, report: Option<&'a (dyn Fn(f64) + 'a)>) -> Progress<'a> {
        let span = report.and_then(|_| scan.span()).unwrap_or(0..=0);
        Progress {
            report,
            span,
            limit: OutputLimit::new(scan),
            files: None,
            unmeasured: Cell::new(0),
        }
    }

    /// Reports the time of one row in many.
    #[inline]
    pub(super) fn reach(&self, row: i64, time: u64) {
        if row % (1 << 14) == 0 {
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

    /// Notes that columns of this size have been written.
    pub(super) fn add_columns(&self, size: usize) -> Result<()> {
        self.limit.add_work(size)?;
        self.unmeasured.set(self.unmeasured.get() + size);
        if self.unmeasured.get() >= BYTES_PER_MEASUREMENT {
            self.measure_files()?;
        }
        Ok(())
    }

    pub(super) fn measure_files(&self) -> Result<()> {
        self.unmeasured.set(0);
        match self.files {
            Some(path) => self.limit.set_written(size_of(path)?),
            None => Ok(()),
        }
    }
}

/// The bytes of a file, or of all files in a folder.
fn size_of(path: &Path) -> Result<u64> {
    if !path.exists() {
        return Ok(0);
    }
    if !path.is_dir() {
        return Ok(path.metadata()?.len());
    }
    path.read_dir()?.map(|entry| size_of(&entry?.path())).sum()
}
