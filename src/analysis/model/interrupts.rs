//! Follows the interrupts that are under way on one CPU.

use super::span::Context;

/// Real handlers nest two or three deep. Any more have lost their exits.
const DEEPEST: usize = 16;

/// The family of events that tells of an interrupt.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Source {
    Softirq,
    Device,
    /// One of x86's own vectors, such as the local timer's.
    Vector,
    /// The function of an hrtimer. It stands in for the timer's interrupt if that was not recorded.
    Timer,
}

impl Source {
    pub(crate) fn context(self) -> Context {
        match self {
            Source::Softirq => Context::Softirq,
            _ => Context::Interrupt,
        }
    }
}

/// An entry or an exit.
#[derive(Clone, Copy)]
pub(super) struct Edge {
    pub(super) source: Source,
    pub(super) number: i32,
    /// An entry has the number of the handler's name.
    pub(super) name: Option<usize>,
}

/// A time in which a handler had a CPU, and no other came upon it.
#[derive(Clone, Copy)]
pub(crate) struct Interruption {
    pub(crate) machine: usize,
    pub(crate) cpu: u32,
    pub(crate) start: u64,
    pub(crate) end: u64,
    pub(crate) source: Source,
    /// Its number among the model's names.
    pub(crate) name: usize,
}

/// A handler whose exit has not come. Only that confirms its time.
pub(super) struct Handler {
    entry: Edge,
    /// The start and end of each time that it has had the CPU so far.
    earlier: Vec<(u64, u64)>,
}

#[derive(Default)]
pub(super) struct Nesting {
    /// The innermost is last.
    open: Vec<Handler>,
    /// Since when that has had the CPU.
    since: u64,
    has_had_exit: bool,
    has_missed_exit: bool,
    completion: Option<Completion>,
}

/// The last request that has completed in a handler which is still under way, as far as is known.
#[derive(Clone, Copy)]
struct Completion {
    device: u32,
    time: u64,
    /// How many handlers were open.
    depth: usize,
}

/// Where no handler shows it, a wakeup is taken for a completion's if it follows within so many counts of the clock.
const LONGEST_COMPLETION: u64 = 1_000_000;

impl Nesting {
    /// `confirm` gets the source, the name, the start and the end of each time of a handler that exits.
    pub(super) fn take(
        &mut self,
        edge: Edge,
        now: u64,
        mut confirm: impl FnMut(Source, usize, u64, u64),
    ) {
        let is_same =
            |open: &Handler| (open.entry.source, open.entry.number) == (edge.source, edge.number);
        let position = self.open.iter().position(is_same);
        if edge.name.is_some() {
            return self.enter(edge, position, now);
        }
        let Some(position) = position else { return };
        self.has_had_exit = true;
        let is_innermost = position + 1 == self.open.len();
        if let Some(Handler { entry, earlier }) = self.open.drain(position..).next() {
            let last = is_innermost.then_some((self.since, now));
            for (start, end) in earlier.into_iter().chain(last) {
                confirm(entry.source, entry.name.unwrap_or_default(), start, end);
            }
        }
        self.since = now;
        self.completion
            .take_if(|completion| completion.depth > self.open.len());
    }

    pub(super) fn complete(&mut self, device: u32, time: u64) {
        self.completion = Some(Completion {
            device,
            time,
            depth: self.open.len(),
        });
    }

    /// The device whose request the innermost handler has completed.
    #[inline]
    pub(super) fn device(&self, now: u64) -> Option<u32> {
        let Completion {
            device,
            time,
            depth,
        } = self.completion?;
        let is_shown = depth > 0 && self.has_exits();
        (depth == self.open.len() && (is_shown || now - time <= LONGEST_COMPLETION))
            .then_some(device)
    }

    /// `same` is the position of an open handler of the same interrupt.
    fn enter(&mut self, entry: Edge, same: Option<usize>, now: u64) {
        // No handler nests in itself, and a softirq does not come upon a hard interrupt.
        let kept = match entry.source {
            Source::Softirq => 0,
            _ => same.unwrap_or(self.open.len() % DEEPEST),
        };
        if kept < self.open.len() {
            self.open.truncate(kept);
            self.has_missed_exit = true;
        } else if entry.source == Source::Timer && kept > 0 {
            // The interrupt that runs it was recorded, and is the better name.
            return;
        } else {
            self.pause(now);
        }
        self.resume(
            Handler {
                entry,
                earlier: Vec::new(),
            },
            now,
        );
    }

    fn pause(&mut self, now: u64) {
        if let Some(innermost) = self.open.last_mut() {
            innermost.earlier.push((self.since, now));
        }
    }

    pub(super) fn resume(&mut self, handler: Handler, now: u64) {
        self.open.push(handler);
        self.since = now;
    }

    /// No hard interrupt lasts through a switch. On PREEMPT_RT a softirq does, and leaves with its task.
    #[inline]
    pub(super) fn switch(&mut self, now: u64) -> Option<Handler> {
        self.completion = None;
        let is_in_softirq = self.open.last()?.entry.source == Source::Softirq;
        if is_in_softirq && self.has_exits() {
            self.pause(now);
            return self.open.pop();
        }
        self.has_missed_exit = true;
        self.forget();
        None
    }

    pub(super) fn forget(&mut self) {
        self.open.clear();
        self.completion = None;
    }

    fn has_exits(&self) -> bool {
        self.has_had_exit || !self.has_missed_exit
    }

    /// The context and the name of the innermost handler. There is none if exits are not recorded, as
    /// it may be long over.
    #[inline]
    pub(super) fn innermost(&self) -> Option<(Context, usize)> {
        let entry = self.open.last().filter(|_| self.has_exits())?.entry;
        Some((entry.source.context(), entry.name?))
    }
}
