//! CTF 2's metadata: a sequence of JSON objects, which are called fragments.

use std::collections::HashMap;

use serde_json::Value;

use super::classes::{
    Choice, ClockClass, EventClass, FieldClass, Kind, Labels, Length, Location, Number, Ranges,
    Role, Scope, StreamClass, TraceClass, Type, checked_bits, not_read,
};
use crate::base::error::{Error, Result};
use crate::base::limits::Limits;

/// It stands before each fragment.
pub(super) const SEPARATOR: char = '\x1e';

const ROLES: [(&str, Role); 10] = [
    ("packet-magic-number", Role::Magic),
    ("data-stream-class-id", Role::StreamClass),
    ("data-stream-id", Role::StreamInstance),
    ("default-clock-timestamp", Role::Time),
    ("packet-end-default-clock-timestamp", Role::EndTime),
    ("packet-content-length", Role::ContentBits),
    ("packet-total-length", Role::TotalBits),
    ("packet-sequence-number", Role::SequenceNumber),
    ("discarded-event-record-counter-snapshot", Role::Discarded),
    ("event-record-class-id", Role::EventClass),
];

struct Reader<'l> {
    trace: TraceClass,
    aliases: HashMap<String, Type>,
    limits: &'l Limits,
}

pub(super) fn parse(text: &str, limits: &Limits) -> Result<TraceClass> {
    let mut reader = Reader {
        trace: TraceClass::default(),
        aliases: HashMap::new(),
        limits,
    };
    let fragments = text
        .split(SEPARATOR)
        .filter(|fragment| !fragment.trim().is_empty());
    for (number, text) in (1u64..).zip(fragments) {
        serde_json::from_str(text)
            .map_err(|error| Error::damaged(error.to_string()))
            .and_then(|fragment| reader.add(&fragment))
            .map_err(|error| error.context(format_args!("fragment {number}")))?;
    }
    Ok(reader.trace)
}

fn malformed(key: &str) -> Error {
    Error::damaged(format!("`{key}` is missing or malformed"))
}

fn text<'v>(object: &'v Value, key: &str) -> Result<&'v str> {
    object[key].as_str().ok_or_else(|| malformed(key))
}

fn unsigned(object: &Value, key: &str) -> Result<u64> {
    object[key].as_u64().ok_or_else(|| malformed(key))
}

fn unsigned_or(object: &Value, key: &str, default: u64) -> Result<u64> {
    if object[key].is_null() {
        Ok(default)
    } else {
        unsigned(object, key)
    }
}

/// A list that is left out is empty.
fn list<'v>(object: &'v Value, key: &str) -> Result<&'v [Value]> {
    match &object[key] {
        Value::Null => Ok(&[]),
        Value::Array(items) => Ok(items),
        _ => Err(malformed(key)),
    }
}

fn ranges(object: &Value, key: &str) -> Result<Ranges> {
    let range =
        |pair: &Value| Some(pair[0].as_number()?.as_i128()?..=pair[1].as_number()?.as_i128()?);
    list(object, key)?
        .iter()
        .map(range)
        .collect::<Option<_>>()
        .ok_or_else(|| malformed(key))
}

impl Reader<'_> {
    fn add(&mut self, fragment: &Value) -> Result<()> {
        match text(fragment, "type")? {
            "preamble" => {
                if unsigned(fragment, "version")? != 2 {
                    return Err(not_read(format_args!("CTF {}", fragment["version"])));
                }
                if let Some(name) = fragment["extensions"]
                    .as_object()
                    .and_then(|all| all.keys().next())
                {
                    return Err(not_read(format_args!("the extension of `{name}`")));
                }
                self.trace.uuid = fragment.get("uuid").map(Value::to_string);
            }
            "field-class-alias" => {
                let class = self.class(&fragment["field-class"])?;
                self.aliases
                    .insert(text(fragment, "name")?.to_owned(), class);
            }
            "trace-class" => {
                self.trace.packet_header = self.scope(fragment, "packet-header-field-class")?;
                for (key, value) in fragment["environment"].as_object().into_iter().flatten() {
                    let value = value
                        .as_str()
                        .map_or_else(|| value.to_string(), str::to_owned);
                    self.trace.environment.insert(key.clone(), value);
                }
            }
            "clock-class" => {
                let offset = &fragment["offset-from-origin"];
                self.trace.clocks.push(ClockClass {
                    name: text(fragment, "id")?.to_owned(),
                    frequency: unsigned(fragment, "frequency")?,
                    offset_seconds: offset["seconds"].as_i64().unwrap_or(0).into(),
                    offset_cycles: unsigned_or(offset, "cycles", 0)?.into(),
                });
            }
            "data-stream-class" => {
                let stream = StreamClass {
                    clock: fragment["default-clock-class-id"]
                        .as_str()
                        .map(str::to_owned),
                    packet_context: self.scope(fragment, "packet-context-field-class")?,
                    event_header: self.scope(fragment, "event-record-header-field-class")?,
                    event_context: self
                        .scope(fragment, "event-record-common-context-field-class")?,
                };
                self.trace
                    .streams
                    .insert(unsigned_or(fragment, "id", 0)?, stream);
            }
            "event-record-class" => self.trace.events.push(EventClass {
                stream: Some(unsigned_or(fragment, "data-stream-class-id", 0)?),
                id: unsigned_or(fragment, "id", 0)?,
                name: fragment["name"].as_str().unwrap_or_default().to_owned(),
                context: self.scope(fragment, "specific-context-field-class")?,
                payload: self.scope(fragment, "payload-field-class")?,
            }),
            other => {
                return Err(not_read(format_args!(
                    "a fragment of the type `{other:.60}`"
                )));
            }
        }
        Ok(())
    }

    fn scope(&self, fragment: &Value, key: &str) -> Result<Option<Type>> {
        fragment.get(key).map(|class| self.class(class)).transpose()
    }

    /// JSON's parser has limited the depth already.
    fn class(&self, class: &Value) -> Result<Type> {
        if let Some(alias) = class.as_str() {
            let found = self.aliases.get(alias).cloned();
            return found.ok_or_else(|| Error::damaged(format!("`{alias:.60}` is not defined")));
        }
        if let Some(encoding) = class["encoding"]
            .as_str()
            .filter(|&encoding| encoding != "utf-8")
        {
            return Err(not_read(format_args!("text in {encoding:.20}")));
        }
        let least_alignment = unsigned_or(class, "minimum-alignment", 1)?;
        let (kind, alignment) = match text(class, "type")? {
            name @ ("fixed-length-bit-array"
            | "fixed-length-bit-map"
            | "fixed-length-boolean"
            | "fixed-length-unsigned-integer"
            | "fixed-length-signed-integer"
            | "fixed-length-floating-point-number") => (
                Kind::Number(fixed_number(class, name)?),
                unsigned_or(class, "alignment", 1)?,
            ),
            name @ ("variable-length-unsigned-integer" | "variable-length-signed-integer") => {
                (Kind::Number(number(class, name)?), 8)
            }
            "null-terminated-string" => (Kind::String, 8),
            "static-length-string" | "dynamic-length-string" => (Kind::Text(length(class)?), 8),
            "static-length-blob" | "dynamic-length-blob" => (Kind::Blob(length(class)?), 8),
            "static-length-array" | "dynamic-length-array" => (
                Kind::Array(self.class(&class["element-field-class"])?, length(class)?),
                least_alignment,
            ),
            "structure" => (self.structure(class)?, least_alignment),
            "variant" => (self.variant(class)?, 1),
            "optional" => (self.optional(class)?, 1),
            other => return Err(not_read(format_args!("a field of the type `{other:.60}`"))),
        };
        FieldClass::new(kind, alignment, self.limits)
    }

    fn structure(&self, class: &Value) -> Result<Kind> {
        let mut members = Vec::new();
        for member in list(class, "member-classes")? {
            members.push((
                text(member, "name")?.to_owned(),
                self.class(&member["field-class"])?,
            ));
        }
        Ok(Kind::Structure(members))
    }

    fn variant(&self, class: &Value) -> Result<Kind> {
        let mut choices = Vec::new();
        for (index, option) in list(class, "options")?.iter().enumerate() {
            choices.push(Choice {
                name: option["name"]
                    .as_str()
                    .map_or_else(|| format!("option{index}"), str::to_owned),
                ranges: Some(ranges(option, "selector-field-ranges")?),
                class: self.class(&option["field-class"])?,
            });
        }
        Ok(Kind::Variant {
            selector: Some(location(class, "selector-field-location")?),
            choices: choices.into(),
        })
    }

    fn optional(&self, class: &Value) -> Result<Kind> {
        let mut ranges = ranges(class, "selector-field-ranges")?;
        // The selector is then a boolean.
        if ranges.is_empty() {
            ranges.push(1..=u64::MAX.into());
        }
        Ok(Kind::Optional {
            selector: location(class, "selector-field-location")?,
            ranges,
            inner: self.class(&class["field-class"])?,
        })
    }
}

fn number(class: &Value, type_name: &str) -> Result<Number> {
    let roles = list(class, "roles")?;
    let mut own_roles = ROLES
        .iter()
        .filter(|(name, _)| roles.iter().any(|role| role == name))
        .map(|(_, role)| *role);
    // One number may give both lengths of a packet, which the total length does alone.
    let role = own_roles.next_back();
    if own_roles.any(|other| (other, role) != (Role::ContentBits, Some(Role::TotalBits))) {
        return Err(not_read("a number with several roles"));
    }
    Ok(Number {
        is_signed: type_name.ends_with("-signed-integer"),
        is_hex: class["preferred-display-base"] == 16 || type_name.contains("-bit-"),
        labels: labels(&class["mappings"])?,
        role,
        ..Number::default()
    })
}

fn fixed_number(class: &Value, type_name: &str) -> Result<Number> {
    let (is_big_endian, usual_bit_order) = match text(class, "byte-order")? {
        "big-endian" => (true, "last-to-first"),
        "little-endian" => (false, "first-to-last"),
        _ => return Err(malformed("byte-order")),
    };
    if class
        .get("bit-order")
        .is_some_and(|order| order != usual_bit_order)
    {
        return Err(not_read("a bit order that is opposite to the byte order"));
    }
    let is_float = type_name.contains("floating");
    Ok(Number {
        bits: checked_bits(unsigned(class, "length")?, is_float)?,
        is_float,
        is_big_endian: Some(is_big_endian),
        ..number(class, type_name)?
    })
}

fn labels(mappings: &Value) -> Result<Labels> {
    let mut labels = Vec::new();
    for label in mappings.as_object().into_iter().flat_map(|all| all.keys()) {
        labels.extend(
            ranges(mappings, label)?
                .into_iter()
                .map(|range| (label.clone(), range)),
        );
    }
    Ok(labels.into())
}

fn length(class: &Value) -> Result<Length> {
    match class.get("length") {
        Some(_) => Ok(Length::Fixed(unsigned(class, "length")?)),
        None => Ok(Length::InField(location(class, "length-field-location")?)),
    }
}

fn location(class: &Value, key: &str) -> Result<Location> {
    let scope = match class[key]["origin"].as_str() {
        None => None,
        Some("packet-header") => Some(Scope::PacketHeader),
        Some("packet-context") => Some(Scope::PacketContext),
        Some("event-record-header") => Some(Scope::EventHeader),
        Some("event-record-common-context") => Some(Scope::CommonContext),
        Some("event-record-specific-context") => Some(Scope::SpecificContext),
        Some("event-record-payload") => Some(Scope::Payload),
        Some(_) => return Err(malformed("origin")),
    };
    let mut location = Location {
        scope,
        levels_up: 0,
        path: Vec::new(),
    };
    for step in list(&class[key], "path")? {
        match step {
            Value::String(name) => location.path.push(name.clone()),
            // It leads to the enclosing structure.
            Value::Null if location.path.pop().is_none() => location.levels_up += 1,
            Value::Null => {}
            _ => return Err(malformed(key)),
        }
    }
    Ok(location)
}
