//! One pass that counts what a trace holds, and finds what is wrong with it.

use std::cmp::Reverse;

use foldhash::HashMap;

use super::events::Events;
use crate::base::error::{Error, Result};

use crate::format::Format;
use crate::input::{Buffer, CpuStats};
use crate::read::event::Event;
use crate::read::loss::Loss;

/// Counts of a scan's events, and of what is missing or odd among them.
#[derive(Debug)]
pub struct Survey<'t> {
    formats: Vec<(&'t Format, u64)>,
    cpus: Vec<CpuSurvey<'t>>,
    unreadable: Option<(u64, Error)>,
}

/// The part of a [`Survey`] about one CPU of one buffer.
#[derive(Clone, Copy, Debug)]
pub struct CpuSurvey<'t> {
    buffer: &'t Buffer,
    cpu: u32,
    events: u64,
    gaps: u64,
    damaged_gaps: u64,
    lost_events: u64,
    backward_steps: u64,
    last_time: u64,
}

impl<'t> CpuSurvey<'t> {
    /// The buffer.
    pub fn buffer(&self) -> &'t Buffer {
        self.buffer
    }

    /// The CPU.
    pub fn cpu(&self) -> u32 {
        self.cpu
    }

    /// Its events.
    pub fn events(&self) -> u64 {
        self.events
    }

    /// The places where the kernel dropped events.
    pub fn gaps(&self) -> u64 {
        self.gaps
    }

    /// The events dropped there, as far as the kernel counted them in its pages or in the
    /// [statistics](crate::Metadata::cpu_stats) that the recorder saved.
    pub fn lost_events(&self) -> u64 {
        self.lost_events
    }

    /// The places where events are missing because the file is damaged.
    pub fn damaged_gaps(&self) -> u64 {
        self.damaged_gaps
    }

    /// The events that are older than the one before them.
    pub fn backward_steps(&self) -> u64 {
        self.backward_steps
    }
}

impl<'t> Survey<'t> {
    /// `statistics` are the recorder's, for each CPU that lost events and that the scan reads whole.
    pub(super) fn of(
        mut events: Events<'t>,
        statistics: &[(&'t Buffer, &CpuStats)],
    ) -> Result<Survey<'t>> {
        let mut tally = Tally::default();
        while let Some(event) = events.next_ref()? {
            tally.add_losses(event.losses());
            tally.add(event);
        }
        tally.add_losses(events.trailing_losses());
        // A page has no room to count a loss if it is full, and some losses leave no mark at all.
        for (buffer, stats) in statistics {
            let cpu = tally.cpu(buffer, stats.cpu());
            cpu.gaps = cpu.gaps.max(1);
            cpu.lost_events = cpu.lost_events.max(stats.lost_events());
        }

        let mut formats = Vec::from_iter(tally.formats);
        formats.sort_by_key(|&(format, count)| (Reverse(count), format.system(), format.name()));
        let mut cpus = Vec::from_iter(tally.cpus);
        // A trace's buffers lie in memory in their order.
        cpus.sort_by_key(|&(address_and_cpu, _)| address_and_cpu);
        Ok(Survey {
            formats,
            cpus: cpus.into_iter().map(|(_, cpu)| cpu).collect(),
            unreadable: tally.unreadable,
        })
    }

    /// The number of events.
    pub fn events(&self) -> u64 {
        self.cpus.iter().map(CpuSurvey::events).sum()
    }

    /// Each format that has events, with their number, the most frequent first.
    pub fn formats(&self) -> &[(&'t Format, u64)] {
        &self.formats
    }

    /// Each CPU that has events or gaps, by buffer and number.
    pub fn cpus(&self) -> &[CpuSurvey<'t>] {
        &self.cpus
    }

    /// How many events have no known format or are too short for their fields, and what is wrong with the first.
    pub fn unreadable_events(&self) -> Option<(u64, &Error)> {
        self.unreadable
            .as_ref()
            .map(|(count, first)| (*count, first))
    }
}

#[derive(Default)]
struct Tally<'t> {
    formats: HashMap<&'t Format, u64>,
    /// By the buffer's address and the CPU.
    cpus: HashMap<(usize, u32), CpuSurvey<'t>>,
    unreadable: Option<(u64, Error)>,
}

impl<'t> Tally<'t> {
    fn cpu(&mut self, buffer: &'t Buffer, cpu: u32) -> &mut CpuSurvey<'t> {
        let fresh = CpuSurvey {
            buffer,
            cpu,
            events: 0,
            gaps: 0,
            damaged_gaps: 0,
            lost_events: 0,
            backward_steps: 0,
            last_time: 0,
        };
        self.cpus
            .entry((std::ptr::from_ref(buffer).addr(), cpu))
            .or_insert(fresh)
    }

    fn add_losses(&mut self, losses: &[Loss<'t>]) {
        for loss in losses {
            let cpu = self.cpu(loss.buffer(), loss.cpu());
            if loss.is_damage() {
                cpu.damaged_gaps += 1;
                continue;
            }
            cpu.gaps += 1;
            cpu.lost_events = cpu.lost_events.saturating_add(loss.count().unwrap_or(0));
        }
    }

    fn add(&mut self, event: &Event<'t>) {
        let cpu = self.cpu(event.buffer(), event.cpu());
        cpu.events += 1;
        cpu.backward_steps += u64::from(event.timestamp() < cpu.last_time);
        cpu.last_time = event.timestamp();
        let format = event.format();
        *self.formats.entry(format).or_default() += 1;

        // Real formats have few fields, and the last ones are the first to be missed.
        let payload = event.payload();
        let mut last_fields = format.fields().iter().rev().take(16);
        let missing = last_fields
            .find(|field| field.try_bytes(payload).is_none() && field.is_present(payload));
        if missing.is_none() && format.is_known() {
            return;
        }
        let (count, _) = self.unreadable.get_or_insert_with(|| {
            let id = event.format_id() as i32;
            let error = match missing {
                Some(field) => field.missing(payload),
                None => Error::damaged(format!("the file has no format with id {id}")),
            };
            (0, event.locate(error))
        });
        *count += 1;
    }
}
