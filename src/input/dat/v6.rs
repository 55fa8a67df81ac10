//! Version 6: one item after another.

use super::draft::{BufferListing, Draft};
use super::metadata::{id, selected_clock};
use super::reader::Reader;
use super::section::Section;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::strings::lossy;
use crate::input::source::Source;

const OPTIONS: &[u8] = b"options  \0";
const LATENCY: &[u8] = b"latency  \0";
const FLYRECORD: &[u8] = b"flyrecord\0";

fn starts_with_tag(bytes: &[u8]) -> bool {
    [OPTIONS, LATENCY, FLYRECORD]
        .iter()
        .any(|tag| bytes.starts_with(tag))
}

pub(super) fn read(draft: &mut Draft<'_>, mut reader: Reader<'_>) -> Result<()> {
    let start = reader.at;
    if let Err(error) = read_metadata(draft, &mut reader) {
        // One wrong length hides all that follows it, but the CPU count is followed by a tag that can be found.
        let end = start
            .saturating_add(4 * draft.limits.section_size as u64)
            .min(draft.source.len());
        let tag = draft
            .source
            .search(start + 4..end, OPTIONS.len(), |_, bytes| {
                starts_with_tag(bytes)
            });
        reader.at = tag.ok_or_else(|| error.clone())? - 4;
        let cause = if error.kind() == ErrorKind::Truncated {
            "a length in the header is wrong"
        } else {
            "the header"
        };
        draft.damage.push(error.context(cause));
    }
    let stated_cpus = reader.u32("the CPU count")?;
    if reader.accept(OPTIONS) {
        while let id @ 1.. = reader.number(2, "the options")? as u16 {
            draft.add_option(id, &mut reader)?;
        }
    }
    draft.cpu_count = draft.metadata.cpu_count.unwrap_or(stated_cpus);
    draft
        .check_stream_count(draft.cpu_count)
        .map_err(|error| error.at(reader.at))?;

    if reader.accept(LATENCY) {
        let latency_text = Some(reader.bytes(reader.remaining(), "the text")?.into_owned());
        draft.listings.push(BufferListing {
            page_size: draft.page_size,
            latency_text,
            ..BufferListing::default()
        });
        return Ok(());
    }
    read_buffer(draft, String::new(), &mut reader)?;
    for index in 0..draft.metadata.options.len() {
        let option = &mut draft.metadata.options[index];
        if option.id != id::BUFFER {
            continue;
        }
        let payload = Source::from_bytes(option.bytes.clone());
        let mut payload = Reader::new(&payload, draft.abi, 0);
        let (Ok(offset), Ok(name)) = (payload.u64(""), payload.name("")) else {
            draft
                .missing_data
                .push(Error::damaged("an instance's option is malformed").at(option.offset));
            continue;
        };
        option.understood = true;
        match read_buffer(
            draft,
            name.clone(),
            &mut Reader::new(draft.source, draft.abi, offset),
        ) {
            Err(error) if error.kind() == ErrorKind::Limit => return Err(error),
            Err(error) => draft
                .missing_data
                .push(error.context(format_args!("the instance `{name}` is lost"))),
            Ok(()) => {}
        }
    }
    Ok(())
}

fn read_metadata(draft: &mut Draft<'_>, reader: &mut Reader<'_>) -> Result<()> {
    draft.read_header_info(reader)?;
    draft.read_system("ftrace", reader)?;
    draft.read_systems(reader)?;
    let (source, abi) = (draft.source, draft.abi);
    let limits = *draft.limits;
    let mut next_section = |count_size, what| {
        let offset = reader.at;
        let size = reader.number(count_size, what)?;
        reader.skip(size, what)?;
        Ok::<_, Error>(Section {
            source: source.clone(),
            abi,
            offset,
            size: reader.at - offset,
            compression: None,
        })
    };
    let tables = &mut draft.tables;
    next_section(4, "the symbol table")?.supply(&mut tables.symbols, 4, limits);
    next_section(4, "the table of printk strings")?.supply(&mut tables.printk, 4, limits);
    next_section(8, "the table of task names")?.supply(&mut tables.tasks, 8, limits);
    match starts_with_tag(
        &reader
            .clone()
            .bytes(4 + OPTIONS.len() as u64, "the CPU count")?[4..],
    ) {
        true => Ok(()),
        false => Err(Error::damaged(
            "no `options`, `flyrecord` or `latency` follows the CPU count",
        )
        .at(reader.at)),
    }
}

fn read_buffer(draft: &mut Draft<'_>, name: String, reader: &mut Reader<'_>) -> Result<()> {
    reader.expect(FLYRECORD)?;
    draft
        .check_stream_count(draft.cpu_count)
        .map_err(|error| error.at(reader.at))?;
    let ranges = (0..draft.cpu_count).map(|cpu| {
        Ok((
            cpu,
            reader.u64("the CPU table")?,
            reader.u64("the CPU table")?,
        ))
    });
    let ranges = ranges.collect::<Result<_>>()?;
    let has_clock = draft
        .metadata
        .options
        .iter()
        .any(|option| option.id == id::TRACECLOCK);
    let clock = has_clock
        .then(|| selected_clock(&lossy(&reader.blob(8, 4096, "").ok()?)))
        .flatten();
    draft.listings.push(BufferListing {
        name,
        clock,
        page_size: draft.page_size,
        ranges,
        ..BufferListing::default()
    });
    Ok(())
}
