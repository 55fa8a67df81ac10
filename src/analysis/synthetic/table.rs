//! Synthetic events as a table that can be sorted.

use super::Synthetic;
use crate::table::{Cell, ColumnKind, Columns, Notation, Order, Table};
use crate::{Event, FieldKind, Result, Scan, Value};

impl Synthetic<'_> {
    /// The new events among `results`, which come from [`scan`](Self::scan), as a table. Their fields
    /// follow `common_timestamp`, `common_cpu`, `common_pid` and `common_comm`. It holds all the rows that
    /// `order` keeps; an export of the scan holds none.
    pub fn table(&self, results: &Scan<'_>, order: &Order) -> Result<Table> {
        let name = |event: &Event<'_>| Cell::text(event.task_name().as_bytes());
        let mut columns = Columns::<Event<'_>>::new(self.format.name())
            .timestamp("common_timestamp", |event| event.timestamp())
            .small("common_cpu", |event| event.cpu() as i32)
            .small("common_pid", |event| event.pid())
            .column("common_comm", ColumnKind::Text, name);
        for field in self.format.fields() {
            if self.format.is_stack(field) {
                let frames = move |event: &Event<'_>| {
                    Some(
                        event
                            .frames_in(field)
                            .map(|frame| frame.to_string())
                            .collect(),
                    )
                };
                columns = columns.texts(field.name(), frames);
                continue;
            }
            let kind = match field.kind() {
                FieldKind::Signed => ColumnKind::Signed,
                FieldKind::Unsigned => ColumnKind::Unsigned,
                FieldKind::Float => ColumnKind::Real,
                _ => ColumnKind::Text,
            };
            let cell = move |event: &Event<'_>| match field.try_value(event.payload()) {
                None => Cell::Null,
                Some(Value::Signed(number)) => Cell::integer(number),
                Some(Value::Unsigned(number)) => Cell::integer(number),
                Some(Value::Float(number)) => Cell::Real(number),
                Some(Value::Text(text)) => Cell::text(text),
                Some(other) => Cell::text(other.to_string()),
            };
            columns = columns
                .column(field.name(), kind, cell)
                .notation(Notation::of(field));
        }
        let events = results.clone().formats([&self.format]).learn_task_names();
        columns
            .file(results.traces().len(), |event| {
                results.file_of(event.trace())
            })
            .ordered_table(events, order)
    }
}
