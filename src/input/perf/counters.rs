//! The events that are made of samples without a tracepoint's payload, such as those of a counter or a timer.

use foldhash::HashMap;

use super::attr::{Attr, Parts, Sample};
use super::header::Header;
use crate::base::error::Result;
use crate::base::format_text::FormatText;
use crate::format::description::Description;
use crate::input::event_name::{counter_name, split_perf_name};

#[derive(Default)]
pub(super) struct Counters {
    /// By an attr's position, the id of the format that is made for it.
    ids: Vec<Option<u16>>,
    pub(super) formats: Vec<Description>,
    /// By a counter's id and thread, its value when it was last read.
    values: HashMap<(u64, i32), u64>,
    payload: Vec<u8>,
}

impl Counters {
    /// By how much a counter has grown since the last sample that read it. An inherited one counts for each thread.
    pub(super) fn growth(&mut self, id: u64, tid: i32, attr: &Attr, value: u64) -> u64 {
        let before = self
            .values
            .insert((id, if attr.is_inherited { tid } else { 0 }), value);
        // It has started anew if its thread's number is used again.
        value.checked_sub(before.unwrap_or(0)).unwrap_or(value)
    }

    pub(super) fn payload(
        &mut self,
        position: usize,
        sample: &Sample<'_>,
        header: &Header,
    ) -> Result<&[u8]> {
        let id = self.format_id(position, header)?;
        let fields = [
            (id.into(), 2),
            (0, 2),
            (sample.tid as u64, 4),
            (sample.ip, 8),
            (sample.period, 8),
            (sample.address, 8),
        ];
        self.payload.clear();
        for (value, size) in fields {
            self.payload
                .extend_from_slice(&header.abi.padded(value, size)[..size]);
        }
        Ok(&self.payload)
    }

    fn format_id(&mut self, position: usize, header: &Header) -> Result<u16> {
        self.ids.resize(header.attrs.list.len(), None);
        if let Some(id) = self.ids[position] {
            return Ok(id);
        }
        // The kernel counts its own ids up from 1.
        let id = u16::MAX - self.formats.len().min(u16::MAX.into()) as u16;
        let format = make_format(&header.attrs.list[position], id, header)?;
        let is_same = |known: &Description| {
            known.name() == format.name() && known.system() == format.system()
        };
        // `cycles:u` and `cycles:k` are one kind of event.
        let id = match self.formats.iter().position(is_same) {
            Some(known) => u16::MAX - known as u16,
            None => {
                self.formats.push(format);
                id
            }
        };
        Ok(*self.ids[position].insert(id))
    }
}

fn make_format(attr: &Attr, id: u16, header: &Header) -> Result<Description> {
    let written = attr
        .name()
        .replace(|c: char| c.is_control() || c == ' ', "_");
    let mut described = header.tracing_data.iter().flat_map(|data| &data.formats);
    let (system, name) = match described
        .find(|format| attr.is_tracepoint() && u64::from(format.id) == attr.config)
    {
        Some(format) => (Some(format.system()), format.name()),
        None if attr.is_tracepoint() => split_perf_name(&written),
        None => (None, counter_name(&written)),
    };
    let mut text = FormatText::new(name, id);
    text.field("u64 ip", 8, 8, false);
    text.field("u64 period", 16, 8, false);
    let print_fmt = if attr.parts.contains(Parts::ADDR) {
        text.field("u64 addr", 24, 8, false);
        r#""ip=0x%llx period=%llu addr=0x%llx", REC->ip, REC->period, REC->addr"#
    } else {
        r#""ip=0x%llx period=%llu", REC->ip, REC->period"#
    };
    Description::new(
        system.unwrap_or(Description::UNNAMED_SYSTEM).into(),
        text.finish(print_fmt).into_bytes().into(),
        header.payload_abi(),
    )
}
