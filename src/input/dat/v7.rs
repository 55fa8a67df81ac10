//! Version 7: sections, tied together by a chain of options.

use std::collections::{BTreeMap, HashSet};

use super::draft::{BufferListing, Draft};
use super::metadata::id;
use super::reader::Reader;
use super::salvage;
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
    let mut fault = match follow_options(draft, first_options, &mut followed) {
        Err(error) if error.kind() == ErrorKind::Limit => return Err(error),
        result => result.err(),
    };
    if fault.is_some() || followed.is_empty() {
        // Options that the broken chain does not reach still count.
        for header in walked.iter().filter(|header| header.id == id::DONE) {
            _ = follow_options_quietly(draft, header.offset, &mut followed);
        }
    }
    let pointers = take_pointers(draft, &walked);
    read_metadata(draft, &pointers);
    draft.cpu_count = draft.metadata.cpu_count.unwrap_or(0);
    draft.check_stream_count(draft.cpu_count)?;

    let mut claimed = HashSet::new();
    for index in 0..draft.metadata.options.len() {
        let option = &draft.metadata.options[index];
        if matches!(option.id, id::BUFFER | id::BUFFER_TEXT) {
            let (kind, at, payload) = (
                option.id,
                option.offset,
                Source::from_bytes(option.bytes.clone()),
            );
            let mut payload = Reader::new(&payload, draft.abi, 0).limited(payload.len());
            match read_buffer(draft, kind, &mut payload, &mut claimed) {
                Ok(()) => draft.metadata.options[index].understood = true,
                Err(error) if error.kind() == ErrorKind::Limit => return Err(error.moved_to(at)),
                Err(error) => {
                    fault = fault.or(Some(error.moved_to(at).context("a buffer's option")))
                }
            }
        }
    }

    let length = draft.source.len();
    let cut = || {
        Error::new(
            ErrorKind::Truncated,
            "the file is cut short, or its recorder was killed",
        )
        .at(length)
    };
    let is_data = |header: &&Header| header.id == id::BUFFER;
    let unclaimed: Vec<_> = walked
        .iter()
        .filter(is_data)
        .filter(|data| !claimed.contains(&data.offset))
        .collect();
    let has_unclaimed_data = unclaimed
        .iter()
        .any(|data| data.size > 0 || walked.last().is_some_and(|last| last.offset == data.offset));
    if has_unclaimed_data
        || (draft.listings.is_empty()
            && (fault.is_some() || unclaimed.is_empty() && !is_whole(&walked, length)))
    {
        let fault = fault
            .filter(|fault| fault.kind() != ErrorKind::Truncated)
            .unwrap_or_else(cut);
        if unclaimed.is_empty() {
            return Err(fault.advise("no events are left in it"));
        }
        if !salvage {
            return Err(
                fault.advise("its table of CPU data is missing, but `OpenOptions::salvage(true)` finds the events")
            );
        }
        draft
            .missing_data
            .push(fault.advise("its table of CPU data is missing"));
        let last_walked = walked.last().map_or(0, |last| last.offset);
        return unclaimed
            .into_iter()
            .try_for_each(|data| salvage::find_buffer(draft, *data, data.offset == last_walked));
    }
    // What follows the last options is not needed, but a cut there may have taken whole instances along.
    let last_options = followed.iter().max().copied().unwrap_or(reader.at);
    let tail = Header::walk(draft, last_options);
    let has_strings = walked
        .iter()
        .chain(&tail)
        .any(|header| header.id == id::STRINGS);
    let lacks_strings = !has_strings
        && tail
            .last()
            .is_some_and(|last| last.has_description && last.end() == length);
    let ends_inside = tail
        .last()
        .is_some_and(|last| last.end() != length && last.end().saturating_add(16) > length);
    draft
        .missing_data
        .extend(fault.or_else(|| (lacks_strings || ends_inside).then(cut)));
    Ok(())
}

/// Whether a file without buffers ends as a finished one does.
fn is_whole(walked: &[Header], length: u64) -> bool {
    walked.last().is_some_and(|last| {
        last.end() == length && (last.id == id::STRINGS || !last.has_description)
    })
}

fn follow_options(draft: &mut Draft<'_>, first: u64, followed: &mut HashSet<u64>) -> Result<()> {
    match follow_options_quietly(draft, first, followed)? {
        0 => Ok(()),
        repeated => Err(Error::damaged("the chain of options runs in a circle").at(repeated)),
    }
}

/// Returns the offset at which the chain ended: 0, or a section that was read before.
fn follow_options_quietly(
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
            // Sections may overlap or be compressed, so their sum is not bounded by the file's size.
            draft
                .option_budget
                .spend(reader.remaining(), "the size of the options")?;
            loop {
                match reader.number(2, "the options")? as u16 {
                    id::DONE => {
                        return reader
                            .skip(4, "the options")
                            .and_then(|()| reader.u64("the options"));
                    }
                    id => draft.add_option(id, reader)?,
                }
            }
        })?;
    }
    Ok(next)
}

/// The offset of each metadata section: where an option points, or else where the walk met it.
fn take_pointers(draft: &mut Draft<'_>, walked: &[Header]) -> BTreeMap<u16, u64> {
    let is_metadata = |id| {
        matches!(
            id,
            id::HEADER_INFO..=id::CMDLINES | id::BTF_FILE | id::MODULES_FILE
        )
    };
    let mut pointers: BTreeMap<_, _> = walked
        .iter()
        .map(|header| (header.id, header.offset))
        .collect();
    pointers.retain(|&id, _| is_metadata(id));
    for index in 0..draft.metadata.options.len() {
        let option = &draft.metadata.options[index];
        let (id, at) = (option.id, option.offset);
        let Some(offset) = draft
            .abi
            .read(&option.bytes, 0, 8)
            .filter(|_| is_metadata(id))
        else {
            continue;
        };
        match Header::expect(draft, offset, id) {
            Ok(_) => {
                pointers.insert(id, offset);
                draft.metadata.options[index].understood = true;
            }
            // `trace-cmd convert` copies these two with stale offsets.
            Err(_) if matches!(id, id::BTF_FILE | id::MODULES_FILE) => {}
            Err(error) => draft
                .damage
                .push(error.context(format_args!("the option at {at} points astray"))),
        }
    }
    pointers
}

fn read_metadata(draft: &mut Draft<'_>, pointers: &BTreeMap<u16, u64>) {
    let limits = draft.limits;
    for (&id, &offset) in pointers {
        let Ok(section) = Header::read(draft, offset).map(|header| header.section(draft)) else {
            continue;
        };
        let (title, result) = match id {
            id::HEADER_INFO => (
                "the page header",
                section.read(limits, |reader| draft.read_header_info(reader)),
            ),
            id::FTRACE_EVENTS => (
                "the ftrace formats",
                section.read(limits, |reader| draft.read_system("ftrace", reader)),
            ),
            id::EVENT_FORMATS => (
                "the event formats",
                section.read(limits, |reader| draft.read_systems(reader)),
            ),
            _ => {
                let tables = &mut draft.tables;
                match id {
                    id::KALLSYMS => section.supply(&mut tables.symbols, 4, *limits),
                    id::PRINTK => section.supply(&mut tables.printk, 4, *limits),
                    id::CMDLINES => section.supply(&mut tables.tasks, 8, *limits),
                    id::BTF_FILE => section.supply(&mut tables.btf, 0, *limits),
                    _ => section.supply(&mut tables.modules, 0, *limits),
                }
                continue;
            }
        };
        draft
            .damage
            .extend(result.err().map(|error| error.context(title)));
    }
}

fn read_buffer(
    draft: &mut Draft<'_>,
    kind: u16,
    option: &mut Reader<'_>,
    claimed: &mut HashSet<u64>,
) -> Result<()> {
    let (offset, name, clock) = (
        option.u64("the offset")?,
        option.name("the name")?,
        option.name("the clock")?,
    );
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
        option
            .clone()
            .skip(20 * u64::from(count), "the CPU table")?;
        draft.check_stream_count(count)?;
        if count > 0 {
            draft.check_page_size(listing.page_size)?;
        }
        for _ in 0..count {
            listing
                .ranges
                .push((option.u32("")?, option.u64("")?, option.u64("")?));
        }
    }
    claimed.insert(offset);
    draft.listings.push(listing);
    Ok(())
}

fn read_text(draft: &mut Draft<'_>, header: Header) -> Result<Vec<u8>> {
    let mut reader = Reader::new(draft.source, draft.abi, header.body());
    let Some(codec) = header.section(draft).compression else {
        draft
            .option_budget
            .spend(header.size.min(reader.remaining()), "the latency text")?;
        return Ok(reader.bytes(header.size, "the text")?.into_owned());
    };
    let (mut text, mut chunk, mut decompressor) = (Vec::new(), Vec::new(), Decompressor::default());
    for _ in 0..reader.u32("the count of chunks")? {
        let (stored, size) = (reader.u32("a chunk")?, reader.u32("a chunk")?);
        draft
            .option_budget
            .spend(u64::from(size) + u64::from(stored), "the latency text")?;
        decompressor.decompress(
            codec,
            &reader.bytes(stored.into(), "a chunk")?,
            size as usize,
            &mut chunk,
        )?;
        text.extend_from_slice(&chunk);
    }
    Ok(text)
}
