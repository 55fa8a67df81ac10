//! What a trace's metadata says, whichever language it is written in.

use std::collections::{BTreeMap, HashMap};
use std::ops::RangeInclusive;
use std::rc::Rc;

use crate::base::error::{Error, Result};
use crate::base::limits::Limits;

#[derive(Default)]
pub(super) struct TraceClass {
    /// In CTF 1.8 a field gets its role by its name, and a leading underscore only escapes a name.
    pub(super) is_version_1: bool,
    pub(super) is_big_endian: bool,
    /// The parts of a rotated session share it.
    pub(super) uuid: Option<String>,
    pub(super) environment: HashMap<String, String>,
    pub(super) packet_header: Option<Type>,
    pub(super) clocks: Vec<ClockClass>,
    pub(super) streams: BTreeMap<u64, StreamClass>,
    pub(super) events: Vec<EventClass>,
}

#[derive(Clone)]
pub(super) struct ClockClass {
    pub(super) name: String,
    pub(super) frequency: u64,
    /// From the clock's origin to its count of 0.
    pub(super) offset_seconds: i128,
    pub(super) offset_cycles: i128,
}

#[derive(Default)]
pub(super) struct StreamClass {
    pub(super) clock: Option<String>,
    pub(super) packet_context: Option<Type>,
    pub(super) event_header: Option<Type>,
    pub(super) event_context: Option<Type>,
}

pub(super) struct EventClass {
    /// `None` stands for the only one.
    pub(super) stream: Option<u64>,
    pub(super) id: u64,
    pub(super) name: String,
    pub(super) context: Option<Type>,
    pub(super) payload: Option<Type>,
}

/// An alias shares its type with every field that has it.
pub(super) type Type = Rc<FieldClass>;

pub(super) struct FieldClass {
    pub(super) kind: Kind,
    /// In bits.
    pub(super) alignment: u64,
    depth: usize,
}

pub(super) enum Kind {
    Number(Number),
    /// Text up to a NUL.
    String,
    Text(Length),
    Blob(Length),
    Structure(Vec<(String, Type)>),
    Array(Type, Length),
    Variant {
        selector: Option<Location>,
        choices: Rc<[Choice]>,
    },
    Optional {
        selector: Location,
        ranges: Ranges,
        inner: Type,
    },
}

#[derive(Clone, Default)]
pub(super) struct Number {
    /// 0 for an integer of variable length.
    pub(super) bits: u8,
    pub(super) is_signed: bool,
    pub(super) is_float: bool,
    /// `None` is the trace's order.
    pub(super) is_big_endian: Option<bool>,
    pub(super) is_hex: bool,
    pub(super) is_character: bool,
    pub(super) labels: Labels,
    pub(super) role: Option<Role>,
    pub(super) clock: Option<String>,
}

pub(super) type Ranges = Vec<RangeInclusive<i128>>;
pub(super) type Labels = Rc<[(String, RangeInclusive<i128>)]>;

/// What a number in a packet's or an event's header means to a reader.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    Magic,
    StreamClass,
    StreamInstance,
    /// Of an event, or of the beginning of a packet.
    Time,
    EndTime,
    ContentBits,
    TotalBits,
    SequenceNumber,
    Discarded,
    Cpu,
    EventClass,
}

pub(super) const ROLE_COUNT: usize = Role::EventClass as usize + 1;

#[derive(Clone)]
pub(super) enum Length {
    Fixed(u64),
    InField(Location),
}

/// Where an earlier field is. Without a scope, the path starts in one of the enclosing structures.
#[derive(Clone)]
pub(super) struct Location {
    pub(super) scope: Option<Scope>,
    /// How many of the enclosing structures are passed over.
    pub(super) levels_up: usize,
    pub(super) path: Vec<String>,
}

/// The parts of a packet and of an event, in their order.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Scope {
    PacketHeader,
    PacketContext,
    EventHeader,
    CommonContext,
    SpecificContext,
    Payload,
}

pub(super) struct Choice {
    pub(super) name: String,
    /// `None` stands for the values that the selector's labels give to the name.
    pub(super) ranges: Option<Ranges>,
    pub(super) class: Type,
}

impl FieldClass {
    /// `alignment` is the least; a structure or an array also has that of what it holds.
    pub(super) fn new(kind: Kind, alignment: u64, limits: &Limits) -> Result<Type> {
        if !alignment.is_power_of_two() || alignment > u32::MAX.into() {
            return Err(Error::damaged(format!("{alignment} is no alignment")));
        }
        let (parts, are_aligned): (Vec<&Type>, bool) = match &kind {
            Kind::Structure(members) => (members.iter().map(|(_, class)| class).collect(), true),
            Kind::Array(element, _) => (vec![element], true),
            Kind::Variant { choices, .. } => {
                (choices.iter().map(|choice| &choice.class).collect(), false)
            }
            Kind::Optional { inner, .. } => (vec![inner], false),
            _ => (Vec::new(), false),
        };
        let depth = 1 + parts.iter().map(|part| part.depth).max().unwrap_or(0);
        check_depth(depth, limits)?;
        let inner_alignments = parts
            .iter()
            .filter(|_| are_aligned)
            .map(|part| part.alignment);
        let alignment = inner_alignments.fold(alignment, u64::max);
        Ok(Rc::new(FieldClass {
            kind,
            alignment,
            depth,
        }))
    }
}

pub(super) fn check_depth(depth: usize, limits: &Limits) -> Result<()> {
    if depth > limits.expression_depth {
        return Err(Error::limit(
            "the nesting of types",
            limits.expression_depth,
            "max_expression_depth",
        ));
    }
    Ok(())
}

pub(super) fn not_read(construct: impl std::fmt::Display) -> Error {
    Error::unsupported(format!("{construct} is not read"))
}

/// The width of an integer or a floating-point number, if it is one that is read.
pub(super) fn checked_bits(bits: u64, is_float: bool) -> Result<u8> {
    match (bits, is_float) {
        (0, _) => Err(Error::damaged("a number has no bits")),
        (32 | 64, _) | (1..=64, false) => Ok(bits as u8),
        (_, false) => Err(not_read(format_args!("an integer of {bits} bits"))),
        (_, true) => Err(not_read(format_args!(
            "a floating-point number of {bits} bits"
        ))),
    }
}
