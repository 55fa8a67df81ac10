//! What a CPU does beside running tasks: interrupts, work items, idle states and frequencies.

use std::borrow::Cow;

use super::machines::Machines;
use super::pairs::{Pairing, Pairs, Reach};
use super::roles::Roles;
use crate::base::strings::SOFTIRQS;
use crate::{DamageLog, Event, Field, Format, Loss, Result, Scan, Slice};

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

/// Takes each activity when it ends. One that a gap or the end of the scan cuts ends there.
pub(super) trait Visit {
    fn visit(&mut self, kind: Kind, activity: &Activity);
}

impl<F: FnMut(Kind, &Activity)> Visit for F {
    fn visit(&mut self, kind: Kind, activity: &Activity) {
        self(kind, activity);
    }
}

/// A machine, and on it a CPU or, for a work item, a pid.
type Place = (usize, u32, Kind);

pub(super) struct Activities<V>(pub(super) V);

impl<V: Visit> Pairing for Activities<V> {
    type Key = Place;
    /// The time at which it ends what has been open, and what begins then.
    type Step = (u64, Option<Activity>);
    type Open = Activity;

    /// Any CPU may change a frequency or finish a work item.
    fn reach(&(machine, cpu, kind): &Place) -> Reach {
        match kind {
            Kind::Work | Kind::Frequency => Reach::Machine(machine),
            _ => Reach::Cpu(machine, cpu),
        }
    }

    fn step(&mut self, place: &Place, open: &mut Option<Activity>, (time, next): Self::Step) {
        if let Some(ended) = std::mem::replace(open, next) {
            self.cut(place, ended, time);
        }
    }

    fn cut(&mut self, &(.., kind): &Place, mut activity: Activity, time: u64) {
        activity.end = time.max(activity.start);
        self.0.visit(kind, &activity);
    }

    fn catch_up(open: &mut Option<Activity>, (_, next): &Self::Step) -> bool {
        open.clone_from(next);
        true
    }
}

/// What all slices of one run share.
pub(super) struct ActivityReader<'t> {
    roles: Roles<Edge<'t>>,
    machines: Machines,
    end: u64,
}

impl<'t> ActivityReader<'t> {
    /// Also returns the scan of the events that it needs.
    pub(super) fn bind(scan: &Scan<'t>, kinds: &[Kind]) -> (ActivityReader<'t>, Scan<'t>) {
        let (roles, scan) = Roles::bind(scan, |format, trace| {
            let edge = Edge::of(format).filter(|edge| kinds.contains(&edge.kind))?;
            let is_newer = |other: &Edge<'_>| other.kind == edge.kind && !other.is_old;
            let formats = trace.formats().iter();
            let newer = formats.filter(|other| Edge::of(other).as_ref().is_some_and(is_newer));
            let is_repeated = edge.is_old && has_events(scan, newer);
            (!is_repeated).then_some(edge)
        });
        let reader = ActivityReader {
            roles,
            machines: Machines::of(&scan),
            end: scan.span().map_or(0, |span| *span.end()),
        };
        (reader, scan)
    }

    #[inline]
    pub(super) fn observe(&self, pairs: &mut Pairs<Activities<impl Visit>>, event: &Event<'_>) {
        pairs.see_gaps(event, &self.machines);
        let Some(edge) = self.roles.of(event) else {
            return;
        };
        let stated_cpu = edge.cpu.and_then(|field| field.try_uint(event.payload()));
        let cpu = stated_cpu.map_or(event.cpu(), |cpu| cpu as u32);
        if cpu >= event.trace().cpu_count() {
            return;
        }
        let (kind, machine) = (edge.kind, self.machines.number(event.trace()));
        let state = edge.number(event).unwrap_or(0);
        let begins = edge.begins && !(kind == Kind::Idle && state as u32 == LEAVES_IDLE);
        let next = begins.then(|| Activity {
            machine,
            cpu,
            start: event.timestamp(),
            end: 0,
            name: match kind {
                Kind::Idle | Kind::Frequency => String::new(),
                _ => edge.name(event).into_owned(),
            },
            state,
        });
        let owner = if kind == Kind::Work {
            event.pid() as u32
        } else {
            cpu
        };
        pairs.step((machine, owner, kind), (event.timestamp(), next));
    }

    pub(super) fn finish(&self, pairs: &mut Pairs<Activities<impl Visit>>, losses: &[Loss<'_>]) {
        for loss in losses {
            pairs.lose(self.machines.number(loss.trace()), loss);
        }
        pairs.cut_all(|&(machine, ..)| self.end.min(self.machines.last_time(machine)));
    }
}

fn has_events<'f>(scan: &Scan<'_>, formats: impl Iterator<Item = &'f Format>) -> bool {
    let ids = Vec::from_iter(formats.map(Format::unique_id));
    let ignored = DamageLog::new();
    let scan = scan.clone().skip_damage(&ignored);
    !ids.is_empty() && matches!(scan.format_ids(ids).events().next(), Some(Ok(_)))
}

/// Shows `visit` each activity of the wanted `kinds`, on one thread.
pub(super) fn for_each_activity(
    scan: &Scan<'_>,
    kinds: &[Kind],
    visit: impl FnMut(Kind, &Activity),
) -> Result<()> {
    let (reader, scan) = ActivityReader::bind(scan, kinds);
    let mut pairs = Pairs::new(Activities(visit), &Slice::default());
    let mut events = scan.events();
    while let Some(event) = events.next_ref()? {
        reader.observe(&mut pairs, event);
    }
    reader.finish(&mut pairs, events.trailing_losses());
    Ok(())
}
