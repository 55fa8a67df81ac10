//! The header of a version 7 file: sections, tied together by a chain of options.
//!
//! Sections are found in two ways: through the offsets in the options, and by walking from one
//! section header to the next. The walk finds what a broken chain of options does not reach.

use std::collections::{BTreeMap, HashSet};

use super::draft::{BufferListing, Draft};
use super::metadata::id;
use super::reader::Reader;
use super::salvage;
use super::section::LengthPrefix;
use super::section_header::Header;
use crate::base::compression::{Compression, Decompressor};
use crate::base::error::{Error, ErrorKind, Result};
use crate::input::source::Source;

pub(super) fn read(draft: &mut Draft<'_>, mut reader: Reader<'_>, salvage: bool) -> Result<()> {
    draft.compression = Compression::named(&reader.name("the compression's name")?)?;
    reader.name("the compression's version")?;
    let first_options = reader.u64("the offset of the options")?;
    let walked = Header::walk(draft, reader.at);

    let mut followed = HashSet::new();
    let chain_fault = match follow_options(draft, first_options, &mut followed) {
        Err(error) if error.is_fatal() => return Err(error),
        result => result.err(),
    };
    if chain_fault.is_some() || followed.is_empty() {
        // Options that the broken chain does not reach still count.
        for header in walked.iter().filter(|header| header.id == id::DONE) {
            _ = read_option_sections(draft, header.offset, &mut followed);
        }
    }
    let offsets = locate_metadata(draft, &walked);
    read_metadata(draft, &offsets)?;
    draft.cpu_count = draft.metadata.cpu_count.unwrap_or(0);
    draft.check_stream_count(draft.cpu_count)?;

    let buffers = read_buffers(draft)?;
    let fault = chain_fault.or(buffers.first_fault);

    let length = draft.source.len();
    let unlisted: Vec<Header> = walked
        .iter()
        .filter(|header| header.id == id::BUFFER && !buffers.sections.contains(&header.offset))
        .copied()
        .collect();
    // A killed recorder leaves the size of its last section at 0.
    let is_last = |data: &Header| walked.last().is_some_and(|last| last.offset == data.offset);
    let has_unlisted_data = unlisted.iter().any(|data| data.size > 0 || is_last(data));
    let is_unfinished = unlisted.is_empty() && !is_whole(&walked, length);
    let lost_all_buffers = draft.listings.is_empty() && (fault.is_some() || is_unfinished);
    if has_unlisted_data || lost_all_buffers {
        let fault = match fault {
            Some(fault) if fault.kind() != ErrorKind::Truncated => fault,
            _ => cut_short(length),
        };
        if unlisted.is_empty() {
            return Err(fault.advise("no events are left in it"));
        }
        if !salvage {
            return Err(fault.advise(
                "its table of CPU data is missing, but `OpenOptions::salvage(true)` finds the events",
            ));
        }
        let fault = fault.advise("its table of CPU data is missing");
        draft.missing_data.push(fault);
        for data in &unlisted {
            salvage::find_buffer(draft, *data, is_last(data))?;
        }
        return Ok(());
    }

    let last_options = followed.iter().max().copied().unwrap_or(reader.at);
    if let Some(fault) = fault {
        draft.missing_data.push(fault);
    } else if is_tail_cut(draft, &walked, last_options) {
        draft.missing_data.push(cut_short(length));
    }
    Ok(())
}

fn cut_short(file_length: u64) -> Error {
    let message = "the file is cut short, or its recorder was killed";
    Error::new(ErrorKind::Truncated, message).at(file_length)
}

/// Whether the file is cut after its last options. What follows them is not needed, but a cut
/// there may have taken whole instances along.
fn is_tail_cut(draft: &Draft<'_>, walked: &[Header], last_options: u64) -> bool {
    let length = draft.source.len();
    let tail = Header::walk(draft, last_options);
    let Some(last) = tail.last() else {
        return false;
    };
    if last.end() != length {
        // The file ends inside this section, or inside the header of the next.
        return last.end().saturating_add(Header::SIZE) > length;
    }
    // A description refers to the section of strings, which is written last.
    let has_strings = walked
        .iter()
        .chain(&tail)
        .any(|header| header.id == id::STRINGS);
    last.has_description && !has_strings
}

/// Whether a file without buffers ends as a finished one does.
fn is_whole(walked: &[Header], length: u64) -> bool {
    walked.last().is_some_and(|last| {
        last.end() == length && (last.id == id::STRINGS || !last.has_description)
    })
}

/// Reads the chain of options that starts at `first`, and adds its offsets to `followed`.
fn follow_options(draft: &mut Draft<'_>, first: u64, followed: &mut HashSet<u64>) -> Result<()> {
    let end = read_option_sections(draft, first, followed)?;
    if end != 0 {
        return Err(Error::damaged("the chain of options runs in a circle").at(end));
    }
    Ok(())
}

/// Returns the offset at which the chain ended: 0, or a section that was read before.
fn read_option_sections(
    draft: &mut Draft<'_>,
    mut next: u64,
    followed: &mut HashSet<u64>,
) -> Result<u64> {
    let limits = draft.limits;
    while next != 0 && !followed.contains(&next) {
        let header = Header::expect(draft, next, id::DONE)?;
        followed.insert(next);
        if followed.len() > limits.options {
            return Err(
                Error::limit("the chain of options", limits.options, "max_options").at(next),
            );
        }
        next = header.section(draft).read(limits, |reader| {
            // Sections may overlap or be compressed, so their sum is not bounded by the file's
            // size.
            draft
                .option_budget
                .spend(reader.remaining(), "the size of the options")?;
            loop {
                match reader.number(2, "the options")? as u16 {
                    id::DONE => {
                        // This option holds its own size and the offset of the next section.
                        reader.skip(4, "the options")?;
                        return reader.u64("the options");
                    }
                    id => draft.add_option(id, reader)?,
                }
            }
        })?;
    }
    Ok(next)
}

fn is_metadata(id: u16) -> bool {
    matches!(
        id,
        id::HEADER_INFO..=id::CMDLINES | id::BTF_FILE | id::MODULES_FILE
    )
}

/// The offset of each metadata section: where an option points, or else where the walk met it.
fn locate_metadata(draft: &mut Draft<'_>, walked: &[Header]) -> BTreeMap<u16, u64> {
    let mut offsets = BTreeMap::new();
    for header in walked.iter().filter(|header| is_metadata(header.id)) {
        offsets.insert(header.id, header.offset);
    }
    for index in 0..draft.metadata.options.len() {
        let option = &draft.metadata.options[index];
        let id = option.id;
        if !is_metadata(id) {
            continue;
        }
        let Some(offset) = draft.abi.read(&option.bytes, 0, 8) else {
            continue;
        };
        match Header::expect(draft, offset, id) {
            Ok(_) => {
                offsets.insert(id, offset);
                draft.metadata.options[index].understood = true;
            }
            // `trace-cmd convert` copies these two with stale offsets.
            Err(_) if matches!(id, id::BTF_FILE | id::MODULES_FILE) => {}
            Err(error) => {
                let at = option.offset;
                let error = error.context(format_args!("the option at {at} points astray"));
                draft.damage.push(error);
            }
        }
    }
    offsets
}

fn read_metadata(draft: &mut Draft<'_>, offsets: &BTreeMap<u16, u64>) -> Result<()> {
    for &offset in offsets.values() {
        if let Ok(header) = Header::read(draft, offset)
            && let Err(error) = read_metadata_section(draft, header)
        {
            if error.is_fatal() {
                return Err(error);
            }
            draft.damage.push(error);
        }
    }
    Ok(())
}

/// Version 6 has no place for these two tables, so tracedat writes them there as in version 7.
pub(super) fn read_btf_and_modules(draft: &mut Draft<'_>) -> Result<()> {
    let mut offsets = BTreeMap::new();
    for option in &draft.metadata.options {
        if let id::BTF_FILE | id::MODULES_FILE = option.id
            && let Some(offset) = draft.abi.read(&option.bytes, 0, 8)
            && Header::expect(draft, offset, option.id).is_ok()
        {
            offsets.insert(option.id, offset);
        }
    }
    read_metadata(draft, &offsets)
}

/// Formats are read at once, and the other tables when they are first used.
fn read_metadata_section(draft: &mut Draft<'_>, header: Header) -> Result<()> {
    use LengthPrefix::{Absent, U32, U64};
    let limits = *draft.limits;
    let section = header.section(draft);
    match header.id {
        id::HEADER_INFO => section
            .read(&limits, |reader| draft.read_header_info(reader))
            .map_err(|error| error.context("the page header"))?,
        id::FTRACE_EVENTS => section
            .read(&limits, |reader| draft.read_system("ftrace", reader))
            .map_err(|error| error.context("the ftrace formats"))?,
        id::EVENT_FORMATS => section
            .read(&limits, |reader| draft.read_systems(reader))
            .map_err(|error| error.context("the event formats"))?,
        id::KALLSYMS => section.load_lazily(&mut draft.tables.symbols, U32, limits)?,
        id::PRINTK => section.load_lazily(&mut draft.tables.printk, U32, limits)?,
        id::CMDLINES => section.load_lazily(&mut draft.tables.tasks, U64, limits)?,
        id::BTF_FILE => section.load_lazily(&mut draft.tables.btf, Absent, limits)?,
        id::MODULES_FILE => section.load_lazily(&mut draft.tables.modules, Absent, limits)?,
        _ => {}
    }
    Ok(())
}

/// The outcome of reading the options that list buffers.
#[derive(Default)]
struct ListedBuffers {
    /// The offsets of the data sections that a valid option points to.
    sections: HashSet<u64>,
    first_fault: Option<Error>,
}

/// Fails only if a limit is exceeded. A damaged option does not hide the other buffers.
fn read_buffers(draft: &mut Draft<'_>) -> Result<ListedBuffers> {
    let mut buffers = ListedBuffers::default();
    for index in 0..draft.metadata.options.len() {
        let option = &draft.metadata.options[index];
        let kind = option.id;
        if !matches!(kind, id::BUFFER | id::BUFFER_TEXT) {
            continue;
        }
        let at = option.offset;
        let payload = Source::from_bytes(option.bytes.clone());
        let mut payload = Reader::new(&payload, draft.abi, 0).limited(payload.len());
        match read_buffer(draft, kind, &mut payload) {
            Ok(section) => {
                buffers.sections.insert(section);
                draft.metadata.options[index].understood = true;
            }
            Err(error) if error.is_fatal() => return Err(error.moved_to(at)),
            Err(error) => {
                let error = error.moved_to(at).context("a buffer's option");
                buffers.first_fault.get_or_insert(error);
            }
        }
    }
    Ok(buffers)
}

/// Lists the buffer that `option` describes, and returns the offset of its data section.
fn read_buffer(draft: &mut Draft<'_>, kind: u16, option: &mut Reader<'_>) -> Result<u64> {
    let offset = option.u64("the offset")?;
    let name = option.name("the name")?;
    let clock = option.name("the clock")?;
    let header = Header::expect(draft, offset, kind)?;
    let mut listing = BufferListing {
        name,
        clock: Some(clock).filter(|clock| !clock.is_empty()),
        page_size: draft.page_size,
        compression: header.section(draft).compression,
        ..BufferListing::default()
    };
    if kind == id::BUFFER_TEXT {
        draft.check_stream_count(0)?;
        listing.latency_text = Some(read_text(draft, header)?);
    } else {
        listing.page_size = option.u32("the page size")?;
        let count = option.u32("the CPU count")?;
        // Check that the whole table is there before anything is allocated for it.
        let table_size = 20 * u64::from(count);
        option.clone().skip(table_size, "the CPU table")?;
        draft.check_stream_count(count)?;
        if count > 0 {
            draft.check_page_size(listing.page_size)?;
        }
        for _ in 0..count {
            let cpu = option.u32("")?;
            let start = option.u64("")?;
            let size = option.u64("")?;
            listing.ranges.push((cpu, start, size));
        }
    }
    draft.listings.push(listing);
    Ok(offset)
}

fn read_text(draft: &mut Draft<'_>, header: Header) -> Result<Vec<u8>> {
    let mut reader = Reader::new(draft.source, draft.abi, header.body());
    let Some(codec) = header.section(draft).compression else {
        draft
            .option_budget
            .spend(header.size.min(reader.remaining()), "the latency text")?;
        return Ok(reader.bytes(header.size, "the text")?.into_owned());
    };
    let mut text = Vec::new();
    let mut chunk = Vec::new();
    let mut decompressor = Decompressor::default();
    for _ in 0..reader.u32("the count of chunks")? {
        let compressed_size = u64::from(reader.u32("a chunk")?);
        let size = reader.u32("a chunk")?;
        let cost = compressed_size + u64::from(size);
        draft.option_budget.spend(cost, "the latency text")?;
        let compressed = reader.bytes(compressed_size, "a chunk")?;
        decompressor.decompress(codec, &compressed, size as usize, &mut chunk)?;
        text.extend_from_slice(&chunk);
    }
    Ok(text)
}
