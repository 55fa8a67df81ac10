//! What versions 6 and 7 share: the preamble, the formats, and the assembly of buffers and streams.

use std::sync::Arc;

use super::buffer::{Buffer, Stream};
use super::clock::Clock;
use super::codec::Compression;
use super::metadata::Metadata;
use super::reader::Reader;
use super::source::Source;
use super::tables::Tables;
use super::{v6, v7};
use crate::base::abi::Abi;
use crate::base::error::{Error, Result};
use crate::base::limits::{Budget, Limits};
use crate::base::strings::{lines, parse_digits, split_once};
use crate::format::{Catalog, Format};
use crate::ring::PageLayout;

pub(crate) const MAGIC: &[u8] = b"\x17\x08\x44tracing";

/// Everything that opening a file finds out.
pub(crate) struct Container {
    /// `None` for a text trace.
    pub(crate) version: Option<u32>,
    pub(crate) abi: Abi,
    pub(crate) compression: Option<Compression>,
    pub(crate) cpu_count: u32,
    pub(crate) metadata: Metadata,
    pub(crate) catalog: Catalog,
    pub(crate) tables: Tables,
    /// The top buffer first, then the instances in the file's order.
    pub(crate) buffers: Vec<Buffer>,
    /// By buffer, then by CPU.
    pub(crate) streams: Vec<Stream>,
    pub(crate) budget: Budget,
    /// Damage that may have cost events. Every scan ends with it.
    pub(crate) missing_data: Vec<Error>,
    /// Damage that has cost only metadata.
    pub(crate) damage: Vec<Error>,
    /// What salvage had to infer.
    pub(crate) inferences: Vec<String>,
}

/// A buffer as the file lists it.
#[derive(Default)]
pub(super) struct BufferListing {
    pub(super) name: String,
    pub(super) clock: Option<String>,
    pub(super) page_size: u32,
    pub(super) compression: Option<Compression>,
    /// CPU, offset and size.
    pub(super) ranges: Vec<(u32, u64, u64)>,
    pub(super) latency_text: Option<Vec<u8>>,
}

/// A container in the making.
pub(super) struct Draft<'a> {
    pub(super) source: &'a Arc<Source>,
    pub(super) limits: &'a Limits,
    /// The word size is the recorder's until the page header has been read.
    pub(super) abi: Abi,
    ancient: bool,
    pub(super) page_size: u32,
    pub(super) compression: Option<Compression>,
    pub(super) cpu_count: u32,
    pub(super) metadata: Metadata,
    /// For what options hold and point at, which stays in memory.
    pub(super) option_budget: Budget,
    formats: Vec<Format>,
    pub(super) tables: Tables,
    pub(super) listings: Vec<BufferListing>,
    pub(super) missing_data: Vec<Error>,
    pub(super) damage: Vec<Error>,
    pub(super) inferences: Vec<String>,
}

impl Container {
    /// `source` starts with [`MAGIC`], or is a part of it.
    pub(crate) fn read(source: &Arc<Source>, limits: &Limits, salvage: bool) -> Result<Container> {
        let mut reader = Reader::new(source, Abi::LITTLE_64, 0);
        reader.skip(MAGIC.len() as u64, "its signature")?;
        let version = match parse_digits(reader.name("the file version")?.as_bytes(), 10) {
            Some(version @ ..=7) => version as u32,
            Some(newer) => {
                return Err(Error::unsupported(format!(
                    "this is a trace.dat of version {newer}, and only 6 and 7 are known; \
                     update tracedat, or run `trace-cmd convert --file-version 7`"
                )));
            }
            None => {
                return Err(
                    Error::damaged("the file version is not a number").at(MAGIC.len() as u64)
                );
            }
        };
        let at = reader.at;
        reader.abi = match *reader.bytes(2, "the preamble")? {
            [order @ (0 | 1), long @ (4 | 8)] => Abi::new(order == 1, long == 8),
            _ => return Err(Error::damaged("the byte order or the word size is not valid").at(at)),
        };
        let mut draft = Draft {
            source,
            limits,
            abi: reader.abi,
            ancient: false,
            page_size: reader.u32("the preamble")?,
            compression: None,
            cpu_count: 0,
            metadata: Metadata::default(),
            option_budget: limits.unpack_budget(source.len() / 4),
            formats: Vec::new(),
            tables: Tables::default(),
            listings: Vec::new(),
            missing_data: Vec::new(),
            damage: Vec::new(),
            inferences: Vec::new(),
        };
        draft
            .check_page_size(draft.page_size)
            .map_err(|error| error.at(at + 2))?;
        match version {
            7 => v7::read(&mut draft, reader, salvage)?,
            _ => v6::read(&mut draft, reader)?,
        }
        draft.finish(version)
    }
}

impl Draft<'_> {
    pub(super) fn check_page_size(&self, size: u32) -> Result<()> {
        if size as usize > self.limits.page_size {
            return Err(Error::limit(
                format_args!("the page size {size}"),
                self.limits.page_size,
                "max_page_size",
            ));
        }
        match size >= 64 && size.is_multiple_of(4) {
            true => Ok(()),
            false => Err(Error::damaged(format!("{size} is not a page size"))),
        }
    }

    pub(super) fn check_stream_count(&self, more: u32) -> Result<()> {
        let listed: usize = self
            .listings
            .iter()
            .map(|listing| listing.ranges.len())
            .sum();
        if listed.saturating_add(more as usize) > self.limits.streams {
            return Err(Error::limit(
                format_args!("a table of {more} CPUs"),
                self.limits.streams,
                "max_streams",
            ));
        }
        // Sums over the buffers, like the one above, must stay cheap.
        let most_buffers = (self.limits.streams / 16).max(16);
        match self.listings.len() < most_buffers {
            true => Ok(()),
            false => Err(Error::limit(
                "the number of buffers",
                most_buffers,
                "max_streams",
            )),
        }
    }

    pub(super) fn add_option(&mut self, id: u16, reader: &mut Reader<'_>) -> Result<()> {
        let at = reader.at;
        if self.metadata.options.len() >= self.limits.options {
            return Err(
                Error::limit("the number of options", self.limits.options, "max_options").at(at),
            );
        }
        let bytes = reader.blob(4, self.limits.section_size, "an option")?;
        self.metadata.add(id, bytes.into_owned(), at, self.abi);
        Ok(())
    }

    /// The size of the page header's `commit` is the kernel's word size.
    pub(super) fn read_header_info(&mut self, reader: &mut Reader<'_>) -> Result<()> {
        reader.expect(b"header_page\0")?;
        let at = reader.at;
        let text = reader.blob(8, self.limits.section_size, "the page header's description")?;
        self.ancient = text.is_empty();
        let commit =
            lines(&text).find_map(|line| split_once(split_once(line, b"commit;")?.1, b"size:"));
        match commit.map(|(_, size)| size) {
            Some([size @ (b'4' | b'8'), b';', ..]) => {
                self.abi = Abi::new(self.abi.is_big_endian(), *size == b'8')
            }
            _ if self.ancient => {}
            _ => self.damage.push(
                Error::damaged(
                    "the page header has no valid `commit`; using the recorder's word size",
                )
                .at(at),
            ),
        }
        reader.expect(b"header_event\0")?;
        reader
            .blob(
                8,
                self.limits.section_size,
                "the entry header's description",
            )
            .map(drop)
    }

    pub(super) fn read_system(&mut self, system: &str, reader: &mut Reader<'_>) -> Result<()> {
        let system: Arc<str> = system.into();
        for _ in 0..reader.u32("a count of formats")? {
            let at = reader.at;
            if self.formats.len() + self.damage.len() >= self.limits.formats {
                return Err(Error::limit(
                    "the number of formats",
                    self.limits.formats,
                    "max_formats",
                )
                .at(at));
            }
            let text = reader.blob(8, self.limits.section_size, "an event format")?;
            match Format::lazy(system.clone(), reader.keep(text), self.abi) {
                Ok(format) => self.formats.push(format),
                Err(error) => self.damage.push(error.at(at)),
            }
        }
        Ok(())
    }

    pub(super) fn read_systems(&mut self, reader: &mut Reader<'_>) -> Result<()> {
        let count = reader.u32("the count of systems")?;
        if count as usize > self.limits.formats {
            return Err(
                Error::limit("the number of systems", self.limits.formats, "max_formats")
                    .at(reader.at),
            );
        }
        (0..count).try_for_each(|_| self.read_system(&reader.name("a system's name")?, reader))
    }

    fn finish(mut self, version: u32) -> Result<Container> {
        self.metadata.finish();
        self.listings
            .sort_by_key(|listing| !listing.name.is_empty());
        let (mut buffers, mut streams) = (Vec::new(), Vec::new());
        let mut time_shifts = std::mem::take(&mut self.metadata.time_shifts);
        for mut listing in self.listings {
            let layout = PageLayout {
                abi: self.abi,
                size: listing.page_size as usize,
                ancient: self.ancient,
            };
            listing.ranges.retain(|&(_, _, size)| size > 0);
            listing.ranges.sort_by_key(|&(cpu, ..)| cpu);
            let mut cpus = Vec::new();
            for (cpu, start, size) in listing.ranges {
                // Not even a loss may have such a number, since analyses keep a table by CPU.
                if cpu as usize >= self.limits.streams {
                    let error =
                        Error::limit("the CPU's number", self.limits.streams, "max_streams");
                    self.missing_data
                        .push(error.at(start).in_stream(&listing.name, cpu));
                    continue;
                }
                let mut stream = Stream::new(buffers.len(), cpu, self.source.clone(), layout);
                (stream.start, stream.end, stream.compression) =
                    (start, start.saturating_add(size), listing.compression);
                stream.correction = self.metadata.correction.clone();
                if let Some(samples) = time_shifts
                    .get_mut(cpu as usize)
                    .filter(|_| listing.name.is_empty())
                {
                    stream.correction.samples = std::mem::take(samples);
                }
                if cpus.last() == Some(&cpu) {
                    stream.fault = Some(Error::damaged("the CPU is listed twice").at(start));
                } else {
                    cpus.push(cpu);
                    self.cpu_count = self.cpu_count.max(cpu + 1);
                }
                streams.push(stream);
            }
            let clock = listing
                .clock
                .as_deref()
                .or(self.metadata.clock.as_deref())
                .unwrap_or("local");
            let clock = Clock::new(
                clock,
                self.metadata.correction.cycles_to_nanoseconds.is_some(),
            );
            let BufferListing {
                name, latency_text, ..
            } = listing;
            buffers.push(Buffer {
                name,
                clock,
                page_size: layout.size,
                cpus,
                latency_text,
            });
        }
        keep_apart(&mut streams);
        Ok(Container {
            version: Some(version),
            abi: self.abi,
            compression: self.compression,
            cpu_count: self.cpu_count,
            metadata: self.metadata,
            catalog: Catalog::new(self.formats, self.abi),
            tables: self.tables,
            buffers,
            streams,
            budget: self.limits.unpack_budget(self.source.len()),
            missing_data: self.missing_data,
            damage: self.damage,
            inferences: self.inferences,
        })
    }
}

/// Gives each byte to one stream at most, so that a small file cannot hold endless events.
fn keep_apart(streams: &mut [Stream]) {
    let mut by_offset: Vec<_> = streams.iter_mut().collect();
    by_offset.sort_by_key(|stream| stream.start);
    by_offset.dedup_by(|later, earlier| {
        if later.start == earlier.start {
            let message = format!("the data is also claimed by CPU {}", earlier.cpu);
            later.fault = Some(Error::damaged(message).at(later.start));
            return true;
        }
        earlier.bound = earlier.bound.min(later.start);
        false
    });
}
