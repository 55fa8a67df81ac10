//! Events as tables: one for each kind, and others for their tasks, call chains and losses.

use std::collections::BTreeMap;

use super::Style;
use super::columns::{FieldColumn, shared_columns};
use super::progress::Progress;
use super::table::{Cell, ColumnType, Schema, Sink, UniqueNames};
use crate::base::error::{Error, Result};
use crate::description::{Field, Value};
use crate::event::Event;
use crate::format::Format;
use crate::loss::Loss;
use crate::scan::{DamageLog, Scan};
use crate::trace::Trace;
use foldhash::HashMap;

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
    call_chains: usize,
    losses: usize,
}

/// Where the events of one format go.
struct EventTable<'t> {
    /// The sink's number for the table.
    number: usize,
    /// The field for each column after the common ones. `None` if only another file has it.
    fields: Vec<Option<&'t Field>>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct TaskKey {
    file: i32,
    pid: i32,
}

struct Tables<'s, 't> {
    scan: &'s Scan<'t>,
    sink: &'s mut dyn Sink,
    style: Style,
    /// Without side tables, call chains and losses go in the event's own row.
    side_tables: Option<SideTables>,
    by_format: HashMap<u64, EventTable<'t>>,
    /// With several files, the formats of each system and event name.
    formats_by_name: HashMap<(&'t str, &'t str), Vec<&'t Format>>,
    by_schema: HashMap<Schema, usize>,
    task_names: HashMap<TaskKey, Vec<u8>>,
    /// A cache of keys that `task_names` has, indexed by the low byte of the pid.
    recent_tasks: [Option<TaskKey>; 256],
}

pub(super) fn write(
    scan: &Scan<'_>,
    style: Style,
    has_side_tables: bool,
    progress: &mut Progress<'_>,
    sink: &mut dyn Sink,
) -> Result<()> {
    let scan = if has_side_tables {
        scan.clone().call_chains_and_records()
    } else {
        scan.clone().call_chains()
    };
    let scan = scan.learn_task_names();
    let mut tables = Tables::new(&scan, sink, style);
    if has_side_tables {
        tables.create_side_tables()?;
    } else if let Some(only) = sole_kind(&scan)? {
        tables.create_event_table(only)?;
    }

    let mut events = scan.events();

    let mut sequence = 0;
    let mut message = Vec::new();
    let mut spare_cells = Vec::new();
    while let Some(event) = events.next_ref()? {
        progress.reach(event.timestamp());
        message.clear();
        if style.messages {
            let renderer = event.format().renderer();
            event.write_message(&mut message);
            progress.limit.add_work(renderer.extra_work())?;
        }
        tables.add_event(event, sequence, &message, &mut spare_cells)?;
        sequence += 1;
    }

    let losses = events.trailing_losses();
    if let Some(side_tables) = tables.side_tables {
        tables.add_losses(side_tables.losses, losses, sequence)?;
        tables.add_tasks()?;
    } else if !losses.is_empty() {
        tables.add_trailing_row(losses, sequence)?;
    }
    Ok(())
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
        formats.find(|format| format.key() == key)
    };
    let ignored = DamageLog::new();
    let mut events = scan.clone().skip_damage(&ignored).events();
    let mut first_key = None;
    while let Some(event) = events.next_ref()? {
        let format = event.format();
        let key = *first_key.get_or_insert(format.key());
        if key != format.key()
            && let Some(first) = known_format(key)
            && first.to_string() != format.to_string()
        {
            return Err(Error::invalid(
                "one CSV table holds one kind of event; \
                 select one with a filter, or name a folder to write to",
            ));
        }
    }
    Ok(first_key.and_then(known_format))
}

fn chain_schema() -> Schema {
    Schema::plain(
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

fn loss_schema() -> Schema {
    Schema::plain(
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

fn describe_losses(losses: &[Loss<'_>]) -> Vec<String> {
    let describe = |loss: &Loss<'_>| match loss.count() {
        Some(count) => format!("CPU {}: {count}", loss.cpu()),
        None => format!("CPU {}: ?", loss.cpu()),
    };
    losses.iter().map(describe).collect()
}

fn list_or_null(list: &[String]) -> Cell<'_> {
    if list.is_empty() {
        Cell::Null
    } else {
        Cell::Texts(list)
    }
}

impl<'s, 't> Tables<'s, 't> {
    fn new(scan: &'s Scan<'t>, sink: &'s mut dyn Sink, style: Style) -> Self {
        let mut formats_by_name = HashMap::<_, Vec<_>>::default();
        if scan.traces().len() > 1 {
            for format in scan.known_formats() {
                let name = (format.system(), format.name());
                formats_by_name.entry(name).or_default().push(format);
            }
        }
        Tables {
            scan,
            sink,
            style,
            side_tables: None,
            by_format: HashMap::default(),
            formats_by_name,
            by_schema: HashMap::default(),
            task_names: HashMap::default(),
            recent_tasks: [None; 256],
        }
    }

    fn create_side_tables(&mut self) -> Result<()> {
        self.side_tables = Some(SideTables {
            call_chains: self.sink.table(chain_schema())?,
            losses: self.sink.table(loss_schema())?,
        });
        Ok(())
    }

    /// Enters `format` in `by_format`. Formats with the same schema share a table.
    fn create_event_table(&mut self, format: &'t Format) -> Result<()> {
        let name = (format.system(), format.name());
        let field_columns = match self.formats_by_name.get(&name) {
            Some(all) if all.len() <= self.scan.traces().len() => shared_columns(all, format),
            _ => shared_columns(&[format], format),
        };
        let schema = self.event_schema(format, &field_columns);
        let number = match self.by_schema.get(&schema) {
            Some(&number) => number,
            None => {
                let number = self.sink.table(schema.clone())?;
                self.by_schema.insert(schema, number);
                number
            }
        };
        let fields = field_columns.iter().map(|column| column.field).collect();
        self.by_format
            .insert(format.key(), EventTable { number, fields });
        Ok(())
    }

    /// The columns are in the order in which `add_event` fills them.
    fn event_schema(&self, format: &Format, field_columns: &[FieldColumn<'_>]) -> Schema {
        let mut columns = Vec::new();
        let mut names = UniqueNames::default();
        let mut add = |name: &str, kind| columns.push((names.claim(name), kind));
        add("common_timestamp", ColumnType::I64);
        add("common_sequence", ColumnType::I64);
        add("common_cpu", ColumnType::I32);
        add("common_buffer", ColumnType::Text);
        add("common_pid", ColumnType::I32);
        add("common_comm", ColumnType::Text);
        add("common_flags", ColumnType::I32);
        add("common_preempt_count", ColumnType::I32);
        if self.scan.traces().len() > 1 {
            add("common_file", ColumnType::I32);
        }
        if self.style.messages {
            add("common_message", ColumnType::Text);
        }
        if self.side_tables.is_none() {
            add("common_stack", ColumnType::Texts);
            add("common_losses", ColumnType::Texts);
        }
        if !format.is_known() {
            add("common_payload", ColumnType::Bytes);
        }
        for column in field_columns {
            add(column.name, column.kind);
        }
        Schema {
            system: Some(format.system().to_owned()),
            name: format.name().to_owned(),
            columns,
        }
    }

    /// `spare_cells` is an empty buffer to reuse.
    #[inline]
    fn add_event(
        &mut self,
        event: &Event<'t>,
        sequence: i64,
        message: &[u8],
        spare_cells: &mut Vec<Cell<'static>>,
    ) -> Result<()> {
        let format = event.format();
        let file = file_number(self.scan, event.trace());
        let task_name = event.task_name_bytes();
        let table = match self.by_format.get(&format.key()) {
            Some(table) => table,
            None => {
                self.create_event_table(format)?;
                &self.by_format[&format.key()]
            }
        };

        // These two are declared first because cells may borrow from them.
        let stack: Vec<String>;
        let losses: Vec<String>;
        let mut cells: Vec<Cell<'_>> = std::mem::take(spare_cells);
        cells.resize(8, Cell::Null);
        cells[0] = Cell::uint(event.timestamp());
        cells[1] = Cell::int(sequence);
        cells[2] = Cell::int(event.cpu());
        cells[3] = Cell::text(event.buffer().name());
        cells[4] = Cell::int(event.pid());
        if let Some(name) = task_name {
            cells[5] = Cell::text(name);
        }
        cells[6] = Cell::int(event.flags().bits());
        cells[7] = Cell::int(event.preempt_count());
        if self.scan.traces().len() > 1 {
            cells.push(Cell::int(file));
        }
        if self.style.messages {
            cells.push(Cell::text(message));
        }
        if self.side_tables.is_none() {
            stack = event.frames().map(|frame| frame.to_string()).collect();
            losses = describe_losses(event.losses());
            cells.extend([list_or_null(&stack), list_or_null(&losses)]);
        }
        if !format.is_known() {
            cells.push(Cell::Value(Value::Bytes(event.payload())));
        }
        let start = cells.len();
        cells.resize(start + table.fields.len(), Cell::Null);
        for (cell, field) in cells[start..].iter_mut().zip(&table.fields) {
            if let Some(field) = field {
                cell.read(field, event.payload());
            }
        }
        self.sink.row(table.number, &cells)?;
        // Collecting in place keeps the allocation, under another lifetime.
        *spare_cells = cells.into_iter().map_while(|_| None).collect();

        let Some(side_tables) = self.side_tables else {
            return Ok(());
        };
        if let Some(name) = task_name {
            self.remember_task(event, file, name);
        }
        if event.follows_gap() || event.has_frames() {
            self.add_losses(side_tables.losses, event.losses(), sequence)?;
            // A stack that belongs to the event before it has been written with that one.
            if !event.is_attached_stack() {
                self.add_call_chain(side_tables.call_chains, event, sequence)?;
            }
        }
        Ok(())
    }

    #[inline]
    fn remember_task(&mut self, event: &Event<'t>, file: i32, name: &[u8]) {
        let pid = event.pid();
        let task = TaskKey { file, pid };
        let recent = &mut self.recent_tasks[usize::from(pid as u8)];
        // A name from the file's table never changes.
        if event.own_task_name().is_empty() && *recent == Some(task) {
            return;
        }
        *recent = Some(task);
        let known = self.task_names.entry(task).or_default();
        if known != name {
            name.clone_into(known);
        }
    }

    fn add_call_chain(&mut self, table: usize, event: &Event<'t>, sequence: i64) -> Result<()> {
        for (depth, frame) in event.frames().enumerate() {
            let row = [
                Cell::int(sequence),
                Cell::int(depth as i64),
                Cell::maybe(frame.address(), Cell::uint),
                Cell::maybe(frame.symbol, Cell::text),
                Cell::maybe(frame.offset(), Cell::uint),
                Cell::maybe(frame.module, Cell::text),
                Cell::Bool(frame.is_user()),
            ];
            self.sink.row(table, &row)?;
        }
        Ok(())
    }

    fn add_losses(&mut self, table: usize, losses: &[Loss<'_>], sequence: i64) -> Result<()> {
        for loss in losses {
            let row = [
                Cell::int(sequence),
                Cell::uint(loss.timestamp()),
                Cell::int(loss.cpu()),
                Cell::text(loss.buffer().name()),
                Cell::int(file_number(self.scan, loss.trace())),
                Cell::maybe(loss.count(), Cell::uint),
                Cell::Bool(loss.is_damage()),
            ];
            self.sink.row(table, &row)?;
        }
        Ok(())
    }

    /// In a single table, losses after the last event get a row that is otherwise empty.
    fn add_trailing_row(&mut self, losses: &[Loss<'_>], sequence: i64) -> Result<()> {
        let Some((schema, &table)) = self.by_schema.iter().next() else {
            return Ok(());
        };
        let losses = describe_losses(losses);
        let cell = |(name, _): &(String, _)| match name.as_str() {
            "common_sequence" => Cell::int(sequence),
            "common_losses" => Cell::Texts(&losses),
            _ => Cell::Null,
        };
        let row: Vec<_> = schema.columns.iter().map(cell).collect();
        self.sink.row(table, &row)?;
        Ok(())
    }

    fn add_tasks(&mut self) -> Result<()> {
        let columns = [
            ("file", ColumnType::I32),
            ("pid", ColumnType::I32),
            ("comm", ColumnType::Text),
        ];
        let table = self.sink.table(Schema::plain("tasks", &columns))?;
        let sorted: BTreeMap<_, _> = self.task_names.iter().collect();
        for (task, name) in sorted {
            let row = [Cell::int(task.file), Cell::int(task.pid), Cell::text(name)];
            self.sink.row(table, &row)?;
        }
        Ok(())
    }
}
