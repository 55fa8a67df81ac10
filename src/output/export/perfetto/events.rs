//! Encodes single events: as Perfetto's own message for their kind, or with their fields by name.

use foldhash::HashMap;

use super::named_kernel;
use super::packets::add_event;
use super::schema::{DEFAULT_STATE_BITS, TYPED_EVENTS, Type, event, generic};
use crate::output::export::protobuf::Message;
use crate::output::export::stack_texts::StackTexts;
use crate::{Event, Field, FieldId, Format, FormatId, Value};

/// A message of Perfetto's, with the fields of it that one format has.
struct Layout<'t> {
    number: u32,
    fields: Vec<(&'t Field, u32, Type)>,
}

/// How the events of one format are encoded, and how many have been.
struct Plan<'t> {
    shape: Shape<'t>,
    count: u64,
}

enum Shape<'t> {
    Typed(Layout<'t>),
    /// Typed if it is one of atrace's. Perfetto counts any other as an error.
    Marker(Layout<'t>),
    Stack,
    Generic,
}

#[derive(Default)]
pub(super) struct Encoder<'t> {
    plans: HashMap<FormatId, Plan<'t>>,
    pub(super) symbols: SymbolNumbers,
    /// Whether the next switches and wakings are generic, so that Perfetto makes no states of them.
    pub(super) hides_scheduling: bool,
    stacks: StackTexts,
}

#[derive(Default)]
pub(super) struct SymbolNumbers {
    /// Those that no packet has told yet.
    pub(super) new: Vec<(u64, Vec<u8>)>,
    by_name: HashMap<Vec<u8>, u64>,
    /// By a kernel's address, a field and its value.
    by_address: HashMap<(usize, FieldId, u64), u64>,
}

impl<'t> Layout<'t> {
    fn of(format: &'t Format) -> Option<Layout<'t>> {
        let (_, number, wanted) = TYPED_EVENTS
            .iter()
            .find(|(name, ..)| *name == format.name())?;
        let mut fields = Vec::new();
        for &(name, number, kind) in *wanted {
            let Some(field) = format.find_field(name) else {
                continue;
            };
            if kind != Type::Symbol && field.is_integer() == (kind == Type::Text) {
                return None;
            }
            fields.push((field, number, kind));
        }
        // A probe may have any name, and then has none of these fields.
        (!fields.is_empty()).then_some(Layout {
            number: *number,
            fields,
        })
    }

    fn encode(&self, event: &Event<'_>, symbols: &mut SymbolNumbers, out: &mut Message) {
        for &(field, number, kind) in &self.fields {
            match (kind, field.try_value(event.payload())) {
                (_, None) => continue,
                (Type::Symbol, Some(value)) => out.number(number, symbols.id(event, field, value)),
                (Type::TaskState, _) if named_kernel(event.trace()).is_none() => {
                    out.number(number, default_state(event, field))
                }
                (_, Some(Value::Signed(value))) => out.number(number, value as u64),
                (_, Some(Value::Unsigned(value))) => out.number(number, value),
                (_, Some(text)) => out.text(number, text.as_bytes().unwrap_or_default()),
            };
        }
    }
}

fn default_state(event: &Event<'_>, field: &Field) -> u64 {
    let letters = event.names(field).unwrap_or_default();
    let bits = DEFAULT_STATE_BITS
        .iter()
        .filter(|(letter, _)| letters.contains(letter));
    bits.fold(0, |state, (_, bits)| state | bits)
}

impl SymbolNumbers {
    /// Each batch numbers its own symbols, so that workers need not agree on them.
    pub(super) fn start_afresh(&mut self) {
        self.by_name.clear();
        self.by_address.clear();
    }

    fn id(&mut self, event: &Event<'_>, field: &Field, value: Value<'_>) -> u64 {
        let kernel = std::ptr::from_ref(event.kernel()).addr();
        let key = value.as_u64().map(|address| (kernel, field.id(), address));
        if let Some(&id) = key.and_then(|key| self.by_address.get(&key)) {
            return id;
        }
        let mut name = Vec::new();
        match value {
            Value::Text(text) => name.extend_from_slice(text),
            _ if event.write_name(field, &mut name).unwrap_or(false) => {}
            _ => name = format!("{:#x}", value.as_u64().unwrap_or(0)).into_bytes(),
        }
        let next_id = self.by_name.len() as u64 + 1;
        let id = *self.by_name.entry(name).or_insert_with_key(|name| {
            self.new.push((next_id, name.clone()));
            next_id
        });
        self.by_address.extend(key.map(|key| (key, id)));
        id
    }
}

impl<'t> Shape<'t> {
    fn of(format: &'t Format, hides_scheduling: bool) -> Shape<'t> {
        let name = format.name();
        match Layout::of(format) {
            _ if format.system() == "ftrace" && matches!(name, "kernel_stack" | "user_stack") => {
                Shape::Stack
            }
            _ if hides_scheduling && matches!(name, "sched_switch" | "sched_waking") => {
                Shape::Generic
            }
            Some(layout) if name == "print" => Shape::Marker(layout),
            Some(layout) => Shape::Typed(layout),
            None => Shape::Generic,
        }
    }
}

impl<'t> Encoder<'t> {
    /// Appends the event to a bundle. Returns whether its fields may tell a task's process.
    #[inline]
    pub(super) fn encode(
        &mut self,
        event: &Event<'_>,
        format: &'t Format,
        bundle: &mut Message,
    ) -> bool {
        let plan = self.plans.entry(format.unique_id());
        let plan = plan.or_insert_with(|| Plan {
            shape: Shape::of(format, self.hides_scheduling),
            count: 0,
        });
        plan.count += 1;
        let origin = (event.timestamp(), event.pid());
        match &plan.shape {
            Shape::Marker(_) if !is_atrace(event) => {
                add_event(origin, event::GENERIC, bundle, |out| {
                    encode_generic(event, out)
                })
            }
            Shape::Typed(layout) | Shape::Marker(layout) => {
                add_event(origin, layout.number, bundle, |out| {
                    layout.encode(event, &mut self.symbols, out)
                });
                return matches!(layout.number, event::PRINT | event::TASK_NEWTASK);
            }
            Shape::Generic => add_event(origin, event::GENERIC, bundle, |out| {
                encode_generic(event, out)
            }),
            Shape::Stack => add_event(origin, event::GENERIC, bundle, |out| {
                out.text(generic::EVENT_NAME, format.name().as_bytes());
                self.stacks.write(event, &mut out.0, |text| {
                    let frames = Vec::from_iter(event.frames().map(|frame| frame.to_string()));
                    let mut field = Message::default();
                    add_field(
                        "frames",
                        Value::Text(frames.join("\n").as_bytes()),
                        &mut field,
                    );
                    text.append(&mut field.0);
                });
            }),
        }
        false
    }

    /// The number of each format's events since the last call.
    pub(super) fn take_counts(&mut self) -> impl Iterator<Item = (FormatId, u64)> {
        let plans = self.plans.iter_mut();
        plans.map(|(&format, plan)| (format, std::mem::take(&mut plan.count)))
    }
}

/// Whether a marker has one of atrace's forms, such as `B|PID|NAME` or `C|PID|NAME|VALUE`.
fn is_atrace(event: &Event<'_>) -> bool {
    let text = event.text("buf").unwrap_or_default();
    let parts = Vec::from_iter(text.trim_end_matches('\n').split('|'));
    let is_number = |part: &str| part.parse::<i64>().is_ok();
    match parts[..] {
        ["E", ..] => true,
        ["B" | "I" | "N" | "G" | "H", pid, name, ..] => is_number(pid) && !name.is_empty(),
        ["S" | "F", pid, _, cookie, ..] => is_number(pid) && is_number(cookie),
        ["C", pid, _, value, ..] => is_number(pid) && value.parse::<f64>().is_ok(),
        _ => false,
    }
}

fn encode_generic(event: &Event<'_>, out: &mut Message) {
    let format = event.format();
    out.text(generic::EVENT_NAME, format.name().as_bytes());
    for field in format.fields() {
        if let Some(value) = field.try_value(event.payload()) {
            add_field(field.name(), value, out);
        }
    }
    // The fields of these are addresses and packed arguments, or there are none.
    if format.fields().is_empty() || matches!(format.name(), "bprint" | "bputs" | "function") {
        add_field(
            "message",
            Value::Text(event.message().to_string().as_bytes()),
            out,
        );
    }
}

fn add_field(name: &str, value: Value<'_>, out: &mut Message) {
    out.nested(generic::FIELD, |out| {
        out.bytes(generic::NAME, name.as_bytes());
        match value {
            Value::Signed(number) => out.number(generic::SIGNED, number as u64),
            Value::Unsigned(number) => out.number(generic::UNSIGNED, number),
            Value::Text(text) => out.text(generic::TEXT, text),
            other => out.text(generic::TEXT, other.to_string().as_bytes()),
        };
    });
}
