//! Which columns the table of a kind of event has, and what fills them.

use super::Style;
use super::fields::FieldColumns;
use super::table::{ColumnType, Schema, UniqueNames};
use crate::{Field, FieldKind, Format, Scan, Trace};

/// What fills a column of a table of events.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Content {
    Timestamp,
    Sequence,
    Cpu,
    Buffer,
    Pid,
    TaskName,
    Flags,
    PreemptCount,
    File,
    /// A position in a [`Layout`]'s fields.
    Field(usize),
    // These need the event itself, and are filled when it is set aside.
    ProcessId,
    Message,
    Stack,
    Losses,
    Payload,
    NameOf(usize),
    FramesIn(usize),
}

/// How the events of one format fill their table. Formats with the same schema share a table.
pub(super) struct Layout<'t> {
    pub(super) schema: Schema,
    pub(super) file: i32,
    pub(super) contents: Vec<Content>,
    /// `None` where only a namesake has the field.
    pub(super) fields: Vec<Option<&'t Field>>,
    /// The columns that need the event itself.
    pub(super) eager_columns: Vec<usize>,
    /// The most bytes of columns that one byte of a payload can become.
    pub(super) growth: usize,
}

/// What the tables of one export have in common.
pub(super) struct Shape<'t> {
    pub(super) scan: Scan<'t>,
    pub(super) style: Style,
    /// Without side tables, call chains and losses go in the event's own row.
    pub(super) has_side_tables: bool,
    pub(super) choice: ColumnChoice,
}

/// What a caller has said about the columns of events.
#[derive(Clone, Default)]
pub(super) struct ColumnChoice {
    /// Those of other files, which come first.
    pub(super) fields: FieldColumns,
    pub(super) only: Option<Vec<String>>,
    pub(super) has_stacks: bool,
}

impl ColumnChoice {
    pub(super) fn has(&self, column: &str) -> bool {
        let only = self.only.as_ref();
        only.is_none_or(|only| only.iter().any(|name| name == column))
    }
}

/// The position of a trace in the scan.
pub(super) fn file_number(scan: &Scan<'_>, trace: &Trace) -> i32 {
    scan.file_of(trace).unwrap_or(0) as i32
}

impl<'t> Shape<'t> {
    pub(super) fn layout(&self, format: &'t Format, file: i32) -> Layout<'t> {
        let mut shared = self.choice.fields.clone();
        let fields = shared.add_namesakes(&self.scan, format);
        let mut columns = Vec::new();
        let mut contents = Vec::new();
        let mut names = UniqueNames::default();
        let mut add = |name: &str, kind, content| {
            let name = names.claim(name);
            if self.choice.has(&name) || content == Content::Timestamp {
                columns.push((name, kind));
                contents.push(content);
            }
        };
        add("common_timestamp", ColumnType::I64, Content::Timestamp);
        if !self.style.lacks_sequence {
            add("common_sequence", ColumnType::I64, Content::Sequence);
        }
        add("common_cpu", ColumnType::I32, Content::Cpu);
        add("common_buffer", ColumnType::Text, Content::Buffer);
        add("common_pid", ColumnType::I32, Content::Pid);
        add("common_comm", ColumnType::Text, Content::TaskName);
        add("common_flags", ColumnType::I32, Content::Flags);
        add(
            "common_preempt_count",
            ColumnType::I32,
            Content::PreemptCount,
        );
        if self.scan.traces().len() > 1 {
            add("common_file", ColumnType::I32, Content::File);
        }
        if shared.has_process_ids {
            add("common_tgid", ColumnType::I32, Content::ProcessId);
        }
        if self.style.messages {
            add("common_message", ColumnType::Text, Content::Message);
        }
        if !self.has_side_tables || self.choice.has_stacks {
            add("common_stack", ColumnType::Texts, Content::Stack);
        }
        if !self.has_side_tables {
            add("common_losses", ColumnType::Texts, Content::Losses);
        }
        if !format.is_known() {
            add("common_payload", ColumnType::Bytes, Content::Payload);
        }
        for (position, column) in shared.columns.iter().enumerate() {
            match column.is_stack {
                true => add(&column.name, column.kind, Content::FramesIn(position)),
                false => add(&column.name, column.kind, Content::Field(position)),
            }
        }
        for (position, column) in shared.columns.iter().enumerate() {
            if self.style.names && column.has_names {
                add(
                    &format!("{}_name", column.name),
                    ColumnType::Text,
                    Content::NameOf(position),
                );
            }
        }
        let growth: usize = fields.iter().flatten().copied().map(growth_of).sum();
        Layout {
            schema: Schema {
                system: Some(format.system().to_owned()),
                name: format.name().to_owned(),
                columns,
            },
            file,
            eager_columns: (0..contents.len())
                .filter(|&at| contents[at].needs_event())
                .collect(),
            growth: growth.max(1),
            contents,
            fields,
        }
    }
}

impl Content {
    fn needs_event(self) -> bool {
        use Content::*;
        matches!(
            self,
            Message | ProcessId | Stack | Losses | Payload | NameOf(_) | FramesIn(_)
        )
    }
}

fn growth_of(field: &Field) -> usize {
    match field.kind() {
        FieldKind::Signed | FieldKind::Unsigned | FieldKind::Float => 0,
        FieldKind::Text | FieldKind::Bytes => 1,
        FieldKind::Array => 8,
        _ => 64,
    }
}
