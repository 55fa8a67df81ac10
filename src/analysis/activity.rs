//! What a CPU does beside running tasks: interrupts, work items, idle states and frequencies.

use std::borrow::Cow;

use foldhash::HashMap;

use super::machines::Machines;
use super::roles::Roles;
use crate::base::strings::SOFTIRQS;
use crate::{Event, Field, Format, Loss, Result, Scan, Trace};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Kind {
    Interrupt,
    Softirq,
    Work,
    Idle,
    Frequency,
}

/// What an event begins or ends.
#[derive(Clone, Copy)]
pub(super) struct Edge<'t> {
    pub(super) kind: Kind,
    pub(super) begins: bool,
    /// What tells which interrupt, function or state it is.
    subject: Option<&'t Field>,
    /// A name that the event's own gives.
    vector: &'t str,
    /// The CPU that it is about, if that is not the event's.
    cpu: Option<&'t Field>,
    /// Kernels from 2.6.38 to 3.9 wrote both these and today's events.
    is_old: bool,
}

/// The state with which `cpu_idle` ends an idle time.
const LEAVES_IDLE: u32 = u32::MAX;

impl<'t> Edge<'t> {
    pub(super) fn of(format: &'t Format) -> Option<Edge<'t>> {
        let name = format.name();
        let edge = |kind, begins, subject| Edge {
            kind,
            begins,
            subject: format.find_field(subject),
            vector: "",
            cpu: format
                .find_field("cpu_id")
                .filter(|field| field.is_integer()),
            is_old: name.starts_with("power_"),
        };
        if let Some((vector, begins)) = vector_of(format) {
            return Some(Edge {
                vector,
                ..edge(Kind::Interrupt, begins, "")
            });
        }
        Some(match (format.system(), name) {
            ("irq", "irq_handler_entry") => edge(Kind::Interrupt, true, "name"),
            ("irq", "irq_handler_exit") => edge(Kind::Interrupt, false, ""),
            ("irq", "softirq_entry") => edge(Kind::Softirq, true, "vec"),
            ("irq", "softirq_exit") => edge(Kind::Softirq, false, ""),
            ("workqueue", "workqueue_execute_start") => edge(Kind::Work, true, "function"),
            ("workqueue", "workqueue_execute_end") => edge(Kind::Work, false, ""),
            ("power", "cpu_idle" | "power_start") => edge(Kind::Idle, true, "state"),
            ("power", "power_end") => edge(Kind::Idle, false, ""),
            ("power", "cpu_frequency" | "power_frequency") => edge(Kind::Frequency, true, "state"),
            _ => return None,
        })
    }

    /// The name of what `event` begins.
    pub(super) fn name<'e>(&self, event: &'e Event<'_>) -> Cow<'e, str>
    where
        't: 'e,
    {
        let Some(field) = self.subject else {
            return self.vector.into();
        };
        let Some(number) = self.number(event) else {
            return event.text(field).unwrap_or_default();
        };
        match (
            self.kind,
            SOFTIRQS.get(number as usize),
            event.trace().symbols(),
        ) {
            (Kind::Softirq, Some(name), _) => (*name).into(),
            (Kind::Work, _, symbols) => symbols
                .resolve(number)
                .map_or_else(|| format!("{number:#x}").into(), |symbol| symbol.name()),
            _ => number.to_string().into(),
        }
    }

    fn number(&self, event: &Event<'_>) -> Option<u64> {
        self.subject
            .filter(|field| field.is_integer())?
            .try_uint(event.payload())
    }
}

/// For the events of x86's interrupt vectors, the vector's name and whether this is its entry.
pub(super) fn vector_of(format: &Format) -> Option<(&str, bool)> {
    let (name, step) = format.name().rsplit_once('_')?;
    // A text trace does not name the system.
    let is_vector = format.system() == "irq_vectors"
        || matches!(format.fields(), [only] if only.name() == "vector");
    (is_vector && matches!(step, "entry" | "exit")).then_some((name, step == "entry"))
}

/// A time in which a CPU did one thing.
#[derive(Clone, Default)]
pub(crate) struct Activity {
    pub(crate) machine: usize,
    pub(crate) cpu: u32,
    pub(crate) start: u64,
    pub(crate) end: u64,
    /// Of an interrupt or a work item.
    pub(crate) name: String,
    /// An idle state, or a frequency in kHz.
    pub(crate) state: u64,
}

/// A machine, and on it a CPU or, for a work item, a pid.
type Place = (usize, u32, Kind);

#[derive(Default)]
struct Tracker {
    /// Each with whether it is still open. A closed one is kept for its memory.
    activities: HashMap<Place, (Activity, bool)>,
    /// The kinds of which today's events have been seen.
    has_new_events: [bool; 2],
}

/// Shows `visit` each activity of the wanted `kinds` when it ends. One that a gap or the end of the
/// scan cuts ends there.
pub(crate) fn for_each_activity(
    scan: &Scan<'_>,
    kinds: &[Kind],
    mut visit: impl FnMut(Kind, &Activity),
) -> Result<()> {
    let (mut roles, scan) = Roles::bind(scan, |format, _: &Trace| {
        Edge::of(format).filter(|edge| kinds.contains(&edge.kind))
    });
    let machines = Machines::of(&scan);
    let mut tracker = Tracker::default();
    let mut events = scan.events();
    while let Some(event) = events.next_ref()? {
        for loss in event.losses_begun() {
            tracker.lose(machines.number(loss.trace()), loss, &mut visit);
        }
        if let Some(edge) = roles.of(event) {
            tracker.observe(event, machines.number(event.trace()), edge, &mut visit);
        }
    }
    for loss in events.trailing_losses() {
        tracker.lose(machines.number(loss.trace()), loss, &mut visit);
    }
    let end = scan.span().map_or(0, |span| *span.end());
    for ((machine, _, kind), open) in &mut tracker.activities {
        close(
            *kind,
            open,
            end.min(machines.last_time(*machine).unwrap_or(0)),
            &mut visit,
        );
    }
    Ok(())
}

fn close(
    kind: Kind,
    (activity, is_open): &mut (Activity, bool),
    end: u64,
    visit: &mut impl FnMut(Kind, &Activity),
) {
    if std::mem::take(is_open) {
        activity.end = end.max(activity.start);
        visit(kind, activity);
    }
}

impl Tracker {
    fn observe(
        &mut self,
        event: &Event<'_>,
        machine: usize,
        edge: &Edge<'_>,
        visit: &mut impl FnMut(Kind, &Activity),
    ) {
        let kind = edge.kind;
        let cpu = edge
            .cpu
            .and_then(|field| field.try_uint(event.payload()))
            .map_or(event.cpu(), |cpu| cpu as u32);
        if cpu >= event.trace().cpu_count() {
            return;
        }
        if matches!(kind, Kind::Idle | Kind::Frequency) {
            let has_new_events = &mut self.has_new_events[usize::from(kind == Kind::Frequency)];
            if edge.is_old && *has_new_events {
                return;
            }
            if !edge.is_old && !std::mem::replace(has_new_events, true) {
                self.activities.retain(|(.., other), _| *other != kind);
            }
        }
        let place = (
            machine,
            if kind == Kind::Work {
                event.pid() as u32
            } else {
                cpu
            },
            kind,
        );
        let open = self.activities.entry(place).or_default();
        close(kind, open, event.timestamp(), visit);
        let state = edge.number(event).unwrap_or(0);
        if !edge.begins || kind == Kind::Idle && state as u32 == LEAVES_IDLE {
            return;
        }
        let mut name = std::mem::take(&mut open.0.name);
        name.clear();
        if kind <= Kind::Work {
            name += &edge.name(event);
        }
        *open = (
            Activity {
                machine,
                cpu,
                start: event.timestamp(),
                end: 0,
                name,
                state,
            },
            true,
        );
    }

    /// Any CPU may change a frequency or finish a work item, so those end at every gap.
    fn lose(&mut self, machine: usize, loss: &Loss<'_>, visit: &mut impl FnMut(Kind, &Activity)) {
        self.activities.retain(|&(own_machine, cpu, kind), open| {
            let is_cut = own_machine == machine
                && (cpu == loss.cpu() || matches!(kind, Kind::Work | Kind::Frequency));
            if is_cut {
                close(kind, open, loss.start().unwrap_or(0), visit);
            }
            !is_cut
        });
    }
}
