//! The plans for all that one metadata file describes.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::classes::{ClockClass, EventClass, Role, Scope, StreamClass, TraceClass};
use super::compile::{Compiler, Leaf, Registers};
use super::formats::{EventName, Formats, make_names_unique, print_fmt_of_fields};
use super::kernel_events::{TracedKernel, ftrace_name, rename_threads};
use super::meaning::Meaning;
use super::plan::{Step, Target};
use super::shortcuts::{ShortHeader, copied_size, with_copies};
use crate::base::error::{Error, Result};
use crate::base::limits::{Budget, Limits};

const NANOSECONDS_PER_SECOND: u64 = 1_000_000_000;
const LONGEST_NAME: usize = 200;

pub(super) struct Schema {
    pub(super) packet_header: Vec<Step>,
    pub(super) streams: BTreeMap<u64, StreamPlan>,
    /// The most that any plan needs.
    pub(super) register_count: usize,
}

pub(super) struct StreamPlan {
    pub(super) packet_context: Vec<Step>,
    pub(super) event_header: Vec<Step>,
    pub(super) short_header: Option<ShortHeader>,
    /// Each with its id, in rising order.
    events: Vec<(u64, EventPlan)>,
    /// `None` if it has no times.
    pub(super) clock: Option<StreamClock>,
    /// Those of a packet's context, each with its number of bits.
    packet_roles: Vec<(Role, u8)>,
    /// Whether the events of a packet have their times only from those of the packets before.
    pub(super) needs_earlier_times: bool,
}

pub(super) struct StreamClock {
    pub(super) name: String,
    /// `None` if it counts nanoseconds.
    pub(super) nanoseconds_per_count: Option<f64>,
    /// In nanoseconds.
    pub(super) offset: i64,
}

pub(super) struct EventPlan {
    pub(super) format_id: u16,
    /// Reads the packet's context again, if that has fields of the tracer's own choice.
    pub(super) packet_fields: Vec<Step>,
    pub(super) steps: Vec<Step>,
    pub(super) fixed_size: usize,
    /// Set if its steps only copy this many bytes.
    pub(super) copied_size: Option<usize>,
    /// Where each column's descriptor is.
    pub(super) columns: Vec<usize>,
    pub(super) meaning: Meaning,
}

impl StreamPlan {
    pub(super) fn events(&self) -> impl ExactSizeIterator<Item = &EventPlan> {
        self.events.iter().map(|(_, event)| event)
    }

    /// An event needs no id if its stream has only one class.
    #[inline(always)]
    pub(super) fn event(&self, id: Option<u64>) -> Option<&EventPlan> {
        let id = match (id, &self.events[..]) {
            (None, [(only, _)]) => *only,
            _ => id.unwrap_or(0),
        };
        // Ids mostly count from 0.
        let position = match self.events.get(id as usize) {
            Some((own, event)) if *own == id => return Some(event),
            _ => self
                .events
                .binary_search_by_key(&id, |(own, _)| *own)
                .ok()?,
        };
        Some(&self.events[position].1)
    }

    /// The number of bits that a packet has for `role`, if it has any.
    pub(super) fn bits_of(&self, role: Role) -> Option<u8> {
        self.packet_roles
            .iter()
            .find(|(own, _)| *own == role)
            .map(|(_, bits)| *bits)
    }
}

struct Builder<'b> {
    trace: &'b TraceClass,
    kernel: Option<TracedKernel>,
    formats: &'b mut Formats,
    limits: &'b Limits,
    budget: &'b mut Budget,
    register_count: usize,
}

impl Schema {
    pub(super) fn compile(
        trace: &TraceClass,
        formats: &mut Formats,
        limits: &Limits,
        budget: &mut Budget,
    ) -> Result<Schema> {
        let no_registers = Registers::default();
        let mut compiler = Compiler::new(trace, &no_registers, budget);
        let packet_header = compiler.header(Scope::PacketHeader, &trace.packet_header)?;
        let register_count = compiler.register_count();
        let registers = compiler.into_registers();

        let mut events_by_stream = HashMap::<u64, Vec<&EventClass>>::default();
        for event in &trace.events {
            let only = trace
                .streams
                .keys()
                .next()
                .filter(|_| trace.streams.len() == 1);
            events_by_stream
                .entry(event.stream.or(only.copied()).unwrap_or(0))
                .or_default()
                .push(event);
        }
        let kernel = TracedKernel::of(&trace.environment);
        let mut builder = Builder {
            trace,
            kernel,
            formats,
            limits,
            budget,
            register_count,
        };
        let mut streams = BTreeMap::new();
        for (&id, stream) in &trace.streams {
            let events = events_by_stream.remove(&id).unwrap_or_default();
            streams.insert(id, builder.stream(stream, &events, &registers)?);
        }
        Ok(Schema {
            packet_header,
            streams,
            register_count: builder.register_count,
        })
    }
}

impl Builder<'_> {
    fn stream(
        &mut self,
        stream: &StreamClass,
        events: &[&EventClass],
        registers: &Registers,
    ) -> Result<StreamPlan> {
        let mut compiler = Compiler::new(self.trace, registers, self.budget);
        let packet_context = compiler.header(Scope::PacketContext, &stream.packet_context)?;
        let packet_roles = std::mem::take(&mut compiler.roles);
        let event_header = compiler.header(Scope::EventHeader, &stream.event_header)?;
        let packets_have_times = packet_roles.iter().any(|(role, _)| *role == Role::Time);
        let event_times = Vec::from_iter(
            compiler
                .roles
                .iter()
                .filter(|(role, _)| *role == Role::Time)
                .map(|(_, bits)| *bits),
        );
        let clock_name = stream.clock.clone().or(compiler.clock.take());
        // What has no role in the context becomes a field of each event. This finds out if any does.
        compiler.fields(Scope::PacketContext, &stream.packet_context)?;
        let has_packet_fields = !compiler.leaves.is_empty();
        let register_count = compiler.register_count();
        let registers = compiler.into_registers();
        self.budget
            .spend(256 * register_count as u64, "the metadata's types")?;
        self.register_count = self.register_count.max(register_count);

        let mut plans = BTreeMap::new();
        for event in events {
            let plan = self.event(stream, event, &registers, has_packet_fields);
            let plan = plan
                .map_err(|error| error.context(format_args!("the event `{:.80}`", event.name)))?;
            if plans.insert(event.id, plan).is_some() {
                return Err(Error::damaged(format!(
                    "two events of a stream have the id {}",
                    event.id
                )));
            }
        }
        let has_times = packets_have_times || !event_times.is_empty();
        Ok(StreamPlan {
            packet_context,
            short_header: ShortHeader::of(&event_header),
            event_header,
            events: plans.into_iter().collect(),
            clock: if has_times {
                Some(self.clock(clock_name.as_deref())?)
            } else {
                None
            },
            packet_roles,
            needs_earlier_times: !packets_have_times && event_times.iter().any(|&bits| bits < 64),
        })
    }

    /// Times that name no clock are those of the only one, or else nanoseconds.
    fn clock(&self, name: Option<&str>) -> Result<StreamClock> {
        let clocks = &self.trace.clocks;
        let class = match (name, &clocks[..]) {
            (None, [only]) => only,
            (None, _) => {
                return Ok(StreamClock {
                    name: "default".to_owned(),
                    nanoseconds_per_count: None,
                    offset: 0,
                });
            }
            (Some(name), _) => {
                let found = clocks.iter().find(|clock| clock.name == name);
                found.ok_or_else(|| {
                    Error::damaged(format!("the clock `{name:.60}` is not defined"))
                })?
            }
        };
        let offset = offset_in_nanoseconds(class).ok_or_else(|| {
            Error::damaged(format!(
                "the clock `{:.60}` has an impossible frequency or offset",
                class.name
            ))
        })?;
        Ok(StreamClock {
            name: class.name.chars().take(LONGEST_NAME).collect(),
            nanoseconds_per_count: (class.frequency != NANOSECONDS_PER_SECOND)
                .then(|| 1e9 / class.frequency as f64),
            offset,
        })
    }

    fn event(
        &mut self,
        stream: &StreamClass,
        event: &EventClass,
        registers: &Registers,
        has_packet_fields: bool,
    ) -> Result<EventPlan> {
        let mut compiler = Compiler::new(self.trace, registers, self.budget);
        let mut packet_fields = Vec::new();
        if has_packet_fields {
            packet_fields = compiler.fields(Scope::PacketContext, &stream.packet_context)?;
        }
        let mut steps = compiler.fields(Scope::CommonContext, &stream.event_context)?;
        steps.extend(compiler.fields(Scope::SpecificContext, &event.context)?);
        let context_count = compiler.leaves.len();
        steps.extend(compiler.fields(Scope::Payload, &event.payload)?);
        let steps = with_copies(steps);
        self.register_count = self.register_count.max(compiler.register_count());

        let Compiler {
            mut leaves,
            fixed_size,
            ..
        } = compiler;
        let descriptor_offset = |leaf: &Leaf| match leaf.target {
            Target::Column { offset, .. } => Some(offset),
            _ => None,
        };
        let columns = leaves.iter().filter_map(descriptor_offset).collect();
        // A format lists the event's own fields first.
        leaves.rotate_left(context_count);
        let own_count = leaves.len() - context_count;

        let name = self.name_of(event);
        let kernel = self.kernel.as_ref();
        let is_lttngs = kernel.is_some_and(|kernel| kernel.is_from_lttng);
        if is_lttngs && name.system == "sched" {
            rename_threads(&mut leaves[..own_count]);
        }
        make_names_unique(&mut leaves);
        let own = &leaves[..own_count];
        let print_fmt = kernel
            .and_then(|kernel| kernel.print_fmt(&name.name, own))
            .unwrap_or_else(|| print_fmt_of_fields(own));
        Ok(EventPlan {
            format_id: self
                .formats
                .add(&name, &leaves, &print_fmt, self.limits, self.budget)?,
            copied_size: copied_size(&steps, fixed_size),
            packet_fields,
            steps,
            fixed_size,
            columns,
            meaning: Meaning::of(is_lttngs.then_some(&name), &leaves),
        })
    }

    /// An event of user space is called `provider:name`, and its provider is its system.
    fn name_of(&self, event: &EventClass) -> EventName {
        let allowed = |c: char| if c.is_control() || c == '/' { '_' } else { c };
        let mut own: String = event.name.trim().chars().map(allowed).collect();
        while own.len() > LONGEST_NAME {
            own.pop();
        }
        if own.is_empty() {
            own = format!("event{}", event.id);
        }
        if self.kernel.is_some()
            && let Some((system, name)) = ftrace_name(&own)
            && !name.trim().is_empty()
        {
            let alias = (name != own).then(|| own.clone());
            return EventName {
                system: system.to_owned(),
                name,
                alias,
            };
        }
        let (system, name) = match own.split_once(':') {
            Some((provider, name)) if !provider.is_empty() && !name.is_empty() => (provider, name),
            _ if self.kernel.is_some() => ("kernel", &own[..]),
            _ => ("ctf", &own[..]),
        };
        EventName {
            system: system.to_owned(),
            name: name.to_owned(),
            alias: None,
        }
    }
}

fn offset_in_nanoseconds(clock: &ClockClass) -> Option<i64> {
    let second = i128::from(NANOSECONDS_PER_SECOND);
    let of_cycles = clock
        .offset_cycles
        .checked_mul(second)?
        .checked_div(clock.frequency.into())?;
    (clock.offset_seconds * second)
        .checked_add(of_cycles)?
        .try_into()
        .ok()
}
