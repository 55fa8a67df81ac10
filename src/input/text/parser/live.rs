//! Parses a text whose lines are still coming.

use super::{Parser, Time};
use crate::base::error::Result;
use crate::base::limits::Limits;
use crate::format::description::Description;
use crate::input::clock::Clock;
use crate::input::contents::Contents;
use crate::input::settings::Settings;
use crate::input::store::{Stores, StreamBatch};
use crate::input::text::writer::Writer;
use crate::input::text::{LONGEST_LINE, without_line_end};

pub(in crate::input) struct LiveText {
    parser: Parser,
    /// The start of a line whose end has not come.
    line: Vec<u8>,
}

impl LiveText {
    pub(in crate::input) fn new(limits: Limits) -> LiveText {
        LiveText {
            parser: Parser::new(limits),
            line: Vec::new(),
        }
    }

    pub(in crate::input) fn add(&mut self, text: &[u8]) -> Result<()> {
        for part in text.split_inclusive(|&byte| byte == b'\n') {
            let room = (LONGEST_LINE as usize).saturating_sub(self.line.len());
            self.line.extend(&part[..part.len().min(room)]);
            if part.ends_with(b"\n") {
                self.end_line()?;
            }
        }
        Ok(())
    }

    fn end_line(&mut self) -> Result<()> {
        self.parser.add_line(without_line_end(&self.line), true)?;
        self.line.clear();
        Ok(())
    }

    /// Takes the last event to be whole, and at the text's end its last line too.
    pub(in crate::input) fn pause(&mut self, is_end: bool) -> Result<()> {
        if is_end && !self.line.is_empty() {
            self.end_line()?;
        }
        self.parser.end_event()
    }

    pub(in crate::input) fn has_events(&self) -> bool {
        self.parser.has_events()
    }

    /// It grows with each new kind of event, and with each new key.
    pub(in crate::input) fn knowledge(&self) -> usize {
        self.parser.writer.knowledge()
    }

    /// Those of the kinds so far, from an id on.
    pub(in crate::input) fn descriptions(&self, first_id: usize) -> Result<Vec<Description>> {
        self.parser.writer.kinds.descriptions_from(first_id)
    }

    /// The events since the last call.
    pub(in crate::input) fn take_batches(&mut self) -> Result<Vec<StreamBatch>> {
        std::mem::replace(
            &mut self.parser.writer.stores,
            Stores::new(self.parser.limits),
        )
        .into_batches()
    }

    /// What the text so far says of itself, without events or formats.
    pub(in crate::input) fn contents(&self, settings: &Settings) -> Result<Contents> {
        let parser = &self.parser;
        let first_time = parser.first_time.ok_or_else(|| parser.refusal())?;
        let mut empty = Writer::new(parser.limits);
        empty.tasks.clone_from(&parser.writer.tasks);
        let clock = Clock::new("unknown", matches!(first_time, Time::Clock { .. }));
        let seen = parser
            .writer
            .stores
            .stream_keys()
            .into_iter()
            .map(|(_, cpu)| cpu.saturating_add(1))
            .max();
        Ok(Contents {
            cpu_count: seen
                .unwrap_or(1)
                .max(parser.remarks.cpu_count.min(parser.limits.streams as u64) as u32),
            has_process_ids: parser.draft.process_id.is_some(),
            ..empty.finish(&clock, settings)?
        })
    }
}
