//! The section headers of version 7.

use super::draft::Draft;
use super::reader::Reader;
use super::section::Section;
use crate::base::error::{Error, Result};

#[derive(Clone, Copy, Debug)]
pub(super) struct Header {
    pub(super) offset: u64,
    pub(super) id: u16,
    pub(super) is_compressed: bool,
    pub(super) has_description: bool,
    pub(super) size: u64,
}

impl Header {
    pub(super) const SIZE: u64 = 16;

    pub(super) fn read(draft: &Draft<'_>, offset: u64) -> Result<Header> {
        let mut reader = Reader::new(draft.source, draft.abi, offset);
        let mut number = |size| reader.number(size, "a section's header");
        let id = number(2)? as u16;
        let flags = number(2)?;
        let description = number(4)? as u32;
        let size = number(8)?;
        let is_compressed = flags & 1 != 0;
        if is_compressed && draft.compression.is_none() {
            return Err(
                Error::damaged("a section is marked as compressed, but the file is not").at(offset),
            );
        }
        Ok(Header {
            offset,
            id,
            is_compressed,
            has_description: description != u32::MAX,
            size,
        })
    }

    pub(super) fn expect(draft: &Draft<'_>, offset: u64, id: u16) -> Result<Header> {
        let header = Header::read(draft, offset)?;
        if header.id != id {
            let message = format!("section {id} should be here, but this is {}", header.id);
            return Err(Error::damaged(message).at(offset));
        }
        Ok(header)
    }

    pub(super) fn body(self) -> u64 {
        self.offset + Header::SIZE
    }

    pub(super) fn end(self) -> u64 {
        self.body().saturating_add(self.size)
    }

    pub(super) fn section(self, draft: &Draft<'_>) -> Section {
        let compression = draft.compression.filter(|_| self.is_compressed);
        Section {
            source: draft.source.clone(),
            abi: draft.abi,
            offset: self.body(),
            size: self.size,
            compression,
        }
    }

    /// The headers that follow each other from `offset` on, as far as they make sense.
    pub(super) fn walk(draft: &Draft<'_>, mut offset: u64) -> Vec<Header> {
        let mut headers = Vec::new();
        while headers.len() < draft.limits.options
            && let Ok(header) = Header::read(draft, offset)
            // The zeros that pad CPU data would pass for an empty section of options.
            && (header.id != 0 || header.size != 0)
            && header.id < 256
        {
            headers.push(header);
            offset = header.end();
        }
        headers
    }
}
