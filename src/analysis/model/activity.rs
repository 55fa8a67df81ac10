//! What a CPU does beside running tasks and interrupts: work items, idle states and frequencies.

use std::borrow::Cow;
use std::ops::RangeInclusive;

use crate::analysis::machines::Machines;
use crate::analysis::pairs::{Pairing, Pairs, Reach};
use crate::analysis::roles::Roles;
use crate::base::faults::ignored_damage;
use crate::{Event, Field, Format, Loss, Result, Scan, Slice};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub(crate) enum Kind {
    Work,
    Idle,
    Frequency,
}

/// What an event begins or ends.
#[derive(Clone, Copy)]
struct Edge<'t> {
    kind: Kind,
    begins: bool,
    /// What tells which function or state it is. For a marker it is the text.
    subject: Option<&'t Field>,
    /// The CPU that it is about, if that is not the event's.
    cpu: Option<&'t Field>,
    /// Kernels from 2.6.38 to 3.9 wrote both these and today's events.
    is_old: bool,
    is_marker: bool,
}

/// The state with which `cpu_idle` ends an idle time.
const LEAVES_IDLE: u32 = u32::MAX;
/// Any greater number is no CPU's, such as the -1 that stands for all.
const MOST_CPUS: u32 = 1 << 16;
/// The kernel tells a frequency only when it changes. So devlib writes each CPU's at a trace's start and end.
const DEVLIB_MARKER: &str = "cpu_frequency_devlib";

impl<'t> Edge<'t> {
    fn of(format: &'t Format) -> Option<Edge<'t>> {
        let name = format.name();
        let edge = |kind, begins, subject| Edge {
            kind,
            begins,
            subject: format.find_field(subject),
            cpu: format
                .find_field("cpu_id")
                .filter(|field| field.is_integer()),
            is_old: name.starts_with("power_"),
            is_marker: subject == "buf",
        };
        Some(match (format.system(), name) {
            ("workqueue", "workqueue_execute_start") => edge(Kind::Work, true, "function"),
            ("workqueue", "workqueue_execute_end") => edge(Kind::Work, false, ""),
            ("power", "cpu_idle" | "power_start") => edge(Kind::Idle, true, "state"),
            ("power", "power_end") => edge(Kind::Idle, false, ""),
            ("power", "cpu_frequency" | "power_frequency") | (_, DEVLIB_MARKER) => {
                edge(Kind::Frequency, true, "state")
            }
            (_, "print" | "tracing_mark_write") => edge(Kind::Frequency, true, "buf"),
            _ => return None,
        })
    }

    /// The CPU that `event` is about, and the state or the function's address. `None` for another marker.
    fn read(&self, event: &Event<'_>) -> Option<(u32, Option<u64>)> {
        let payload = event.payload();
        if self.is_marker {
            let text = std::str::from_utf8(self.subject?.try_text(payload)?).ok()?;
            let words = text.strip_prefix(DEVLIB_MARKER)?.split_whitespace();
            let value = |key| words.clone().find_map(|word| word.strip_prefix(key));
            return Some((
                value("cpu_id=")?.parse().ok()?,
                Some(value("state=")?.parse().ok()?),
            ));
        }
        let cpu = self.cpu.and_then(|field| field.try_uint(payload));
        let subject = self.subject.filter(|field| field.is_integer());
        Some((
            cpu.map_or(event.cpu(), |cpu| cpu as u32),
            subject.and_then(|field| field.try_uint(payload)),
        ))
    }

    /// The function of a work item. A text has its name in place of its address.
    fn function<'e>(&self, event: &'e Event<'_>, address: Option<u64>) -> Cow<'e, str> {
        match (address, self.subject) {
            (Some(address), _) => match event.trace().symbols().resolve(address) {
                Some(symbol) => symbol.name(),
                None => format!("{address:#x}").into(),
            },
            (None, field) => field
                .and_then(|field| event.text(field).ok())
                .unwrap_or_default(),
        }
    }
}

/// For the events of x86's interrupt vectors, the vector's name and whether this is its entry.
pub(crate) fn vector_of(format: &Format) -> Option<(&str, bool)> {
    let (name, step) = format.name().rsplit_once('_')?;
    // A text trace does not name the system.
    let is_vector = format.system() == "irq_vectors"
        || matches!(format.fields(), [only] if only.name() == "vector");
    (is_vector && matches!(step, "entry" | "exit")).then_some((name, step == "entry"))
}

/// A time in which a CPU did one thing.
#[derive(Clone, Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub(crate) struct Activity {
    pub(crate) machine: usize,
    pub(crate) cpu: u32,
    pub(crate) start: u64,
    pub(crate) end: u64,
    /// Nothing is known after this time, at which the files end that have its start.
    pub(crate) horizon: u64,
    /// Of a work item.
    pub(crate) name: String,
    /// An idle state, or a frequency in kHz.
    pub(crate) state: u64,
    /// Whether a marker has only told the state, which may be the one that it was already.
    pub(crate) is_reminder: bool,
}

/// Takes each activity when it ends. One that a gap or the end of the scan cuts ends there.
pub(crate) trait Visit {
    fn visit(&mut self, kind: Kind, activity: &Activity);
}

impl<F: FnMut(Kind, &Activity)> Visit for F {
    fn visit(&mut self, kind: Kind, activity: &Activity) {
        self(kind, activity);
    }
}

/// A machine, and on it a CPU or, for a work item, a pid.
type Place = (usize, u32, Kind);

#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub(crate) struct Activities<V>(pub(crate) V);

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
        if let (Some(open), Some(next)) = (&open, &next)
            && next.is_reminder
            && (open.state, open.horizon) == (next.state, next.horizon)
        {
            return;
        }
        if let Some(ended) = std::mem::replace(open, next) {
            self.cut(place, ended, time);
        }
    }

    fn cut(&mut self, &(.., kind): &Place, mut activity: Activity, time: u64) {
        activity.end = time.min(activity.horizon).max(activity.start);
        self.0.visit(kind, &activity);
    }

    fn catch_up(open: &mut Option<Activity>, (_, next): &Self::Step) -> bool {
        let is_known = !next.as_ref().is_some_and(|next| next.is_reminder);
        if is_known {
            open.clone_from(next);
        }
        is_known
    }
}

/// What all slices of one run share.
pub(crate) struct ActivityReader<'t> {
    roles: Roles<Edge<'t>>,
    machines: Machines,
    /// By machine, the times in which it was traced.
    periods: Vec<Vec<RangeInclusive<u64>>>,
}

impl<'t> ActivityReader<'t> {
    /// Also returns the scan of the events that it needs.
    pub(crate) fn bind(scan: &Scan<'t>, kinds: &[Kind]) -> (ActivityReader<'t>, Scan<'t>) {
        let (roles, scan) = Roles::bind(scan, |format, trace| {
            let edge = Edge::of(format).filter(|edge| kinds.contains(&edge.kind))?;
            let is_newer =
                |other: &Edge<'_>| other.kind == edge.kind && !other.is_old && !other.is_marker;
            let formats = trace.formats().iter();
            let newer = formats.filter(|other| Edge::of(other).as_ref().is_some_and(is_newer));
            let is_repeated = edge.is_old && has_events(scan, newer);
            (!is_repeated).then_some(edge)
        });
        let (machines, end) = (
            Machines::of(&scan),
            scan.span().map_or(0, |span| *span.end()),
        );
        let mut periods = vec![Vec::new(); scan.traces().len()];
        for (machine, times, _) in machines.periods(&scan) {
            periods[machine].push(*times.start()..=end.min(*times.end()));
        }
        let reader = ActivityReader {
            roles,
            machines,
            periods,
        };
        (reader, scan)
    }

    #[inline]
    pub(crate) fn observe(&self, pairs: &mut Pairs<Activities<impl Visit>>, event: &Event<'_>) {
        pairs.see_gaps(event, &self.machines);
        let Some(edge) = self.roles.of(event) else {
            return;
        };
        // A CPU need not have events of its own, so the trace's count of them says nothing.
        let Some((cpu @ ..MOST_CPUS, number)) = edge.read(event) else {
            return;
        };
        let (kind, machine) = (edge.kind, self.machines.number(event.trace()));
        let periods = &self.periods[machine];
        let later = periods.partition_point(|period| *period.start() <= event.timestamp());
        let horizon = periods[..later].last().map_or(0, |period| *period.end());
        let state = number.unwrap_or(0);
        let begins = edge.begins && !(kind == Kind::Idle && state as u32 == LEAVES_IDLE);
        let next = begins.then(|| Activity {
            machine,
            cpu,
            start: event.timestamp(),
            end: 0,
            horizon,
            name: match kind {
                Kind::Idle | Kind::Frequency => String::new(),
                Kind::Work => edge.function(event, number).into_owned(),
            },
            state,
            is_reminder: edge.is_marker || event.name() == DEVLIB_MARKER,
        });
        let owner = if kind == Kind::Work {
            event.pid() as u32
        } else {
            cpu
        };
        pairs.step((machine, owner, kind), (event.timestamp(), next));
    }

    pub(crate) fn finish(&self, pairs: &mut Pairs<Activities<impl Visit>>, losses: &[Loss<'_>]) {
        for loss in losses {
            pairs.lose(self.machines.number(loss.trace()), loss);
        }
        pairs.cut_all(|_| u64::MAX);
    }

    /// For how long a machine was traced from `time` on.
    pub(crate) fn traced_time(&self, machine: usize, time: u64) -> u64 {
        let length =
            |period: &RangeInclusive<u64>| period.end().saturating_sub(time.max(*period.start()));
        self.periods[machine].iter().map(length).sum()
    }
}

fn has_events<'f>(scan: &Scan<'_>, formats: impl Iterator<Item = &'f Format>) -> bool {
    let ids = Vec::from_iter(formats.map(Format::unique_id));
    let scan = scan.clone().skip_damage(ignored_damage());
    !ids.is_empty() && matches!(scan.format_ids(ids).events().next(), Some(Ok(_)))
}

/// Shows `visit` each activity of the wanted `kinds`, on one thread.
pub(crate) fn for_each_activity(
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
