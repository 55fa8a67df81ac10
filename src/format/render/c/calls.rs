//! Calls: the tracer's helpers, and the compiler's builtins.

use std::sync::Arc;

use super::compiler::{CHAR, Compiler, Kind, Typed};
use super::syntax::{Expr, Op};
use crate::format::description::Field;
use crate::format::description::ctype::IntType;
use crate::format::render::names::NameTable;
use crate::format::render::node::Node;
use crate::format::render::table::Table;

impl<'s> Compiler<'_, 's> {
    pub(super) fn call(&mut self, name: &str, arguments: &[Expr<'s>]) -> Typed {
        let getter = name
            .strip_prefix("__get_")
            .map(|getter| getter.trim_start_matches("rel_"));
        match (name, getter, arguments) {
            (_, Some("str"), [Expr::Index(array, index)]) => self.string_of_array(array, index),
            (_, Some("str" | "dynamic_array" | "sockaddr"), [field]) => {
                self.of_field(field, Node::Bytes, Kind::Bytes(CHAR, None))
            }
            (_, Some("dynamic_array_len"), [field]) => {
                self.of_field(field, Node::Length, Kind::Int(IntType::new(4, false)))
            }
            (_, Some("bitmask" | "cpumask"), [field]) => {
                self.of_field(field, Node::Bitmask, Kind::Text)
            }
            (_, Some("stacktrace"), [field]) => self.of_field(field, Node::Stack, Kind::Text),
            (
                "__print_flags" | "__print_flags_u64",
                _,
                [value, Expr::Text(separator), entries @ ..],
            ) => self.names(name, value, Some(separator), entries),
            ("__print_symbolic" | "__print_symbolic_u64", _, [value, entries @ ..]) => {
                self.names(name, value, None, entries)
            }
            ("__print_field", _, [Expr::Text(field), Expr::Text(label), text @ ..]) => {
                self.labelled(field, label, text.first())
            }
            ("__print_dynamic_array", _, [field, size]) => {
                let bytes = self.of_field(field, Node::Bytes, Kind::Bytes(CHAR, None));
                let length = self.of_field(field, Node::Length, Kind::Int(IntType::INT));
                let size = self.compile(size);
                let count = self.binary(Op::Divide, &length, &size);
                self.array(&bytes, &count, &size)
            }
            ("__builtin_constant_p" | "__builtin_types_compatible_p", ..) => {
                Typed::constant(0, IntType::INT)
            }
            ("__builtin_expect", _, [value, _]) => self.compile(value),
            ("__builtin_choose_expr", _, [condition, yes, no]) => {
                match self.compile(condition).value() {
                    Some(0) => self.compile(no),
                    Some(_) => self.compile(yes),
                    None => self.unsupported("a choice by type"),
                }
            }
            _ => {
                let values: Vec<_> = arguments
                    .iter()
                    .map(|argument| self.compile(argument))
                    .collect();
                self.function(name, &values)
            }
        }
    }

    fn function(&mut self, name: &str, values: &[Typed]) -> Typed {
        if let Some(int) = byte_swap_type(name)
            && let [value] = values
        {
            return self.swap_bytes(value, int);
        }
        match (name, values) {
            ("__print_hex" | "__print_hex_str", [bytes, length]) => {
                let bytes = self.in_record(bytes);
                let spaced = name == "__print_hex";
                self.combine(
                    Node::Hex {
                        bytes: bytes.node.clone(),
                        length: length.node.clone(),
                        spaced,
                    },
                    Kind::Text,
                    &[&bytes, length],
                )
            }
            ("__print_array", [bytes, count, size]) => self.array(bytes, count, size),
            ("__print_hex_dump", [prefix, kind, row, group, bytes, length, ascii]) => {
                let bytes = self.in_record(bytes);
                let numbers = [kind, row, group, length, ascii].map(|number| number.node.clone());
                let node = Node::HexDump {
                    prefix: prefix.node.clone(),
                    numbers,
                    bytes: bytes.node.clone(),
                };
                self.combine(
                    node,
                    Kind::Text,
                    &[prefix, kind, row, group, &bytes, length, ascii],
                )
            }
            ("__print_ns_to_secs" | "__print_ns_without_secs", [nanoseconds]) => {
                let op = if name == "__print_ns_to_secs" {
                    Op::Divide
                } else {
                    Op::Remainder
                };
                self.binary(
                    op,
                    nanoseconds,
                    &Typed::constant(1_000_000_000, IntType::new(8, false)),
                )
            }
            (
                "__le16_to_cpup" | "__le32_to_cpup" | "__be16_to_cpup" | "__be32_to_cpup",
                [pointer],
            ) => {
                let int = IntType::new(if name.contains("16") { 2 } else { 4 }, false);
                let pointer = self.in_record(pointer).as_kind(Kind::Bytes(int, None));
                let value = self.load(&pointer);
                if name.starts_with("__be") == self.abi.is_big_endian() {
                    value
                } else {
                    self.swap_bytes(&value, int)
                }
            }
            _ => self
                .kernel_function(name, values)
                .unwrap_or_else(|| self.unknown(format!("needs the kernel function `{name}`"))),
        }
    }

    fn swap_bytes(&mut self, value: &Typed, int: IntType) -> Typed {
        let value = self.convert(value, int);
        self.combine(
            Node::SwapBytes(value.node.clone(), int),
            value.kind,
            &[&value],
        )
    }

    /// `pointer`, if what it points at is in the file.
    pub(crate) fn in_record(&mut self, pointer: &Typed) -> Typed {
        match pointer.kind {
            Kind::Bytes(..) | Kind::Unknown => pointer.clone(),
            _ => self.unknown("follows a pointer into kernel memory".into()),
        }
    }

    fn array(&mut self, bytes: &Typed, count: &Typed, size: &Typed) -> Typed {
        let bytes = self.in_record(bytes);
        let node = Node::Array {
            bytes: bytes.node.clone(),
            count: count.node.clone(),
            size: size.node.clone(),
        };
        self.combine(node, Kind::Text, &[&bytes, count, size])
    }

    fn of_field(&mut self, name: &Expr<'s>, node: fn(Box<Field>) -> Node, kind: Kind) -> Typed {
        let (Expr::Name(name) | Expr::Member(_, name)) = name else {
            return self.unsupported("a helper without a field");
        };
        let field = self.field(name);
        Typed::leaf(
            field.map_or(Node::Unknown, |field| node(Box::new(field.clone()))),
            kind,
        )
    }

    /// No kernel has this helper. The formats that are made for other recorders' events use it.
    fn labelled(&mut self, name: &[u8], label: &[u8], text: Option<&Expr<'s>>) -> Typed {
        let text = text.map(|text| self.compile(text));
        let Some(field) = self.field(&String::from_utf8_lossy(name)) else {
            return Typed::leaf(Node::Unknown, Kind::Text);
        };
        let node = Node::Labelled {
            field: Box::new(field.clone()),
            label: label.into(),
            text: text.as_ref().map(|text| text.node.clone()),
        };
        self.combine(node, Kind::Text, &Vec::from_iter(&text))
    }

    fn string_of_array(&mut self, array: &Expr<'s>, index: &Expr<'s>) -> Typed {
        let field = if let Expr::Name(name) = array {
            self.field(name)
        } else {
            None
        };
        match field
            .zip(self.compile(index).value())
            .and_then(|(field, index)| field.string_at(index))
        {
            Some(element) => Typed::leaf(Node::Bytes(Box::new(element)), Kind::Bytes(CHAR, None)),
            None => self.unsupported("this index into strings"),
        }
    }

    /// A table of flags if there is a separator, else of symbols.
    fn names(
        &mut self,
        helper: &str,
        value: &Expr<'s>,
        separator: Option<&[u8]>,
        entries: &[Expr<'s>],
    ) -> Typed {
        let int = if helper.ends_with("_u64") {
            IntType::new(8, false)
        } else {
            IntType::long(self.abi, false)
        };
        let first_use = self.fields_used.len();
        let value = self.compile(value);
        let value = self.convert(&value, int);
        let sole_field = sole_integer_field(&self.fields_used[first_use..]);

        let mut table = Table {
            separator: separator.map(Box::from),
            entries: Vec::new(),
        };
        for entry in entries {
            let Expr::List(pair) = entry else {
                return self.unsupported("a table entry without braces");
            };
            let [key, name] = &pair[..] else { break };
            let key = self.compile(key);
            let name = self.compile(name);
            // An entry whose key is unknown is left out, so its value shows as a number.
            match (self.convert(&key, int).value(), &*name.node) {
                (_, Node::Constant(0)) => break,
                (Some(key), Node::Literal(name)) => table
                    .entries
                    .push((key, String::from_utf8_lossy(name).into())),
                _ if key.is_unknown() || name.is_unknown() => {}
                _ => _ = self.unsupported("a table entry that is not constant"),
            }
        }
        let table = Arc::new(table);
        if let Some(field) = sole_field {
            self.tables
                .push(NameTable::new(field, table.clone(), value.node.clone()));
        }
        let weight = table.entries.len() / 4;
        let mut names = self.combine(
            Node::Names(table, value.node.clone()),
            Kind::Text,
            &[&value],
        );
        names.weight += weight;
        names
    }
}

/// The type that a function such as `__fswab32` works on, if `name` is one.
fn byte_swap_type(name: &str) -> Option<IntType> {
    let prefixes = ["__fswab", "__swab", "__builtin_bswap", "__arch_swab"];
    let suffix = prefixes
        .into_iter()
        .find_map(|prefix| name.strip_prefix(prefix))?;
    let bits: usize = suffix.parse().ok()?;
    matches!(bits, 16 | 32 | 64).then(|| IntType::new(bits / 8, false))
}

/// The integer field that an expression reads, if it reads no other field.
fn sole_integer_field<'f>(used: &[&'f Field]) -> Option<&'f Field> {
    let (&first, rest) = used.split_first()?;
    let is_alone = rest.iter().all(|&other| std::ptr::eq(other, first));
    (first.is_integer() && is_alone).then_some(first)
}
