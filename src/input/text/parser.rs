//! Turns lines into records.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::header::Header;
use super::kinds::{ABI, Kinds};
use super::known::Found;
use super::store::{Store, StoredEvent};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::limits::Limits;
use crate::base::strings::{find, lossy, parse_digits, split_once};
use crate::batch::{Recording, Stream};
use crate::format::Catalog;
use crate::input::buffer::Buffer;
use crate::input::clock::Clock;
use crate::input::contents::Contents;
use crate::input::spool::Spool;
use crate::kernel::{Kernel, LONGEST_TASK_NAME, Tables, TaskTable};

/// Descriptors have 16 bits, and need room beside the message.
const LONGEST_MESSAGE: usize = 60_000;
const LONGEST_FRAMES: usize = 65_535;
/// What [`Buffer::page_size`] says of a text, which has no pages.
const NOMINAL_PAGE_SIZE: usize = 128 << 10;

/// The last event, which frames may still follow.
#[derive(Default)]
struct Pending {
    /// A buffer's position and a CPU.
    stream: (usize, u32),
    time: u64,
    rank: u32,
    line_number: u32,
    /// Empty if there is none.
    payload: Vec<u8>,
    message_length: usize,
    task_name: Vec<u8>,
    /// The kernel's and the program's.
    frames: [Vec<u8>; 2],
    /// Which of them a line of `=> function` belongs to, if this is a stack record.
    stack_side: Option<usize>,
    is_perf: bool,
}

#[derive(Default)]
pub(super) struct Parser {
    limits: Limits,
    kinds: Kinds,
    instances: Vec<Vec<u8>>,
    streams: BTreeMap<(usize, u32), Store>,
    spool: Spool,
    tasks: TaskTable,
    cpu_count: u32,
    /// That of the first event, which the others must not be finer than.
    resolution: Option<Option<u64>>,
    /// The last time, and how many events before the last had it too.
    tie: (u64, u64),
    pending: Pending,
    found: Vec<Found>,
    /// trace-cmd gives an event's prefix to the line about a loss before it.
    lent_instance: Option<Vec<u8>>,
    line_number: u64,
    skipped: Option<(u64, u64)>,
    /// For HTML: whether this is the trace within the page.
    in_trace_of_page: Option<bool>,
    tracer: Vec<u8>,
    /// The number of the last line that was an event, and of the last that was not understood.
    last_event: u64,
    last_skipped: u64,
}

fn is_name(text: &[u8]) -> bool {
    (1..=128).contains(&text.len())
        && text
            .iter()
            .all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(byte))
}

/// Splits `name: message`, or perf's `system:name: message`.
fn split_name(rest: &[u8], has_system: bool) -> Option<(&[u8], &[u8])> {
    let word = &rest[..rest
        .iter()
        .position(|&byte| byte == b' ')
        .unwrap_or(rest.len())];
    let name = word.strip_suffix(b":")?;
    let is_valid = if has_system {
        name.splitn(2, |&byte| byte == b':').all(is_name)
    } else {
        is_name(name)
    };
    is_valid.then(|| (name, rest[word.len()..].trim_ascii_start()))
}

/// The event's name and message. The kernel leaves the name out for some. `spare` may hold the name.
fn identify<'l>(header: &Header<'l>, spare: &'l mut Vec<u8>) -> Option<(&'l [u8], &'l [u8])> {
    let mut rest = header.rest;
    // A sample's period, or the column of `--ts-diff`.
    if let Some((first, after)) =
        split_once(rest, b" ").filter(|_| header.is_perf || rest.starts_with(b"(+"))
        && (first.starts_with(b"(+") || parse_digits(first, 10).is_some())
    {
        rest = after.trim_ascii_start();
    }
    let word = &rest[..rest
        .iter()
        .position(|byte| b" (".contains(byte))
        .unwrap_or(rest.len())];
    Some(match split_name(rest, header.is_perf) {
        Some((b"tracing_mark_write" | b"0", _)) => (b"print", rest),
        Some(named) => named,
        None if rest.starts_with(b"<stack trace") => (b"kernel_stack", rest),
        None if rest.starts_with(b"<user stack trace") => (b"user_stack", rest),
        None if rest.starts_with(b"# ") && find(rest, b" buf:").is_some() => {
            (b"ftrace:raw_data", rest)
        }
        None if !is_name(word) || header.is_perf => return None,
        None if find(rest, b" <-").is_some() || word == rest && rest.contains(&b'_') => {
            (b"function", rest)
        }
        None => {
            let side: &[u8] = if rest[word.len()..].starts_with(b" -> ") {
                b"sys_exit_"
            } else {
                rest.ends_with(b")").then_some(b"sys_enter_")?
            };
            spare.extend([side, word.strip_prefix(b"sys_")?].concat());
            (spare, rest)
        }
    })
}

/// A frame as a line of `ADDRESS\tSYMBOL\tOFFSET\tMODULE`, from `[ADDRESS] SYMBOL[+0xOFFSET[/0xSIZE]] [[MODULE]]`.
fn push_frame(frames: &mut Vec<u8>, address: &[u8], place: &[u8], module: &[u8]) {
    let (symbol, offset) = split_once(place, b"+0x").unwrap_or((place, b""));
    let offset = offset
        .split(|&byte| byte == b'/')
        .next()
        .unwrap_or_default();
    let [symbol, module] = [symbol, module].map(|text| {
        if matches!(text, b"[unknown]" | b"[kernel.kallsyms]" | b"??") {
            b""
        } else {
            text
        }
    });
    for (part, end) in [address, symbol, offset, module]
        .into_iter()
        .zip(b"\t\t\t\n")
    {
        frames.extend(part.iter().filter(|&&byte| byte != b'\t').chain([end]));
    }
}

impl Pending {
    /// A line after `=>`: `name`, `name [module]`, `name (address)`, `0xaddress` or `<address>`.
    fn add_stack_frame(&mut self, side: usize, text: &[u8]) {
        let bare = text
            .strip_prefix(b"<")
            .and_then(|text| text.strip_suffix(b">"))
            .or(text.strip_prefix(b"0x"));
        let bare =
            bare.or(Some(text).filter(|text| text.len() >= 8 && parse_digits(text, 16).is_some()));
        let (place, note) = split_once(text, b" ").unwrap_or((text, b""));
        match (bare, note.trim_ascii()) {
            (Some(b"0" | b"ffffffffffffffff"), _) => {}
            (Some(address), _) => push_frame(&mut self.frames[side], address, b"", b""),
            (_, [b'(', address @ .., b')'] | [b'<', address @ .., b'>']) => {
                push_frame(&mut self.frames[side], address, place, b"")
            }
            (_, [b'[', module @ .., b']']) => {
                push_frame(&mut self.frames[side], b"", place, module)
            }
            _ => push_frame(&mut self.frames[side], b"", place, b""),
        }
    }

    /// `ADDRESS SYMBOL+0xOFFSET (FILE)`.
    fn add_perf_frame(&mut self, text: &[u8]) -> Option<()> {
        let (address, rest) = split_once(text, b" ").unwrap_or((text, b""));
        let opening = rest
            .windows(2)
            .rposition(|pair| pair == b" (")
            .filter(|_| rest.ends_with(b")"));
        let (place, module) = opening.map_or((rest, &b""[..]), |at| {
            (&rest[..at], &rest[at + 2..rest.len() - 1])
        });
        let is_kernel = parse_digits(address, 16)? >> 63 == 1
            || module.starts_with(b"[kernel")
            || find(module, b".ko").is_some();
        push_frame(
            &mut self.frames[usize::from(!is_kernel)],
            address,
            place,
            module,
        );
        Some(())
    }

    /// Returns whether `line` is a frame of this event.
    fn add_frame(&mut self, line: &[u8]) -> bool {
        let text = line.trim_ascii();
        match (self.stack_side, text.strip_prefix(b"=>")) {
            _ if self.payload.is_empty()
                || self
                    .frames
                    .iter()
                    .any(|frames| frames.len() > LONGEST_FRAMES) =>
            {
                false
            }
            (Some(side), Some(frame)) => {
                self.add_stack_frame(side, frame.trim_ascii());
                true
            }
            _ => {
                self.is_perf && line[0].is_ascii_whitespace() && self.add_perf_frame(text).is_some()
            }
        }
    }
}

impl Parser {
    pub(super) fn new(limits: Limits) -> Parser {
        Parser {
            limits,
            instances: vec![Vec::new()],
            ..Parser::default()
        }
    }

    pub(super) fn add_line(&mut self, mut line: &[u8]) -> Result<()> {
        self.line_number += 1;
        if self.in_trace_of_page.is_some() {
            // Older pages hold the trace as a JavaScript string.
            line = line
                .strip_suffix(b"\\n\\")
                .or(line.strip_suffix(b"\\n\";"))
                .unwrap_or(line);
        }
        let is_understood = match line.trim_ascii() {
            [] => true,
            _ if line[0] == b'\t' && self.pending.add_frame(line) => true,
            text => match Header::parse(line) {
                Some(header) => self
                    .add_event(&header)
                    .map_err(|error| error.context(format_args!("line {}", self.line_number)))?,
                None => {
                    self.pending.add_frame(line) || self.add_loss(text)? || self.add_remark(text)
                }
            },
        };
        if !is_understood && self.in_trace_of_page != Some(false) {
            self.skipped.get_or_insert((0, self.line_number)).0 += 1;
            self.last_skipped = self.line_number;
        }
        Ok(())
    }

    /// Returns whether `text` is a header or a comment.
    fn add_remark(&mut self, text: &[u8]) -> bool {
        let starts_with_tag = |tag: &[u8]| {
            text.get(..tag.len())
                .is_some_and(|start| start.eq_ignore_ascii_case(tag))
        };
        let stated_cpus = text
            .strip_prefix(b"cpus=")
            .or_else(|| Some(split_once(text, b"#P:")?.1));
        if let Some(count) = stated_cpus.and_then(|count| parse_digits(count, 10)) {
            self.cpu_count = self
                .cpu_count
                .max(count.min(self.limits.streams as u64) as u32);
        }
        if let Some((_, tracer)) = split_once(text, b"# tracer:") {
            self.tracer = tracer.trim_ascii().to_vec();
            self.in_trace_of_page = self.in_trace_of_page.map(|_| true);
        } else if starts_with_tag(b"<!doctype html")
            || starts_with_tag(b"<html")
            || self.in_trace_of_page.is_some() && find(text, b"</script>").is_some()
        {
            self.in_trace_of_page = Some(false);
        } else if stated_cpus.is_none() {
            return text[0] == b'#'
                || text.starts_with(b"version = ")
                || text.starts_with(b"CPU ") && text.ends_with(b" is empty");
        }
        // Whatever stands above a header is a title.
        self.skipped = self.skipped.filter(|_| self.resolution.is_some());
        true
    }

    /// `CPU:3 [LOST 12 EVENTS]` or `CPU:3 [12 EVENTS DROPPED]`.
    fn add_loss(&mut self, text: &[u8]) -> Result<bool> {
        let parts = split_once(text, b"CPU:")
            .and_then(|(prefix, rest)| Some((prefix, split_once(rest, b" [")?)));
        let Some((prefix, (cpu, words))) = parts else {
            return Ok(false);
        };
        let count = words
            .strip_suffix(b"EVENTS DROPPED]")
            .or_else(|| words.strip_suffix(b"EVENTS]")?.strip_prefix(b"LOST"));
        let (Some(cpu), Some(count)) = (
            parse_digits(cpu, 10).and_then(|cpu| cpu.try_into().ok()),
            count,
        ) else {
            return Ok(false);
        };
        let instance = prefix.trim_ascii().strip_suffix(b":").unwrap_or_default();
        self.lent_instance = Some(instance.to_vec());
        self.lose(instance, cpu, parse_digits(count.trim_ascii(), 10))
    }

    fn lose(&mut self, instance: &[u8], cpu: u32, count: Option<u64>) -> Result<bool> {
        self.flush()?;
        let stream = self.stream(instance, cpu)?;
        let stream_count = self.streams.len() + 1;
        let store = self.streams.entry(stream).or_default();
        store.add_loss(count);
        store.spool_if_full(&mut self.spool, stream_count)?;
        Ok(true)
    }

    fn stream(&mut self, instance: &[u8], cpu: u32) -> Result<(usize, u32)> {
        let position = || {
            self.instances
                .iter()
                .position(|known| known == instance)
                .unwrap_or(self.instances.len())
        };
        let buffer = if instance.is_empty() { 0 } else { position() };
        if (cpu as usize).max(self.streams.len()).max(256 * buffer) >= self.limits.streams {
            return Err(Error::limit(
                "the number of CPUs and instances",
                self.limits.streams,
                "max_streams",
            ));
        }
        self.instances
            .extend((buffer == self.instances.len()).then(|| instance.to_vec()));
        self.cpu_count = self.cpu_count.max(cpu + 1);
        Ok((buffer, cpu))
    }

    /// Returns whether the line was fully understood.
    fn add_event(&mut self, header: &Header<'_>) -> Result<bool> {
        self.flush()?;
        if let Some(count) = header.rest.strip_prefix(b"PERF_RECORD_LOST") {
            return self.lose(
                b"",
                header.cpu,
                count
                    .rsplit(|&byte| byte == b' ')
                    .next()
                    .and_then(|count| parse_digits(count, 10)),
            );
        }
        let mut spare = Vec::new();
        let Some((name, message)) =
            identify(header, &mut spare).filter(|(_, message)| message.len() <= LONGEST_MESSAGE)
        else {
            return Ok(false);
        };
        let resolution = *self.resolution.get_or_insert(header.resolution);
        if resolution.is_some() != header.resolution.is_some()
            || !header.time.is_multiple_of(resolution.unwrap_or(1))
        {
            return Ok(false);
        }
        let lent = self
            .lent_instance
            .take()
            .filter(|_| header.instance.is_empty());
        self.pending.stream =
            self.stream(lent.as_deref().unwrap_or(header.instance), header.cpu)?;
        // Events with equal times keep the file's order.
        let earlier_ties = if self.tie.0 == header.time {
            self.tie.1 + 1
        } else {
            0
        };
        self.tie = (header.time, earlier_ties);
        let task = self.note_task(header);
        let (id, kind) = self.kinds.get(name, self.limits.formats)?;
        let is_read = kind.read(message, &mut self.found);

        let pending = &mut self.pending;
        pending.time = header.time;
        pending.rank = earlier_ties.min(resolution.unwrap_or(1) - 1) as u32;
        pending.line_number = self.line_number.try_into().unwrap_or(u32::MAX);
        pending.message_length = message.len();
        pending.is_perf = header.is_perf;
        task.clone_into(&mut pending.task_name);
        pending.payload.extend(id.to_le_bytes());
        pending.payload.extend([header.flags, header.preempt_count]);
        pending.payload.extend(header.pid.to_le_bytes());
        kind.write_fields(&self.found, message, &mut pending.payload);
        self.last_event = self.line_number;
        self.pending.stack_side = [&b"kernel_stack"[..], b"user_stack"]
            .iter()
            .position(|stack| *stack == name);
        // `trace-cmd report -N` has the first frame on the event's own line.
        if self.pending.stack_side.is_some() && message.starts_with(b"=>") {
            self.pending.add_frame(message);
        }
        Ok(is_read)
    }

    /// Returns the name, if the line has one.
    fn note_task<'l>(
        &mut self,
        &Header {
            task, pid, is_perf, ..
        }: &Header<'l>,
    ) -> &'l [u8] {
        if task == b"<...>" || is_perf && task.starts_with(b":") || task.len() > LONGEST_TASK_NAME {
            return &task[..0];
        }
        let is_news = match self.tasks.get(&pid) {
            Some(known) => **known != *task,
            None => self.tasks.len() < self.limits.tasks,
        };
        if is_news {
            self.tasks.insert(pid, task.into());
        }
        task
    }

    /// Stores the pending event, which no more frames follow.
    fn flush(&mut self) -> Result<()> {
        let pending = &mut self.pending;
        if pending.payload.is_empty() {
            return Ok(());
        }
        let [kernel_frames, user_frames] = pending.frames.each_ref().map(|frames| {
            let fitting = &frames[..frames.len().min(LONGEST_FRAMES)];
            &fitting[..fitting
                .iter()
                .rposition(|&byte| byte == b'\n')
                .map_or(0, |end| end + 1)]
        });
        let stream_count = self.streams.len() + 1;
        let store = self.streams.entry(pending.stream).or_default();
        store.add(&StoredEvent {
            time: pending.time,
            rank: pending.rank,
            line_number: pending.line_number,
            payload: &pending.payload,
            message_length: pending.message_length,
            task_name: &pending.task_name,
            kernel_frames,
            user_frames,
        });
        pending.payload.clear();
        pending.frames.iter_mut().for_each(Vec::clear);
        store.spool_if_full(&mut self.spool, stream_count)
    }

    pub(super) fn has_events(&self) -> bool {
        self.resolution.is_some()
    }

    pub(super) fn finish(mut self, has_line_end: bool) -> Result<Contents> {
        self.flush()?;
        let Some(resolution) = self.resolution else {
            return Err(self.refusal());
        };
        let mut tables = Tables::default();
        tables.tasks.set(self.tasks);
        let kernel = Arc::new(Kernel::new(ABI, self.limits, tables));

        let empty_buffer = |name: &Vec<u8>| Buffer {
            name: lossy(name),
            clock: Clock::new("unknown", resolution.is_some()),
            page_size: NOMINAL_PAGE_SIZE,
            cpus: Vec::new(),
            latency_text: None,
        };
        let mut buffers: Vec<_> = self.instances.iter().map(empty_buffer).collect();
        for store in self.streams.values_mut() {
            store.spool(&mut self.spool)?;
        }
        // No one else can change a nameless file, so it is always safe to map.
        let source = Arc::new(self.spool.finish()?.mapped());
        let mut streams = Vec::new();
        for ((buffer, cpu), store) in self.streams {
            buffers[buffer].cpus.push(cpu);
            let blocks = Box::new(store.finish(source.clone()));
            streams.push(Stream::new(buffer, cpu, kernel.clone(), blocks));
        }
        let catalog = Catalog::new(self.kinds.descriptions()?, &kernel);
        let recording = Recording::new(
            kernel,
            catalog,
            streams,
            |stream| stream.buffer > 0,
            source.len(),
        );
        let mut contents = Contents::new(recording, buffers, self.cpu_count);
        contents.skipped_lines = self.skipped;
        contents.size = source.len();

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
        if self.tracer == b"function_graph" {
            return Error::unsupported(
                "this is the text of the function_graph tracer, which is not read; \
                 record a trace.dat, and use `report --graph`",
            );
        }
        let Some((_, line)) = self.skipped else {
            return Error::unsupported("this text holds no events");
        };
        Error::unsupported(format!(
            "this is not a trace.dat, and as text it holds no events: line {line} and on are not in \
             a layout of ftrace, `trace-cmd report` or `perf script` that is read, with a task, a \
             pid, a [CPU] and a time"
        ))
    }
}
