//! The columns of one line.

use super::annotate::annotate;
use super::layout::Layout;
use crate::base::digits::{Snippet, push_decimal, push_signed, push_spaces};
use crate::base::strings::UNKNOWN_TASK;
use crate::base::strings::{escape, is_unsafe_on_terminal};
use crate::format::description::EventFlags;
use crate::format::render::Renderer;
use crate::output::encode::Place;
use crate::output::text::LineEncoder;
use crate::read::event::Event;
use crate::read::loss::Loss;
use crate::read::trace::Trace;

const TASK_CACHE_SIZE: usize = 256;

/// The column that names an event's instance or file, if there are several.
#[derive(Default)]
pub(super) struct Prefixes {
    width: usize,
    names_files: bool,
}

fn file_name(trace: &Trace) -> &[u8] {
    trace
        .path()
        .and_then(|path| path.file_name())
        .unwrap_or_default()
        .as_encoded_bytes()
}

impl Prefixes {
    pub(super) fn new(traces: &[&Trace]) -> Prefixes {
        let names_files = traces.len() > 1;
        let instances = traces
            .iter()
            .flat_map(|trace| trace.buffers())
            .map(|buffer| buffer.name().len());
        let files = traces
            .iter()
            .filter(|_| names_files)
            .map(|trace| file_name(trace).len());
        Prefixes {
            width: instances.chain(files).max().unwrap_or(0),
            names_files,
        }
    }

    pub(super) fn write(&self, trace: &Trace, buffer: &str, out: &mut Vec<u8>) {
        if self.width > 0 {
            let name = if buffer.is_empty() && self.names_files {
                file_name(trace)
            } else {
                buffer.as_bytes()
            };
            push_spaces(out, self.width - name.len());
            out.extend_from_slice(name);
            out.extend_from_slice(if name.is_empty() { b"  " } else { b": " });
        }
    }
}

/// Escapes what has been written from `start` on. `keeps_lines` spares newlines and tabs.
pub(super) fn escape_from(start: usize, keeps_lines: bool, out: &mut Vec<u8>) {
    // Unlike `any`, a fold has no early exit, so the compiler can vectorize it.
    if out[start..]
        .iter()
        .fold(false, |found, byte| found | !(b' '..=b'~').contains(byte))
    {
        let is_chosen = |c| is_unsafe_on_terminal(c) && !(keeps_lines && matches!(c, '\n' | '\t'));
        let escaped = escape(&out[start..], is_chosen).into_owned();
        out.truncate(start);
        out.extend_from_slice(escaped.as_bytes());
    }
}

/// Appends an event's message, or returns false to leave that to the report.
pub(super) type WriteMessage<'r> = dyn Fn(&Event<'_>, &mut Vec<u8>) -> bool + Sync + 'r;

/// The task column as it was last written for a pid.
#[derive(Clone, Default)]
struct CachedTask {
    trace_address: usize,
    pid: i32,
    /// Empty if the name is from the file's table.
    own_name: Vec<u8>,
    column: Snippet,
}

#[derive(Clone)]
pub(super) struct Lines<'r> {
    layout: Layout,
    prefixes: &'r Prefixes,
    traces: &'r [&'r Trace],
    own_messages: Option<&'r WriteMessage<'r>>,
    previous_time: Option<u64>,
    /// Indexed by the low bits of a pid.
    tasks: Box<[CachedTask]>,
    /// The whole seconds of the last time written, and their text.
    seconds: u64,
    seconds_text: Snippet,
    /// By an event's flags, their three letters.
    flag_letters: Box<[[u8; 3]; 256]>,
}

impl<'r> Lines<'r> {
    pub(super) fn new(
        layout: Layout,
        prefixes: &'r Prefixes,
        traces: &'r [&'r Trace],
        own_messages: Option<&'r WriteMessage<'r>>,
    ) -> Lines<'r> {
        let letters = if layout.kernel_layout {
            kernel_letters
        } else {
            trace_cmd_letters
        };
        let flag_letters = Box::new(std::array::from_fn(|bits| {
            letters(EventFlags::from_bits_retain(bits as u8))
        }));
        Lines {
            layout,
            prefixes,
            traces,
            own_messages,
            previous_time: None,
            tasks: vec![CachedTask::default(); TASK_CACHE_SIZE].into(),
            seconds: u64::MAX,
            seconds_text: Snippet::default(),
            flag_letters,
        }
    }

    /// Returns the [extra work](Renderer::extra_work) that it took.
    #[inline]
    pub(super) fn write(&mut self, event: &Event<'_>, out: &mut Vec<u8>) -> usize {
        let renderer = event.format().renderer();

        let Lines {
            layout,
            traces,
            own_messages,
            ..
        } = *self;
        let write_message = |out: &mut Vec<u8>| {
            if own_messages.is_some_and(|write| write(event, out)) {
                return;
            }
            if layout.raw_fields {
                return event.write_fields(out);
            }
            let start = out.len();
            event.write_message(out);
            if layout.annotates {
                annotate(event, traces, start, out);
            }
        };
        self.write_with(event, out, write_message, renderer);
        renderer.extra_work()
    }

    #[inline]
    pub(super) fn write_with(
        &mut self,
        event: &Event<'_>,
        out: &mut Vec<u8>,
        message: impl FnOnce(&mut Vec<u8>),
        renderer: &Renderer,
    ) {
        let mut has_prefix = self.prefixes.width > 0;
        for loss in event.losses().iter().filter(|loss| !loss.is_damage()) {
            self.write_loss(loss, out);
            // As in trace-cmd, the line about a loss takes the prefix of the event after it.
            has_prefix &= !std::ptr::eq(loss.stream, event.stream());
        }
        if event.is_late() && !self.layout.kernel_layout {
            out.extend_from_slice(format!("CPU:{} [LATE EVENT]\n", event.cpu()).as_bytes());
        }
        let start = out.len();
        if has_prefix {
            self.prefixes
                .write(event.trace(), event.buffer().name(), out);
        }
        self.write_task(event, out);
        self.write_cpu_and_flags(event, out);
        self.write_time(event, out);
        if !self.layout.kernel_layout {
            renderer.column.push_to(out);
        } else {
            out.push(b' ');
            if !renderer.is_nameless {
                out.extend_from_slice(event.name().as_bytes());
                out.extend_from_slice(b": ");
            }
        }
        if self.layout.escapes {
            escape_from(start, false, out);
        }
        let start = out.len();
        message(out);
        if self.layout.escapes {
            escape_from(start, true, out);
        }
        out.push(b'\n');
    }

    #[cold]
    pub(super) fn write_loss(&self, loss: &Loss<'_>, out: &mut Vec<u8>) {
        if loss.is_damage() {
            return;
        }
        let start = out.len();
        let cpu = match loss.cpu() {
            Event::UNKNOWN_CPU => "?".to_owned(),
            cpu => cpu.to_string(),
        };
        let count = match loss.count() {
            Some(count) => format!("{count} "),
            None => String::new(),
        };
        self.prefixes.write(loss.trace(), loss.buffer().name(), out);
        if self.layout.escapes {
            escape_from(start, false, out);
        }
        let line = if self.layout.kernel_layout {
            format!("CPU:{cpu} [LOST {count}EVENTS]\n")
        } else {
            format!("CPU:{cpu} [{count}EVENTS DROPPED]\n")
        };
        out.extend_from_slice(line.as_bytes());
    }

    #[inline]
    fn write_task(&mut self, event: &Event<'_>, out: &mut Vec<u8>) {
        let pid = event.pid();
        let trace_address = std::ptr::from_ref(event.trace()).addr();
        let cached = &mut self.tasks[pid as usize % TASK_CACHE_SIZE];
        let own_name = event.own_task_name();
        let is_same_name = cached.own_name.len() == own_name.len()
            && (own_name.is_empty() || cached.own_name == own_name);
        if cached.trace_address == trace_address && cached.pid == pid && is_same_name {
            return cached.column.push_to(out);
        }
        let start = out.len();
        let name = event.task_name_bytes().unwrap_or(UNKNOWN_TASK);
        let (name, width) = if self.layout.latency_layout {
            (&name[..name.len().min(8)], 8)
        } else {
            (name, 16usize)
        };
        push_spaces(out, width.saturating_sub(name.len()));
        out.extend_from_slice(name);
        out.push(b'-');
        let pid_start = out.len();
        push_signed(out, pid.into());
        let pid_width: usize = if self.layout.kernel_layout { 7 } else { 5 };
        push_spaces(out, pid_width.saturating_sub(out.len() - pid_start) + 1);
        cached.trace_address = trace_address;
        cached.pid = pid;
        own_name.clone_into(&mut cached.own_name);
        cached.column = Snippet::new(&out[start..]);
    }

    #[inline]
    fn write_cpu_and_flags(&self, event: &Event<'_>, out: &mut Vec<u8>) {
        if event.cpu() == Event::UNKNOWN_CPU {
            out.extend_from_slice(if self.layout.latency_layout {
                b"???"
            } else {
                b"[???] "
            });
        } else if self.layout.latency_layout {
            push_right_aligned(out, event.cpu().into(), 3);
        } else {
            out.push(b'[');
            push_decimal(out, event.cpu().into(), 3);
            out.extend_from_slice(b"] ");
        }
        let [interrupts, resched, context] = self.flag_letters[usize::from(event.flags().bits())];
        let depth = |count: u8| b".123456789abcdef"[usize::from(count & 15)];
        out.extend_from_slice(&[
            interrupts,
            resched,
            context,
            depth(event.preempt_count()),
            depth(event.preempt_count() >> 4),
        ]);
    }

    #[inline]
    fn write_time(&mut self, event: &Event<'_>, out: &mut Vec<u8>) {
        let is_nanoseconds = event.buffer().clock().is_nanoseconds();
        let rounds = is_nanoseconds && !self.layout.nanoseconds;
        let rounded = |time: u64| {
            if rounds {
                time / 1000 + u64::from(time % 1000 >= 500)
            } else {
                time
            }
        };
        let time = rounded(event.timestamp());
        if is_nanoseconds {
            let (seconds, fraction) = if rounds {
                (time / 1_000_000, time % 1_000_000)
            } else {
                (time / 1_000_000_000, time % 1_000_000_000)
            };
            if self.seconds != seconds {
                self.seconds = seconds;
                self.seconds_text = Snippet::new(format!(" {seconds:5}.").as_bytes());
            }
            self.seconds_text.push_to(out);
            // `push_decimal` is fastest for up to eight digits, so a ninth is written apart.
            if !rounds {
                out.push(b'0' + (fraction / 100_000_000) as u8);
            }
            push_decimal(out, fraction % 100_000_000, if rounds { 6 } else { 8 });
        } else {
            // trace-cmd lets a long count run into the flags.
            out.push(b' ');
            push_right_aligned(out, time, if self.layout.kernel_layout { 12 } else { 11 });
        }
        out.push(b':');
        if self.layout.time_differences {
            let start = out.len();
            if let Some(previous) = self.previous_time.replace(event.timestamp()) {
                let difference = time.wrapping_sub(rounded(previous)) as i64;
                out.extend_from_slice(if difference < 0 { b" (" } else { b" (+" });
                push_signed(out, difference);
                out.push(b')');
            }
            push_spaces(out, 9usize.saturating_sub(out.len() - start));
        }
    }
}

impl<'t> LineEncoder<'t> for Lines<'_> {
    #[inline]
    fn encode(&mut self, event: &Event<'t>, place: Place, out: &mut Vec<u8>) -> usize {
        self.previous_time = place.previous_time;
        self.write(event, out)
    }
}

fn push_right_aligned(out: &mut Vec<u8>, number: u64, width: usize) {
    push_spaces(
        out,
        width.saturating_sub(number.max(1).ilog10() as usize + 1),
    );
    push_decimal(out, number, 1);
}

/// Picks from `letters` by the set of `flags` that are on, the first being the lowest bit.
fn letter<const N: usize>(set: EventFlags, flags: [EventFlags; N], letters: &[u8]) -> u8 {
    letters[flags.iter().rev().fold(0, |index, &flag| {
        2 * index + usize::from(set.contains(flag))
    })]
}

fn trace_cmd_letters(set: EventFlags) -> [u8; 3] {
    [
        letter(set, [EventFlags::IRQS_OFF], b".d"),
        letter(
            set,
            [EventFlags::NEED_RESCHED, EventFlags::NEED_RESCHED_LAZY],
            b".NLN",
        ),
        letter(set, [EventFlags::HARDIRQ, EventFlags::SOFTIRQ], b".hsH"),
    ]
}

fn kernel_letters(set: EventFlags) -> [u8; 3] {
    EventFlags::KERNEL_COLUMNS.map(|(flags, letters)| letter(set, flags, letters))
}
