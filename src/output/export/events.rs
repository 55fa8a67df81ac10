//! Events as tables: one for each kind, and others for their tasks, call chains and losses.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;

use super::Style;
use super::chunk::{Chunk, Content, EventChunk, Layout, call_chain_schema, describe_losses};
use super::fields::{FieldColumn, shared_columns};
use super::pipeline::{MOST_CHUNK_BYTES, Tables};
use super::progress::Progress;
use super::table::{Cell, ColumnType, Schema, UniqueNames};
use crate::base::faults::invalid;
use crate::{Buffer, CallChain, DamageLog, Event, Format, FormatId, Loss, Result, Scan, Trace};

/// When all tables together have this much waiting, the largest is written.
const MOST_WAITING_BYTES: usize = 48 << 20;

/// One format for each event name. Several files may each have a format of the same name.
fn kinds<'t>(formats: impl Iterator<Item = &'t Format>) -> Vec<&'t Format> {
    let mut kinds: Vec<_> = formats.collect();
    kinds.sort_by_key(|format| (format.system(), format.name()));
    kinds.dedup_by_key(|format| (format.system(), format.name()));
    kinds
}

pub(super) fn selects_one_kind(scan: &Scan<'_>) -> bool {
    scan.selected_formats()
        .is_some_and(|formats| kinds(formats.into_iter()).len() == 1)
}

/// The position of a trace in the scan.
pub(super) fn file_number(scan: &Scan<'_>, trace: &Trace) -> i32 {
    scan.traces()
        .iter()
        .position(|other| std::ptr::eq(*other, trace))
        .unwrap_or(0) as i32
}

/// The sink's numbers for the tables that accompany the events.
#[derive(Clone, Copy)]
struct SideTables {
    /// Call chains are found by their events' sequence numbers, so there are none without those.
    call_chains: Option<usize>,
    losses: usize,
}

struct EventTable<'t> {
    number: usize,
    schema: Schema,
    chunk: EventChunk<'t>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct TaskKey {
    file: i32,
    pid: i32,
}

struct Writer<'s, 't> {
    scan: &'s Scan<'t>,
    sink: &'s mut dyn Tables<'t>,
    style: Style,
    progress: &'s Progress<'s>,
    /// Without side tables, call chains and losses go in the event's own row.
    side_tables: Option<SideTables>,
    tables: Vec<EventTable<'t>>,
    /// A position in `tables`, and how to fill that.
    by_format: HashMap<FormatId, (usize, Arc<Layout<'t>>)>,
    /// With several files, the formats of each system and event name.
    formats_by_name: HashMap<(&'t str, &'t str), Vec<&'t Format>>,
    rows_per_chunk: usize,
    waiting_bytes: usize,
    sequence: i64,
    call_chains: Vec<(i64, CallChain<'t>)>,
    waiting_frames: usize,
    task_names: HashMap<TaskKey, Vec<u8>>,
    /// By the low byte of a pid: a task whose entry is the name at this address in the file's table.
    recent_tasks: [Option<(TaskKey, usize)>; 256],
}

pub(super) fn write<'t>(
    scan: &Scan<'t>,
    style: Style,
    has_side_tables: bool,
    progress: &Progress<'_>,
    sink: &mut dyn Tables<'t>,
) -> Result<()> {
    let mut scan = scan.clone().learn_task_names();
    if !has_side_tables {
        scan = scan.call_chains();
    } else if !style.lacks_sequence {
        scan = scan.call_chains_and_records();
    }
    let mut writer = Writer::new(&scan, sink, style, progress);
    if has_side_tables {
        writer.create_side_tables()?;
    }
    if !has_side_tables && let Some(only) = sole_kind(&scan)? {
        writer.create_event_table(only, None)?;
    }
    let trailing_losses = if style.lacks_sequence && has_side_tables {
        writer.add_batches()
    } else {
        writer.add_events()
    };
    for table in 0..writer.tables.len() {
        writer.flush(table, false)?;
    }
    writer.flush_call_chains()?;
    writer.finish(&trailing_losses?)
}

/// The one kind of event that the scan yields. It is an error if there are several.
///
/// This looks at the events only if the selection leaves a choice, and then only until a second
/// kind turns up.
fn sole_kind<'t>(scan: &Scan<'t>) -> Result<Option<&'t Format>> {
    let selected = scan
        .selected_formats()
        .unwrap_or_else(|| scan.known_formats());
    if let [only] = kinds(selected.into_iter())[..] {
        return Ok(Some(only));
    }
    let known_format = |key| {
        let mut formats = scan.known_formats().into_iter();
        formats.find(|format| format.unique_id() == key)
    };
    let ignored = DamageLog::new();
    let mut events = scan.clone().skip_damage(&ignored).events();
    let mut first_key = None;
    while let Some(event) = events.next_ref()? {
        let format = event.format();
        let key = *first_key.get_or_insert(format.unique_id());
        if key != format.unique_id()
            && let Some(first) = known_format(key)
            && first.to_string() != format.to_string()
        {
            return Err(invalid(
                "one CSV table holds one kind of event; \
                 select one with a filter, or name a folder to write to",
            ));
        }
    }
    Ok(first_key.and_then(known_format))
}

fn loss_schema() -> Schema {
    Schema::side_table(
        "losses",
        &[
            ("before_sequence", ColumnType::I64),
            ("timestamp", ColumnType::I64),
            ("cpu", ColumnType::I32),
            ("buffer", ColumnType::Text),
            ("file", ColumnType::I32),
            ("count", ColumnType::U64),
            ("damage", ColumnType::Bool),
        ],
    )
}

impl<'s, 't> Writer<'s, 't> {
    fn new(
        scan: &'s Scan<'t>,
        sink: &'s mut dyn Tables<'t>,
        style: Style,
        progress: &'s Progress<'s>,
    ) -> Self {
        let mut formats_by_name = HashMap::<_, Vec<_>>::default();
        if most_layouts(scan) > 1 {
            for format in scan.known_formats() {
                formats_by_name
                    .entry((format.system(), format.name()))
                    .or_default()
                    .push(format);
            }
        }
        Writer {
            scan,
            rows_per_chunk: sink.rows_per_chunk(),
            sink,
            style,
            progress,
            side_tables: None,
            tables: Vec::new(),
            by_format: HashMap::default(),
            formats_by_name,
            waiting_bytes: 0,
            sequence: 0,
            call_chains: Vec::new(),
            waiting_frames: 0,
            task_names: HashMap::default(),
            recent_tasks: [None; 256],
        }
    }

    fn create_side_tables(&mut self) -> Result<()> {
        let call_chains = if self.style.lacks_sequence {
            None
        } else {
            Some(self.sink.table(call_chain_schema())?)
        };
        self.side_tables = Some(SideTables {
            call_chains,
            losses: self.sink.table(loss_schema())?,
        });
        Ok(())
    }

    /// Returns the losses that no event follows.
    fn add_events(&mut self) -> Result<Vec<Loss<'t>>> {
        let mut events = self.scan.events();
        while let Some(event) = events.next_ref()? {
            self.progress.reach(self.sequence, event.timestamp());
            if event.follows_gap() {
                self.add_losses(event.losses())?;
            }
            // A stack that belongs to the event before it has been written with that one.
            if event.has_frames() && !event.is_attached_stack() {
                self.add_call_chain(event)?;
            }
            if !self.add_event(event, event.buffer())? {
                self.create_event_table(event.format(), Some(event.trace()))?;
                self.add_event(event, event.buffer())?;
            }
        }
        Ok(events.trailing_losses().to_vec())
    }

    fn add_batches(&mut self) -> Result<Vec<Loss<'t>>> {
        for batch in self.scan.batches() {
            let batch = batch?;
            self.add_losses(batch.losses())?;
            for (index, event) in batch.events().enumerate() {
                if !self.add_event(&event, batch.buffer())? {
                    self.create_event_table(batch.format_at(index), Some(batch.trace()))?;
                    self.add_event(&event, batch.buffer())?;
                }
            }
        }
        Ok(Vec::new())
    }

    /// Enters `format` in `by_format`. Formats with the same schema share a table.
    fn create_event_table(&mut self, format: &'t Format, trace: Option<&Trace>) -> Result<()> {
        let field_columns = match self.formats_by_name.get(&(format.system(), format.name())) {
            Some(all) if all.len() <= most_layouts(self.scan) => shared_columns(all, format),
            _ => shared_columns(&[format], format),
        };
        let (schema, contents) = self.event_schema(format, &field_columns);
        let position = match self.tables.iter().position(|table| table.schema == schema) {
            Some(position) => position,
            None => {
                let chunk = EventChunk::new(schema.columns.iter().map(|(_, kind)| *kind));
                self.tables.push(EventTable {
                    number: self.sink.table(schema.clone())?,
                    schema,
                    chunk,
                });
                self.tables.len() - 1
            }
        };
        if let Some(trace) = trace {
            let fields = field_columns.iter().map(|column| column.field).collect();
            let layout = Layout::new(file_number(self.scan, trace), contents, fields);
            self.by_format
                .insert(format.unique_id(), (position, Arc::new(layout)));
        }
        Ok(())
    }

    fn event_schema(
        &self,
        format: &Format,
        field_columns: &[FieldColumn<'_>],
    ) -> (Schema, Vec<Content>) {
        let mut columns = Vec::new();
        let mut contents = Vec::new();
        let mut names = UniqueNames::default();
        let mut add = |name: &str, kind, content| {
            columns.push((names.claim(name), kind));
            contents.push(content);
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
        if self
            .scan
            .traces()
            .iter()
            .any(|trace| trace.has_process_ids())
        {
            add("common_tgid", ColumnType::I32, Content::ProcessId);
        }
        if self.style.messages {
            add("common_message", ColumnType::Text, Content::Message);
        }
        if self.side_tables.is_none() {
            add("common_stack", ColumnType::Texts, Content::Stack);
            add("common_losses", ColumnType::Texts, Content::Losses);
        }
        if !format.is_known() {
            add("common_payload", ColumnType::Bytes, Content::Payload);
        }
        for (position, column) in field_columns.iter().enumerate() {
            add(column.name, column.kind, Content::Field(position));
        }
        for (position, column) in field_columns.iter().enumerate() {
            if self.style.names && column.has_names {
                add(
                    &format!("{}_name", column.name),
                    ColumnType::Text,
                    Content::NameOf(position),
                );
            }
        }
        (
            Schema {
                system: Some(format.system().to_owned()),
                name: format.name().to_owned(),
                columns,
            },
            contents,
        )
    }

    /// Returns false, and does nothing, if its format has no table yet.
    #[inline]
    fn add_event(&mut self, event: &Event<'_>, buffer: &'t Buffer) -> Result<bool> {
        let format = event.format();
        let Some(&(table, ref layout)) = self.by_format.get(&format.unique_id()) else {
            return Ok(false);
        };
        if self.style.messages {
            self.progress.limit.add_work(format.excess_work())?;
        }
        let task_name = event.task_name_bytes();
        if let Some(name) = task_name {
            let task = TaskKey {
                file: layout.file,
                pid: event.pid(),
            };
            let recent = &mut self.recent_tasks[usize::from(task.pid as u8)];
            if *recent != Some((task, name.as_ptr().addr())) {
                name.clone_into(self.task_names.entry(task).or_default());
                let is_from_table = event
                    .trace()
                    .task_name_bytes(task.pid)
                    .is_some_and(|listed| std::ptr::eq(listed, name));
                *recent = is_from_table.then_some((task, name.as_ptr().addr()));
            }
        }
        let chunk = &mut self.tables[table].chunk;
        self.waiting_bytes += chunk.add(event, buffer, task_name, self.sequence, layout);
        self.sequence += 1;
        if chunk.len() >= self.rows_per_chunk || chunk.size >= MOST_CHUNK_BYTES {
            self.flush(table, true)?;
        } else if self.waiting_bytes > MOST_WAITING_BYTES {
            let largest = (0..self.tables.len()).max_by_key(|&table| self.tables[table].chunk.size);
            self.flush(largest.unwrap_or(table), false)?;
        }
        Ok(true)
    }

    fn flush(&mut self, table: usize, is_full: bool) -> Result<()> {
        let EventTable { number, chunk, .. } = &mut self.tables[table];
        if chunk.len() == 0 {
            return Ok(());
        }
        self.waiting_bytes -= chunk.size;
        self.sink
            .add_chunk(*number, Chunk::Events(chunk.take(is_full)))
    }

    fn add_call_chain(&mut self, event: &Event<'t>) -> Result<()> {
        if self.side_tables.is_some()
            && let Some(chain) = event.call_chain()
        {
            self.waiting_frames += chain.depth();
            self.call_chains.push((self.sequence, chain));
        }
        if self.waiting_frames >= self.rows_per_chunk {
            self.flush_call_chains()?;
        }
        Ok(())
    }

    fn flush_call_chains(&mut self) -> Result<()> {
        self.waiting_frames = 0;
        let chains = std::mem::take(&mut self.call_chains);
        match self.side_tables.and_then(|tables| tables.call_chains) {
            Some(table) if !chains.is_empty() => {
                self.sink.add_chunk(table, Chunk::CallChains(chains))
            }
            _ => Ok(()),
        }
    }

    fn add_losses(&mut self, losses: &[Loss<'_>]) -> Result<()> {
        let Some(side_tables) = self.side_tables else {
            return Ok(());
        };
        let sequence = if self.style.lacks_sequence {
            Cell::Null
        } else {
            Cell::int(self.sequence)
        };
        for loss in losses {
            let row = [
                sequence,
                Cell::uint(loss.timestamp()),
                Cell::int(loss.cpu() as i32),
                Cell::text(loss.buffer().name()),
                Cell::int(file_number(self.scan, loss.trace())),
                Cell::maybe(loss.count(), Cell::uint),
                Cell::Bool(loss.is_damage()),
            ];
            self.sink.add_row(side_tables.losses, &row)?;
        }
        Ok(())
    }

    fn finish(&mut self, trailing_losses: &[Loss<'_>]) -> Result<()> {
        if self.side_tables.is_none() {
            return self.add_trailing_row(trailing_losses);
        }
        self.add_losses(trailing_losses)?;
        // A dataframe of one kind of event needs its columns, even if it has no rows.
        if self.style.keeps_empty_table
            && self.tables.is_empty()
            && selects_one_kind(self.scan)
            && let Some(only) = sole_kind(self.scan)?
        {
            self.create_event_table(only, None)?;
        }
        let columns = [
            ("file", ColumnType::I32),
            ("pid", ColumnType::I32),
            ("comm", ColumnType::Text),
        ];
        let table = self.sink.table(Schema::side_table("tasks", &columns))?;
        for (task, name) in BTreeMap::from_iter(&self.task_names) {
            self.sink.add_row(
                table,
                &[Cell::int(task.file), Cell::int(task.pid), Cell::text(name)],
            )?;
        }
        Ok(())
    }

    /// In a single table, losses after the last event get a row that is otherwise empty.
    fn add_trailing_row(&mut self, losses: &[Loss<'_>]) -> Result<()> {
        let Some(table) = self.tables.first().filter(|_| !losses.is_empty()) else {
            return Ok(());
        };
        let losses = describe_losses(losses);
        let cell = |(name, _): &(String, _)| match name.as_str() {
            "common_sequence" => Cell::int(self.sequence),
            "common_losses" => Cell::Texts(&losses),
            _ => Cell::Null,
        };
        self.sink.add_row(
            table.number,
            &Vec::from_iter(table.schema.columns.iter().map(cell)),
        )
    }
}

/// How many formats of one name may share a table. In CTF an event has one for each set of contexts.
fn most_layouts(scan: &Scan<'_>) -> usize {
    let of_trace = |trace: &&Trace| {
        if trace.kind() == crate::TraceKind::Ctf {
            64
        } else {
            1
        }
    };
    scan.traces().iter().map(of_trace).sum()
}
