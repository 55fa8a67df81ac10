//! Reads one CPU's `trace_pipe_raw` without waiting, and keeps the count of its losses true.

use std::fs::{File, OpenOptions};
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use super::poll::has_hung_up;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::strings::{lines, parse_digits};
use crate::input::dat::tracefs::PAGES;
use crate::input::dat::{PageLayout, decode_pages};
use crate::stream::batch::{Batch, Cause, Supply};

const BATCH_SIZE: usize = 32 << 10;
/// With less, a writer and the reader wake each other for every few pages.
const PIPE_SIZE: libc::c_int = 512 << 10;

#[derive(Clone, Copy, PartialEq)]
enum Origin {
    Kernel,
    Pipe,
    PlainFile,
}

pub(super) struct Cpu {
    folder: PathBuf,
    file: File,
    origin: Origin,
    layout: PageLayout,
    /// The start of a page whose rest has not come.
    partial: Vec<u8>,
    /// The bytes of whole pages that have been read.
    pub(super) offset: u64,
    /// The kernel has no buffer for a CPU that has never been online.
    pub(super) is_offline: bool,
    /// How much of each of the kernel's two counts has been told, or was there before.
    overruns: u64,
    dropped: u64,
    has_estimated: bool,
}

impl Cpu {
    pub(super) fn open(folder: &Path, layout: PageLayout, is_mounted: bool) -> io::Result<Cpu> {
        let file = OpenOptions::new()
            .read(true)
            .custom_flags(libc::O_NONBLOCK)
            .open(folder.join(PAGES))?;
        let origin = match file.metadata()?.file_type().is_fifo() {
            true => Origin::Pipe,
            false if is_mounted => Origin::Kernel,
            false => Origin::PlainFile,
        };
        if origin == Origin::Pipe {
            // SAFETY: the descriptor is open. If the call is refused, the pipe only stays small.
            unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETPIPE_SZ, PIPE_SIZE) };
        }
        let mut cpu = Cpu {
            folder: folder.to_owned(),
            file,
            origin,
            layout,
            partial: Vec::new(),
            offset: 0,
            is_offline: false,
            overruns: 0,
            dropped: 0,
            has_estimated: false,
        };
        // An earlier reader has been told of the losses so far.
        if cpu.statistic("read events").is_some_and(|count| count > 0) {
            cpu.overruns = cpu.statistic("overrun").unwrap_or(0);
            cpu.dropped = cpu.statistic("dropped events").unwrap_or(0);
        }
        Ok(cpu)
    }

    pub(super) fn descriptor(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }

    /// The next pages, if any have come, and whether there may be more.
    pub(super) fn read(&mut self) -> Result<(Option<Batch<'static>>, Supply)> {
        let wanted = BATCH_SIZE.next_multiple_of(self.layout.size);
        let mut bytes = std::mem::take(&mut self.partial);
        let outcome = self.fill(&mut bytes, wanted);
        self.is_offline = outcome
            .as_ref()
            .is_err_and(|error| error.raw_os_error() == Some(libc::ENODEV));
        let supply = match (outcome, self.origin) {
            (Ok(_), _) if bytes.len() == wanted => Supply::More,
            (Ok(_), Origin::PlainFile) => Supply::Ended,
            (Ok(_), Origin::Pipe) if has_hung_up(self.descriptor())? => Supply::Ended,
            (Err(error), _) if error.kind() != io::ErrorKind::WouldBlock && !self.is_offline => {
                return Err(Error::from(error).in_file(Some(&self.folder.join(PAGES))));
            }
            _ => Supply::Drained,
        };
        let whole = bytes.len() - bytes.len() % self.layout.size;
        if whole == 0 {
            self.partial = bytes;
            return Ok((None, supply));
        }
        self.partial = bytes.split_off(whole);
        bytes.shrink_to_fit();
        Ok((Some(self.decode(bytes)), supply))
    }

    /// Each read has room for a whole page, since the kernel gives only the events that fit.
    fn fill(&self, bytes: &mut Vec<u8>, wanted: usize) -> io::Result<()> {
        let (mut length, mut outcome) = (bytes.len(), Ok(()));
        bytes.resize(wanted, 0);
        while length < wanted && outcome.is_ok() {
            match (&self.file).read(&mut bytes[length..]) {
                Ok(0) => break,
                Ok(count) => length += count,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => outcome = Err(error),
            }
        }
        bytes.truncate(length);
        outcome
    }

    fn decode(&mut self, bytes: Vec<u8>) -> Batch<'static> {
        let (start, mut batch) = (self.offset, Batch::default());
        self.offset += bytes.len() as u64;
        batch.bytes = bytes.into();
        decode_pages(&mut batch, self.layout, |error, position| {
            Some(error.at(start + position as u64))
        });
        for gap in &mut batch.gaps {
            if let Cause::Lost { count } = &mut gap.cause {
                *count = self.true_count(*count);
            }
        }
        batch
    }

    /// A full page has no room for the count of the events that were overwritten before it. The statistics then
    /// tell, but may include those of a later loss, which is therefore told as that much less.
    fn true_count(&mut self, stored: Option<u64>) -> Option<u64> {
        self.has_estimated |= stored.is_none();
        let total = self
            .has_estimated
            .then(|| self.statistic("overrun"))
            .flatten();
        let untold = total.map(|total| total.saturating_sub(self.overruns));
        let count = stored.into_iter().chain(untold).min()?;
        self.overruns += count;
        Some(count)
    }

    /// The loss of the events that have found the buffer full. No page tells of those.
    pub(super) fn drops(&mut self) -> Option<Batch<'static>> {
        let total = self.statistic("dropped events")?;
        let count = total.saturating_sub(std::mem::replace(&mut self.dropped, total));
        (count > 0).then(|| gap(Cause::Lost { count: Some(count) }))
    }

    /// The damage if the input has ended within a page.
    pub(super) fn cut_page(&mut self) -> Option<Batch<'static>> {
        let error = Error::new(
            ErrorKind::Truncated,
            "the data ends in the middle of a page",
        )
        .at(self.offset);
        (!std::mem::take(&mut self.partial).is_empty()).then(|| gap(Cause::Unreadable(error)))
    }

    fn statistic(&self, name: &str) -> Option<u64> {
        let text = (self.origin == Origin::Kernel)
            .then(|| std::fs::read(self.folder.join("stats")).ok())??;
        let number =
            lines(&text).find_map(|line| line.strip_prefix(name.as_bytes())?.strip_prefix(b":"))?;
        parse_digits(number.trim_ascii(), 10)
    }
}

fn gap(cause: Cause) -> Batch<'static> {
    let mut batch = Batch::default();
    batch.push_gap(cause);
    batch
}
