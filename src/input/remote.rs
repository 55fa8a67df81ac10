//! A caller's source of bytes, whose reads are taken to be slow.

use std::collections::VecDeque;
use std::io;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

const SMALLEST_READ: u64 = 4 << 10;
const LARGEST_READ_AHEAD: u64 = 4 << 20;
const MOST_KEPT_BYTES: usize = 64 << 20;
const MOST_KEPT_READS: usize = 1024;

/// Bytes that can be read at any offset, such as a file in an object store or in an archive. See
/// [`OpenOptions::open_source`](crate::OpenOptions::open_source).
///
/// ```
/// use std::io;
///
/// struct Member {
///     archive: Vec<u8>,
///     start: usize,
/// }
///
/// impl tracedat::ReadAt for Member {
///     fn size(&self) -> io::Result<u64> {
///         Ok((self.archive.len() - self.start) as u64)
///     }
///
///     fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
///         buffer.copy_from_slice(&self.archive[self.start + offset as usize..][..buffer.len()]);
///         Ok(())
///     }
/// }
///
/// let archive = [&b"a header"[..], &std::fs::read("testdata/sched.dat")?].concat();
/// let trace = tracedat::OpenOptions::new().open_source(Member { archive, start: 8 }, "sched.dat")?;
/// assert!(trace.events().count() > 0);
/// # Ok::<(), tracedat::Error>(())
/// ```
pub trait ReadAt: Send + Sync {
    /// How many bytes there are. It is asked once.
    fn size(&self) -> io::Result<u64>;

    /// Fills `buffer`, which never reaches beyond the size. Several threads may call it at once.
    ///
    /// After an error the trace reads nothing more, and has to be opened again. So try again in here if that may help.
    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()>;
}

/// It keeps its last reads, and reads the further ahead, the longer a reader has gone straight on.
pub(crate) struct Remote {
    source: AssertUnwindSafe<Box<dyn ReadAt>>,
    pub(super) size: u64,
    /// The one that was used last is at the back.
    kept: Mutex<VecDeque<Arc<Kept>>>,
    /// A search or [`Trace::span`](crate::Trace::span) takes a block that it cannot read for damage, and keeps what it
    /// concludes. So no scan may succeed after a failed read.
    failure: OnceLock<(io::ErrorKind, String)>,
}

struct Kept {
    start: u64,
    bytes: Vec<u8>,
    /// Where the reads began that it continues.
    run_start: u64,
}

impl Kept {
    fn end(&self) -> u64 {
        self.start + self.bytes.len() as u64
    }
}

impl Remote {
    pub(super) fn new(source: Box<dyn ReadAt>) -> io::Result<Remote> {
        Ok(Remote {
            size: source.size()?,
            source: AssertUnwindSafe(source),
            kept: Mutex::default(),
            failure: OnceLock::new(),
        })
    }

    /// The bytes must exist.
    pub(super) fn read_exact_at(&self, mut buffer: &mut [u8], mut offset: u64) -> io::Result<()> {
        if let Some((kind, reason)) = self.failure.get() {
            return Err(io::Error::new(*kind, reason.clone()));
        }
        while !buffer.is_empty() {
            let kept = match self.find(offset) {
                Some(kept) => kept,
                None => self.fetch(offset, buffer.len() as u64)?,
            };
            let bytes = &kept.bytes[(offset - kept.start) as usize..];
            let (filled, rest) = buffer.split_at_mut(bytes.len().min(buffer.len()));
            filled.copy_from_slice(&bytes[..filled.len()]);
            (offset, buffer) = (offset + filled.len() as u64, rest);
        }
        Ok(())
    }

    fn lock(&self) -> MutexGuard<'_, VecDeque<Arc<Kept>>> {
        self.kept.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn find(&self, offset: u64) -> Option<Arc<Kept>> {
        let mut all = self.lock();
        let position = all
            .iter()
            .rposition(|kept| (kept.start..kept.end()).contains(&offset))?;
        let kept = all.remove(position)?;
        all.push_back(kept.clone());
        Some(kept)
    }

    fn fetch(&self, start: u64, wanted: u64) -> io::Result<Arc<Kept>> {
        let all = self.lock();
        let run_start = all
            .iter()
            .rfind(|kept| kept.end() == start)
            .map_or(start, |kept| kept.run_start);
        let next_kept = all
            .iter()
            .map(|kept| kept.start)
            .filter(|&next| next >= start + wanted)
            .min();
        drop(all);
        let ahead = ((start - run_start) / 2).clamp(SMALLEST_READ, LARGEST_READ_AHEAD);
        let end = (start + wanted.max(ahead)).min(next_kept.unwrap_or(self.size));
        let mut bytes = vec![0; (end - start) as usize];
        self.source
            .read_exact_at(&mut bytes, start)
            .inspect_err(|error| {
                self.failure.get_or_init(|| {
                    (
                        error.kind(),
                        format!("an earlier read has failed, so open it again: {error}"),
                    )
                });
            })?;
        let kept = Arc::new(Kept {
            start,
            bytes,
            run_start,
        });
        let mut all = self.lock();
        all.push_back(kept.clone());
        while all.len() > MOST_KEPT_READS
            || all.iter().map(|kept| kept.bytes.len()).sum::<usize>() > MOST_KEPT_BYTES
        {
            all.pop_front();
        }
        Ok(kept)
    }
}
