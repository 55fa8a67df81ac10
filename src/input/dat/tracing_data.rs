//! The formats and tables that perf keeps of tracepoints. They are laid out as in version 6.

use std::sync::Arc;

use super::draft::Draft;
use super::reader::Reader;
use super::section::LengthPrefix;
use super::{preamble, v6};
use crate::base::abi::Abi;
use crate::base::error::{Error, Result};
use crate::base::limits::Limits;
use crate::format::description::Description;
use crate::format::kernel::Tables;
use crate::input::source::Source;

pub(crate) struct TracingData {
    pub(crate) abi: Abi,
    pub(crate) page_size: usize,
    pub(crate) formats: Vec<Description>,
    pub(crate) tables: Tables,
    pub(crate) damage: Vec<Error>,
}

impl TracingData {
    pub(crate) fn read(bytes: Vec<u8>, limits: &Limits) -> Result<TracingData> {
        let source = Arc::new(Source::from_bytes(bytes));
        let mut reader = Reader::new(&source, Abi::LITTLE_64, 0);
        reader.expect(preamble::MAGIC)?;
        reader.name("its version")?;
        reader.abi = preamble::read_abi(&mut reader)?;
        let page_size = reader.u32("the preamble")?;
        let mut draft = Draft::new(&source, source.len(), limits, reader.abi, page_size);
        draft.read_header_info(&mut reader)?;
        draft.read_system("ftrace", &mut reader)?;
        draft.read_systems(&mut reader)?;
        v6::skip_table(&draft, &mut reader, 4, "the symbol table")?.load_lazily(
            &mut draft.tables.symbols,
            LengthPrefix::U32,
            *limits,
        )?;
        v6::skip_table(&draft, &mut reader, 4, "the table of printk strings")?.load_lazily(
            &mut draft.tables.printk,
            LengthPrefix::U32,
            *limits,
        )?;
        Ok(TracingData {
            abi: draft.abi,
            page_size: page_size as usize,
            formats: draft.formats,
            tables: draft.tables,
            damage: draft.damage,
        })
    }
}
