//! Finds the CPUs' data in a version 7 section whose table is lost.

use super::chunks::{CHUNK_HEADER_SIZE, ChunkShape};
use super::draft::{BufferListing, Draft};
use super::page::PageHeader;
use super::section_header::Header;
use crate::base::error::Result;

/// trace-cmd packs this many pages into every chunk but a CPU's last.
const PAGES_PER_CHUNK: u64 = 10;
const SMALLEST_PAGE: u64 = 4096;

/// Adds the buffer that `data` holds. `is_last` tells that no section follows it.
pub(super) fn find_buffer(draft: &mut Draft<'_>, data: Header, is_last: bool) -> Result<()> {
    // A killed recorder has not yet filled in the size.
    let stated_end = if data.size == 0 && is_last {
        u64::MAX
    } else {
        data.end()
    };
    let end = stated_end.min(draft.source.len());
    let mut listing = BufferListing {
        name: infer_name(draft),
        page_size: draft.page_size,
        compression: data.section(draft).compression,
        ..BufferListing::default()
    };
    let mut starts_and_ends = match listing.compression {
        Some(codec) => {
            let page_size = SMALLEST_PAGE.min(draft.page_size.into()) as usize;
            chunk_runs(
                draft,
                ChunkShape {
                    codec,
                    abi: draft.abi,
                    page_size,
                },
                data.body(),
                end,
                &mut listing,
            )
        }
        None => page_runs(draft, data.body(), end),
    };
    draft.check_stream_count(starts_and_ends.len().try_into().unwrap_or(u32::MAX))?;
    if let Some(last) = starts_and_ends.last_mut().filter(|last| last.1 >= end) {
        last.1 = stated_end.max(last.1);
    }

    let count = starts_and_ends.len();
    let stats = draft
        .metadata
        .cpu_stats()
        .iter()
        .filter(|stats| stats.buffer() == listing.name);
    let had_events = |stats: &&super::metadata::CpuStats| {
        ["entries", "read events"]
            .iter()
            .any(|label| stats.counter(label) > Some(0))
    };
    let active: Vec<_> = stats.filter(had_events).map(|stats| stats.cpu()).collect();
    let (cpus, basis) = match active.len() >= count {
        true => (active[..count].to_vec(), "from the recorder's statistics"),
        false => ((0..count as u32).collect(), "by counting from 0"),
    };
    listing.ranges = cpus
        .iter()
        .zip(starts_and_ends)
        .map(|(&cpu, (start, end))| (cpu, start, end - start))
        .collect();

    let title = match listing.name.as_str() {
        "" => "the top buffer".to_owned(),
        name => format!("the instance `{name}` (its name and clock are inferred too)"),
    };
    let split = if listing.compression.is_some() {
        ""
    } else {
        ", split where time steps back"
    };
    let numbers = cpus
        .iter()
        .take(16)
        .map(u32::to_string)
        .collect::<Vec<_>>()
        .join(", ");
    if count > 0 {
        draft.inferences.push(format!(
            "{title}: found {count} run(s) of CPU data{split}; their CPU numbers ({numbers}) are inferred {basis}"
        ));
    }
    draft.listings.push(listing);
    Ok(())
}

/// The top buffer is written first, and the instances in the order of their statistics.
fn infer_name(draft: &Draft<'_>) -> String {
    let taken: std::collections::HashSet<_> = draft
        .listings
        .iter()
        .map(|listing| listing.name.as_str())
        .collect();
    let mut names = std::iter::once("").chain(
        draft
            .metadata
            .cpu_stats()
            .iter()
            .map(|stats| stats.buffer()),
    );
    names
        .find(|name| !taken.contains(name))
        .map_or_else(|| format!("instance{}", taken.len()), str::to_owned)
}

/// Each CPU has a count of chunks on a page boundary, and then the chunks.
fn chunk_runs(
    draft: &Draft<'_>,
    shape: ChunkShape,
    mut at: u64,
    end: u64,
    listing: &mut BufferListing,
) -> Vec<(u64, u64)> {
    let mut runs: Vec<(u64, u64)> = Vec::new();
    while runs.len() <= draft.limits.streams
        && let Some(first) = shape.search(draft.source, at..end)
    {
        let starts_cpu = (first - 4) % shape.page_size as u64 == 0 && first >= at + 4;
        at = first;
        let mut sizes = Vec::new();
        while at < end
            && let Some((stored, plain)) = shape.sizes_at(draft.source, at)
        {
            sizes.extend((sizes.len() < 2).then_some(plain));
            at += CHUNK_HEADER_SIZE + stored;
        }
        at = at.max(first + 1);
        match runs.last_mut() {
            // Chunks after damage belong to the CPU before.
            Some(run) if !starts_cpu => run.1 = at,
            _ => runs.push((first - 4, at)),
        }
        // An instance may have a page size of its own, which a full chunk gives away.
        if let [full, _] = sizes[..]
            && full % PAGES_PER_CHUNK == 0
            && (full / PAGES_PER_CHUNK).is_power_of_two()
            && !listing.name.is_empty()
            && draft
                .check_page_size((full / PAGES_PER_CHUNK) as u32)
                .is_ok()
        {
            listing.page_size = (full / PAGES_PER_CHUNK) as u32;
        }
    }
    runs
}

/// Nothing marks the border between uncompressed runs, but a CPU's first page is older than the last
/// one of the CPU before.
fn page_runs(draft: &Draft<'_>, start: u64, end: u64) -> Vec<(u64, u64)> {
    let page_size = u64::from(draft.page_size);
    let time_of_filled_page = |at| {
        let bytes = draft
            .source
            .read_up_to(at, PageHeader::size(draft.abi))
            .ok()?;
        let header = PageHeader::read(&bytes, draft.abi, page_size as usize).ok()?;
        (header.length > 0).then_some(header.time)
    };
    let mut runs: Vec<(u64, u64)> = Vec::new();
    let mut latest = 0;
    for at in (start.next_multiple_of(page_size)..end).step_by(page_size as usize) {
        let time = time_of_filled_page(at);
        match runs.last_mut() {
            Some(run) if time.is_none_or(|time| time >= latest) => run.1 = at + page_size,
            _ if time.is_some() => runs.push((at, at + page_size)),
            _ => {}
        }
        latest = time.unwrap_or(latest);
        if runs.len() > draft.limits.streams {
            break;
        }
    }
    runs
}
