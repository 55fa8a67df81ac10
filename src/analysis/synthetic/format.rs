//! The format of a synthetic event. Each column has eight bytes after the common fields.

use std::sync::atomic::{AtomicU16, Ordering};

use super::{Column, END, Side, Source};
use crate::base::format_text::FormatText;
use crate::{Field, FieldKind, Format, Result, Trace};

#[derive(Clone, Copy)]
pub(super) struct IntegerType {
    size: usize,
    is_signed: bool,
}

impl IntegerType {
    const I32: IntegerType = IntegerType {
        size: 4,
        is_signed: true,
    };
    const I64: IntegerType = IntegerType {
        size: 8,
        is_signed: true,
    };
    const U64: IntegerType = IntegerType {
        size: 8,
        is_signed: false,
    };

    /// The kernel's name for it, such as `s32`.
    pub(super) fn name(self) -> String {
        let sign = if self.is_signed { 's' } else { 'u' };
        format!("{sign}{}", 8 * self.size)
    }
}

impl Source<'_> {
    /// Its type, if it is a number.
    pub(super) fn integer_type(self) -> Option<IntegerType> {
        match self {
            Source::Field(field) if field.is_integer() => Some(IntegerType {
                size: field.size(),
                is_signed: field.is_signed(),
            }),
            Source::Field(_) | Source::Stack => None,
            Source::Cpu => Some(IntegerType::I32),
            Source::Nanoseconds | Source::Microseconds => Some(IntegerType::U64),
        }
    }
}

/// How a format's text declares and prints one column.
struct Declaration {
    type_name: String,
    size: usize,
    is_signed: bool,
    /// The printf conversion, such as `%lld`.
    conversion: String,
    /// The expression that is printed.
    argument: String,
}

impl Declaration {
    fn of(column: &Column<'_>) -> Declaration {
        let name = &column.name;
        let source = column.first.source;
        if column.second.is_some() {
            // A calculation is signed and 64 bits wide, but a duration is unsigned as in the
            // kernel.
            let is_time = matches!(source, Source::Nanoseconds | Source::Microseconds);
            let integer = if is_time && column.first.side == END {
                IntegerType::U64
            } else {
                IntegerType::I64
            };
            return Declaration::integer(name, integer);
        }
        let integer = source.integer_type().unwrap_or(IntegerType::U64);
        match source {
            Source::Field(field) if field.kind() == FieldKind::Float => Declaration {
                type_name: "__float double".to_owned(),
                size: 8,
                is_signed: true,
                conversion: "%s".to_owned(),
                argument: format!("__print_field(\"{name}\", \"\")"),
            },
            Source::Field(field) if !field.is_integer() => Declaration::dynamic(name, field),
            Source::Stack => Declaration {
                type_name: "__data_loc unsigned long[]".to_owned(),
                size: 4,
                is_signed: false,
                conversion: "%s".to_owned(),
                argument: format!("__get_stacktrace({name})"),
            },
            Source::Field(field) if field.is_pointer() => Declaration {
                type_name: "void *".to_owned(),
                conversion: String::from("0x%llx"),
                ..Declaration::integer(name, integer)
            },
            _ => Declaration::integer(name, integer),
        }
    }

    /// Prints a copy of `field` as its source does, where that is as a name or in hex.
    fn print_like(&mut self, field: &Field, source: &Format, name: &str) {
        let Some(print_fmt) = source
            .print_fmt_of(field, name)
            .filter(|_| field.is_integer())
        else {
            return;
        };
        if let Some((conversion, argument)) = print_fmt[1..].split_once("\", ") {
            self.conversion = conversion.to_owned();
            self.argument = argument.to_owned();
            if conversion == "%s" && field.is_pointer() {
                self.type_name = "const char *".to_owned();
            }
        }
    }

    fn integer(name: &str, integer: IntegerType) -> Declaration {
        Declaration {
            type_name: integer.name(),
            size: integer.size,
            is_signed: integer.is_signed,
            conversion: String::from(if integer.is_signed { "%lld" } else { "%llu" }),
            argument: format!("REC->{name}"),
        }
    }

    /// A copy of a field that is not a number. Its bytes follow the columns, as a `__data_loc`.
    fn dynamic(name: &str, field: &Field) -> Declaration {
        let element = IntegerType {
            size: field.element_size(),
            is_signed: field.is_signed(),
        };
        let (type_name, argument) = match field.kind() {
            FieldKind::Text => ("char[]".to_owned(), format!("__get_str({name})")),
            FieldKind::Bytes if field.is_text() => (
                "char[]".to_owned(),
                format!("__print_dynamic_array({name}, 1)"),
            ),
            FieldKind::CpuMask => ("cpumask_t".to_owned(), format!("__get_cpumask({name})")),
            FieldKind::Array => (
                format!("{}[]", element.name()),
                format!("__print_dynamic_array({name}, {})", element.size),
            ),
            _ => (
                "struct bytes".to_owned(),
                format!("__print_dynamic_array({name}, 1)"),
            ),
        };
        Declaration {
            type_name: format!("__data_loc {type_name}"),
            size: 4,
            is_signed: field.is_signed(),
            conversion: String::from("%s"),
            argument,
        }
    }
}

/// Writes a format's text as a kernel would, and parses it.
pub(super) fn make_format(
    name: &str,
    columns: &[Column<'_>],
    sides: &[Side<'_>; 2],
    trace: &Trace,
) -> Result<Format> {
    // Kernels hand out ids from the bottom, so these come from the top.
    static DEFINED: AtomicU16 = AtomicU16::new(0);
    let id = u16::MAX - DEFINED.fetch_add(1, Ordering::Relaxed) % 4096;
    let mut text = FormatText::new(name, id);
    let mut conversions = Vec::new();
    let mut arguments = String::new();
    for (index, column) in columns.iter().enumerate() {
        let mut declaration = Declaration::of(column);
        if let Some(conversion) = column.conversion {
            declaration.conversion = conversion.to_owned();
        } else if let (Source::Field(field), None) = (column.first.source, column.second) {
            declaration.print_like(field, sides[column.first.side].format, &column.name);
        }
        text.field(
            &format!("{} {}", declaration.type_name, column.name),
            8 + 8 * index,
            declaration.size,
            declaration.is_signed,
        );
        conversions.push(format!("{}={}", column.name, declaration.conversion));
        arguments += &format!(", {}", declaration.argument);
    }
    let print_format = format!("\"{}\"{arguments}", conversions.join(" "));
    trace.parse_format("synthetic", text.finish(&print_format))
}
