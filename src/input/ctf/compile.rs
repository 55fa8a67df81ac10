//! Turns the types of a header or an event into [steps](super::plan), and into flat fields.

use foldhash::{HashMap, HashSet};

use super::classes::{
    Choice, Kind, Labels, Length, Location, Number, Ranges, Role, Scope, TraceClass, Type, not_read,
};
use super::plan::{COMMON_FIELDS_SIZE, Count, DESCRIPTOR_SIZE, Encoding, Step, Target};
use crate::base::error::{Error, Result};
use crate::base::limits::Budget;

/// With the common ones, as many as a format can have.
const MOST_FIELDS: usize = 508;
const LONGEST_FIELD_NAME: usize = 256;
/// Longer text goes in a column, so that an event takes no more room than it needs.
const LONGEST_FIXED_TEXT: u64 = 256;
/// About what a field takes in memory. Aliases of aliases can make very many of little text.
const COST_OF_A_FIELD: u64 = 512;

/// A value that is neither a structure nor a variant, or an array of such.
pub(super) struct Leaf {
    /// With those of the structures around it, as in `a.b`.
    pub(super) name: String,
    /// Its name in the trace, if it has been given another.
    pub(super) alias: Option<String>,
    pub(super) value: LeafValue,
    pub(super) is_list: bool,
    pub(super) target: Target,
}

pub(super) enum LeafValue {
    Number(Number),
    Text,
    Bytes,
}

/// The integers that have been read so far, which a length or a selector may name.
#[derive(Clone, Default)]
pub(super) struct Registers {
    by_path: HashMap<(Scope, Vec<String>), Register>,
}

#[derive(Clone)]
struct Register {
    index: usize,
    is_signed: bool,
    labels: Labels,
}

pub(super) struct Compiler<'c> {
    trace: &'c TraceClass,
    budget: &'c mut Budget,
    /// Those of the scopes that were compiled before, and its own.
    outer_registers: &'c Registers,
    registers: Registers,
    /// The register of each integer so far.
    filled: Vec<usize>,
    /// The registers that only another choice of a variant around this field fills.
    hidden: HashSet<usize>,
    pub(super) leaves: Vec<Leaf>,
    pub(super) fixed_size: usize,
    pub(super) column_count: usize,
    /// The roles that have been met, each with its number of bits.
    pub(super) roles: Vec<(Role, u8)>,
    /// The clock that a time has named.
    pub(super) clock: Option<String>,
    /// Whether the values become fields. Otherwise those with a role are noted.
    makes_fields: bool,
    scope: Scope,
    /// The members that lead to the current field. A variant's choices are not among them.
    path: Vec<String>,
    name: String,
    arrays_around: usize,
    variants_around: usize,
}

impl<'c> Compiler<'c> {
    pub(super) fn new(
        trace: &'c TraceClass,
        outer_registers: &'c Registers,
        budget: &'c mut Budget,
    ) -> Compiler<'c> {
        Compiler {
            trace,
            budget,
            outer_registers,
            registers: Registers::default(),
            filled: Vec::new(),
            hidden: HashSet::default(),
            leaves: Vec::new(),
            fixed_size: COMMON_FIELDS_SIZE,
            column_count: 0,
            roles: Vec::new(),
            clock: None,
            makes_fields: false,
            scope: Scope::PacketHeader,
            path: Vec::new(),
            name: String::new(),
            arrays_around: 0,
            variants_around: 0,
        }
    }

    pub(super) fn register_count(&self) -> usize {
        self.outer_registers.by_path.len() + self.registers.by_path.len()
    }

    /// For the scopes that come after these.
    pub(super) fn into_registers(self) -> Registers {
        let mut all = self.outer_registers.clone();
        all.by_path.extend(self.registers.by_path);
        all
    }

    fn register(&self, key: &(Scope, Vec<String>)) -> Option<&Register> {
        self.registers
            .by_path
            .get(key)
            .or_else(|| self.outer_registers.by_path.get(key))
    }

    pub(super) fn header(&mut self, scope: Scope, class: &Option<Type>) -> Result<Vec<Step>> {
        self.makes_fields = false;
        self.root(scope, class)
    }

    pub(super) fn fields(&mut self, scope: Scope, class: &Option<Type>) -> Result<Vec<Step>> {
        self.makes_fields = true;
        self.root(scope, class)
    }

    fn root(&mut self, scope: Scope, class: &Option<Type>) -> Result<Vec<Step>> {
        self.scope = scope;
        self.name = match scope {
            Scope::PacketContext => "packet",
            Scope::CommonContext | Scope::SpecificContext => "context",
            _ => "",
        }
        .to_owned();
        let mut steps = Vec::new();
        if let Some(class) = class {
            self.add(class, &mut steps)?;
        }
        Ok(steps)
    }

    fn add(&mut self, class: &Type, steps: &mut Vec<Step>) -> Result<()> {
        let path_size: usize = self
            .path
            .iter()
            .map(|name| size_of::<String>() + name.len())
            .sum();
        self.budget
            .spend(COST_OF_A_FIELD + path_size as u64, "the metadata's types")?;
        if class.alignment > 1
            && !matches!(steps[..], [.., Step::Align(known)] if known >= class.alignment)
        {
            steps.push(Step::Align(class.alignment));
        }
        let step = match &class.kind {
            Kind::Number(number) => self.number(number)?,
            Kind::String => Step::String(self.leaf(LeafValue::Text, None)?),
            Kind::Text(length) => {
                let size = match *length {
                    Length::Fixed(size @ 1..=LONGEST_FIXED_TEXT) => Some(size as usize),
                    _ => None,
                };
                Step::Bytes {
                    count: self.count(length)?,
                    is_text: true,
                    target: self.leaf(LeafValue::Text, size)?,
                }
            }
            Kind::Blob(length) => Step::Bytes {
                count: self.count(length)?,
                is_text: false,
                target: self.leaf(LeafValue::Bytes, None)?,
            },
            Kind::Structure(members) => {
                for (name, member) in members {
                    self.path.push(name.clone());
                    self.add_named(name, member, steps)?;
                    self.path.pop();
                }
                return Ok(());
            }
            Kind::Array(element, length) => self.array(element, length)?,
            Kind::Variant { selector, choices } => {
                let selector = selector
                    .as_ref()
                    .ok_or_else(|| Error::damaged("a variant has no selector"))?;
                self.variant(selector, choices)?
            }
            Kind::Optional {
                selector,
                ranges,
                inner,
            } => self.optional(selector, ranges, inner)?,
        };
        steps.push(step);
        Ok(())
    }

    fn add_named(&mut self, name: &str, class: &Type, steps: &mut Vec<Step>) -> Result<()> {
        let outer_length = self.name.len();
        if outer_length > 0 {
            self.name.push('.');
        }
        let allowed = |c: char| if c.is_alphanumeric() { c } else { '_' };
        self.name.extend(
            self.unescaped(name)
                .chars()
                .take(LONGEST_FIELD_NAME)
                .map(allowed),
        );
        self.add(class, steps)?;
        self.name.truncate(outer_length);
        Ok(())
    }

    fn unescaped<'n>(&self, name: &'n str) -> &'n str {
        name.strip_prefix('_')
            .filter(|_| self.trace.is_version_1)
            .unwrap_or(name)
    }

    fn number(&mut self, number: &Number) -> Result<Step> {
        // The choices of a variant may each have a field of the same path, and these share a register.
        let key = (self.scope, self.path.clone());
        let index = self
            .register(&key)
            .map_or(self.register_count(), |known| known.index);
        let register = Register {
            index,
            is_signed: number.is_signed,
            labels: number.labels.clone(),
        };
        self.registers.by_path.insert(key, register);
        self.filled.push(index);
        self.hidden.remove(&index);

        let target = match self.role_of(number) {
            Some(_) if self.makes_fields => Target::Nowhere,
            Some(role) => {
                self.roles.push((role, number.bits));
                self.clock = self.clock.take().or(number.clock.clone());
                Target::Role(role)
            }
            None => {
                // Frames have 64 bits, whatever the traced machine has.
                let is_wide = number.is_float
                    || number.bits == 0
                    || self.name.starts_with("context.callstack_");
                let size = if is_wide {
                    8
                } else {
                    number.bits.div_ceil(8).next_power_of_two().into()
                };
                self.leaf(LeafValue::Number(number.clone()), Some(size))?
            }
        };
        let encoding = Encoding {
            bits: number.bits,
            is_signed: number.is_signed && !number.is_float,
            is_float: number.is_float,
            is_big_endian: number.is_big_endian.unwrap_or(self.trace.is_big_endian),
        };
        Ok(Step::Number {
            encoding,
            register: index,
            target,
        })
    }

    fn role_of(&self, number: &Number) -> Option<Role> {
        let name = self.unescaped(self.path.last()?);
        let is_outermost = self.path.len() == 1;
        Some(match (self.scope, name) {
            (Scope::CommonContext | Scope::SpecificContext | Scope::Payload, _) => return None,
            (Scope::PacketContext, "cpu_id") if is_outermost => Role::Cpu,
            _ if !self.trace.is_version_1 => number.role?,
            (Scope::EventHeader, "id") => Role::EventClass,
            (Scope::EventHeader, _) if name == "timestamp" || number.clock.is_some() => Role::Time,
            _ if !is_outermost => return None,
            (Scope::PacketHeader, "magic") => Role::Magic,
            (Scope::PacketHeader, "stream_id") => Role::StreamClass,
            (Scope::PacketHeader, "stream_instance_id") => Role::StreamInstance,
            (Scope::PacketContext, "timestamp_begin") => Role::Time,
            (Scope::PacketContext, "timestamp_end") => Role::EndTime,
            (Scope::PacketContext, "content_size") => Role::ContentBits,
            (Scope::PacketContext, "packet_size") => Role::TotalBits,
            (Scope::PacketContext, "packet_seq_num") => Role::SequenceNumber,
            (Scope::PacketContext, "events_discarded") => Role::Discarded,
            _ => return None,
        })
    }

    /// Gives the current field a place. `size` is that of one value, if it is always the same.
    fn leaf(&mut self, value: LeafValue, size: Option<usize>) -> Result<Target> {
        if !self.makes_fields {
            return Ok(Target::Nowhere);
        }
        if self.leaves.len() == MOST_FIELDS {
            return Err(not_read(format_args!(
                "an event of over {MOST_FIELDS} fields"
            )));
        }
        let offset = self.fixed_size;
        let is_list = self.arrays_around > 0;
        let (target, room) = match size {
            Some(size) if !is_list && self.variants_around == 0 => {
                (Target::Fixed { offset, size }, size)
            }
            Some(size) if !is_list && matches!(value, LeafValue::Number(_)) => {
                (Target::Flagged { offset, size }, size + 1)
            }
            _ => {
                self.column_count += 1;
                (
                    Target::Column {
                        index: self.column_count - 1,
                        offset,
                        size: size.unwrap_or(1),
                    },
                    DESCRIPTOR_SIZE,
                )
            }
        };
        self.fixed_size += room;
        let name = self.name.chars().take(LONGEST_FIELD_NAME).collect();
        self.leaves.push(Leaf {
            name,
            alias: None,
            value,
            is_list,
            target,
        });
        Ok(target)
    }

    fn array(&mut self, element: &Type, length: &Length) -> Result<Step> {
        let count = self.count(length)?;
        let first_column = self.column_count;
        let mut body = Vec::new();
        self.arrays_around += 1;
        self.add(element, &mut body)?;
        self.arrays_around -= 1;
        Ok(Step::Repeat {
            count,
            columns: first_column..self.column_count,
            body,
        })
    }

    fn variant(&mut self, selector: &Location, choices: &[Choice]) -> Result<Step> {
        let selector = self.find(selector)?;
        let mut compiled = Vec::new();
        let first_of_variant = self.filled.len();
        self.variants_around += 1;
        for choice in choices {
            let ranges = choice
                .ranges
                .clone()
                .unwrap_or_else(|| self.ranges_of_label(&selector.labels, &choice.name));
            self.budget.spend(
                (size_of_val(&ranges[..]) + selector.labels.len()) as u64,
                "the metadata's types",
            )?;
            let mut steps = Vec::new();
            let first_of_choice = self.filled.len();
            self.add_named(&choice.name, &choice.class, &mut steps)?;
            self.hidden.extend(&self.filled[first_of_choice..]);
            compiled.push((ranges, steps));
        }
        for index in &self.filled[first_of_variant..] {
            self.hidden.remove(index);
        }
        self.variants_around -= 1;
        Ok(Step::Choose {
            selector: selector.index,
            is_signed: selector.is_signed,
            is_optional: false,
            choices: compiled,
        })
    }

    /// Tracers differ in whether a label has the underscore that escapes its choice's name.
    fn ranges_of_label(&self, labels: &Labels, name: &str) -> Ranges {
        let has_exact = labels.iter().any(|(label, _)| label == name);
        let wanted = if has_exact {
            name
        } else {
            self.unescaped(name)
        };
        labels
            .iter()
            .filter(|(label, _)| label == wanted)
            .map(|(_, range)| range.clone())
            .collect()
    }

    fn optional(&mut self, selector: &Location, ranges: &Ranges, inner: &Type) -> Result<Step> {
        let selector = self.find(selector)?;
        self.budget
            .spend(size_of_val(&ranges[..]) as u64, "the metadata's types")?;
        let mut steps = Vec::new();
        self.variants_around += 1;
        self.add(inner, &mut steps)?;
        self.variants_around -= 1;
        Ok(Step::Choose {
            selector: selector.index,
            is_signed: selector.is_signed,
            is_optional: true,
            choices: vec![(ranges.clone(), steps)],
        })
    }

    fn count(&self, length: &Length) -> Result<Count> {
        Ok(match length {
            Length::Fixed(count) => Count::Fixed(*count),
            Length::InField(location) => Count::InRegister(self.find(location)?.index),
        })
    }

    fn find(&self, location: &Location) -> Result<Register> {
        use Scope::{CommonContext, EventHeader, PacketContext, PacketHeader, SpecificContext};
        let mut starts: Vec<(Scope, &[String])> = Vec::new();
        if let Some(scope) = location.scope {
            starts.push((scope, &[]));
        } else {
            // From the innermost structure outwards, and then through the scopes before this one.
            let depths = 0..self.path.len().saturating_sub(location.levels_up);
            starts.extend(depths.rev().map(|depth| (self.scope, &self.path[..depth])));
            starts.extend(
                [
                    SpecificContext,
                    CommonContext,
                    EventHeader,
                    PacketContext,
                    PacketHeader,
                ]
                .map(|scope| (scope, &[][..])),
            );
        }
        let register = |(scope, start): (Scope, &[String])| {
            self.register(&(scope, [start, &location.path].concat()))
                .filter(|register| !self.hidden.contains(&register.index))
        };
        starts
            .into_iter()
            .find_map(register)
            .cloned()
            .ok_or_else(|| {
                Error::damaged(format!(
                    "the length or selector `{:.80}` is no integer that comes before it",
                    location.path.join(".")
                ))
            })
    }
}
