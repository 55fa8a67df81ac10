//! Arrow's record batches, for any library that takes them.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::ffi_stream::FFI_ArrowArrayStream;
use arrow_array::types::{Float64Type, Int32Type, Int64Type, UInt64Type};
use arrow_array::{Array, RecordBatch, RecordBatchIterator};
use arrow_ipc::reader::StreamReader;
use arrow_ipc::writer::StreamWriter;
use arrow_schema::{ArrowError, DataType};
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyList};
use tracedat::ExportFormat::Arrow;
use tracedat::{Error, ErrorKind, Export, Result, Scan};

#[derive(Clone)]
#[pyclass(frozen, from_py_object, module = "tracedat._native")]
pub(crate) struct Table {
    /// There is at least one, which may be empty.
    batches: Vec<RecordBatch>,
    #[pyo3(get)]
    remarks: Vec<String>,
    /// The first rows as people read them, if those differ.
    preview: Option<Box<Table>>,
}

const ROWS_IN_PREVIEW: usize = 20;

pub(crate) fn tables_of(
    export: &Export<'_>,
    is_kept: impl Fn(&str) -> bool,
) -> Result<Vec<(String, Table)>> {
    let mut tables = std::collections::BTreeMap::<String, Table>::new();
    export.for_each_batch(|name, batch| {
        if !is_kept(name) {
            return Ok(());
        }
        let table = tables.entry(name.to_owned()).or_insert(Table {
            batches: Vec::new(),
            remarks: Vec::new(),
            preview: None,
        });
        table.batches.push(batch);
        Ok(())
    })?;
    Ok(tables.into_iter().collect())
}

impl Table {
    pub(crate) fn with_remarks(self, remarks: Vec<String>) -> Table {
        Table { remarks, ..self }
    }

    pub(crate) fn of_analysis(mut table: tracedat::Table, source: &Scan<'_>) -> Result<Table> {
        let convert = |table: &tracedat::Table| {
            Table::named(table.name(), &Export::table(Arrow, table, source))
        };
        let whole = convert(&table)?.with_remarks(table.remarks().to_vec());
        table.truncate(ROWS_IN_PREVIEW);
        let preview = Some(Box::new(convert(&table.for_people())?));
        Ok(Table { preview, ..whole })
    }

    /// Adds to each number of a column, if it has that.
    pub(crate) fn add_to(&mut self, column: &str, amount: i64) {
        let Ok(position) = self.batches[0].schema().index_of(column) else {
            return;
        };
        for batch in &mut self.batches {
            let mut columns = batch.columns().to_vec();
            let numbers = columns[position].as_primitive::<Int64Type>();
            columns[position] = Arc::new(numbers.unary::<_, Int64Type>(|number| number + amount));
            *batch = RecordBatch::try_new(batch.schema(), columns).expect("the types are the same");
        }
    }

    fn to_ipc(&self) -> std::result::Result<Vec<u8>, ArrowError> {
        let mut writer = StreamWriter::try_new(Vec::new(), self.batches[0].schema_ref())?;
        for batch in &self.batches {
            writer.write(batch)?;
        }
        writer.into_inner()
    }

    /// One of the tables of an export.
    pub(crate) fn named(name: &str, export: &Export<'_>) -> Result<Table> {
        match tables_of(export, |own| own == name)?.pop() {
            Some((_, table)) => Ok(table),
            None => Err(Error::new(
                ErrorKind::NotFound,
                format!("there is no table `{name}`"),
            )),
        }
    }
}

#[pymethods]
impl Table {
    /// Takes what `__getnewargs__` has given to pickle.
    #[new]
    fn new(ipc: &[u8], remarks: Vec<String>, preview: Option<Table>) -> PyResult<Table> {
        let reader = StreamReader::try_new(ipc, None).map_err(invalid)?;
        let schema = reader.schema();
        let mut batches: Vec<_> = reader
            .collect::<std::result::Result<_, _>>()
            .map_err(invalid)?;
        if batches.is_empty() {
            batches.push(RecordBatch::new_empty(schema));
        }
        Ok(Table {
            batches,
            remarks,
            preview: preview.map(Box::new),
        })
    }

    fn __getnewargs__(&self, py: Python<'_>) -> PyResult<(Vec<u8>, Vec<String>, Option<Table>)> {
        let ipc = py.detach(|| self.to_ipc()).map_err(invalid)?;
        Ok((ipc, self.remarks.clone(), self.preview.as_deref().cloned()))
    }

    fn row_count(&self) -> usize {
        self.batches.iter().map(RecordBatch::num_rows).sum()
    }

    fn columns(&self) -> Vec<&str> {
        let fields = self.batches[0].schema_ref().fields();
        fields.iter().map(|field| &field.name()[..]).collect()
    }

    fn rows(&self, py: Python<'_>, most: usize) -> PyResult<Vec<Vec<Py<PyAny>>>> {
        let places = self
            .batches
            .iter()
            .flat_map(|batch| (0..batch.num_rows()).map(move |row| (batch, row)));
        let mut rows = Vec::new();
        for (batch, row) in places.take(most) {
            py.check_signals()?;
            let cells = batch.columns().iter().map(|column| cell(py, column, row));
            rows.push(cells.collect::<PyResult<_>>()?);
        }
        Ok(rows)
    }

    fn preview(&self, py: Python<'_>) -> PyResult<Vec<Vec<Py<PyAny>>>> {
        self.preview
            .as_deref()
            .unwrap_or(self)
            .rows(py, ROWS_IN_PREVIEW)
    }

    /// The stream shares the batches' buffers.
    fn stream<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        let batches = RecordBatchIterator::new(
            self.batches.clone().into_iter().map(Ok),
            self.batches[0].schema(),
        );
        PyCapsule::new_with_value(
            py,
            FFI_ArrowArrayStream::new(Box::new(batches)),
            c"arrow_array_stream",
        )
    }
}

fn invalid(error: ArrowError) -> PyErr {
    PyValueError::new_err(error.to_string())
}

fn cell(py: Python<'_>, column: &dyn Array, row: usize) -> PyResult<Py<PyAny>> {
    match column.data_type() {
        _ if column.is_null(row) => Ok(py.None()),
        DataType::Int32 => column
            .as_primitive::<Int32Type>()
            .value(row)
            .into_py_any(py),
        DataType::Int64 => column
            .as_primitive::<Int64Type>()
            .value(row)
            .into_py_any(py),
        DataType::UInt64 => column
            .as_primitive::<UInt64Type>()
            .value(row)
            .into_py_any(py),
        DataType::Float64 => column
            .as_primitive::<Float64Type>()
            .value(row)
            .into_py_any(py),
        DataType::Boolean => column.as_boolean().value(row).into_py_any(py),
        DataType::Utf8 => column.as_string::<i32>().value(row).into_py_any(py),
        DataType::Binary => column.as_binary::<i32>().value(row).into_py_any(py),
        _ => {
            let elements = column.as_list::<i32>().value(row);
            let cells = (0..elements.len()).map(|index| cell(py, &elements, index));
            PyList::new(py, cells.collect::<PyResult<Vec<_>>>()?)?.into_py_any(py)
        }
    }
}
