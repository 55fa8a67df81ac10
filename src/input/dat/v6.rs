//! The header of a version 6 file, whose parts follow each other in a fixed order.

use super::draft::{BufferListing, Draft};
use super::metadata::{id, selected_clock};
use super::reader::Reader;
use super::section::{LengthPrefix, Section};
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
        if error.is_fatal() {
            return Err(error);
        }
        let Some(offset) = find_cpu_count(draft, start) else {
            return Err(error);
        };
        reader.at = offset;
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
    super::v7::read_btf_and_modules(draft)?;
    draft.cpu_count = draft.metadata.cpu_count.unwrap_or(stated_cpus);
    draft
        .check_stream_count(draft.cpu_count)
        .map_err(|error| error.at(reader.at))?;

    if reader.accept(LATENCY) {
        let text = reader.bytes(reader.remaining(), "the text")?;
        draft.listings.push(BufferListing {
            page_size: draft.page_size,
            latency_text: Some(text.into_owned()),
            ..BufferListing::default()
        });
        return Ok(());
    }
    read_buffer(draft, String::new(), &mut reader)?;
    read_instances(draft)
}

/// Searches for the CPU count in a damaged header. One wrong length hides all that follows it,
/// but the four bytes of the count are followed by a tag that can be found.
fn find_cpu_count(draft: &Draft<'_>, start: u64) -> Option<u64> {
    let longest_header = 4 * draft.limits.section_size as u64;
    let end = start.saturating_add(longest_header).min(draft.source.len());
    let tag = draft
        .source
        .search(start + 4..end, OPTIONS.len(), |_, bytes| {
            starts_with_tag(bytes)
        })?;
    Some(tag - 4)
}

/// Reads the buffers that `BUFFER` options point to.
fn read_instances(draft: &mut Draft<'_>) -> Result<()> {
    for index in 0..draft.metadata.options.len() {
        let option = &mut draft.metadata.options[index];
        if option.id != id::BUFFER {
            continue;
        }
        let payload = Source::from_bytes(option.bytes.clone());
        let mut payload = Reader::new(&payload, draft.abi, 0);
        let (Ok(offset), Ok(name)) = (payload.u64(""), payload.name("")) else {
            let error = Error::damaged("an instance's option is malformed").at(option.offset);
            draft.missing_data.push(error);
            continue;
        };
        option.understood = true;
        let mut reader = Reader::new(draft.source, draft.abi, offset);
        if let Err(error) = read_buffer(draft, name.clone(), &mut reader) {
            if error.is_fatal() {
                return Err(error);
            }
            let error = error.context(format_args!("the instance `{name}` is lost"));
            draft.missing_data.push(error);
        }
    }
    Ok(())
}

fn read_metadata(draft: &mut Draft<'_>, reader: &mut Reader<'_>) -> Result<()> {
    draft.read_header_info(reader)?;
    draft.read_system("ftrace", reader)?;
    draft.read_systems(reader)?;

    let limits = *draft.limits;
    let symbols = skip_table(draft, reader, 4, "the symbol table")?;
    // A table may seem too large only because its length is damaged, which the tag will show.
    let mut within_limit =
        symbols.load_lazily(&mut draft.tables.symbols, LengthPrefix::U32, limits);
    let printk = skip_table(draft, reader, 4, "the table of printk strings")?;
    within_limit =
        within_limit.and(printk.load_lazily(&mut draft.tables.printk, LengthPrefix::U32, limits));
    let tasks = skip_table(draft, reader, 8, "the table of task names")?;
    within_limit =
        within_limit.and(tasks.load_lazily(&mut draft.tables.tasks, LengthPrefix::U64, limits));

    let count_and_tag = reader
        .clone()
        .bytes(4 + OPTIONS.len() as u64, "the CPU count")?;
    if !starts_with_tag(&count_and_tag[4..]) {
        let message = "no `options`, `flyrecord` or `latency` follows the CPU count";
        return Err(Error::damaged(message).at(reader.at));
    }
    within_limit
}

/// Steps over a table that starts with a length of `prefix_size` bytes, and returns its place.
pub(super) fn skip_table(
    draft: &Draft<'_>,
    reader: &mut Reader<'_>,
    prefix_size: usize,
    what: &str,
) -> Result<Section> {
    let offset = reader.at;
    let size = reader.number(prefix_size, what)?;
    reader.skip(size, what)?;
    Ok(Section {
        source: draft.source.clone(),
        abi: draft.abi,
        offset,
        size: reader.at - offset,
        compression: None,
    })
}

fn read_buffer(draft: &mut Draft<'_>, name: String, reader: &mut Reader<'_>) -> Result<()> {
    reader.expect(FLYRECORD)?;
    draft
        .check_stream_count(draft.cpu_count)
        .map_err(|error| error.at(reader.at))?;
    let mut ranges = Vec::new();
    for cpu in 0..draft.cpu_count {
        let offset = reader.u64("the CPU table")?;
        let size = reader.u64("the CPU table")?;
        ranges.push((cpu, offset, size));
    }
    let options = &draft.metadata.options;
    let has_clock = options.iter().any(|option| option.id == id::TRACECLOCK);
    let clock = if has_clock && let Ok(text) = reader.blob(8, 4096, "") {
        selected_clock(&lossy(&text))
    } else {
        None
    };
    draft.listings.push(BufferListing {
        name,
        clock,
        page_size: draft.page_size,
        ranges,
        ..BufferListing::default()
    });
    Ok(())
}
