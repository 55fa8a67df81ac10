//! Encodes single events: as Perfetto's own message for their kind, or with their fields by name.

use std::sync::{Mutex, PoisonError};

use foldhash::HashMap;

use super::schema::{DEFAULT_STATE_BITS, TYPED_EVENTS, Type, bundle, event, generic};
use crate::output::export::protobuf::Message;
use crate::output::export::stack_texts::StackTexts;
use crate::{Event, Field, FieldId, Format, FormatId, Value};

/// A message of Perfetto's, with the fields of it that one format has.
struct Layout<'t> {
    number: u32,
    fields: Vec<(&'t Field, u32, Type)>,
}

/// The numbers of one machine's symbols, which all workers share.
pub(super) type Symbols = Mutex<HashMap<Vec<u8>, u64>>;

#[derive(Default)]
pub(super) struct Encoder<'s, 't> {
    /// `None` for a format whose events are generic.
    layouts: HashMap<FormatId, Option<Layout<'t>>>,
    pub(super) symbols: SymbolNumbers<'s>,
    stacks: StackTexts,
}

/// One worker's view of the symbols.
#[derive(Default)]
pub(super) struct SymbolNumbers<'s> {
    /// By machine.
    pub(super) shared: &'s [Symbols],
    /// That of the next events.
    pub(super) machine: usize,
    /// Whether it may give a new symbol its number. Otherwise it sets `lacks_one`.
    pub(super) may_add: bool,
    pub(super) lacks_one: bool,
    /// Those that no packet has told yet.
    pub(super) new: Vec<(u64, Vec<u8>)>,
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

    fn encode(&self, event: &Event<'_>, symbols: &mut SymbolNumbers<'_>, out: &mut Message) {
        for &(field, number, kind) in &self.fields {
            match (kind, field.try_value(event.payload())) {
                (_, None) => continue,
                (Type::Symbol, Some(value)) => out.number(number, symbols.id(event, field, value)),
                (Type::TaskState, _) if event.trace().metadata().uname().is_none() => {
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

impl SymbolNumbers<'_> {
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
        let shared = self.shared[self.machine].lock();
        let mut ids = shared.unwrap_or_else(PoisonError::into_inner);
        let next_id = ids.len() as u64 + 1;
        let id = match ids.get(&name) {
            Some(&id) => id,
            None if self.may_add => {
                ids.insert(name.clone(), next_id);
                self.new.push((next_id, name));
                next_id
            }
            None => {
                self.lacks_one = true;
                return 0;
            }
        };
        self.by_address.extend(key.map(|key| (key, id)));
        id
    }
}

impl<'s, 't> Encoder<'s, 't> {
    pub(super) fn new(shared: &'s [Symbols]) -> Encoder<'s, 't> {
        Encoder {
            symbols: SymbolNumbers {
                shared,
                ..SymbolNumbers::default()
            },
            ..Encoder::default()
        }
    }

    /// Appends the event to a bundle. Its call chain follows as an event called `stack`.
    pub(super) fn encode(&mut self, event: &Event<'_>, format: &'t Format, bundle: &mut Message) {
        let is_stack =
            format.system() == "ftrace" && matches!(format.name(), "kernel_stack" | "user_stack");
        if !is_stack {
            let layout = self.layouts.entry(format.unique_id());
            match layout.or_insert_with(|| Layout::of(format)) {
                Some(layout) => add_event(event, layout.number, bundle, |out| {
                    layout.encode(event, &mut self.symbols, out)
                }),
                None => add_event(event, event::GENERIC, bundle, |out| {
                    encode_generic(event, out)
                }),
            }
        }
        if is_stack || event.has_frames() {
            let name = if is_stack { format.name() } else { "stack" };
            add_event(event, event::GENERIC, bundle, |out| {
                out.text(generic::EVENT_NAME, name.as_bytes());
                self.stacks.write(event, &mut out.0, |text| {
                    let frames: Vec<_> = event.frames().map(|frame| frame.to_string()).collect();
                    let mut field = Message::default();
                    add_field(
                        "frames",
                        Value::Text(frames.join("\n").as_bytes()),
                        &mut field,
                    );
                    text.append(&mut field.0);
                });
            });
        }
    }
}

#[inline]
fn add_event(
    event: &Event<'_>,
    number: u32,
    bundle: &mut Message,
    fill: impl FnOnce(&mut Message),
) {
    bundle.nested(bundle::EVENT, |out| {
        out.number(event::TIMESTAMP, event.timestamp())
            .number(event::PID, event.pid().max(0) as u64);
        out.number(event::FLAGS, event.flags().bits().into())
            .nested(number, fill);
    });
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
