//! Cuts the data into records, and opens those that are compressed.

use std::ops::Range;
use std::path::Path;

use zstd::stream::raw::{Decoder, Operation};

use super::words::Words;
use crate::base::abi::Abi;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::limits::{Budget, Limits};
use crate::base::prefetch::prefetch;
use crate::input::source::Source;

pub(super) const HEAD_SIZE: usize = 8;
const PREFETCH_DISTANCE: usize = 2048;

/// `PERF_RECORD_*`. Those from 64 on are made by perf and not by the kernel.
pub(super) mod kind {
    pub(crate) const MMAP: u32 = 1;
    pub(crate) const LOST: u32 = 2;
    pub(crate) const COMM: u32 = 3;
    pub(crate) const EXIT: u32 = 4;
    pub(crate) const FORK: u32 = 7;
    pub(crate) const SAMPLE: u32 = 9;
    pub(crate) const MMAP2: u32 = 10;
    pub(crate) const LOST_SAMPLES: u32 = 13;
    pub(crate) const SWITCH: u32 = 14;
    pub(crate) const SWITCH_CPU_WIDE: u32 = 15;
    pub(crate) const KERNEL_SYMBOL: u32 = 17;
    /// It is the last that the kernel is known to write.
    pub(crate) const DEFERRED_CALL_CHAIN: u32 = 22;
    pub(crate) const FIRST_OF_PERF: u32 = 64;
    pub(crate) const ATTR: u32 = 64;
    pub(crate) const TRACING_DATA: u32 = 66;
    pub(crate) const BUILD_ID: u32 = 67;
    pub(crate) const FINISHED_ROUND: u32 = 68;
    pub(crate) const AUXTRACE: u32 = 71;
    pub(crate) const EVENT_UPDATE: u32 = 78;
    pub(crate) const FEATURE: u32 = 80;
    pub(super) const COMPRESSED: u32 = 81;
    pub(super) const COMPRESSED2: u32 = 83;
    pub(crate) const LAST_OF_PERF: u32 = 86;

    // simpleperf's own.
    pub(crate) const KALLSYMS: u32 = 32769;
    pub(crate) const SYMBOL_FILE: u32 = 32770;
    pub(crate) const SYMBOL: u32 = 32771;
    /// A piece of a record that was too long for old versions.
    pub(super) const PIECE: u32 = 32772;
    pub(super) const END_OF_PIECES: u32 = 32773;
    pub(crate) const EVENT_IDS: u32 = 32774;
    pub(crate) const INLINE_TRACING_DATA: u32 = 32777;
    pub(crate) const LAST_OF_SIMPLEPERF: u32 = 32778;
}

#[derive(Clone, Copy)]
pub(super) struct Record<'a> {
    pub(super) kind: u32,
    pub(super) misc: u16,
    /// Where it is in the file, or where the compressed record that ends it is.
    pub(super) at: u64,
    /// What follows its head. For tracing data it is the data, which follows the record.
    pub(super) body: &'a [u8],
}

pub(super) struct Records<'s> {
    source: &'s Source,
    /// Set for one of the files of a folder.
    path: Option<&'s Path>,
    /// What is left to read.
    data: Range<u64>,
    abi: Abi,
    limits: Limits,
    file_size: u64,
    pieces: Vec<u8>,
    budget: Budget,
    /// One zstd stream runs through all compressed records.
    decoder: Option<Decoder<'static>>,
    /// The start of a record that the next compressed record continues.
    decompressed: Vec<u8>,
}

/// A record's kind, its `misc` bits, and the size of its body. `None` if `bytes` is less than a head.
fn read_head(bytes: &[u8], abi: Abi, at: u64) -> Option<Result<(u32, u16, usize)>> {
    let mut words = Words::new(bytes, abi);
    let (kind, misc, size) = (words.u32()?, words.u16()?, words.u16()?);
    // simpleperf's records have the upper half of their size in place of `misc`.
    let is_simpleperfs = (kind::KALLSYMS..=kind::LAST_OF_SIMPLEPERF).contains(&kind);
    let size = usize::from(size)
        | if is_simpleperfs {
            usize::from(misc) << 16
        } else {
            0
        };
    // Other recorders have types of their own too, which only their looks tell from damage.
    let is_plausible =
        (1..256).contains(&kind) || is_simpleperfs || (1..1 << 16).contains(&kind) && size % 8 == 0;
    Some(match size.checked_sub(HEAD_SIZE) {
        Some(body_size) if is_plausible => Ok((kind, misc, body_size)),
        _ => Err(Error::damaged(format!(
            "a record has type {kind} and size {size}, so those after it cannot be found"
        ))
        .at(at)),
    })
}

impl<'s> Records<'s> {
    pub(super) fn new(
        source: &'s Source,
        path: Option<&'s Path>,
        data: Range<u64>,
        abi: Abi,
        file_size: u64,
        limits: &Limits,
    ) -> Records<'s> {
        Records {
            source,
            path,
            data: data.start..data.end.min(source.len()),
            abi,
            limits: *limits,
            file_size,
            pieces: Vec::new(),
            budget: limits.decompression_budget(file_size),
            decoder: None,
            decompressed: Vec::new(),
        }
    }

    pub(super) fn memory_budget(&self) -> Budget {
        self.limits.memory_budget(self.file_size)
    }

    /// Reads on for about `size` bytes, and returns whether there are more.
    pub(super) fn read(
        &mut self,
        size: u64,
        visit: impl FnMut(Record<'_>) -> Result<()>,
    ) -> Result<bool> {
        self.read_up_to(self.data.start.saturating_add(size), visit)
            .map_err(|error| error.in_file(self.path))
    }

    fn read_up_to(
        &mut self,
        pause: u64,
        mut visit: impl FnMut(Record<'_>) -> Result<()>,
    ) -> Result<bool> {
        let cut = |at| Error::new(ErrorKind::Truncated, "the data ends inside a record").at(at);
        let (source, end) = (self.source, self.data.end);
        let mut next = self.data.start;
        while next < end {
            let at = next;
            if at >= pause {
                self.data.start = at;
                return Ok(true);
            }
            let head = source.read_up_to(at, HEAD_SIZE)?;
            // Each record is found through the one before it, so waits for memory would not overlap.
            prefetch(head.as_ptr().wrapping_add(PREFETCH_DISTANCE));
            prefetch(head.as_ptr().wrapping_add(PREFETCH_DISTANCE + 64));
            let (mut kind, misc, size) =
                read_head(&head, self.abi, at).ok_or_else(|| cut(at))??;
            next += (HEAD_SIZE + size) as u64;
            if next > end {
                return Err(cut(at));
            }
            self.check_size(size, "a record", at)?;
            let mut body = source.read(at + HEAD_SIZE as u64, size)?;
            let mut words = Words::new(&body, self.abi);
            match kind {
                kind::COMPRESSED => self.decompress(&body, at, &mut visit)?,
                kind::COMPRESSED2 => {
                    let compressed = words.u64().and_then(|size| words.bytes(size));
                    self.decompress(compressed.ok_or_else(|| cut(at))?, at, &mut visit)?;
                }
                kind::AUXTRACE => next = next.saturating_add(words.u64().unwrap_or(0)),
                kind::PIECE => {
                    self.check_size(self.pieces.len() + size, "a record", at)?;
                    self.pieces.extend_from_slice(&body);
                }
                kind::END_OF_PIECES => {
                    let whole = std::mem::take(&mut self.pieces);
                    let (kind, body) = self
                        .abi
                        .read(&whole, 0, 4)
                        .zip(whole.get(HEAD_SIZE..))
                        .ok_or_else(|| cut(at))?;
                    let kind = u32::from(u16::try_from(kind).map_err(|_| cut(at))?);
                    let kind = if kind == kind::TRACING_DATA {
                        kind::INLINE_TRACING_DATA
                    } else {
                        kind
                    };
                    visit(Record {
                        kind,
                        misc: 0,
                        at,
                        body,
                    })?;
                }
                // Old versions of simpleperf have the data within the record.
                kind::TRACING_DATA if size > 8 => kind = kind::INLINE_TRACING_DATA,
                kind::TRACING_DATA => {
                    let size = words.u32().ok_or_else(|| cut(at))? as usize;
                    if next + size as u64 > end {
                        return Err(cut(at));
                    }
                    self.check_size(size, "the tracing data", at)?;
                    body = source.read(next, size)?;
                    next += size as u64;
                }
                _ => {}
            }
            visit(Record {
                kind,
                misc,
                at,
                body: &body,
            })?;
        }
        if next > end || !self.decompressed.is_empty() {
            return Err(cut(end));
        }
        Ok(false)
    }

    #[inline]
    fn check_size(&self, size: usize, what: &str, at: u64) -> Result<()> {
        match self.limits.section_size {
            most if size > most.max(u16::MAX.into()) => {
                Err(Error::limit(what, most, "max_section_size").at(at))
            }
            _ => Ok(()),
        }
    }

    fn decompress(
        &mut self,
        mut compressed: &[u8],
        at: u64,
        visit: &mut impl FnMut(Record<'_>) -> Result<()>,
    ) -> Result<()> {
        const STEP: usize = 64 << 10;
        let decoder = match &mut self.decoder {
            Some(decoder) => decoder,
            none => none.insert(Decoder::new()?),
        };
        loop {
            let length = self.decompressed.len();
            self.decompressed.resize(length + STEP, 0);
            let status = decoder
                .run_on_buffers(compressed, &mut self.decompressed[length..])
                .map_err(|error| {
                    Error::damaged(format!("a zstd record does not decompress: {error}")).at(at)
                })?;
            self.decompressed.truncate(length + status.bytes_written);
            self.budget
                .spend(status.bytes_written as u64, "the decompressed data")?;
            compressed = &compressed[status.bytes_read..];

            let mut rest = &self.decompressed[..];
            while let Some((kind, misc, size)) = read_head(rest, self.abi, at).transpose()?
                && let Some(body) = rest.get(HEAD_SIZE..HEAD_SIZE + size)
            {
                visit(Record {
                    kind,
                    misc,
                    at,
                    body,
                })?;
                rest = &rest[HEAD_SIZE + size..];
            }
            let used = self.decompressed.len() - rest.len();
            self.decompressed.drain(..used);
            if self.decompressed.len() > self.limits.section_size.max(u16::MAX.into()) {
                return Err(
                    Error::limit("a record", self.limits.section_size, "max_section_size").at(at),
                );
            }
            if compressed.is_empty() && status.bytes_written < STEP {
                return Ok(());
            }
        }
    }
}
