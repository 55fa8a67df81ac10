//! What versions 6 and 7 share while a file's header is read: limits, formats and the list of
//! buffers.

use std::sync::Arc;

use super::metadata::Metadata;
use super::reader::Reader;
use crate::base::abi::Abi;
use crate::base::compression::Compression;
use crate::base::error::{Error, Result};
use crate::base::limits::{Budget, Limits};
use crate::base::strings::{lines, parse_digits, split_once};
use crate::format::description::Description;
use crate::format::kernel::Tables;
use crate::input::source::Source;

/// A format or a header's description has a few kilobytes.
const LONGEST_DESCRIPTION: usize = 16 << 20;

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

/// What has been read of a header so far.
pub(super) struct Draft<'a> {
    pub(super) source: &'a Arc<Source>,
    /// As it is stored, under all its compression.
    pub(super) file_size: u64,
    pub(super) limits: &'a Limits,
    /// The word size is the recorder's until the page header has been read.
    pub(super) abi: Abi,
    /// Whether entries have the layout of kernels up to 2.6.30.
    pub(super) ancient: bool,
    pub(super) page_size: u32,
    pub(super) compression: Option<Compression>,
    pub(super) cpu_count: u32,
    pub(super) metadata: Metadata,
    /// Limits the memory taken by the options and by the latency text that they point to.
    pub(super) option_budget: Budget,
    pub(super) formats: Vec<Description>,
    pub(super) tables: Tables,
    pub(super) listings: Vec<BufferListing>,
    pub(super) missing_data: Vec<Error>,
    pub(super) damage: Vec<Error>,
    pub(super) inferences: Vec<String>,
}

impl<'a> Draft<'a> {
    pub(super) fn new(
        source: &'a Arc<Source>,
        file_size: u64,
        limits: &'a Limits,
        abi: Abi,
        page_size: u32,
    ) -> Self {
        Draft {
            source,
            limits,
            abi,
            ancient: false,
            page_size,
            compression: None,
            cpu_count: 0,
            metadata: Metadata::default(),
            option_budget: limits.memory_budget(file_size / 4),
            file_size,
            formats: Vec::new(),
            tables: Tables::default(),
            listings: Vec::new(),
            missing_data: Vec::new(),
            damage: Vec::new(),
            inferences: Vec::new(),
        }
    }

    pub(super) fn check_page_size(&self, size: u32) -> Result<()> {
        if size as usize > self.limits.page_size {
            return Err(Error::limit(
                format_args!("the page size {size}"),
                self.limits.page_size,
                "max_page_size",
            ));
        }
        if size < 64 || !size.is_multiple_of(4) {
            return Err(Error::damaged(format!("{size} is not a page size")));
        }
        Ok(())
    }

    /// Fails if another buffer with `more` CPUs would exceed the limits.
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
        if self.listings.len() >= most_buffers {
            return Err(Error::limit(
                "the number of buffers",
                most_buffers,
                "max_streams",
            ));
        }
        Ok(())
    }

    pub(super) fn add_option(&mut self, id: u16, reader: &mut Reader<'_>) -> Result<()> {
        let at = reader.at;
        if self.metadata.options.len() >= self.limits.options {
            return Err(
                Error::limit("the number of options", self.limits.options, "max_options").at(at),
            );
        }
        let bytes = reader.blob(4, usize::MAX, "an option")?;
        if bytes.len() > self.limits.section_size {
            return Err(
                Error::limit("an option", self.limits.section_size, "max_section_size").at(at),
            );
        }
        self.metadata.add(id, bytes.into_owned(), at, self.abi);
        Ok(())
    }

    /// The size of the page header's `commit` is the kernel's word size.
    pub(super) fn read_header_info(&mut self, reader: &mut Reader<'_>) -> Result<()> {
        reader.expect(b"header_page\0")?;
        let at = reader.at;
        let text = reader.blob(8, LONGEST_DESCRIPTION, "the page header's description")?;
        self.ancient = text.is_empty();
        match page_header_number(&text, b"commit;", b"size:") {
            Some(size @ (4 | 8)) => self.abi = Abi::new(self.abi.is_big_endian(), size == 8),
            _ if self.ancient => {}
            _ => self.damage.push(
                Error::damaged(
                    "the page header has no valid `commit`; using the recorder's word size",
                )
                .at(at),
            ),
        }
        reader.expect(b"header_event\0")?;
        reader.blob(8, LONGEST_DESCRIPTION, "the entry header's description")?;
        Ok(())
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
            let text = reader.blob(8, LONGEST_DESCRIPTION, "an event format")?;
            match Description::new(system.clone(), reader.keep(text), self.abi) {
                Ok(format) => self.formats.push(format),
                Err(error) => self.damage.push(error.at(at)),
            }
        }
        Ok(())
    }

    pub(super) fn read_systems(&mut self, reader: &mut Reader<'_>) -> Result<()> {
        let count = reader.u32("the count of systems")?;
        // A count that the section has no room for is damage, which reading on will show.
        if count as usize > self.limits.formats && 5 * u64::from(count) <= reader.remaining() {
            return Err(
                Error::limit("the number of systems", self.limits.formats, "max_formats")
                    .at(reader.at),
            );
        }
        for _ in 0..count {
            let system = reader.name("a system's name")?;
            self.read_system(&system, reader)?;
        }
        Ok(())
    }
}

/// The `size:` or the `offset:` of a field in the text of `header_page`.
pub(super) fn page_header_number(text: &[u8], field: &[u8], attribute: &[u8]) -> Option<u64> {
    let (_, attributes) = lines(text).find_map(|line| split_once(line, field))?;
    let (_, rest) = split_once(attributes, attribute)?;
    parse_digits(split_once(rest, b";")?.0, 10)
}
