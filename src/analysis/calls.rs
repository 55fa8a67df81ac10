//! The calls that the function-graph tracer has recorded.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use foldhash::HashMap;

use super::roles::{Roles, nothing_recorded};
use crate::base::faults::beyond_limit;
use crate::{Error, Event, Events, Field, Format, Result, Scan, Trace, Value};

/// The kernel traces no deeper than 50 calls.
const DEEPEST: u64 = 1024;

/// One call of a kernel function.
#[derive(Clone, Debug)]
pub struct Call {
    /// A number from 0 that is the same for all calls of a function.
    pub(super) function_id: usize,
    function: Arc<str>,
    pid: i32,
    cpu: u32,
    depth: usize,
    start: u64,
    duration: Option<u64>,
    self_time: u64,
    /// The part of its duration that calls of the same function within it have not had.
    pub(super) time_without_recursion: u64,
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
/// or at the end come then, without a duration.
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
    scan: Scan<'t>,
    events: Option<Events<'t>>,
    tracker: CallTracker<'t>,
    ready: VecDeque<Result<Call>>,
}

impl<'t> Calls<'t> {
    /// The calls of a trace or a scan. If it has none, the only item is an error that says what to record.
    pub fn new(source: impl Into<Scan<'t>>) -> Calls<'t> {
        let (tracker, scan) = CallTracker::bind(&source.into());
        Calls {
            events: Some(scan.events()),
            scan,
            tracker,
            ready: VecDeque::new(),
        }
    }

    fn step(&mut self) -> Result<()> {
        let Some(events) = &mut self.events else {
            return Ok(());
        };
        let emit = &mut |call, _: &[OpenCall]| self.ready.push_back(Ok(call));
        if let Some(event) = events.next_ref()? {
            return self.tracker.observe(event, emit);
        }
        self.events = None;
        self.tracker.abandon_all(emit);
        if self.tracker.names.is_empty() {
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
        while self.ready.is_empty() && self.events.is_some() {
            if let Err(error) = self.step() {
                if !error.is_damage() {
                    self.events = None;
                }
                self.ready.push_back(Err(error));
            }
        }
        self.ready.pop_front()
    }
}

impl fmt::Debug for Calls<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Calls").field(&self.scan).finish()
    }
}

#[derive(Clone, Copy)]
struct Role<'t> {
    is_exit: bool,
    function: &'t Field,
    depth: Option<&'t Field>,
    /// `calltime` and `rettime`.
    times: Option<(&'t Field, &'t Field)>,
}

impl<'t> Role<'t> {
    fn of(format: &'t Format, _: &Trace) -> Option<Role<'t>> {
        let is_exit = match (format.system(), format.name()) {
            ("ftrace", "funcgraph_entry" | "fgraph_retaddr_entry") => false,
            ("ftrace", "funcgraph_exit") => true,
            _ => return None,
        };
        let number = |name| format.find_field(name).filter(|field| field.is_integer());
        Some(Role {
            is_exit,
            function: format.find_field("func")?,
            depth: number("depth"),
            times: number("calltime").zip(number("rettime")),
        })
    }
}

/// A call that has not returned yet.
pub(super) struct OpenCall {
    pub(super) function_id: usize,
    depth: usize,
    start: u64,
    cpu: u32,
    /// The durations of the calls directly within it.
    in_callees: u64,
    /// The time in calls of the same function within it.
    in_recursion: u64,
}

/// The calls of one task. Each CPU has an idle task of its own, and those share a pid.
#[derive(PartialEq, Eq, PartialOrd, Ord, Hash, Clone, Copy)]
struct TaskKey {
    buffer_address: usize,
    pid: i32,
    idle_cpu: u32,
}

struct TaskStack {
    open: Vec<OpenCall>,
    first_seen: u64,
    /// The durations of the calls that have returned to a caller whose entry the trace lacks.
    in_unknown_caller: u64,
}

pub(super) struct CallTracker<'t> {
    roles: Roles<Role<'t>>,
    stacks: HashMap<TaskKey, TaskStack>,
    most_tasks: usize,
    /// By a trace's address and a function's.
    ids_by_address: HashMap<(usize, u64), usize>,
    ids_by_name: HashMap<Arc<str>, usize>,
    /// By function id.
    pub(super) names: Vec<Arc<str>>,
}

impl<'t> CallTracker<'t> {
    /// Also returns the scan of the events that it needs.
    pub(super) fn bind(scan: &Scan<'t>) -> (CallTracker<'t>, Scan<'t>) {
        let (roles, scan) = Roles::bind(scan, Role::of);
        let tracker = CallTracker {
            roles,
            stacks: HashMap::default(),
            most_tasks: scan.limits().task_limit(),
            ids_by_address: HashMap::default(),
            ids_by_name: HashMap::default(),
            names: Vec::new(),
        };
        (tracker, scan)
    }

    /// `emit` gets each call that ends, with its callers from the outermost on.
    #[inline]
    pub(super) fn observe(
        &mut self,
        event: &Event<'t>,
        emit: &mut impl FnMut(Call, &[OpenCall]),
    ) -> Result<()> {
        if event.follows_gap() {
            self.abandon_all(emit);
        }
        if let Some(&role) = self.roles.of(event) {
            self.add(event, role, emit);
        }
        if self.stacks.len().max(self.names.len()) > self.most_tasks {
            return Err(beyond_limit(
                "the number of tasks or functions",
                self.most_tasks,
                "max_tasks",
            ));
        }
        Ok(())
    }

    fn add(
        &mut self,
        event: &Event<'t>,
        role: Role<'t>,
        emit: &mut impl FnMut(Call, &[OpenCall]),
    ) -> Option<()> {
        let (payload, now, pid) = (event.payload(), event.timestamp(), event.pid());
        let function_id = self.function_id(role.function.try_value(payload)?, event.trace());
        let key = TaskKey {
            buffer_address: std::ptr::from_ref(event.buffer()).addr(),
            pid,
            idle_cpu: if pid <= 0 { event.cpu() } else { 0 },
        };
        let stack = self.stacks.entry(key).or_insert(TaskStack {
            open: Vec::new(),
            first_seen: now,
            in_unknown_caller: 0,
        });
        let depth = match role.depth.and_then(|field| field.try_uint(payload)) {
            Some(depth) => depth.min(DEEPEST) as usize,
            None => stack
                .open
                .len()
                .saturating_sub(role.is_exit.into())
                .min(DEEPEST as usize),
        };
        // Whatever is as deep as this and is not this call has lost its return.
        let is_own_entry = |open: &OpenCall| {
            role.is_exit && open.depth == depth && open.function_id == function_id
        };
        while let Some(lost) = stack
            .open
            .pop_if(|open| open.depth >= depth && !is_own_entry(open))
        {
            emit(lost.unfinished(pid, &self.names), &stack.open);
        }
        let fresh = OpenCall {
            function_id,
            depth,
            start: now,
            cpu: event.cpu(),
            in_callees: 0,
            in_recursion: 0,
        };
        if !role.is_exit {
            stack.open.push(fresh);
            return Some(());
        }

        let entry = stack.open.pop_if(|open| open.depth == depth);
        let measured = role
            .times
            .and_then(|(call, ret)| ret.try_uint(payload)?.checked_sub(call.try_uint(payload)?));
        let duration = measured.or(entry.as_ref().map(|entry| now.saturating_sub(entry.start)))?;
        let (start, self_time) = match &entry {
            Some(entry) => (entry.start, duration.saturating_sub(entry.in_callees)),
            None => {
                let seen = duration.min(now.saturating_sub(stack.first_seen));
                (
                    now.saturating_sub(duration),
                    seen.saturating_sub(std::mem::take(&mut stack.in_unknown_caller)),
                )
            }
        };
        let in_caller = stack
            .open
            .last_mut()
            .map_or(&mut stack.in_unknown_caller, |caller| {
                &mut caller.in_callees
            });
        *in_caller = in_caller.saturating_add(duration);
        if let Some(outer) = stack
            .open
            .iter_mut()
            .rfind(|open| open.function_id == function_id)
        {
            outer.in_recursion = outer.in_recursion.saturating_add(duration);
        }
        let call = Call {
            start,
            duration: Some(duration),
            self_time,
            time_without_recursion: duration
                .saturating_sub(entry.map_or(0, |entry| entry.in_recursion)),
            ..fresh.unfinished(pid, &self.names)
        };
        emit(call, &stack.open);
        Some(())
    }

    pub(super) fn abandon_all(&mut self, emit: &mut impl FnMut(Call, &[OpenCall])) {
        let mut stacks = Vec::from_iter(std::mem::take(&mut self.stacks));
        stacks.sort_by_key(|(key, _)| *key);
        for (key, mut stack) in stacks {
            while let Some(open) = stack.open.pop() {
                emit(open.unfinished(key.pid, &self.names), &stack.open);
            }
        }
    }

    fn function_id(&mut self, function: Value<'_>, trace: &Trace) -> usize {
        let Some(address) = function.as_u64() else {
            return self.id_of_name(&String::from_utf8_lossy(
                function.as_bytes().unwrap_or_default(),
            ));
        };
        let key = (std::ptr::from_ref(trace).addr(), address);
        if let Some(&id) = self.ids_by_address.get(&key) {
            return id;
        }
        let id = match trace.symbols().resolve(address) {
            Some(symbol) => self.id_of_name(&symbol.name()),
            None => self.id_of_name(&format!("{address:#x}")),
        };
        self.ids_by_address.insert(key, id);
        id
    }

    fn id_of_name(&mut self, name: &str) -> usize {
        if let Some(&id) = self.ids_by_name.get(name) {
            return id;
        }
        let name = Arc::<str>::from(name);
        self.ids_by_name.insert(name.clone(), self.names.len());
        self.names.push(name);
        self.names.len() - 1
    }
}

impl OpenCall {
    fn unfinished(&self, pid: i32, names: &[Arc<str>]) -> Call {
        Call {
            function_id: self.function_id,
            function: names[self.function_id].clone(),
            pid,
            cpu: self.cpu,
            depth: self.depth,
            start: self.start,
            duration: None,
            self_time: 0,
            time_without_recursion: 0,
        }
    }
}
