//! serde's `Serialize` for events, values and the results of analyses. The keys are those of the
//! JSON export where it has them. Text has U+FFFD for what is not UTF-8.

use serde::ser::{Serialize, SerializeMap, SerializeStruct, Serializer};

use crate::{
    Call, CallChain, Cell, Context, CpuSurvey, Distribution, Event, Frame, InterruptTimes,
    IrqTimes, JoinCounts, Loss, OwnedEvent, SoftirqRun, SoftirqTimes, Survey, Table, Task,
    TaskSpan, TaskState, TaskSummary, TimelineItem, Value,
};

/// Serializes a type as a struct with these keys and values.
macro_rules! as_struct {
    ($type:ty, $it:ident, { $($key:ident: $value:expr),* $(,)? }) => {
        impl Serialize for $type {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                let $it = self;
                let name = stringify!($type).trim_end_matches("<'_>");
                let mut out = serializer.serialize_struct(name, [$(stringify!($key)),*].len())?;
                $(out.serialize_field(stringify!($key), &$value)?;)*
                out.end()
            }
        }
    };
}

as_struct!(Event<'_>, event, {
    ts: event.timestamp(),
    cpu: event.cpu() as i32,
    pid: event.pid(),
    tgid: event.process_id(),
    comm: event.task_name(),
    system: event.system(),
    event: event.name(),
    fields: Fields(event),
    buffer: event.buffer().name(),
    flags: event.flags().bits(),
    preempt_count: event.preempt_count(),
    stack: Vec::from_iter(event.frames()),
    losses: event.losses(),
});

as_struct!(Frame<'_>, frame, {
    address: frame.address(),
    symbol: frame.symbol(),
    offset: frame.offset(),
    module: frame.module(),
    user: frame.is_user(),
});

as_struct!(Loss<'_>, loss, {
    ts: loss.timestamp(),
    start: loss.start(),
    end: loss.end(),
    cpu: loss.cpu() as i32,
    buffer: loss.buffer().name(),
    count: loss.count(),
    damage: loss.is_damage(),
});

as_struct!(Distribution, values, {
    count: values.count(),
    min: values.min(),
    max: values.max(),
    max_at: values.max_at().map(|(time, _)| time),
    max_cpu: values.max_at().map(|(_, cpu)| cpu as i32),
    mean: values.mean(),
    stddev: values.standard_deviation(),
    p50: values.percentile(50.0),
    p90: values.percentile(90.0),
    p99: values.percentile(99.0),
});

as_struct!(Task, task, { task: task.id(), pid: task.pid(), comm: task.name(), file: task.file() });

as_struct!(TaskSpan<'_>, span, {
    pid: span.task().pid(),
    comm: span.task().name(),
    state: span.state(),
    cpu: span.cpu(),
    start: span.start(),
    duration: span.duration(),
    open: span.is_open(),
    task: span.task().id(),
    waker: span.waker(),
    waker_context: span.waker_context().map(Context::name),
    vruntime_difference: span.vruntime_difference(),
    off_stack: span.off_stack(),
    on_stack: span.on_stack(),
    wakeup_stack: span.wakeup_stack(),
});

as_struct!(TaskSummary, summary, {
    task: summary.task(),
    times: Times(summary),
    switches: summary.switches(),
    waits: summary.waits(),
    worst_wakeup: summary.worst_wakeup(),
    worst_preemption: summary.worst_preemption(),
});

as_struct!(InterruptTimes, times, {
    softirqs: times.softirqs(),
    all_softirqs: times.all_softirqs(),
    irqs: times.irqs(),
});

as_struct!(SoftirqTimes, times, {
    vector: times.name(),
    number: times.vector(),
    unmatched: times.unmatched(),
    raise_to_exit: times.raise_to_exit(),
    raise_to_entry: times.raise_to_entry(),
    entry_to_exit: times.entry_to_exit(),
});

as_struct!(IrqTimes, times, {
    irq: times.irq(),
    is_vector: times.is_vector(),
    name: times.name(),
    durations: times.durations(),
    unmatched: times.unmatched(),
});

as_struct!(SoftirqRun, run, {
    vector: run.vector(),
    cpu: run.cpu(),
    raised: run.raised(),
    entered: run.entered(),
    exited: run.exited(),
});

as_struct!(JoinCounts, counts, {
    matched: counts.matched(),
    unmatched_starts: counts.unmatched_starts(),
    unmatched_ends: counts.unmatched_ends(),
});

as_struct!(Survey<'_>, survey, {
    events: survey.events(),
    formats: Vec::from_iter(survey.formats().iter().map(|(format, n)| (format.to_string(), n))),
    cpus: survey.cpus(),
});

as_struct!(CpuSurvey<'_>, cpu, {
    buffer: cpu.buffer().name(),
    cpu: cpu.cpu() as i32,
    events: cpu.events(),
    gaps: cpu.gaps(),
    damaged_gaps: cpu.damaged_gaps(),
    lost_events: cpu.lost_events(),
    backward_steps: cpu.backward_steps(),
});

impl Serialize for Value<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match *self {
            Value::Signed(number) => serializer.serialize_i64(number),
            Value::Unsigned(number) => serializer.serialize_u64(number),
            Value::Text(text) => serializer.serialize_str(&String::from_utf8_lossy(text)),
            Value::Array(array) => Vec::from_iter(array.values()).serialize(serializer),
            Value::TextArray(texts) => {
                Vec::from_iter(texts.iter().map(Value::Text)).serialize(serializer)
            }
            Value::CpuMask(mask) => Vec::from_iter(mask.iter()).serialize(serializer),
            Value::Float(number) => serializer.serialize_f64(number),
            Value::Bytes(_) if serializer.is_human_readable() => serializer.collect_str(self),
            Value::Bytes(bytes) => serializer.serialize_bytes(bytes),
        }
    }
}

impl Serialize for TimelineItem<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut out = serializer.serialize_map(Some(1))?;
        match self {
            TimelineItem::Span(span) => out.serialize_entry("span", span)?,
            TimelineItem::Runnable { task, timestamp } => {
                out.serialize_entry("runnable", &(task, timestamp))?
            }
            TimelineItem::Priority {
                task,
                timestamp,
                priority,
            } => out.serialize_entry("priority", &(task, timestamp, priority))?,
            TimelineItem::Vruntime {
                task,
                timestamp,
                vruntime,
            } => out.serialize_entry("vruntime", &(task, timestamp, vruntime))?,
        }
        out.end()
    }
}

impl Serialize for OwnedEvent {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.event().serialize(serializer)
    }
}

impl Serialize for CallChain<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Vec::from_iter(self.frames()).serialize(serializer)
    }
}

impl Serialize for TaskState {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

/// An event's own fields by name. One that its payload lacks has no value.
struct Fields<'e>(&'e Event<'e>);

impl Serialize for Fields<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let fields = self.0.format().fields().iter();
        serializer
            .collect_map(fields.map(|field| (field.name(), field.try_value(self.0.payload()))))
    }
}

/// A task's time by state.
struct Times<'s>(&'s TaskSummary);

impl Serialize for Times<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(
            TaskState::ALL
                .iter()
                .map(|&state| (state, self.0.time_in(state))),
        )
    }
}

as_struct!(Call, call, {
    function: call.function(),
    pid: call.pid(),
    cpu: call.cpu(),
    depth: call.depth(),
    start: call.start(),
    duration: call.duration(),
    self_time: call.self_time(),
});

/// A list of rows, each a map by the columns' names.
impl Serialize for Table {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.rows().iter().map(|cells| Row(self, cells)))
    }
}

struct Row<'t>(&'t Table, &'t [Cell]);

impl Serialize for Row<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.columns().map(|(name, _)| name).zip(self.1))
    }
}

impl Serialize for Cell {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match *self {
            Cell::Flag(flag) => serializer.serialize_bool(flag),
            Cell::Texts(ref texts) => texts.serialize(serializer),
            Cell::Null => serializer.serialize_none(),
            Cell::Integer(negative @ ..0) => serializer.serialize_i64(negative as i64),
            Cell::Integer(number) => serializer.serialize_u64(number as u64),
            Cell::Real(number) => serializer.serialize_f64(number),
            Cell::Text(ref text) => serializer.serialize_str(&String::from_utf8_lossy(text)),
        }
    }
}
