//! Events as tables: one for each kind, and others for their tasks, call chains and losses.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;

use super::Style;
use super::chunk::{Piece, call_chain_schema, describe_losses};
use super::gather::{Gathered, Gatherer, TaskKey};
use super::layout::{ColumnChoice, Shape, file_number};
use super::pipeline::Tables;
use super::progress::Progress;
use super::table::{Cell, ColumnType, Schema};
use crate::base::executor::Executor;
use crate::base::faults::invalid;
use crate::output::encode::encode_all;
use crate::output::encode_batches::encode_batches;
use crate::{DamageLog, Format, FormatId, Loss, Result, Scan};

const ONE_KIND: &str =
    "one CSV table holds one kind of event; select one with a filter, or name a folder to write to";

/// One format for each event name. Several files may each have a format of the same name.
fn kinds<'t>(formats: impl Iterator<Item = &'t Format>) -> Vec<&'t Format> {
    let mut kinds: Vec<_> = formats.collect();
    kinds.sort_by_key(|&format| format.full_name());
    kinds.dedup_by_key(|&mut format| format.full_name());
    kinds
}

pub(super) fn selects_one_kind(scan: &Scan<'_>) -> bool {
    scan.selected_formats()
        .is_some_and(|formats| kinds(formats.into_iter()).len() == 1)
}

/// Takes what the workers have gathered, in order.
struct Writer<'s, 't> {
    shape: &'s Shape<'t>,
    sink: &'s mut dyn Tables<'t>,
    progress: &'s Progress<'s>,
    /// The sink's numbers for these tables. Call chains are found by their events' sequence numbers, so
    /// there are none without those.
    call_chains: Option<usize>,
    losses: Option<usize>,
    /// The tables of events, each with its number.
    tables: Vec<(Schema, usize)>,
    numbers: HashMap<FormatId, usize>,
    task_names: HashMap<TaskKey, Vec<u8>>,
}

pub(super) fn write<'t: 'env, 'env>(
    scan: &Scan<'t>,
    style: Style,
    choice: ColumnChoice,
    has_side_tables: bool,
    executor: &Executor<'env>,
    progress: &Progress<'_>,
    sink: &mut dyn Tables<'t>,
) -> Result<()> {
    let mut scan = scan.clone();
    // Learning names may read a file from its start, whatever time is selected.
    if choice.has("common_comm") {
        scan = scan.learn_task_names();
    }
    if !has_side_tables {
        scan = scan.call_chains();
    } else if !style.lacks_sequence || choice.has_stacks {
        scan = scan.call_chains_and_records();
    }
    let shape = Arc::new(Shape {
        scan,
        style,
        has_side_tables,
        choice,
    });
    let mut writer = Writer::new(&shape, sink, progress)?;
    let gatherer = Gatherer::new(shape.clone());
    if style.lacks_sequence && has_side_tables {
        let commit = &mut |gatherer: &mut Gatherer<'t>| writer.commit(gatherer.take());
        encode_batches(&shape.scan, executor, gatherer, commit)?;
        return writer.finish(0, &[]);
    }
    let ending = encode_all(&shape.scan, executor, gatherer, &mut |gatherer, place| {
        progress.show(place.previous_time.unwrap_or(0));
        writer.commit(gatherer.take())?;
        if place.is_pause {
            writer.sink.flush()
        } else {
            Ok(())
        }
    });
    ending.result?;
    writer.finish(ending.place.sequence, &ending.trailing_losses)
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
    if scan.is_live() {
        return Err(invalid(ONE_KIND));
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
            && !first.is_namesake_of(format)
        {
            return Err(invalid(ONE_KIND));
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
        shape: &'s Shape<'t>,
        sink: &'s mut dyn Tables<'t>,
        progress: &'s Progress<'s>,
    ) -> Result<Self> {
        let mut writer = Writer {
            shape,
            sink,
            progress,
            call_chains: None,
            losses: None,
            tables: Vec::new(),
            numbers: HashMap::default(),
            task_names: HashMap::default(),
        };
        if !shape.has_side_tables {
            writer.create_sole_table()?;
            return Ok(writer);
        }
        if !shape.style.lacks_sequence && !shape.style.lacks_call_chains {
            writer.call_chains = Some(writer.sink.table(call_chain_schema())?);
        }
        writer.losses = Some(writer.sink.table(loss_schema())?);
        Ok(writer)
    }

    fn create_sole_table(&mut self) -> Result<()> {
        if let Some(only) = sole_kind(&self.shape.scan)? {
            self.table_for(only.unique_id(), &self.shape.layout(only, 0).schema)?;
        }
        Ok(())
    }

    /// Creates the table if it is new.
    fn table_for(&mut self, format: FormatId, schema: &Schema) -> Result<usize> {
        if let Some(&number) = self.numbers.get(&format) {
            return Ok(number);
        }
        let number = match self.tables.iter().find(|(known, _)| known == schema) {
            Some(&(_, number)) => number,
            None => {
                let number = self.sink.table(schema.clone())?;
                self.tables.push((schema.clone(), number));
                number
            }
        };
        self.numbers.insert(format, number);
        Ok(number)
    }

    fn commit(&mut self, gathered: Gathered<'t>) -> Result<()> {
        self.progress.limit.add_work(gathered.extra_work)?;
        self.task_names.extend(gathered.task_names);
        for segment in gathered.segments {
            for (format, layout, events) in segment.pieces {
                let table = self.table_for(format, &layout.schema)?;
                self.sink.add_rows(table, Piece::Events(events));
            }
            if let Some((table, frames)) = self.call_chains.zip(segment.frames) {
                self.sink.add_rows(table, Piece::Columns(frames));
            }
            for (sequence, loss) in &segment.losses {
                self.add_loss(*sequence, loss)?;
            }
            if segment.ends_at_checkpoint {
                self.sink.checkpoint()?;
            }
        }
        Ok(())
    }

    fn add_loss(&mut self, sequence: u64, loss: &Loss<'_>) -> Result<()> {
        let Some(table) = self.losses else {
            return Ok(());
        };
        let sequence = Some(sequence).filter(|_| !self.shape.style.lacks_sequence);
        let row = [
            Cell::maybe(sequence, Cell::uint),
            Cell::uint(loss.timestamp()),
            Cell::int(loss.cpu() as i32),
            Cell::text(loss.buffer().name()),
            Cell::int(file_number(&self.shape.scan, loss.trace())),
            Cell::maybe(loss.count(), Cell::uint),
            Cell::Bool(loss.is_damage()),
        ];
        self.sink.add_row(table, &row)
    }

    /// `count` is the number of events.
    fn finish(&mut self, count: u64, trailing_losses: &[Loss<'_>]) -> Result<()> {
        if !self.shape.has_side_tables {
            return self.add_trailing_row(count, trailing_losses);
        }
        for loss in trailing_losses {
            self.add_loss(count, loss)?;
        }
        // A dataframe of one kind of event needs its columns, even if it has no rows.
        let Shape { scan, style, .. } = self.shape;
        if style.keeps_empty_table && self.tables.is_empty() && selects_one_kind(scan) {
            self.create_sole_table()?;
        }
        let columns = [
            ("file", ColumnType::I32),
            ("pid", ColumnType::I32),
            ("comm", ColumnType::Text),
        ];
        let table = self.sink.table(Schema::side_table("tasks", &columns))?;
        for (&(file, pid), name) in BTreeMap::from_iter(&self.task_names) {
            let row = [Cell::int(file), Cell::int(pid), Cell::text(name)];
            self.sink.add_row(table, &row)?;
        }
        Ok(())
    }

    /// In a single table, losses after the last event get a row that is otherwise empty.
    fn add_trailing_row(&mut self, count: u64, losses: &[Loss<'_>]) -> Result<()> {
        let Some((schema, table)) = self.tables.first().filter(|_| !losses.is_empty()) else {
            return Ok(());
        };
        let losses = describe_losses(losses);
        let cell = |(name, _): &(String, _)| match name.as_str() {
            "common_sequence" => Cell::uint(count),
            "common_losses" => Cell::Texts(&losses),
            _ => Cell::Null,
        };
        let row = Vec::from_iter(schema.columns.iter().map(cell));
        self.sink.add_row(*table, &row)
    }
}
