//! Some rows of one table. Events are set aside first, and their fields are then gathered a column
//! at a time.

use std::sync::Arc;

use foldhash::HashMap;

use super::column::{Column, row_count};
use super::layout::{Content, Layout};
use super::table::{Cell, ColumnType, Schema};
use crate::base::strings::find_near;
use crate::{Buffer, CallChain, Event, Field, FieldKind, Frame, Loss, Value};

/// The events that all columns are gathered from before the next are, so that they stay in the cache.
const EVENTS_PER_PASS: usize = 512;

/// Some rows of a table, which any thread can turn into columns.
pub(super) enum Piece<'t> {
    Events(EventChunk<'t>),
    Columns(Vec<Column>),
}

impl Piece<'_> {
    /// The number of rows, and about the most bytes that their columns take.
    pub(super) fn extent(&self) -> (usize, usize) {
        match self {
            Piece::Events(events) => (events.len(), events.size),
            Piece::Columns(columns) => (row_count(columns), columns.iter().map(Column::size).sum()),
        }
    }

    pub(super) fn append_to(self, columns: &mut [Column]) {
        match self {
            Piece::Events(events) => events.append_to(columns),
            Piece::Columns(own) => columns
                .iter_mut()
                .zip(&own)
                .for_each(|(all, own)| all.append(own)),
        }
    }
}

pub(super) struct EventChunk<'t> {
    size: usize,
    /// Only those that need the event itself are filled.
    columns: Vec<Column>,
    /// Each with the first row that has it.
    layouts: Vec<(usize, Arc<Layout<'t>>)>,
    heads: Vec<Head<'t>>,
    /// Each event's payload, and then its task's name.
    bytes: Vec<u8>,
}

struct Head<'t> {
    timestamp: u64,
    sequence: i64,
    buffer: &'t Buffer,
    cpu: u32,
    pid: i32,
    start: u32,
    payload_length: u32,
    name_length: Option<u8>,
    flags: u8,
    preempt_count: u8,
}

impl<'t> EventChunk<'t> {
    pub(super) fn new(kinds: impl Iterator<Item = ColumnType>) -> EventChunk<'t> {
        EventChunk {
            columns: kinds.map(Column::new).collect(),
            size: 0,
            layouts: Vec::new(),
            heads: Vec::new(),
            bytes: Vec::new(),
        }
    }

    pub(super) fn len(&self) -> usize {
        self.heads.len()
    }

    /// `buffer` is the event's. Returns about the most bytes that its row will take.
    #[inline]
    pub(super) fn add(
        &mut self,
        event: &Event<'_>,
        buffer: &'t Buffer,
        task_name: Option<&[u8]>,
        sequence: i64,
        layout: &Arc<Layout<'t>>,
    ) -> usize {
        if self
            .layouts
            .last()
            .is_none_or(|(_, last)| !Arc::ptr_eq(last, layout))
        {
            self.layouts.push((self.heads.len(), layout.clone()));
        }
        let payload = event.payload();
        let task_name = task_name.map(|name| &name[..name.len().min(u8::MAX.into())]);
        self.heads.push(Head {
            timestamp: event.timestamp(),
            sequence,
            buffer,
            cpu: event.cpu(),
            pid: event.pid(),
            start: self.bytes.len() as u32,
            payload_length: payload.len() as u32,
            name_length: task_name.map(|name| name.len() as u8),
            flags: event.flags().bits(),
            preempt_count: event.preempt_count(),
        });
        self.bytes.extend_from_slice(payload);
        self.bytes.extend_from_slice(task_name.unwrap_or_default());
        let mut size = 8 * self.columns.len() + layout.growth * payload.len() + buffer.name().len();
        for &position in &layout.eager_columns {
            let column = &mut self.columns[position];
            let before = column.size();
            fill_from_event(column, layout.contents[position], event, layout);
            size += column.size() - before;
        }
        self.size += size;
        size
    }

    /// Leaves it empty. It keeps its buffers, which are in the cache, and the copy has no spare room.
    pub(super) fn take(&mut self) -> EventChunk<'t> {
        let empty = self
            .columns
            .iter()
            .map(|column| Column::new(column.kind))
            .collect();
        EventChunk {
            size: std::mem::take(&mut self.size),
            columns: std::mem::replace(&mut self.columns, empty),
            layouts: std::mem::take(&mut self.layouts),
            heads: self.heads.split_off(0),
            bytes: self.bytes.split_off(0),
        }
    }

    fn append_to(self, columns: &mut [Column]) {
        for (column, own) in columns.iter_mut().zip(&self.columns) {
            column.append(own);
        }
        for (index, (start, layout)) in self.layouts.iter().enumerate() {
            let next = self.layouts.get(index + 1);
            let heads = &self.heads[*start..next.map_or(self.heads.len(), |(end, _)| *end)];
            for heads in heads.chunks(EVENTS_PER_PASS) {
                for (column, &content) in columns.iter_mut().zip(&layout.contents) {
                    gather_column(column, content, heads, &self.bytes, layout);
                }
            }
        }
    }
}

fn fill_from_event(column: &mut Column, content: Content, event: &Event<'_>, layout: &Layout<'_>) {
    let push_list = |column: &mut Column, list: &[String]| {
        column.push(if list.is_empty() {
            Cell::Null
        } else {
            Cell::Texts(list)
        })
    };
    match content {
        Content::ProcessId => column.numbers.push(event.process_id().unwrap_or(-1).into()),
        Content::Message => {
            event.write_message(&mut column.bytes);
            column.push_start(&[], 0);
        }
        Content::NameOf(field) => {
            match layout.fields[field].map(|field| event.write_name(field, &mut column.bytes)) {
                Some(Ok(true)) => column.push_start(&[], 0),
                _ => column.push(Cell::Null),
            }
        }
        Content::Stack => push_list(
            column,
            &Vec::from_iter(event.frames().map(|frame| frame.to_string())),
        ),
        Content::FramesIn(field) => {
            let frames = layout.fields[field]
                .into_iter()
                .flat_map(|field| event.frames_in(field));
            push_list(
                column,
                &Vec::from_iter(frames.map(|frame| frame.to_string())),
            )
        }
        Content::Losses => push_list(column, &describe_losses(event.losses())),
        _ => column.push(Cell::Value(Value::Bytes(event.payload()))),
    }
}

pub(super) fn describe_losses(losses: &[Loss<'_>]) -> Vec<String> {
    let describe = |loss: &Loss<'_>| match loss.count() {
        Some(count) => format!("CPU {}: {count}", loss.cpu() as i32),
        None => format!("CPU {}: ?", loss.cpu() as i32),
    };
    losses.iter().map(describe).collect()
}

fn gather_column(
    column: &mut Column,
    content: Content,
    heads: &[Head<'_>],
    bytes: &[u8],
    layout: &Layout<'_>,
) {
    let all = heads.iter();
    match content {
        Content::Timestamp => all.for_each(|head| column.push_unsigned(head.timestamp)),
        Content::Sequence => column.numbers.extend(all.map(|head| head.sequence)),
        Content::Cpu => column
            .numbers
            .extend(all.map(|head| i64::from(head.cpu as i32))),
        Content::Pid => column.numbers.extend(all.map(|head| i64::from(head.pid))),
        Content::Flags => column.numbers.extend(all.map(|head| i64::from(head.flags))),
        Content::PreemptCount => column
            .numbers
            .extend(all.map(|head| i64::from(head.preempt_count))),
        Content::File => column.numbers.extend(all.map(|_| i64::from(layout.file))),
        Content::Buffer => {
            for head in heads {
                let name = head.buffer.name().as_bytes();
                if !name.is_empty() {
                    column.bytes.extend_from_slice(name);
                }
                column.offsets.push(column.bytes.len() as i32);
            }
        }
        Content::TaskName => {
            for head in heads {
                let rest = &bytes[(head.start + head.payload_length) as usize..];
                match head.name_length {
                    Some(length) => column.push_start(rest, length.into()),
                    None => column.push(Cell::Null),
                }
            }
        }
        Content::Field(field) => {
            let payloads =
                all.map(|head| &bytes[head.start as usize..][..head.payload_length as usize]);
            gather_field(column, layout.fields[field], payloads);
        }
        Content::Message
        | Content::ProcessId
        | Content::Stack
        | Content::Losses
        | Content::Payload
        | Content::NameOf(_)
        | Content::FramesIn(_) => {}
    }
}

fn gather_field<'p>(
    column: &mut Column,
    field: Option<&Field>,
    payloads: impl Iterator<Item = &'p [u8]>,
) {
    match field {
        Some(field) if field.is_integer() => {
            for payload in payloads {
                match field.try_uint(payload) {
                    Some(bits) => column.numbers.push(bits as i64),
                    None => column.push(Cell::Null),
                }
            }
        }
        Some(field) if field.kind() == FieldKind::Text => {
            for payload in payloads {
                match field.try_bytes(payload) {
                    Some(bytes) => column.push_start(bytes, text_length(bytes)),
                    None => column.push(Cell::Null),
                }
            }
        }
        _ => {
            for payload in payloads {
                column.push(Cell::maybe(
                    field.and_then(|field| field.try_value(payload)),
                    Cell::Value,
                ));
            }
        }
    }
}

#[inline(always)]
pub(super) fn text_length(bytes: &[u8]) -> usize {
    find_near(bytes, 0).unwrap_or(bytes.len())
}

pub(super) fn call_chain_schema() -> Schema {
    Schema::side_table(
        "call_chains",
        &[
            ("sequence", ColumnType::I64),
            ("depth", ColumnType::I32),
            ("address", ColumnType::U64),
            ("symbol", ColumnType::Text),
            ("offset", ColumnType::U64),
            ("module", ColumnType::Text),
            ("user", ColumnType::Bool),
        ],
    )
}

/// Each chain comes with the sequence number of its event.
pub(super) fn frame_columns(chains: &[(i64, CallChain<'_>)]) -> Vec<Column> {
    let mut columns: Vec<_> = call_chain_schema()
        .columns
        .iter()
        .map(|(_, kind)| Column::new(*kind))
        .collect();
    // The same few chains come again and again, and looking up their symbols is most of the work.
    let mut resolved: HashMap<&CallChain<'_>, Vec<Frame<'_>>> = HashMap::default();
    for (sequence, chain) in chains {
        let frames = resolved
            .entry(chain)
            .or_insert_with(|| chain.frames().collect());
        for (depth, frame) in (0..).zip(frames) {
            let row = [
                Cell::int(*sequence),
                Cell::int(depth),
                Cell::maybe(frame.address(), Cell::uint),
                Cell::maybe(frame.symbol_bytes(), Cell::text),
                Cell::maybe(frame.offset(), Cell::uint),
                Cell::maybe(frame.module_bytes(), Cell::text),
                Cell::Bool(frame.is_user()),
            ];
            for (column, cell) in columns.iter_mut().zip(row) {
                column.push(cell);
            }
        }
    }
    columns
}
