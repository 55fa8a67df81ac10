//! Makes buffers and streams of what a file's header lists.

use std::collections::BTreeSet;
use std::collections::HashMap;
use std::sync::Arc;

use super::block_format::block_format;
use super::chunks::Chunks;
use super::draft::{BufferListing, Draft};
use super::extent::{Extent, Unreadable};
use super::metadata::Uname;
use super::page::PageLayout;
use super::page_runs::PageRuns;
use super::strides::Strides;
use crate::base::compression::Compression;
use crate::base::error::{Error, Result};
use crate::format::Catalog;
use crate::format::kernel::{Kernel, LastBoot, ProcessMap, Program, Programs};
use crate::input::buffer::Buffer;
use crate::input::clock::Clock;
use crate::input::contents::{Contents, TraceKind};
use crate::input::settings::Settings;
use crate::stream::batch::{Blocks, Recording, Stream};

/// The data of one CPU in one buffer, as the header lists it.
struct CpuData {
    buffer: usize,
    cpu: u32,
    extent: Extent,
    compression: Option<Compression>,
    /// What makes all of it unreadable.
    fault: Option<Error>,
}

pub(super) fn assemble(
    mut draft: Draft<'_>,
    version: u32,
    settings: &Settings,
) -> Result<Contents> {
    draft.metadata.page_size = Some(draft.page_size as usize);
    draft.metadata.finish();
    let kernel = Arc::new(take_kernel(&mut draft, settings)?);
    let implied = block_format(&draft.formats, &kernel);
    let catalog = Catalog::with_implied(std::mem::take(&mut draft.formats), implied, &kernel);

    let mut listings = std::mem::take(&mut draft.listings);
    listings.sort_by_key(|listing| !listing.name.is_empty());
    let mut buffers = Vec::new();
    let mut all_data = Vec::new();
    for listing in listings {
        let layout = PageLayout {
            abi: draft.abi,
            size: listing.page_size as usize,
            ancient: draft.ancient,
            common: catalog.common,
        };
        let buffer = list_buffer(&mut draft, listing, buffers.len(), layout, &mut all_data);
        buffers.push(buffer);
    }
    keep_apart(&mut all_data);

    let stream_count = all_data.len();
    let mut time_shifts = std::mem::take(&mut draft.metadata.time_shifts);
    let kernel_of = |buffer: &Buffer| match draft
        .metadata
        .last_boot_info(buffer.name())
        .and_then(LastBoot::parse)
    {
        Some(boot) => Arc::new(kernel.as_in(boot)),
        None => kernel.clone(),
    };
    let kernels: Vec<_> = buffers.iter().map(kernel_of).collect();
    let all_stats = draft.metadata.cpu_stats().iter();
    let dropped: HashMap<_, _> = all_stats
        .map(|stats| ((stats.buffer(), stats.cpu()), stats.dropped_events()))
        .collect();
    let mut streams = Vec::new();
    for data in all_data {
        let mut correction = draft.metadata.correction.clone();
        // As in trace-cmd, a guest's shift applies to its top buffer only.
        if buffers[data.buffer].is_top()
            && let Some(samples) = time_shifts.get_mut(data.cpu as usize)
        {
            correction.samples = std::mem::take(samples);
        }
        let blocks: Box<dyn Blocks> = match (data.fault, data.compression) {
            (Some(fault), _) => Box::new(Unreadable(fault)),
            (None, Some(compression)) if draft.source.is_remote() => {
                Box::new(Strides::new(data.extent, compression, draft.limits))
            }
            (None, Some(compression)) => {
                Box::new(Chunks::new(data.extent, compression, draft.limits))
            }
            (None, None) => Box::new(PageRuns::new(data.extent, stream_count)),
        };
        let mut stream = Stream::new(data.buffer, data.cpu, kernels[data.buffer].clone(), blocks);
        stream.correction = correction;
        stream.dropped_events = dropped
            .get(&(buffers[data.buffer].name(), data.cpu))
            .copied()
            .unwrap_or(0);
        streams.push(stream);
    }

    let recording = Recording::new(
        kernel,
        catalog,
        streams,
        |stream| !buffers[stream.buffer].is_top(),
        draft.file_size,
    );
    Ok(Contents {
        version: Some(version),
        size: draft.source.len(),
        compression: draft.compression,
        metadata: draft.metadata,
        missing_data: draft.missing_data,
        damage: draft.damage,
        inferences: draft.inferences,
        ..Contents::new(TraceKind::Dat, recording, buffers, draft.cpu_count)
    })
}

pub(super) fn take_kernel(draft: &mut Draft<'_>, settings: &Settings) -> Result<Kernel> {
    draft
        .inferences
        .extend(settings.give_symbols(&mut draft.tables, None)?);
    let mut kernel = Kernel::new(draft.abi, *draft.limits, std::mem::take(&mut draft.tables));
    let uname = draft.metadata.uname();
    kernel.version = uname.and_then(Uname::version);
    kernel.machine = uname.map_or("", Uname::machine).to_owned();
    // The tracer's own formats come first, and several of them have a `char`.
    let mut first_formats = draft.formats.iter().take(32);
    kernel.char_is_signed = first_formats.find_map(|format| format.char_is_signed()) == Some(true);

    kernel.process_maps = draft.metadata.process_maps().into();
    let mappings = kernel.process_maps.iter().flat_map(ProcessMap::mappings);
    let paths = BTreeSet::from_iter(
        mappings
            .filter(|_| settings.symfs.is_some())
            .map(|mapping| mapping.path()),
    );
    let programs = paths
        .into_iter()
        .map(|path| Program::new(path.as_bytes(), None));
    kernel.programs = Arc::new(Programs::new(settings.symfs.clone(), programs.collect()));
    Ok(kernel)
}

/// Adds the data of the buffer's CPUs to `all_data`.
fn list_buffer(
    draft: &mut Draft<'_>,
    mut listing: BufferListing,
    buffer: usize,
    layout: PageLayout,
    all_data: &mut Vec<CpuData>,
) -> Buffer {
    listing.ranges.retain(|&(_, _, size)| size > 0);
    listing.ranges.sort_by_key(|&(cpu, ..)| cpu);
    let mut cpus = Vec::new();
    for (cpu, start, size) in listing.ranges {
        // Not even a loss may have such a number, since analyses keep a table by CPU. The file's
        // own count of CPUs is within the limit, so this is damage and not a large machine.
        if cpu as usize >= draft.limits.streams {
            let error = Error::damaged("the machine had no CPU with this number");
            draft
                .missing_data
                .push(error.at(start).in_stream(&listing.name, cpu));
            continue;
        }
        let mut fault = None;
        if cpus.last() == Some(&cpu) {
            fault = Some(Error::damaged("the CPU is listed twice").at(start));
        } else {
            cpus.push(cpu);
            draft.cpu_count = draft.cpu_count.max(cpu + 1);
        }
        let extent = Extent {
            source: draft.source.clone(),
            start,
            end: start.saturating_add(size),
            bound: draft.source.len(),
            layout,
        };
        all_data.push(CpuData {
            buffer,
            cpu,
            extent,
            compression: listing.compression,
            fault,
        });
    }
    let clock = listing.clock.as_deref().or(draft.metadata.clock.as_deref());
    let is_converted = draft.metadata.correction.cycles_to_nanoseconds.is_some();
    Buffer {
        clock: Clock::new(clock.unwrap_or("local"), is_converted),
        name: listing.name,
        page_size: layout.size,
        cpus,
        latency_text: listing.latency_text,
    }
}

/// Gives each byte to one stream at most, so that a small file cannot hold endless events.
fn keep_apart(all_data: &mut [CpuData]) {
    let mut by_offset: Vec<_> = all_data.iter_mut().collect();
    by_offset.sort_by_key(|data| data.extent.start);
    let mut previous: Option<&mut CpuData> = None;
    for data in by_offset {
        let start = data.extent.start;
        if let Some(earlier) = &mut previous {
            if earlier.extent.start == start {
                let message = format!("the data is also claimed by CPU {}", earlier.cpu);
                data.fault = Some(Error::damaged(message).at(start));
                continue;
            }
            earlier.extent.bound = earlier.extent.bound.min(start);
        }
        previous = Some(data);
    }
}
