//! One pass that counts what a trace holds, and finds what is wrong with it.

use super::builder::Scan;
use crate::base::error::{Error, Result};
use crate::base::int_map::IntMap;
use crate::file::{Buffer, Stream};
use crate::format::{Format, Storage};
use crate::model::{Event, Loss, Trace};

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

    /// The events dropped there, as far as the kernel counted them.
    pub fn lost_events(&self) -> u64 {
        self.lost_events
    }

    /// The events that are older than the one before them.
    pub fn backward_steps(&self) -> u64 {
        self.backward_steps
    }
}

impl<'t> Survey<'t> {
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
    formats: IntMap<&'t Format, u64>,
    cpus: IntMap<usize, CpuSurvey<'t>>,
    unreadable: Option<(u64, Error)>,
}

impl<'t> Tally<'t> {
    fn cpu(&mut self, stream: &Stream, buffer: &'t Buffer) -> &mut CpuSurvey<'t> {
        let fresh = CpuSurvey {
            buffer,
            cpu: stream.cpu,
            events: 0,
            gaps: 0,
            lost_events: 0,
            backward_steps: 0,
            last_time: 0,
        };
        self.cpus
            .entry(std::ptr::from_ref(stream).addr())
            .or_insert(fresh)
    }

    fn add_losses(&mut self, losses: &[Loss<'t>]) {
        for loss in losses.iter().filter(|loss| !loss.is_damage()) {
            let cpu = self.cpu(loss.stream, loss.buffer());
            (cpu.gaps, cpu.lost_events) = (
                cpu.gaps + 1,
                cpu.lost_events.saturating_add(loss.count().unwrap_or(0)),
            );
        }
    }

    fn add(&mut self, event: &Event<'t>) {
        let (format, cpu) = (event.format(), self.cpu(event.stream, event.buffer()));
        cpu.events += 1;
        cpu.backward_steps +=
            u64::from(std::mem::replace(&mut cpu.last_time, event.timestamp()) > event.timestamp());
        *self.formats.entry(format).or_default() += 1;
        // Real formats have few fields, and the last ones are the first to be missed.
        let mut fields = format
            .fields()
            .iter()
            .rev()
            .take(16)
            .filter(|field| field.storage != Storage::Printed);
        let missing = fields.find(|field| field.bytes(event.payload()).is_none());
        if missing.is_some() || !format.is_known() {
            let first = || match missing {
                Some(field) => event.locate(field.missing(event.payload())),
                None => event.locate(Error::damaged(format!(
                    "the file has no format with id {}",
                    event.format_id() as i32
                ))),
            };
            self.unreadable.get_or_insert_with(|| (0, first())).0 += 1;
        }
    }
}

impl<'t> Scan<'t> {
    /// Reads all events and counts them.
    pub fn survey(&self) -> Result<Survey<'t>> {
        let (mut events, mut tally) = (self.events(), Tally::default());
        while let Some(event) = events.next_ref()? {
            tally.add_losses(event.losses());
            tally.add(event);
        }
        tally.add_losses(events.trailing_losses());
        let (mut formats, mut cpus) = (Vec::from_iter(tally.formats), Vec::from_iter(tally.cpus));
        formats.sort_by_key(|&(format, count)| {
            (std::cmp::Reverse(count), format.system(), format.name())
        });
        cpus.sort_by_key(|&(stream_address, _)| stream_address);
        Ok(Survey {
            formats,
            cpus: cpus.into_iter().map(|(_, cpu)| cpu).collect(),
            unreadable: tally.unreadable,
        })
    }
}

impl Trace {
    /// Reads every side table and format now, and returns all the damage that costs metadata.
    pub fn check_metadata(&self) -> Vec<Error> {
        self.file.tables.load_all(&self.limits);
        let formats = self
            .formats()
            .iter()
            .filter_map(Format::problem)
            .map(|error| error.clone().in_file(self.path()));
        self.metadata_damage().into_iter().chain(formats).collect()
    }
}
