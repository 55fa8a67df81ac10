//! The calls that the function-graph tracer has recorded.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use foldhash::HashMap;

use super::call_stack::OpenCall;
use super::call_times::{CallReader, CallState, Ended, Progress, Sink};
use super::roles::nothing_recorded;
use crate::{Error, Events, Result, Scan, Slice};

/// One call of a kernel function.
#[derive(Clone, Debug)]
pub struct Call {
    function: Arc<str>,
    pid: i32,
    cpu: u32,
    depth: usize,
    start: u64,
    duration: Option<u64>,
    self_time: u64,
}

impl Call {
    /// The function's name, or its address in hex.
    pub fn function(&self) -> &str {
        &self.function
    }

    /// The thread that made the call, or that an interrupt's call came upon.
    pub fn pid(&self) -> i32 {
        self.pid
    }

    /// The CPU on which it returned, or else on which it began.
    pub fn cpu(&self) -> u32 {
        self.cpu
    }

    /// How many traced calls it is within.
    pub fn depth(&self) -> usize {
        self.depth
    }

    /// When it began.
    pub fn start(&self) -> u64 {
        self.start
    }

    /// The kernel's own measure in nanoseconds, which includes any time that the task slept. `None`
    /// if the trace lacks the return.
    pub fn duration(&self) -> Option<u64> {
        self.duration
    }

    /// Its duration less that of the calls within it, those of interrupts too. If the trace lacks its
    /// entry, only the time since the task's first event counts.
    pub fn self_time(&self) -> u64 {
        self.self_time
    }
}

/// The calls of a function-graph trace, each when it returns. Those that have not returned at a gap
/// that can have touched their task, or at the end, come then, without a duration.
///
/// ```
/// let trace = tracedat::Trace::open("testdata/ppc64le-6.1-graph.dat")?;
/// for call in tracedat::Calls::new(&trace) {
///     let call = call?;
///     println!("{}{}: {:?} ns", " ".repeat(call.depth()), call.function(), call.duration());
/// }
/// # Ok::<(), tracedat::Error>(())
/// ```
pub struct Calls<'t> {
    pub(super) scan: Scan<'t>,
    pub(super) reader: CallReader<'t>,
    /// `None` until the first call is asked for.
    events: Option<Events<'t>>,
    state: CallState<VecDeque<Ended>>,
    has_ended: bool,
    /// It comes after the calls that were found before it.
    error: Option<Error>,
    /// By a function's number.
    names: HashMap<usize, Arc<str>>,
}

impl Sink for VecDeque<Ended> {
    fn add(&mut self, call: Ended, _: &[OpenCall<Progress>]) {
        self.push_back(call);
    }
}

impl<'t> Calls<'t> {
    /// The calls of a trace or a scan. If it has none, the only item is an error that says what to record.
    pub fn new(source: impl Into<Scan<'t>>) -> Calls<'t> {
        let (reader, scan) = CallReader::bind(&source.into());
        Calls {
            scan,
            state: reader.start(&Slice::default()),
            reader,
            events: None,
            has_ended: false,
            error: None,
            names: HashMap::default(),
        }
    }

    pub(super) fn has_started(&self) -> bool {
        self.events.is_some()
    }

    pub(super) fn next_ended(&mut self) -> Option<Result<Ended>> {
        while self.state.pairs.totals.0.is_empty() && self.error.is_none() && !self.has_ended {
            self.error = self.step().err();
            self.has_ended |= self.error.as_ref().is_some_and(|error| !error.is_damage());
        }
        let ready = self.state.pairs.totals.0.pop_front();
        ready.map(Ok).or_else(|| self.error.take().map(Err))
    }

    fn step(&mut self) -> Result<()> {
        let events = self.events.get_or_insert_with(|| self.scan.events());
        if let Some(event) = events.next_ref()? {
            return self.reader.observe(&mut self.state, event);
        }
        self.has_ended = true;
        self.state.pairs.cut_all(|_| 0);
        if self.state.functions.names.len() == 0 {
            return Err(no_calls(&self.scan));
        }
        Ok(())
    }
}

pub(super) fn no_calls(scan: &Scan<'_>) -> Error {
    nothing_recorded(scan, "function-graph", "-p function_graph")
}

impl Iterator for Calls<'_> {
    type Item = Result<Call>;

    fn next(&mut self) -> Option<Result<Call>> {
        Some(self.next_ended()?.map(|call| {
            let bytes = || self.state.functions.names.name(call.function);
            let name = self.names.entry(call.function);
            Call {
                function: name
                    .or_insert_with(|| String::from_utf8_lossy(&bytes()).into())
                    .clone(),
                pid: call.pid,
                cpu: call.start.cpu,
                depth: call.depth,
                start: call.start.time,
                duration: call.duration,
                self_time: call.self_time.unwrap_or(0),
            }
        }))
    }
}

impl fmt::Debug for Calls<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Calls").field(&self.scan).finish()
    }
}
