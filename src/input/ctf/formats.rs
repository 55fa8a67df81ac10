//! Describes each class of events as a format, like those of the kernel.

use std::fmt::Write;

use foldhash::{HashMap, HashSet};

use super::classes::{Labels, Number};
use super::compile::{Leaf, LeafValue};
use super::plan::{DESCRIPTOR_SIZE, Target};
use crate::base::abi::Abi;
use crate::base::error::{Error, Result};
use crate::base::format_text::FormatText;
use crate::base::limits::{Budget, Limits};
use crate::format::description::Description;

/// The layout of the payloads that are made.
pub(super) const ABI: Abi = Abi::LITTLE_64;

/// A table of names has single values, so each value of a short range gets an entry.
const LONGEST_LISTED_RANGE: i128 = 16;
/// Each longer range nests the print fmt once more.
const MOST_LONG_RANGES: usize = 32;

pub(super) struct EventName {
    pub(super) system: String,
    pub(super) name: String,
    /// Its name in the trace, if that differs.
    pub(super) alias: Option<String>,
}

/// Equal classes of several streams or traces share a format.
#[derive(Default)]
pub(super) struct Formats {
    pub(super) descriptions: Vec<Description>,
    /// By the system and the text with an id of 0.
    ids: HashMap<(String, String), u16>,
}

impl Formats {
    pub(super) fn add(
        &mut self,
        name: &EventName,
        leaves: &[Leaf],
        print_fmt: &str,
        limits: &Limits,
        budget: &mut Budget,
    ) -> Result<u16> {
        let key = (
            name.system.clone(),
            format_text(&name.name, leaves, print_fmt),
        );
        budget.spend(2 * key.1.len() as u64, "the formats of the events")?;
        if let Some(&id) = self.ids.get(&key) {
            return Ok(id);
        }
        let most = limits.formats.min(u16::MAX.into());
        if self.descriptions.len() >= most {
            return Err(Error::limit("the number of formats", most, "max_formats"));
        }
        let id = self.descriptions.len() as u16 + 1;
        let text = key.1.replacen("\nID: 0\n", &format!("\nID: {id}\n"), 1);
        let mut description =
            Description::new(name.system[..].into(), text.into_bytes().into(), ABI)?;
        description.alias = name.alias.as_deref().map(Into::into);
        self.descriptions.push(description);
        self.ids.insert(key, id);
        Ok(id)
    }
}

/// Sees to it that each field has a name, which is its own and is not taken for a common field's.
pub(super) fn make_names_unique(leaves: &mut [Leaf]) {
    let mut taken = HashSet::default();
    for leaf in leaves {
        if leaf.name.is_empty() || leaf.name.starts_with("common_") {
            leaf.name.insert(0, '_');
        }
        let wanted = leaf.name.clone();
        for number in 2.. {
            if taken.insert(leaf.name.clone()) {
                break;
            }
            leaf.name = format!("{wanted}_{number}");
        }
    }
}

fn format_text(name: &str, leaves: &[Leaf], print_fmt: &str) -> String {
    let mut text = FormatText::new(name, 0);
    for leaf in leaves {
        let (Target::Fixed { offset, size }
        | Target::Flagged { offset, size }
        | Target::Column { offset, size, .. }) = leaf.target
        else {
            continue;
        };
        let (element, is_signed) = match &leaf.value {
            LeafValue::Number(number) if number.is_float && leaf.is_list => {
                ("char[]".to_owned(), false)
            }
            LeafValue::Number(number) if number.is_float => ("__float double".to_owned(), true),
            LeafValue::Number(number) if number.is_hex && !number.is_signed && size == 8 => {
                ("void *".to_owned(), false)
            }
            LeafValue::Number(number) => (
                format!("{}{}", if number.is_signed { 's' } else { 'u' }, 8 * size),
                number.is_signed,
            ),
            LeafValue::Text if leaf.is_list => ("char[]".to_owned(), false),
            LeafValue::Text => ("char".to_owned(), false),
            LeafValue::Bytes => ("struct blob".to_owned(), false),
        };
        let name = &leaf.name;
        match (leaf.target, &leaf.value) {
            (Target::Column { .. }, _) => text.field(
                &format!("__wide_loc {element}[] {name}"),
                offset,
                DESCRIPTOR_SIZE,
                is_signed,
            ),
            (Target::Flagged { .. }, _) => text.field(
                &format!("__flagged {element} {name}"),
                offset,
                size,
                is_signed,
            ),
            (_, LeafValue::Text) => {
                text.field(&format!("char {name}[{size}]"), offset, size, false)
            }
            _ => text.field(&format!("{element} {name}"), offset, size, is_signed),
        }
        if let Some(alias) = &leaf.alias {
            text.add_attribute("alias", alias);
        }
    }
    text.finish(print_fmt)
}

/// Prints `name=value` for each field that an event has.
pub(super) fn print_fmt_of_fields(leaves: &[Leaf]) -> String {
    let (mut text, mut arguments) = (String::new(), String::new());
    for leaf in leaves {
        let name = &leaf.name;
        let label = format!("{}{name}=", if text.is_empty() { "" } else { " " });
        let is_c_name = name.is_ascii()
            && name
                .split('.')
                .all(|part| part.starts_with(|c: char| !c.is_ascii_digit()));
        let integer = match &leaf.value {
            LeafValue::Number(number) if is_c_name && !number.is_float && !leaf.is_list => {
                Some(number)
            }
            _ => None,
        };
        match (integer, leaf.target) {
            (Some(number), Target::Fixed { size, .. }) if number.labels.is_empty() => {
                _ = write!(text, "{label}{}", conversion(number, size));
                _ = write!(arguments, ", REC->{name}");
            }
            (Some(number), Target::Fixed { .. }) => {
                _ = write!(text, "{label}%s");
                _ = write!(arguments, ", {}", lookup(name, &number.labels));
            }
            (Some(number), _) if !number.labels.is_empty() => {
                text += "%s";
                _ = write!(
                    arguments,
                    ", __print_field(\"{name}\", \"{label}\", {})",
                    lookup(name, &number.labels)
                );
            }
            _ => {
                text += "%s";
                _ = write!(arguments, ", __print_field(\"{name}\", \"{label}\")");
            }
        }
    }
    format!("\"{text}\"{arguments}")
}

fn conversion(number: &Number, size: usize) -> String {
    let length = if size == 8 { "ll" } else { "" };
    match (number.is_hex, number.is_signed) {
        (true, _) => format!("0x%{length}x"),
        (false, true) => format!("%{length}d"),
        (false, false) => format!("%{length}u"),
    }
}

/// The C that gives the label of an enum's value.
fn lookup(field: &str, labels: &Labels) -> String {
    let (mut tests, mut entries) = (Vec::new(), String::new());
    for (label, range) in labels.iter() {
        let label = label
            .replace('\\', "\\\\")
            .replace('"', "\\\"")
            .replace(char::is_control, " ");
        let span = range.end() - range.start();
        if span < LONGEST_LISTED_RANGE {
            for value in range.clone() {
                _ = write!(entries, ", {{{:#x}ULL, \"{label}\"}}", value as u64);
            }
        } else if tests.len() < MOST_LONG_RANGES {
            tests.push(format!(
                "REC->{field} - {:#x}ULL <= {:#x}ULL ? \"{label}\" : ",
                *range.start() as u64,
                span as u64
            ));
        }
    }
    format!("{}__print_symbolic(REC->{field}{entries})", tests.concat())
}
