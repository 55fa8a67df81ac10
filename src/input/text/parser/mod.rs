//! Decides what each line is, and gathers the lines that belong to one event.

mod fork;
#[cfg(all(feature = "live", target_os = "linux"))]
pub(super) mod live;

use std::collections::BTreeSet;

use super::frames::PerfFrame;
use super::graph::{self, Graph};
use super::header::{Header, Layout, Time};
use super::identify::identify;
use super::remarks::{FACTS, LossNote, Remark, Remarks, name_layout};
use super::wrappers::{ESCAPE, has_hole, without_colours, without_script_quotes};
use super::writer::{Draft, Writer};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::limits::Limits;
use crate::base::strings::{find, parse_digits, split_once};
use crate::input::clock::Clock;
use crate::input::contents::Contents;
use crate::input::settings::Settings;
use crate::input::store::LONGEST_PART;

/// Descriptors have 16 bits, and need room beside the message.
const LONGEST_MESSAGE: usize = 60_000;

/// Which lines may still belong to the last event.
#[derive(Clone, Copy, PartialEq)]
enum Sequel {
    Nothing,
    KernelFrames,
    UserFrames,
    PerfFrames,
    /// A marker may have several lines.
    Text,
}

pub(super) struct Parser {
    limits: Limits,
    writer: Writer,
    remarks: Remarks,
    graph: Graph,
    /// The last event, if `sequel` is set.
    draft: Draft,
    sequel: Option<Sequel>,
    /// That of the first event. The others must have the same unit, and not be finer.
    first_time: Option<Time>,
    /// The last time, and how many events before the last had it too.
    tie: (u64, u64),
    /// trace-cmd gives an event's prefix to the line about a loss before it.
    lent_instance: Option<Vec<u8>>,
    /// The streams that have been told of the last hole, or else of the events which the title says were
    /// overwritten.
    told_of_loss: BTreeSet<(usize, u32)>,
    inferences: BTreeSet<&'static str>,
    spare: Vec<u8>,
    line_number: u64,
    /// How many lines were not understood, and the first one's number.
    skipped: Option<(u64, u64)>,
    first_skipped: Vec<u8>,
    last_skipped: u64,
    last_event: u64,
    /// Set if it parses a piece for another parser.
    forked: Option<fork::Forked>,
}

impl Parser {
    pub(super) fn new(limits: Limits) -> Parser {
        Parser {
            limits,
            writer: Writer::new(limits),
            remarks: Remarks::default(),
            graph: Graph::default(),
            draft: Draft::default(),
            sequel: None,
            first_time: None,
            tie: (0, 0),
            lent_instance: None,
            told_of_loss: BTreeSet::new(),
            inferences: BTreeSet::new(),
            spare: Vec::new(),
            line_number: 0,
            skipped: None,
            first_skipped: Vec::new(),
            last_skipped: 0,
            last_event: 0,
            forked: None,
        }
    }

    pub(super) fn has_events(&self) -> bool {
        self.first_time.is_some()
    }

    /// `may_be_odd` is false if the line is known to have no escape character and no NUL.
    pub(super) fn add_line(&mut self, line: &[u8], may_be_odd: bool) -> Result<()> {
        self.line_number += 1;
        if may_be_odd && has_hole(line) {
            // The line is the start of one event and the end of another. Any CPU's may be missing between.
            self.remarks.holes.get_or_insert((0, self.line_number)).0 += 1;
            self.told_of_loss.clear();
            return self.end_event();
        }
        let line = without_script_quotes(line);
        // Colour codes that start within a marker are a part of what the program wrote.
        let columns =
            || split_once(line, b"tracing_mark_write: ").map_or(line, |(columns, _)| columns);
        let plain = Some(line)
            .filter(|_| may_be_odd && columns().contains(&ESCAPE))
            .and_then(without_colours);
        let line = plain.as_deref().unwrap_or(line);
        let line_number = self.line_number;
        if !self
            .understand(line)
            .map_err(|error| error.context(format_args!("line {line_number}")))?
        {
            // Frames after this line are not those of the event before it.
            self.end_event()?;
            if self.skipped.is_none() {
                line.clone_into(&mut self.first_skipped);
            }
            self.skip(line_number);
        }
        Ok(())
    }

    fn skip(&mut self, line_number: u64) {
        if self.remarks.in_trace_of_page != Some(false) {
            self.skipped.get_or_insert((0, line_number)).0 += 1;
            self.last_skipped = line_number;
        }
    }

    /// Returns whether the line made sense.
    fn understand(&mut self, line: &[u8]) -> Result<bool> {
        let text = line.trim_ascii();
        if text.is_empty() || line[0] == b'\t' && self.add_frame(line) {
            return Ok(true);
        }
        if let Some(header) = Header::parse(line) {
            return self.add_event(&header);
        }
        let is_graph = self.remarks.tracer == b"function_graph";
        if self.add_frame(line) {
            return Ok(true);
        }
        if let Some(note) = LossNote::parse(text) {
            self.lent_instance = Some(note.instance.to_vec());
            return self.add_loss(note.instance, note.cpu, note.count);
        }
        if !text.starts_with(b"#")
            && let Some(line) = graph::Line::parse(line, is_graph)
        {
            return self.add_graph_line(&line);
        }
        if self.sequel == Some(Sequel::Text)
            && !text.starts_with(b"##### CPU")
            && self.continue_marker(line)
        {
            return Ok(true);
        }
        if let Some(remark) = self.remarks.add(text) {
            if remark == Remark::Heading && !self.has_events() {
                self.skipped = None;
            }
            return Ok(true);
        }
        if (is_graph || self.graph.is_in_use()) && self.graph.add_banner(text, self.limits.streams)
        {
            return Ok(true);
        }
        match Header::parse_timeless(line) {
            Some(header) if self.remarks.in_trace_of_page.is_none() => self.add_event(&header),
            _ => Ok(false),
        }
    }

    /// Returns whether `line` is a frame of the last event.
    fn add_frame(&mut self, line: &[u8]) -> bool {
        let frames = &mut self.draft.frames;
        let text = line.trim_ascii();
        match (self.sequel, text.strip_prefix(b"=>")) {
            _ if frames.size() > LONGEST_PART => return false,
            (Some(side @ (Sequel::KernelFrames | Sequel::UserFrames)), Some(frame)) => {
                frames.add_stack_frame(side == Sequel::UserFrames, frame.trim_ascii());
            }
            (Some(Sequel::PerfFrames), None) if line[0].is_ascii_whitespace() => {
                match PerfFrame::parse(text) {
                    Some(frame) => frames.add_perf_frame(&frame),
                    None => return false,
                }
            }
            _ => return false,
        }
        true
    }

    /// Returns whether `line` can be more of the last marker's text, and not a broken line of its own.
    fn continue_marker(&mut self, line: &[u8]) -> bool {
        let has_cpu_column = line
            .windows(5)
            .any(|part| matches!(part, [b'[', b'0'..=b'9', b'0'..=b'9', b'0'..=b'9', b']']));
        let is_frame = line.trim_ascii_start().starts_with(b"=>");
        let is_markup =
            self.remarks.in_trace_of_page.is_some() && find(line, b"</script>").is_some();
        let is_title = line.starts_with(b"# tracer:");
        if has_cpu_column
            || is_frame
            || is_markup
            || is_title
            || self.draft.message.len() + line.len() >= LONGEST_MESSAGE
        {
            return false;
        }
        self.inferences
            .insert("lines without columns that follow a marker are taken to be more of its text");
        self.draft.message.push(b'\n');
        self.draft.message.extend_from_slice(line);
        true
    }

    fn add_loss(&mut self, instance: &[u8], cpu: u32, count: Option<u64>) -> Result<bool> {
        self.end_event()?;
        let buffer = self.writer.buffer(instance)?;
        self.writer.stores.add_loss((buffer, cpu), count)?;
        Ok(true)
    }

    fn add_event(&mut self, header: &Header<'_>) -> Result<bool> {
        if let Some(record) = header.rest.strip_prefix(b"PERF_RECORD_") {
            self.end_event()?;
            return match record.strip_prefix(b"LOST lost ") {
                Some(count) => self.add_loss(b"", header.cpu, parse_digits(count.trim_ascii(), 10)),
                None => Ok(true),
            };
        }
        let mut spare = std::mem::take(&mut self.spare);
        let is_understood = match identify(header, &self.remarks.tracer, &mut spare) {
            None => false,
            Some(event) => {
                // trace-cmd draws the graph in these events' messages.
                if event.name.starts_with(b"funcgraph_")
                    && let Some(line) = graph::Line::after(Header {
                        rest: event.message,
                        ..*header
                    })
                {
                    self.add_graph_line(&line)?
                } else {
                    let is_started = self.start_event(header, event.name, event.message)?;
                    if let Some(frame) = event.frame.filter(|_| is_started) {
                        self.draft.frames.add_perf_frame(&frame);
                    }
                    is_started
                }
            }
        };
        self.spare = spare;
        Ok(is_understood)
    }

    fn add_graph_line(&mut self, line: &graph::Line<'_>) -> Result<bool> {
        let mut graph = std::mem::take(&mut self.graph);
        let mut is_understood = true;
        graph.add_line(line, |step| -> Result<()> {
            let mut spare = Vec::new();
            let (name, message) = match identify(&step.header, b"", &mut spare) {
                _ if !step.name.is_empty() => (step.name, step.header.rest),
                Some(event) if event.name != b"function" => (event.name, event.message),
                _ => (&b"print"[..], step.header.rest),
            };
            is_understood &= self.start_event(&step.header, name, message)?;
            self.sequel = self.sequel.map(|sequel| {
                if sequel == Sequel::Text {
                    Sequel::Nothing
                } else {
                    sequel
                }
            });
            Ok(())
        })?;
        self.graph = graph;
        Ok(is_understood)
    }

    /// The time, and the worth of its last digit. `None` if it does not go with the times before it.
    fn accept_time(&mut self, time: Time) -> Option<(u64, u64)> {
        match (*self.first_time.get_or_insert(time), time) {
            (Time::Clock { resolution, .. }, Time::Clock { nanoseconds, .. })
                if nanoseconds.is_multiple_of(resolution) =>
            {
                Some((nanoseconds, resolution))
            }
            (Time::Count(_), Time::Count(count)) => Some((count, 1)),
            (Time::Missing, Time::Missing) => {
                self.inferences
                    .insert("the samples have no times, so each has the number of its line");
                Some((self.line_number, 1))
            }
            _ => None,
        }
    }

    /// Returns false if the event cannot be kept.
    fn start_event(&mut self, header: &Header<'_>, name: &[u8], message: &[u8]) -> Result<bool> {
        self.end_event()?;
        if message.len() > LONGEST_MESSAGE {
            return Ok(false);
        }
        let Some((time, resolution)) = self.accept_time(header.time) else {
            return Ok(false);
        };
        if header.layout == Layout::Latency {
            self.inferences.insert("times in the latency layout count from the trace's start, and long task names are cut off");
        }
        let lent = self
            .lent_instance
            .take()
            .filter(|_| header.instance.is_empty());
        let stream = (
            self.writer
                .buffer(lent.as_deref().unwrap_or(header.instance))?,
            header.cpu,
        );
        // The title does not say whose events were overwritten, so any CPU may lack some.
        let has_hole = self.remarks.holes.is_some();
        if (self.remarks.overwritten > 0 || has_hole) && self.told_of_loss.insert(stream) {
            let count =
                Some(self.remarks.overwritten).filter(|_| self.remarks.cpu_count == 1 && !has_hole);
            self.writer.stores.add_loss(stream, count)?;
        }
        // Events with equal times keep the file's order.
        let earlier_ties = if self.tie.0 == time {
            self.tie.1 + 1
        } else {
            0
        };
        self.tie = (time, earlier_ties);
        if let Some(forked) = &mut self.forked {
            forked.first_time.get_or_insert(time);
        }

        self.draft.start(header, name, message);
        self.draft.stream = stream;
        self.draft.time = time;
        self.draft.rank = earlier_ties.min(resolution - 1) as u32;
        self.draft.line_number = self.line_number;
        self.last_event = self.line_number;
        self.sequel = Some(match name {
            _ if header.layout == Layout::Perf => Sequel::PerfFrames,
            b"kernel_stack" => Sequel::KernelFrames,
            b"user_stack" => Sequel::UserFrames,
            b"print" | b"bprint" | b"bputs" => Sequel::Text,
            _ => Sequel::Nothing,
        });
        // `trace-cmd report -N` has the first frame on the event's own line.
        if message.starts_with(b"=>") {
            self.add_frame(message);
        }
        Ok(true)
    }

    /// Stores the last event, which no more lines belong to.
    fn end_event(&mut self) -> Result<()> {
        if self.sequel.take().is_some() && !self.writer.add(&self.draft)? {
            self.skip(self.draft.line_number);
        }
        Ok(())
    }

    pub(super) fn finish(mut self, has_line_end: bool, settings: &Settings) -> Result<Contents> {
        self.end_event()?;
        let Some(first_time) = self.first_time else {
            return Err(self.refusal());
        };
        if self.graph.lacks_times {
            self.inferences.insert(
                "the graph has no times, so they are made by adding up each CPU's durations: durations and depths are \
                 true, but time windows, the order between CPUs and analyses of waiting are not; record with the \
                 option `funcgraph-abstime`",
            );
        }
        if self.remarks.holes.is_some() {
            for stream in self.writer.stores.stream_keys() {
                if self.told_of_loss.insert(stream) {
                    self.writer.stores.add_loss(stream, None)?;
                }
            }
        }
        let clock = Clock::new("unknown", matches!(first_time, Time::Clock { .. }));
        let mut contents = self.writer.finish(&clock, settings)?;
        contents.cpu_count = contents
            .cpu_count
            .max(self.remarks.cpu_count.min(self.limits.streams as u64) as u32);
        contents.skipped_lines = self.skipped;
        if let Some((count, line)) = self.remarks.holes {
            let message = format!(
                "NUL bytes have replaced the text in {count} place(s), the first in line {line}"
            );
            contents.missing_data.push(Error::damaged(message));
        }
        let [host, release, machine, true_machine] = FACTS.map(|key| self.remarks.fact(key));
        if !release.is_empty() && !machine.is_empty() {
            let machine = if true_machine.is_empty() {
                machine
            } else {
                true_machine
            };
            contents.metadata.set_uname(host, release, machine);
        }
        contents
            .inferences
            .extend(self.inferences.into_iter().map(str::to_owned));

        // An editor may leave the last line end out, so only a line that makes no sense is surely cut.
        let line = self.line_number;
        if !has_line_end && line == self.last_skipped {
            let message = format!("the text is cut short in line {line}");
            contents
                .missing_data
                .push(Error::new(ErrorKind::Truncated, message));
        } else if !has_line_end && line == self.last_event {
            contents.inferences.push(format!(
                "line {line} has no line end, and is taken to be whole"
            ));
        }
        Ok(contents)
    }

    /// Why a text without any event is no trace.
    pub(super) fn refusal(&self) -> Error {
        let Some((_, line)) = self.skipped else {
            return Error::unsupported("this text holds no events");
        };
        let layout = name_layout(&self.first_skipped, &self.remarks.tracer);
        Error::unsupported(format!(
            "this is not a trace.dat, and as text it holds no events: from line {line} on, {layout}"
        ))
    }
}
