//! Reads a section of metadata, compressed or not.

use std::sync::Arc;

use super::reader::Reader;
use crate::base::abi::Abi;
use crate::base::compression::{Compression, Decompressor};
use crate::base::error::{Error, Result};
use crate::base::limits::Limits;
use crate::input::source::Source;
use crate::kernel::Table;

/// The length in bytes that a table starts with.
#[derive(Clone, Copy)]
pub(super) enum LengthPrefix {
    /// The table fills its section.
    Absent,
    U32,
    U64,
}

/// A part of the file that holds metadata.
#[derive(Clone)]
pub(super) struct Section {
    pub(super) source: Arc<Source>,
    pub(super) abi: Abi,
    pub(super) offset: u64,
    pub(super) size: u64,
    pub(super) compression: Option<Compression>,
}

impl Section {
    /// Arranges for `table` to be read from this section when it is first used.
    pub(super) fn load_lazily<T: Default>(
        self,
        table: &mut Table<T>,
        prefix: LengthPrefix,
        limits: Limits,
    ) {
        let read_bytes = move |reader: &mut Reader<'_>| {
            let limit = limits.section_size;
            let bytes = match prefix {
                LengthPrefix::Absent if reader.remaining() > limit as u64 => {
                    return Err(Error::limit("its size", limit, "max_section_size"));
                }
                LengthPrefix::Absent => reader.bytes(reader.remaining(), "the table")?,
                LengthPrefix::U32 => reader.blob(4, limit, "the table")?,
                LengthPrefix::U64 => reader.blob(8, limit, "the table")?,
            };
            Ok(reader.keep(bytes))
        };
        table.set_source(
            self.offset,
            Box::new(move || Ok(self.read(&limits, read_bytes)?.into_vec())),
        );
    }

    /// Runs `read` on the decompressed contents.
    pub(super) fn read<T>(
        &self,
        limits: &Limits,
        read: impl FnOnce(&mut Reader<'_>) -> Result<T>,
    ) -> Result<T> {
        let mut reader = Reader::new(&self.source, self.abi, self.offset);
        let Some(codec) = self.compression else {
            return read(&mut reader.limited(self.size));
        };
        // The section's own size is not to be trusted: some recorders got it wrong.
        let compressed_size = reader.u32("a block's header")?;
        let size = reader.u32("a block's header")? as usize;
        if size > limits.section_size {
            let what = format!("a section of {size} bytes");
            return Err(Error::limit(what, limits.section_size, "max_section_size").at(self.offset));
        }
        let compressed = reader.bytes(compressed_size.into(), "a compressed section")?;
        let mut contents = Vec::new();
        if size > 0 {
            Decompressor::default()
                .decompress(codec, &compressed, size, &mut contents)
                .map_err(|error| error.at(self.offset))?;
        }
        let contents = Source::from_bytes(contents);
        read(&mut Reader::new(&contents, self.abi, 0).limited(size as u64))
            .map_err(|error| error.moved_to(self.offset))
    }
}
