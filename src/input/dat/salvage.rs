//! Finds the CPUs' data in a version 7 section whose table is lost.

use std::collections::HashSet;
use std::ops::Range;

use super::chunks::{CHUNK_HEADER_SIZE, ChunkShape};
use super::draft::{BufferListing, Draft};
use super::metadata::CpuStats;
use super::page::PageHeader;
use super::section_header::Header;
use crate::base::error::Result;

/// trace-cmd compresses this many pages into every chunk but a CPU's last.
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
    let mut runs = match listing.compression {
        Some(codec) => {
            let shape = ChunkShape {
                codec,
                abi: draft.abi,
                page_size: SMALLEST_PAGE.min(draft.page_size.into()) as usize,
            };
            chunk_runs(draft, shape, data.body(), end, &mut listing)
        }
        None => page_runs(draft, data.body(), end),
    };
    draft.check_stream_count(runs.len().try_into().unwrap_or(u32::MAX))?;
    if let Some(last) = runs.last_mut()
        && last.end >= end
    {
        last.end = stated_end.max(last.end);
    }

    let mut cpus = active_cpus(draft, &listing.name);
    let basis = if cpus.len() >= runs.len() {
        "from the recorder's statistics"
    } else {
        cpus = (0..runs.len() as u32).collect();
        "by counting from 0"
    };
    for (cpu, run) in cpus.into_iter().zip(runs) {
        listing.ranges.push((cpu, run.start, run.end - run.start));
    }
    if !listing.ranges.is_empty() {
        draft.inferences.push(describe_inference(&listing, basis));
    }
    draft.listings.push(listing);
    Ok(())
}

/// The CPUs of `buffer` that had events, according to the recorder's statistics.
fn active_cpus(draft: &Draft<'_>, buffer: &str) -> Vec<u32> {
    let had_events = |stats: &CpuStats| {
        stats.counter("entries") > Some(0) || stats.counter("read events") > Some(0)
    };
    let all_stats = draft.metadata.cpu_stats().iter();
    all_stats
        .filter(|stats| stats.buffer() == buffer && had_events(stats))
        .map(CpuStats::cpu)
        .collect()
}

/// Tells the user what was guessed. `basis` says how the CPU numbers were chosen.
fn describe_inference(listing: &BufferListing, basis: &str) -> String {
    let title = match listing.name.as_str() {
        "" => "the top buffer".to_owned(),
        name => format!("the instance `{name}` (its name and clock are inferred too)"),
    };
    let split = if listing.compression.is_some() {
        ""
    } else {
        ", split where time steps back"
    };
    let count = listing.ranges.len();
    let shown = listing.ranges.iter().take(16);
    let numbers: Vec<_> = shown.map(|(cpu, ..)| cpu.to_string()).collect();
    let numbers = numbers.join(", ");
    format!(
        "{title}: found {count} run(s) of CPU data{split}; \
         their CPU numbers ({numbers}) are inferred {basis}"
    )
}

/// The top buffer is written first, and the instances in the order of their statistics.
fn infer_name(draft: &Draft<'_>) -> String {
    let taken: HashSet<_> = draft
        .listings
        .iter()
        .map(|listing| listing.name.as_str())
        .collect();
    if !taken.contains("") {
        return String::new();
    }
    for stats in draft.metadata.cpu_stats() {
        if !taken.contains(stats.buffer()) {
            return stats.buffer().to_owned();
        }
    }
    format!("instance{}", taken.len())
}

/// Each CPU has a count of chunks on a page boundary, and then the chunks.
fn chunk_runs(
    draft: &Draft<'_>,
    shape: ChunkShape,
    mut at: u64,
    end: u64,
    listing: &mut BufferListing,
) -> Vec<Range<u64>> {
    let mut runs: Vec<Range<u64>> = Vec::new();
    while runs.len() <= draft.limits.streams
        && let Some(first) = shape.search(draft.source, at..end)
    {
        let starts_cpu = (first - 4) % shape.page_size as u64 == 0 && first >= at + 4;
        at = first;
        let mut sizes = Vec::new();
        while at < end
            && let Some((compressed_size, size)) = shape.sizes_at(draft.source, at)
        {
            if sizes.len() < 2 {
                sizes.push(size);
            }
            at += CHUNK_HEADER_SIZE + compressed_size;
        }
        at = at.max(first + 1);
        match runs.last_mut() {
            // Chunks after damage belong to the CPU before.
            Some(run) if !starts_cpu => run.end = at,
            _ => runs.push(first - 4..at),
        }
        // An instance may have a page size of its own, which a full chunk gives away. The first
        // chunk is full if a second one follows.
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

/// Nothing marks the border between uncompressed runs, but a CPU's first page is older than the
/// last one of the CPU before.
fn page_runs(draft: &Draft<'_>, start: u64, end: u64) -> Vec<Range<u64>> {
    let page_size = u64::from(draft.page_size);
    let time_of_filled_page = |at| {
        let bytes = draft
            .source
            .read_up_to(at, PageHeader::size(draft.abi))
            .ok()?;
        let header = PageHeader::read(&bytes, draft.abi, page_size as usize).ok()?;
        (header.length > 0).then_some(header.time)
    };
    let mut runs: Vec<Range<u64>> = Vec::new();
    let mut latest = 0;
    for at in (start.next_multiple_of(page_size)..end).step_by(page_size as usize) {
        let time = time_of_filled_page(at);
        match runs.last_mut() {
            Some(run) if time.is_none_or(|time| time >= latest) => run.end = at + page_size,
            _ if time.is_some() => runs.push(at..at + page_size),
            _ => {}
        }
        latest = time.unwrap_or(latest);
        if runs.len() > draft.limits.streams {
            break;
        }
    }
    runs
}
