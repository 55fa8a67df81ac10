//! One pass that counts what a trace holds, and finds what is wrong with it.

use std::cmp::Reverse;

use foldhash::{HashMap, HashSet};

use super::{Analysis, Scan, Slice};
use crate::base::error::{Error, Result};
use crate::format::Format;
use crate::format::description::Field;
use crate::input::Buffer;
use crate::read::event::Event;
use crate::read::loss::Loss;
use crate::stream::batch::Position;

/// Real formats have few fields, and the last ones are the first to be missed.
const FIELDS_CHECKED: usize = 16;
const RECENT_KINDS: usize = 4096;

/// Counts of a scan's events, and of what is missing or odd among them.
#[derive(Debug)]
pub struct Survey<'t> {
    formats: Vec<(&'t Format, u64)>,
    cpus: Vec<CpuSurvey<'t>>,
    unreadable: Option<(u64, Error)>,
    has_swapped_pids: bool,
}

/// The part of a [`Survey`] about one CPU of one buffer.
#[derive(Clone, Copy, Debug)]
pub struct CpuSurvey<'t> {
    buffer: &'t Buffer,
    cpu: u32,
    events: u64,
    gaps: u64,
    damaged_gaps: u64,
    lost_events: u64,
    backward_steps: u64,
    /// Those of its first and its last event.
    times: Option<(u64, u64)>,
    /// The pid that its first switch led from, and the one that its last led to.
    switched: Option<(u64, u64)>,
    unchained_switches: u64,
}

impl<'t> CpuSurvey<'t> {
    /// The buffer.
    pub fn buffer(&self) -> &'t Buffer {
        self.buffer
    }

    /// The CPU.
    pub fn cpu(&self) -> u32 {
        self.cpu
    }

    /// Its events.
    pub fn events(&self) -> u64 {
        self.events
    }

    /// The places where the kernel dropped events.
    pub fn gaps(&self) -> u64 {
        self.gaps
    }

    /// The events dropped there, as far as the kernel counted them in its pages or in the
    /// [statistics](crate::Metadata::cpu_stats) that the recorder saved.
    pub fn lost_events(&self) -> u64 {
        self.lost_events
    }

    /// The places where events are missing because the file is damaged.
    pub fn damaged_gaps(&self) -> u64 {
        self.damaged_gaps
    }

    /// The events that are older than the one before them.
    pub fn backward_steps(&self) -> u64 {
        self.backward_steps
    }
}

impl<'t> Survey<'t> {
    /// The number of events.
    pub fn events(&self) -> u64 {
        self.cpus.iter().map(CpuSurvey::events).sum()
    }

    /// Each format that has events, with their number, the most frequent first.
    pub fn formats(&self) -> &[(&'t Format, u64)] {
        &self.formats
    }

    /// Each CPU that has events or gaps, by buffer and number.
    pub fn cpus(&self) -> &[CpuSurvey<'t>] {
        &self.cpus
    }

    /// How many switches start from another task than the CPU's last switch led to. `None` if there are
    /// some that a gap, another buffer or an exec may explain; [`Coverage`](crate::Coverage) then tells.
    pub fn broken_switches(&self) -> Option<u64> {
        let count = self.cpus.iter().map(|cpu| cpu.unchained_switches).sum();
        let mut switching = self.cpus.iter().filter(|cpu| cpu.switched.is_some());
        let buffer = switching
            .clone()
            .next()
            .map(|cpu| std::ptr::from_ref(cpu.buffer));
        let is_plain = switching.all(|cpu| {
            cpu.gaps + cpu.damaged_gaps == 0 && Some(std::ptr::from_ref(cpu.buffer)) == buffer
        });
        (count == 0 || is_plain && !self.has_swapped_pids).then_some(count)
    }

    /// How many events have no known format or are too short for their fields, and what is wrong with the first.
    pub fn unreadable_events(&self) -> Option<(u64, &Error)> {
        self.unreadable
            .as_ref()
            .map(|(count, first)| (*count, first))
    }
}

impl<'t> Scan<'t> {
    /// Reads all events and counts them.
    pub fn survey(&self) -> Result<Survey<'t>> {
        let mut tally = self.fold(&Count)?;
        if self.criteria.window() == (0..=u64::MAX) {
            self.add_recorded_losses(&mut tally);
        }
        let kinds = tally.kinds.into_iter();
        let mut formats: Vec<_> = kinds.map(|kind| (kind.format, kind.count)).collect();
        formats.sort_by_key(|&(format, count)| {
            (
                Reverse(count),
                format.system(),
                format.name(),
                format.unique_id(),
            )
        });
        // A trace's buffers lie in memory in their order.
        tally.cpus.sort_by_key(|cpu| place_of(cpu.buffer, cpu.cpu));
        Ok(Survey {
            formats,
            cpus: tally.cpus,
            has_swapped_pids: tally.has_swapped_pids,
            unreadable: tally
                .first_unreadable
                .map(|(_, error)| (tally.unreadable, error)),
        })
    }

    /// A page has no room to count a loss if it is full, and some losses leave no mark at all. So the
    /// recorder's statistics count too.
    fn add_recorded_losses(&self, tally: &mut Tally<'t>) {
        for (position, trace) in self.traces.iter().enumerate() {
            let own = self
                .streams
                .iter()
                .filter(|chosen| chosen.trace == position);
            let chosen: HashSet<_> = own.map(|own| (own.buffer.name(), own.stream.cpu)).collect();
            // A CPU may have lost all its events, and have no stream to choose.
            let is_whole = chosen.len() == trace.recording().streams.len();
            for stats in trace.metadata().cpu_stats() {
                if stats.lost_events() > 0
                    && (is_whole || chosen.contains(&(stats.buffer(), stats.cpu())))
                    && let Ok(buffer) = trace.buffer(stats.buffer())
                {
                    let cpu = tally.cpu(buffer, stats.cpu());
                    cpu.gaps = cpu.gaps.max(1);
                    cpu.lost_events = cpu.lost_events.max(stats.lost_events());
                }
            }
        }
    }
}

struct Count;

#[derive(Default)]
struct Tally<'t> {
    kinds: Vec<Kind<'t>>,
    /// Positions in `kinds`. The second list has the last one for the low bits of an id, which is faster.
    kinds_by_format: HashMap<&'t Format, usize>,
    recent_kinds: Vec<usize>,
    cpus: Vec<CpuSurvey<'t>>,
    /// Positions in `cpus`, by their [`place_of`].
    places: HashMap<(usize, u32), usize>,
    /// The position of the last event's CPU.
    last_cpu: usize,
    /// Whether a thread has taken another's pid in an exec.
    has_swapped_pids: bool,
    unreadable: u64,
    first_unreadable: Option<(Position, Error)>,
}

/// The events of one format.
struct Kind<'t> {
    format: &'t Format,
    count: u64,
    /// A payload of this length has all fields that are checked, but perhaps the variable ones.
    least_length: usize,
    variable_fields: Vec<&'t Field>,
    /// The pid that its CPU runs before and after it, for a switch and for an exec.
    pids: Option<(&'t Field, &'t Field)>,
    is_switch: bool,
}

impl<'t> Analysis<'t> for Count {
    type State = Tally<'t>;
    type Output = Tally<'t>;

    fn needs_order(&self) -> bool {
        false
    }

    fn start(&self, _: &Slice) -> Tally<'t> {
        Tally {
            recent_kinds: vec![0; RECENT_KINDS],
            ..Tally::default()
        }
    }

    #[inline(always)]
    fn observe(&self, tally: &mut Tally<'t>, event: &Event<'t>) -> Result<()> {
        if event.follows_gap() {
            tally.add_losses(event.losses());
        }
        let now = event.timestamp();
        let cpu = tally.cpu(event.buffer(), event.cpu());
        cpu.events += 1;
        cpu.continue_with((now, now));

        let (kind, payload) = (
            tally.kind(event.format_id(), event.format()),
            event.payload(),
        );
        kind.count += 1;
        let mut is_unreadable = payload.len() < kind.least_length;
        for field in &kind.variable_fields {
            is_unreadable |= lacks(payload, field);
        }
        if let Some((prev, next)) = kind.pids
            && let Some(pids) = prev.try_uint(payload).zip(next.try_uint(payload))
        {
            match kind.is_switch {
                true => tally.cpus[tally.last_cpu].switch(pids),
                false => tally.has_swapped_pids |= pids.0 != pids.1,
            }
        }
        if is_unreadable {
            tally.add_unreadable(event.clone());
        }
        Ok(())
    }

    fn append(&self, earlier: &mut Tally<'t>, later: Tally<'t>) -> Result<()> {
        for kind in later.kinds {
            earlier.kind(kind.format.id(), kind.format).count += kind.count;
        }
        for more in later.cpus {
            let cpu = earlier.cpu(more.buffer, more.cpu);
            cpu.events += more.events;
            cpu.gaps += more.gaps;
            cpu.damaged_gaps += more.damaged_gaps;
            cpu.lost_events = cpu.lost_events.saturating_add(more.lost_events);
            cpu.backward_steps += more.backward_steps;
            if let Some(times) = more.times {
                cpu.continue_with(times);
            }
            cpu.unchained_switches += more.unchained_switches;
            if let Some(pids) = more.switched {
                cpu.switch(pids);
            }
        }
        earlier.has_swapped_pids |= later.has_swapped_pids;
        earlier.unreadable += later.unreadable;
        let firsts = [earlier.first_unreadable.take(), later.first_unreadable];
        earlier.first_unreadable = firsts.into_iter().flatten().min_by_key(|first| first.0);
        Ok(())
    }

    fn finish(&self, mut tally: Tally<'t>, trailing_losses: &[Loss<'t>]) -> Result<Tally<'t>> {
        tally.add_losses(trailing_losses);
        Ok(tally)
    }
}

fn place_of(buffer: &Buffer, cpu: u32) -> (usize, u32) {
    (std::ptr::from_ref(buffer).addr(), cpu)
}

#[inline(always)]
fn lacks(payload: &[u8], field: &Field) -> bool {
    field.try_bytes(payload).is_none() && field.is_present(payload)
}

fn checked_fields(format: &Format) -> impl Iterator<Item = &Field> {
    format.fields().iter().rev().take(FIELDS_CHECKED)
}

impl<'t> Kind<'t> {
    #[cold]
    fn new(format: &'t Format) -> Kind<'t> {
        let (fixed, variable_fields): (Vec<_>, _) =
            checked_fields(format).partition(|field| field.is_fixed());
        let ends = fixed
            .iter()
            .map(|field| field.offset().saturating_add(field.size()));
        let fields = |before, after| format.find_field(before).zip(format.find_field(after));
        let is_switch = format.name() == "sched_switch";
        let pids = match format.name() {
            "sched_process_exec" => fields("old_pid", "pid"),
            _ => fields("prev_pid", "next_pid").filter(|_| is_switch),
        };
        Kind {
            format,
            count: 0,
            least_length: match format.is_known() {
                true => ends.max().unwrap_or(0),
                false => usize::MAX,
            },
            variable_fields,
            pids,
            is_switch,
        }
    }
}

impl CpuSurvey<'_> {
    /// Notes the times of the first and the last of its next events.
    #[inline]
    fn continue_with(&mut self, (first, last): (u64, u64)) {
        let (_, own_last) = self.times.get_or_insert((first, first));
        self.backward_steps += u64::from(first < *own_last);
        *own_last = last;
    }

    /// Notes whom its next switches lead from and to.
    #[inline]
    fn switch(&mut self, (from, to): (u64, u64)) {
        let (_, running) = self.switched.get_or_insert((from, from));
        self.unchained_switches += u64::from(from != *running);
        *running = to;
    }
}

impl<'t> Tally<'t> {
    #[inline(always)]
    fn kind(&mut self, id: u32, format: &'t Format) -> &mut Kind<'t> {
        let mut position = self.recent_kinds[id as usize % RECENT_KINDS];
        if !self
            .kinds
            .get(position)
            .is_some_and(|kind| std::ptr::eq(kind.format, format))
        {
            position = self.find_kind(id, format);
        }
        &mut self.kinds[position]
    }

    #[cold]
    fn find_kind(&mut self, id: u32, format: &'t Format) -> usize {
        let position = *self.kinds_by_format.entry(format).or_insert_with(|| {
            self.kinds.push(Kind::new(format));
            self.kinds.len() - 1
        });
        self.recent_kinds[id as usize % RECENT_KINDS] = position;
        position
    }

    #[inline(always)]
    fn cpu(&mut self, buffer: &'t Buffer, cpu: u32) -> &mut CpuSurvey<'t> {
        let is_it = |last: &CpuSurvey<'_>| place_of(last.buffer, last.cpu) == place_of(buffer, cpu);
        if !self.cpus.get(self.last_cpu).is_some_and(is_it) {
            self.switch_to(buffer, cpu);
        }
        &mut self.cpus[self.last_cpu]
    }

    #[inline(never)]
    fn switch_to(&mut self, buffer: &'t Buffer, cpu: u32) {
        let place = self.places.entry(place_of(buffer, cpu));
        self.last_cpu = *place.or_insert(self.cpus.len());
        if self.last_cpu == self.cpus.len() {
            self.cpus.push(CpuSurvey {
                buffer,
                cpu,
                events: 0,
                gaps: 0,
                damaged_gaps: 0,
                lost_events: 0,
                backward_steps: 0,
                times: None,
                switched: None,
                unchained_switches: 0,
            });
        }
    }

    fn add_losses(&mut self, losses: &[Loss<'t>]) {
        for loss in losses {
            let cpu = self.cpu(loss.buffer(), loss.cpu());
            if loss.is_damage() {
                cpu.damaged_gaps += 1;
                continue;
            }
            cpu.gaps += 1;
            cpu.lost_events = cpu.lost_events.saturating_add(loss.count().unwrap_or(0));
        }
    }

    /// It takes a copy, so that the lent event can stay in registers.
    #[cold]
    fn add_unreadable(&mut self, event: Event<'t>) {
        self.unreadable += 1;
        let position = event.position();
        if matches!(self.first_unreadable, Some((first, _)) if first <= position) {
            return;
        }
        let (payload, id) = (event.payload(), event.format_id() as i32);
        let error = match checked_fields(event.format()).find(|field| lacks(payload, field)) {
            Some(field) => field.missing(payload),
            None => Error::damaged(format!("the file has no format with id {id}")),
        };
        self.first_unreadable = Some((position, event.locate(error)));
    }
}
