//! The limit on what a report or an export may write.

use std::cell::Cell;
use std::io::{self, Write};

use crate::base::faults::beyond_limit;
use crate::{Result, Scan, Trace};

/// Work that leaves little or no output, such as a slow print fmt or rows that compress well,
/// may be this many times the limit.
const WORK_PER_BYTE: u64 = 8;

pub(crate) struct OutputLimit<'t> {
    traces: Vec<&'t Trace>,
    /// At first it is what any trace may have. Most outputs never need the traces' sizes.
    allowed: Cell<u64>,
    written: Cell<u64>,
    work: Cell<u64>,
}

impl<'t> OutputLimit<'t> {
    pub(crate) fn new(scan: &Scan<'t>) -> OutputLimit<'t> {
        OutputLimit {
            traces: scan.traces().to_vec(),
            allowed: Cell::new(scan.limits().output_size(0)),
            written: Cell::new(0),
            work: Cell::new(0),
        }
    }

    /// Notes the size that the output has reached.
    pub(crate) fn set_written(&self, bytes: u64) -> Result<()> {
        self.written.set(bytes);
        self.check(bytes, "the output")
    }

    /// Notes work, counted in bytes.
    #[inline]
    pub(crate) fn add_work(&self, bytes: usize) -> Result<()> {
        self.work.set(self.work.get().saturating_add(bytes as u64));
        self.check(self.work.get() / WORK_PER_BYTE, "the work for the output")
    }

    /// A writer that counts against this limit.
    pub(crate) fn watch<W: Write>(&self, out: W) -> Watched<'_, 't, W> {
        Watched { limit: self, out }
    }

    #[inline]
    fn check(&self, bytes: u64, what: &str) -> Result<()> {
        if bytes <= self.allowed.get() {
            return Ok(());
        }
        let allowances = self.traces.iter().map(|trace| match trace.is_live() {
            true => u64::MAX,
            false => trace.limits().output_size(trace.decompressed_size()),
        });
        self.allowed.set(allowances.fold(0, u64::saturating_add));
        if bytes > self.allowed.get() {
            return Err(beyond_limit(
                what,
                format_args!("{} bytes", self.allowed.get()),
                "max_output",
            ));
        }
        Ok(())
    }
}

pub(crate) struct Watched<'l, 't, W> {
    limit: &'l OutputLimit<'t>,
    out: W,
}

impl<W: Write> Write for Watched<'_, '_, W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.limit.written.get();
        self.limit
            .set_written(written + bytes.len() as u64)
            .map_err(io::Error::other)?;
        let count = self.out.write(bytes)?;
        self.limit.written.set(written + count as u64);
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}
