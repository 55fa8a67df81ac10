//! Events as tables: one for each kind, and others for their tasks, call chains and losses.

use std::collections::BTreeMap;

use super::columns::shared_columns;
use super::table::{Cell, ColumnType, Schema, Sink, UniqueNames};
use super::{Progress, Style};
use crate::base::error::{Error, Result};
use crate::description::{Field, Value};
use crate::event::Event;
use crate::format::Format;
use crate::loss::Loss;
use crate::scan::Scan;
use crate::trace::Trace;
use foldhash::HashMap;

/// The work of any row, in the unit of output bytes.
pub(super) const ROW_COST: u64 = 160;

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

struct Tables<'s, 't> {
    scan: &'s Scan<'t>,
    sink: &'s mut dyn Sink,
    style: Style,
    /// Those of call chains and losses; without them these go in the event's own row.
    side_tables: Option<[usize; 2]>,
    by_format: HashMap<u64, (usize, Vec<Option<&'t Field>>)>,
    /// With several files, the formats of each name.
    namesakes: HashMap<(&'t str, &'t str), Vec<&'t Format>>,
    by_schema: HashMap<Schema, usize>,
    tasks: HashMap<(i32, i32), Vec<u8>>,
    /// Some that `tasks` has, by the low bits of their pid.
    noted_tasks: [Option<(i32, i32)>; 256],
}

pub(super) fn write(
    scan: &Scan<'_>,
    style: Style,
    has_side_tables: bool,
    progress: &mut Progress<'_>,
    sink: &mut dyn Sink,
) -> Result<()> {
    let scan = &if has_side_tables {
        scan.clone().call_chains_and_records()
    } else {
        scan.clone().call_chains()
    }
    .learn_task_names();
    let side_tables = if has_side_tables {
        Some([sink.table(chain_schema())?, sink.table(loss_schema())?])
    } else {
        None
    };
    let (by_format, by_schema, tasks) = Default::default();
    let mut namesakes = HashMap::<_, Vec<_>>::default();
    for format in scan
        .known_formats()
        .into_iter()
        .filter(|_| scan.traces().len() > 1)
    {
        namesakes
            .entry((format.system(), format.name()))
            .or_default()
            .push(format);
    }
    let mut tables = Tables {
        scan,
        sink,
        style,
        side_tables,
        by_format,
        namesakes,
        by_schema,
        tasks,
        noted_tasks: [None; 256],
    };
    if !has_side_tables && let Some(only) = sole_kind(scan)? {
        tables.table_for(only)?;
    }
    let (mut events, mut sequence, mut message, mut spare) =
        (scan.events(), 0, Vec::new(), Vec::new());
    let mut budget = scan.output_budget();
    while let Some(event) = events.next_ref()? {
        progress.reach(event.timestamp());
        message.clear();
        if style.messages {
            let renderer = event.format().renderer();
            event.write_message(&mut message);
            budget.spend(renderer.extra_work() as u64, "the export")?;
        }
        budget.spend(
            tables.add(event, sequence, &message, &mut spare)? as u64 + ROW_COST,
            "the export",
        )?;
        sequence += 1;
    }
    match (events.trailing_losses(), has_side_tables) {
        (losses, true) => tables
            .add_losses(losses, sequence)
            .and_then(|()| tables.add_tasks()),
        ([], false) => Ok(()),
        (losses, false) => tables.add_trailing_row(losses, sequence),
    }
}

/// Looks at the events only if the selection leaves a choice, and then only until a second kind turns up.
fn sole_kind<'t>(scan: &Scan<'t>) -> Result<Option<&'t Format>> {
    let selected = scan
        .selected_formats()
        .unwrap_or_else(|| scan.known_formats());
    if let [only] = kinds(selected.into_iter())[..] {
        return Ok(Some(only));
    }
    let ignored = crate::scan::DamageLog::new();
    let (mut events, mut first) = (scan.clone().skip_damage(&ignored).events(), None);
    while let Some(event) = events.next_ref()? {
        let (first, other) = (*first.get_or_insert(event.format().key()), event.format());
        if first != other.key()
            && scan
                .known_formats()
                .iter()
                .any(|format| format.key() == first && format.to_string() != other.to_string())
        {
            return Err(Error::invalid(
                "one CSV table holds one kind of event; select one with a filter, or name a folder to write to",
            ));
        }
    }
    Ok(scan
        .known_formats()
        .into_iter()
        .find(|format| Some(format.key()) == first))
}

fn chain_schema() -> Schema {
    use ColumnType::{Bool, Text};
    let (i32, i64, u64) = (ColumnType::I32, ColumnType::I64, ColumnType::U64);
    Schema::plain(
        "call_chains",
        &[
            ("sequence", i64),
            ("depth", i32),
            ("address", u64),
            ("symbol", Text),
            ("offset", u64),
            ("module", Text),
            ("user", Bool),
        ],
    )
}

fn loss_schema() -> Schema {
    use ColumnType::{Bool, Text};
    let (i32, i64, u64) = (ColumnType::I32, ColumnType::I64, ColumnType::U64);
    Schema::plain(
        "losses",
        &[
            ("before_sequence", i64),
            ("timestamp", i64),
            ("cpu", i32),
            ("buffer", Text),
            ("file", i32),
            ("count", u64),
            ("damage", Bool),
        ],
    )
}

fn describe_losses(losses: &[Loss<'_>]) -> Vec<String> {
    losses
        .iter()
        .map(|loss| {
            format!(
                "CPU {}: {}",
                loss.cpu(),
                loss.count()
                    .map_or("?".to_owned(), |count| count.to_string())
            )
        })
        .collect()
}

impl<'t> Tables<'_, 't> {
    fn table_for(&mut self, format: &'t Format) -> Result<()> {
        use ColumnType::{Bytes, Text, Texts};
        let (i32, i64) = (ColumnType::I32, ColumnType::I64);
        let common = [
            ("common_timestamp", i64, true),
            ("common_sequence", i64, true),
            ("common_cpu", i32, true),
            ("common_buffer", Text, true),
            ("common_pid", i32, true),
            ("common_comm", Text, true),
            ("common_flags", i32, true),
            ("common_preempt_count", i32, true),
            ("common_file", i32, self.scan.traces().len() > 1),
            ("common_message", Text, self.style.messages),
            ("common_stack", Texts, self.side_tables.is_none()),
            ("common_losses", Texts, self.side_tables.is_none()),
            ("common_payload", Bytes, !format.is_known()),
        ];
        let namesakes = self.namesakes.get(&(format.system(), format.name()));
        let (own, mut names) = (
            shared_columns(
                namesakes
                    .filter(|all| all.len() <= self.scan.traces().len())
                    .map_or(&[format], |all| all),
                format,
            ),
            UniqueNames::default(),
        );
        let columns = common
            .into_iter()
            .filter(|column| column.2)
            .map(|(name, kind, _)| (name, kind));
        let columns = columns
            .chain(own.iter().map(|column| (column.name, column.kind)))
            .map(|(name, kind)| (names.claim(name), kind));
        let schema = Schema {
            system: Some(format.system().to_owned()),
            name: format.name().to_owned(),
            columns: columns.collect(),
        };
        let table = match self.by_schema.get(&schema) {
            Some(&table) => table,
            None => *self
                .by_schema
                .entry(schema.clone())
                .or_insert(self.sink.table(schema)?),
        };
        self.by_format.insert(
            format.key(),
            (table, own.iter().map(|column| column.field).collect()),
        );
        Ok(())
    }

    /// Returns the cost. `spare` is an empty buffer to reuse.
    #[inline]
    fn add(
        &mut self,
        event: &Event<'t>,
        sequence: i64,
        message: &[u8],
        spare: &mut Vec<Cell<'static>>,
    ) -> Result<usize> {
        let (format, file, name) = (
            event.format(),
            file_number(self.scan, event.trace()),
            event.task_name_bytes(),
        );
        let (table, fields) = match self.by_format.get(&format.key()) {
            Some(known) => known,
            None => self
                .table_for(format)
                .map(|()| &self.by_format[&format.key()])?,
        };
        let (mut cells, inline): (_, [Vec<String>; 2]);
        cells = std::mem::take(spare);
        cells.resize(8, Cell::Null);
        (cells[0], cells[1], cells[2]) = (
            Cell::uint(event.timestamp()),
            Cell::int(sequence),
            Cell::int(event.cpu()),
        );
        (cells[3], cells[4]) = (Cell::text(event.buffer().name()), Cell::int(event.pid()));
        (cells[6], cells[7]) = (
            Cell::int(event.flags().bits()),
            Cell::int(event.preempt_count()),
        );
        if let Some(name) = name {
            cells[5] = Cell::text(name);
        }
        if self.scan.traces().len() > 1 {
            cells.push(Cell::int(file));
        }
        if self.style.messages {
            cells.push(Cell::text(message));
        }
        if self.side_tables.is_none() {
            inline = [
                event.frames().map(|frame| frame.to_string()).collect(),
                describe_losses(event.losses()),
            ];
            cells.extend(inline.iter().map(|list| {
                if list.is_empty() {
                    Cell::Null
                } else {
                    Cell::Texts(list)
                }
            }));
        }
        if !format.is_known() {
            cells.push(Cell::Value(Value::Bytes(event.payload())));
        }
        let start = cells.len();
        cells.resize(start + fields.len(), Cell::Null);
        for (cell, field) in cells[start..].iter_mut().zip(fields) {
            field.inspect(|field| cell.read(field, event.payload()));
        }
        let mut cost = self.sink.row(*table, &cells)?;
        // Collecting in place keeps the allocation, under another lifetime.
        *spare = cells.into_iter().map_while(|_| None).collect();

        let Some([chains, _]) = self.side_tables else {
            return Ok(cost);
        };
        // A name from the file's table never changes.
        let (task, noted) = (
            Some((file, event.pid())),
            &mut self.noted_tasks[usize::from(event.pid() as u8)],
        );
        if let Some(name) = name.filter(|_| !event.own_task_name().is_empty() || *noted != task) {
            *noted = task;
            let known = self.tasks.entry((file, event.pid())).or_default();
            if known != name {
                name.clone_into(known);
            }
        }
        if event.follows_gap() || event.has_frames() {
            self.add_losses(event.losses(), sequence)?;
            // A stack that belongs to the event before it has been written with that one.
            for (depth, frame) in event
                .frames()
                .enumerate()
                .take_while(|_| !event.is_attached_stack())
            {
                let (symbol, module) = (
                    Cell::maybe(frame.symbol, Cell::text),
                    Cell::maybe(frame.module, Cell::text),
                );
                let (address, offset) = (
                    Cell::maybe(frame.address(), Cell::uint),
                    Cell::maybe(frame.offset(), Cell::uint),
                );
                let row = [
                    Cell::int(sequence),
                    Cell::int(depth as i64),
                    address,
                    symbol,
                    offset,
                    module,
                    Cell::Bool(frame.is_user()),
                ];
                cost += self.sink.row(chains, &row)?;
            }
        }
        Ok(cost)
    }

    fn add_losses(&mut self, losses: &[Loss<'_>], sequence: i64) -> Result<()> {
        let Some([_, table]) = self.side_tables else {
            return Ok(());
        };
        losses.iter().try_for_each(|loss| {
            let (file, count) = (
                Cell::int(file_number(self.scan, loss.trace())),
                Cell::maybe(loss.count(), Cell::uint),
            );
            let (time, buffer) = (
                Cell::uint(loss.timestamp()),
                Cell::text(loss.buffer().name()),
            );
            self.sink
                .row(
                    table,
                    &[
                        Cell::int(sequence),
                        time,
                        Cell::int(loss.cpu()),
                        buffer,
                        file,
                        count,
                        Cell::Bool(loss.is_damage()),
                    ],
                )
                .map(drop)
        })
    }

    /// In a single table, losses after the last event get a row that is otherwise empty.
    fn add_trailing_row(&mut self, losses: &[Loss<'_>], sequence: i64) -> Result<()> {
        let Some((schema, &table)) = self.by_schema.iter().next() else {
            return Ok(());
        };
        let losses = describe_losses(losses);
        let cell = |(name, _): &(String, _)| match &name[..] {
            "common_sequence" => Cell::int(sequence),
            "common_losses" => Cell::Texts(&losses),
            _ => Cell::Null,
        };
        self.sink
            .row(table, &schema.columns.iter().map(cell).collect::<Vec<_>>())
            .map(drop)
    }

    fn add_tasks(&mut self) -> Result<()> {
        let table = self.sink.table(Schema::plain(
            "tasks",
            &[
                ("file", ColumnType::I32),
                ("pid", ColumnType::I32),
                ("comm", ColumnType::Text),
            ],
        ))?;
        let sorted: BTreeMap<_, _> = self.tasks.iter().collect();
        sorted.into_iter().try_for_each(|(&(file, pid), name)| {
            self.sink
                .row(table, &[Cell::int(file), Cell::int(pid), Cell::text(name)])
                .map(drop)
        })
    }
}
